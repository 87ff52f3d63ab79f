"""A builder of Pyomo models whose variables and constraints are added one at a time, to named families."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pyomo.core as pyo

Variable: TypeAlias = Any  # Pyomo has no type hints
Expression: TypeAlias = Any


def total(terms: Iterable[Expression]) -> Expression:
    """Return the sum of the terms as a Pyomo expression, or as a number if none holds a variable."""
    return pyo.quicksum(terms)


class ModelBuilder:
    """A Pyomo model under construction.

    A *family* is one indexed Pyomo component, created on first use. Indices hold numbers only, so that no user's text
    enters a name. `variables` lists the variables in order of creation, which is also the order of the solver's
    columns.
    """

    def __init__(self) -> None:
        self.model = pyo.ConcreteModel("pulseplan")
        self.variables: list[Variable] = []
        self.is_contradicted = False  # whether a constraint without variables was false, which Pyomo cannot express

    def real(self, family: str, index: tuple[int, ...], low: float | None = 0, high: float | None = None) -> Variable:
        """Add and return the continuous variable `family[index]`. A bound of None means no bound."""
        if self.model.component(family) is None:
            self.model.add_component(family, pyo.Var(pyo.Any, dense=False))
        variable = self.model.component(family)[index]
        variable.bounds = low, high
        self.variables.append(variable)
        return variable

    def integer(self, family: str, index: tuple[int, ...], most: int = 1) -> Variable:
        """Add and return the integer variable `family[index]`, from 0 to `most`. By default it is binary."""
        variable = self.real(family, index, 0, most)
        variable.domain = pyo.Binary if most == 1 else pyo.Integers
        return variable

    def require(self, family: str, relation: Expression) -> None:
        """Add a constraint to a family.

        `relation` is a comparison, or a triple (lower bound, expression, upper bound). A comparison of constants adds
        nothing, and sets `is_contradicted` if it is false.
        """
        if isinstance(relation, bool | np.bool_):
            self.is_contradicted |= not relation
            return
        if self.model.component(family) is None:
            self.model.add_component(family, pyo.ConstraintList())
        self.model.component(family).add(relation)

    def minimise(self, expression: Expression) -> None:
        """Set the objective, replacing any earlier one."""
        self.model.del_component("objective")
        self.model.objective = pyo.Objective(expr=expression)


class NumberedBuilder(ModelBuilder):
    """A model builder that indexes each variable by its order of creation, so that callers give only the family."""

    def continuous(self, family: str, low: float | None = 0, high: float | None = None) -> Variable:
        """Add and return a continuous variable."""
        # The suffixes `_of` and `_if` let continuous variables, binaries and constraints share a family's name.
        return self.real(f"{family}_of", (len(self.variables),), low, high)

    def binary(self, family: str) -> Variable:
        """Add and return a binary variable."""
        return self.integer(f"{family}_if", (len(self.variables),))
