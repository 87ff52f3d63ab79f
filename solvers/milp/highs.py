"""Solving a Pyomo model with highspy, whose callbacks and starting solutions Pyomo's own interface hides."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import highspy
import numpy as np
import pyomo.core as pyo
from pyomo.repn import generate_standard_repn

from pulseplan.models.arrays import Floats
from pulseplan.solvers.exact.highs import new_highs
from pulseplan.solvers.milp.builder import Expression, ModelBuilder, Variable

_LARGEST_COST = 100.0  # HiGHS's tolerances are absolute, so every objective is brought to one scale
_BOUND_MARGIN = 1e-7  # taken off each scaled bound, so that HiGHS's tolerances cannot make it too high
_PROBING_RULE = 1 << 15  # the bit of `presolve_rule_off` that turns probing off
_SMALL_MODEL_OPTIONS = {
    "mip_detect_symmetry": False,
    "mip_allow_restart": False,
    "mip_pscost_minreliable": 0,
    **{f"mip_heuristic_run_{name}": False for name in ("feasibility_jump", "rins", "rens", "root_reduced_cost")},
}
_INFEASIBLE = (highspy.HighsModelStatus.kInfeasible, highspy.HighsModelStatus.kUnboundedOrInfeasible)
_HAS_BOUND = (
    highspy.HighsModelStatus.kOptimal,
    highspy.HighsModelStatus.kTimeLimit,
    highspy.HighsModelStatus.kSolutionLimit,
    highspy.HighsModelStatus.kInterrupt,
)


@dataclass(frozen=True)
class SolveLimits:
    """The limits and settings of one HiGHS solve. `nodes` counts branch-and-bound nodes, and `gap` is relative."""

    seconds: float = math.inf
    nodes: int | None = None
    checks: float = math.inf  # how often HiGHS may ask whether to stop; unlike `nodes`, this also limits the root
    gap: float = 0.0
    seed: int = 0
    is_small_model: bool = False  # one of many easy models, for which the heuristics cost more than they find


class Outcome(NamedTuple):
    """The result of one HiGHS solve: the best solution by column, if there is one, and a lower bound."""

    solution: Floats | None
    bound: float  # inf if there is no solution at all
    is_finished: bool  # False if a limit stopped the solve


class Program:
    """A Pyomo model converted to a sparse matrix, which can be solved many times with some variables fixed at zero."""

    def __init__(self, builder: ModelBuilder) -> None:
        # This is set if a constraint without variables was false. Pyomo cannot hold such a row, so HiGHS never sees it.
        self._is_contradicted = builder.is_contradicted
        self._column = {id(variable): column for column, variable in enumerate(builder.variables)}
        self._low, self._high = _bounds([variable.bounds for variable in builder.variables])
        self._integer = np.array([variable.is_integer() for variable in builder.variables], dtype=np.int32)
        self._row_starts: list[int] = [0]
        self._columns: list[int] = []
        self._factors: list[float] = []
        self._row_bounds: list[tuple[float | None, float | None]] = []
        for row in builder.model.component_data_objects(pyo.Constraint):
            self._add_row(*row.to_bounded_expression(evaluate_bounds=True))
        self._set_cost(builder.model.objective.expr)

    def _add_row(self, low: float | None, expression: Expression, high: float | None) -> None:
        columns, factors, constant = self._linear(expression)
        self._columns += columns
        self._factors += factors
        self._row_starts.append(len(self._columns))
        self._row_bounds.append((None if low is None else low - constant, None if high is None else high - constant))

    def _set_cost(self, expression: Expression) -> None:
        columns, factors, constant = self._linear(expression)
        self._scale = _LARGEST_COST / (max(map(abs, factors), default=0) or 1)
        self._cost = np.zeros(len(self._column))
        self._offset = constant * self._scale
        self._cost[columns] = np.array(factors) * self._scale

    def reader(self, solution: Floats) -> Callable[[Variable], float]:
        """Return a function that gives the value of a Pyomo variable in `solution`."""
        values = solution.tolist()
        return lambda variable: values[self._column[id(variable)]]

    def solve(
        self,
        limits: SolveLimits,
        *,
        start: Floats | None = None,
        fixed_at_zero: Sequence[Variable] = (),
        on_solution: Callable[[Floats], object] = lambda _: None,
        on_bound: Callable[[float], None] = lambda _: None,
        give_up: Callable[[], bool] = lambda: False,
    ) -> Outcome:
        """Solve the MILP with HiGHS, within the limits of `limits`.

        `start` is a warm start with a value for every column, and `fixed_at_zero` lists variables to hold at 0.
        `on_solution` and `on_bound` receive each improving solution and the current lower bound, and again the final
        ones. `give_up` is polled during the solve, and interrupts it by returning True.
        """
        if self._is_contradicted:
            on_bound(math.inf)
            return Outcome(None, math.inf, is_finished=True)
        highs = self._load(limits, fixed_at_zero)
        if start is not None:
            highs.setSolution(len(start), np.arange(len(start), dtype=np.int32), start)

        checks = count(1)

        def on_interrupt_check(event: Any) -> None:
            if math.isfinite(event.data_out.mip_dual_bound):
                on_bound(self._unscaled(event.data_out.mip_dual_bound))
            event.data_in.user_interrupt = next(checks) > limits.checks or give_up()

        highs.cbMipImprovingSolution.subscribe(lambda event: on_solution(np.array(event.data_out.mip_solution)))
        highs.cbMipInterrupt.subscribe(on_interrupt_check)
        highs.run()
        status = highs.getModelStatus()
        info = highs.getInfo()
        solution = None
        if info.primal_solution_status == highspy.kSolutionStatusFeasible:
            solution = np.array(highs.getSolution().col_value)
            on_solution(solution)
        bound = self._unscaled(info.mip_dual_bound) if status in _HAS_BOUND else -math.inf
        # A warm start shows that there is a solution, so with one a claim of infeasibility is not taken as proof.
        if status in _INFEASIBLE and start is None:
            bound = math.inf
        on_bound(bound)
        return Outcome(solution, bound, status in (highspy.HighsModelStatus.kOptimal, *_INFEASIBLE))

    def _unscaled(self, bound: float) -> float:
        return (bound - _BOUND_MARGIN) / self._scale

    def _linear(self, expression: Expression) -> tuple[list[int], list[float], float]:
        """Return the columns, their coefficients and the constant of a linear expression."""
        linear = generate_standard_repn(expression, quadratic=False)
        return [self._column[id(each)] for each in linear.linear_vars], list(linear.linear_coefs), linear.constant

    def _load(self, limits: SolveLimits, fixed_at_zero: Sequence[Variable]) -> Any:
        highs = new_highs()
        options = {
            "random_seed": limits.seed,
            "time_limit": max(limits.seconds, 0.01),
            "mip_rel_gap": limits.gap,
            "mip_feasibility_tolerance": 1e-7,
            # Presolve takes several times as long as the solve, unless most variables are fixed.
            "presolve": "on" if fixed_at_zero else "off",
            "presolve_rule_off": _PROBING_RULE,
        }
        if limits.nodes is not None:
            options["mip_max_nodes"] = min(limits.nodes, 2**31 - 1)
        for name, value in (options | (_SMALL_MODEL_OPTIONS if limits.is_small_model else {})).items():
            highs.setOptionValue(name, value)
        high = self._high.copy()
        high[[self._column[id(variable)] for variable in fixed_at_zero]] = 0
        sizes = len(high), len(self._row_bounds), len(self._columns)
        form = int(highspy.MatrixFormat.kRowwise), int(highspy.ObjSense.kMinimize), self._offset
        matrix = np.array(self._row_starts[:-1], np.int32), np.array(self._columns, np.int32), np.array(self._factors)
        highs.passModel(*sizes, *form, self._cost, self._low, high, *_bounds(self._row_bounds), *matrix, self._integer)
        return highs


def _bounds(pairs: Sequence[tuple[float | None, float | None]]) -> tuple[Floats, Floats]:
    """Return arrays of the lower and upper bounds, with None as infinite."""
    low, high = np.array(pairs, dtype=np.float64).reshape(-1, 2).T
    return np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
