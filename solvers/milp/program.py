"""A *program* is a built Pyomo model as one solver takes it, ready to be minimised for any objective."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
import pyomo.core as pyo
from pyomo.repn import generate_standard_repn

from pulseplan.models.arrays import Floats
from pulseplan.solvers.exact.highs import NO_CALLBACKS, Callbacks, Milp, Outcome, SolveLimits, solve_milp
from pulseplan.solvers.milp.builder import Expression, ModelBuilder, Variable


class Program(Protocol):
    """A model whose constraints are complete. The bounds of its variables may still change between solves."""

    def minimise(
        self,
        objective: Expression,
        limits: SolveLimits,
        *,
        start: Floats | None = None,
        fixed_at_zero: Sequence[Variable] = (),
        callbacks: Callbacks = NO_CALLBACKS,
    ) -> Outcome:
        """Solve the model. `start` is an earlier solution, and `fixed_at_zero` lists variables to hold at 0."""


class HighsProgram:
    """A `Program` for HiGHS: the model's constraints as a sparse matrix."""

    def __init__(self, builder: ModelBuilder) -> None:
        self._builder = builder
        row_starts, columns, factors, row_bounds = [], list[int](), list[float](), []
        for row in builder.model.component_data_objects(pyo.Constraint):
            low, expression, high = row.to_bounded_expression(evaluate_bounds=True)
            own_columns, own_factors, constant = self._linear(expression)
            row_starts.append(len(columns))
            columns += own_columns
            factors += own_factors
            row_bounds.append((None if low is None else low - constant, None if high is None else high - constant))
        row_low, row_high = _bounds(row_bounds)
        unset = np.zeros(0)  # each solve has its own costs and bounds on the columns
        self._milp = Milp(
            cost=unset,
            offset=0.0,
            low=unset,
            high=unset,
            is_integer=np.array([variable.is_integer() for variable in builder.variables], np.int32),
            row_low=row_low,
            row_high=row_high,
            row_starts=np.array(row_starts, np.int32),
            columns=np.array(columns, np.int32),
            factors=np.array(factors, np.float64),
        )

    def minimise(
        self,
        objective: Expression,
        limits: SolveLimits,
        *,
        start: Floats | None = None,
        fixed_at_zero: Sequence[Variable] = (),
        callbacks: Callbacks = NO_CALLBACKS,
    ) -> Outcome:
        """Solve the model with HiGHS."""
        low, high = _bounds([variable.bounds for variable in self._builder.variables])
        high[[self._builder.column_of[id(variable)] for variable in fixed_at_zero]] = 0
        columns, factors, offset = self._linear(objective)
        cost = np.zeros(len(low))
        cost[columns] = factors
        milp = self._milp._replace(cost=cost, offset=offset, low=low, high=high)
        return solve_milp(milp, replace(limits, presolves=True) if fixed_at_zero else limits, start, callbacks)

    def _linear(self, expression: Expression) -> tuple[list[int], list[float], float]:
        """Return the columns, their coefficients and the constant of a linear expression."""
        linear, column_of = generate_standard_repn(expression, quadratic=False), self._builder.column_of
        return [column_of[id(each)] for each in linear.linear_vars], list(linear.linear_coefs), linear.constant


def _bounds(pairs: Sequence[tuple[float | None, float | None]]) -> tuple[Floats, Floats]:
    """Return arrays of the lower and upper bounds, with None as infinite."""
    low, high = np.array(pairs, dtype=np.float64).reshape(-1, 2).T
    return np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
