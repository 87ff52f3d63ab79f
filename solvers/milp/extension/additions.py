"""A user's *additions* to the public model: constraints, variables and the objective.

They refer to the campaign only through the public variables, each of which stands for a *quantity*. To put them into a
model, each quantity is replaced by that model's expression for it, or by a number for a job that is fixed. A constraint
is made elastic there, and the *excess* is by how much all of them together are broken.
"""

from collections.abc import Callable
from typing import NamedTuple

import pyomo.core as pyo
from pyomo.core.expr import identify_variables, polynomial_degree, replace_expressions

from pulseplan.models.errors import InputError
from pulseplan.solvers.milp.builder import Expression, ModelBuilder, Variable
from pulseplan.solvers.milp.extension.public import PublicModel
from pulseplan.solvers.milp.extension.quantities import Key

TOLERANCE = 1e-6  # by which a user's constraint may be broken, in its own unit
_UNDERSTOOD = (
    *(pyo.Constraint, pyo.Objective, pyo.Var, pyo.BooleanVar, pyo.Expression, pyo.Block),
    *(pyo.Param, pyo.Set, pyo.SetOf, pyo.RangeSet, pyo.Suffix),
)


class Row(NamedTuple):
    """One of the user's constraints, with the quantities that it holds."""

    name: str
    low: float | None
    body: Expression
    high: float | None
    keys: list[Key]


class Added(NamedTuple):
    """The additions as they are in one model."""

    excesses: list[Expression]  # one for each row: a variable, or a number if the row holds no variable
    objective: Expression
    copies: list[Variable]  # of the user's own variables


class Additions:
    """What a user has added to a public model so far. The model itself is not changed.

    Attributes:
        rows: The constraints. A fixed or newly bounded public variable counts as one.
        own_variables: The user's own variables that are in use and not fixed.
        keys: The quantities that are in use.
        sense: 1 if the objective is minimised, and -1 if it is maximised.
        changes_objective: Whether the objective is anything but the campaign's value.

    Raises:
        InputError: If the model has something that would be ignored, or something nonlinear though `must_be_linear`.
    """

    def __init__(self, public: PublicModel, *, must_be_linear: bool) -> None:
        public.check_formulation()
        model, self._public, self._must_be_linear = public.pyomo, public, must_be_linear
        for component in model.component_objects(active=True):
            if component.ctype not in _UNDERSTOOD:
                kind = component.ctype.__name__
                raise InputError(f"{component.name} is a {kind}, which solve() does not take; write it as constraints")
        self._key_of = {id(variable): key for key, variable in public.variables.items()}
        self.own_variables: dict[int, Variable] = {}  # by `id`
        self.keys: dict[Key, None] = {}
        self.rows = [
            self._row(row.name, *row.to_bounded_expression(evaluate_bounds=True))
            for component in model.component_objects(pyo.Constraint, active=True)
            if component.parent_block() is not model.formulation
            for row in component.values()
            if row.active
        ]
        for key, variable in public.variables.items():
            if not variable.is_continuous():
                raise InputError(f"{variable.name} has been made integer; tie a variable of your own to it instead")
            if variable.fixed or variable.bounds != public.default_bounds(key):
                low, high = (variable.value, variable.value) if variable.fixed else variable.bounds
                self.rows.append(self._row(variable.name, low, variable, high))
        objectives = list(model.component_data_objects(pyo.Objective, active=True))
        if len(objectives) != 1:
            raise InputError(
                f"the model has {len(objectives)} active objectives; keep one, as in `objective.expr += term`"
            )
        self.sense = 1 if objectives[0].is_minimizing() else -1
        self._objective = self._row(objectives[0].name, None, objectives[0].expr, None).body
        self.changes_objective = self.sense < 0 or self._objective is not model.value

    def add_to(self, builder: ModelBuilder, quantity: Callable[[Key], Expression]) -> Added:
        """Add the constraints to a model in elastic form, and return them with the objective to minimise."""
        stand_ins = {id(self._public.variables[key]): quantity(key) for key in self.keys}
        copies = [_copy(builder, variable) for variable in self.own_variables.values()]
        stand_ins |= zip(self.own_variables, copies, strict=True)
        excesses = [_add_elastic(builder, row, replace_expressions(row.body, stand_ins)) for row in self.rows]
        return Added(excesses, self.sense * replace_expressions(self._objective, stand_ins), copies)

    def _row(self, name: str, low: float | None, body: Expression, high: float | None) -> Row:
        """Check an expression and note its variables."""
        keys = []
        for variable in identify_variables(body):
            if key := self._key_of.get(id(variable)):
                keys.append(key)
            elif id(variable) in self._public.formulation.builder.column_of:
                raise InputError(f"{name} uses {variable.name}, which is internal; use the model's public variables")
            elif not variable.fixed:
                self.own_variables[id(variable)] = variable
        self.keys |= dict.fromkeys(keys)
        # A fixed public variable is replaced by an expression too, so it does not count as a constant here.
        free = {id(self._public.variables[key]): self._public.formulation.builder.variables[0] for key in keys}
        if self._must_be_linear and polynomial_degree(replace_expressions(body, free)) not in (0, 1):
            raise InputError(f"{name} is not linear, as HiGHS needs; make it linear, or give solve() another solver")
        return Row(name, low, body, high, keys)


def _copy(builder: ModelBuilder, variable: Variable) -> Variable:
    copy = builder.real("users_variable", (), *variable.bounds)
    copy.domain = pyo.Integers if variable.is_integer() else pyo.Reals
    return copy


def _add_elastic(builder: ModelBuilder, row: Row, body: Expression) -> Expression:
    """Add a row with this body, and return by how much it is broken."""
    if pyo.is_fixed(body):
        figure = float(pyo.value(body))
        excess = max(0.0 if row.low is None else row.low - figure, 0.0 if row.high is None else figure - row.high)
        return excess if excess > TOLERANCE else 0.0
    excess = builder.real("users_excess")
    if row.low is not None:
        builder.require("users_constraint", body + excess >= row.low)
    if row.high is not None:
        builder.require("users_constraint", body - excess <= row.high)
    return excess
