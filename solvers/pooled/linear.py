"""Sparse linear and integer programs in equality form, solved by HiGHS, for the flow and assignment models."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import highspy
import numpy as np

from pulseplan.models.arrays import Bools, Floats, Ints
from pulseplan.solvers.exact.highs import new_highs
from pulseplan.solvers.runtime.interface import Stop


class Entries(NamedTuple):
    """Entries of a sparse matrix in coordinate form. No two entries of one matrix share a row and column."""

    row: Ints
    column: Ints
    value: Floats

    @classmethod
    def joined(cls, *parts: Self) -> Self:
        """Return the entries of all the parts together."""
        return cls(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


@dataclass(frozen=True, eq=False)
class Program:
    """The program: minimise `cost @ x`, where `entries @ x == totals` and `lower <= x <= upper`.

    The columns marked in `is_integer` are integer.
    """

    cost: Floats
    lower: Floats
    upper: Floats
    is_integer: Bools
    entries: Entries
    totals: Floats

    def with_bounds(self, lower: Floats, upper: Floats) -> Self:
        """Return the same program with other bounds on its columns."""
        return replace(self, lower=lower, upper=upper)

    def reduced_costs(self, duals: Floats) -> Floats:
        """Return each column's cost, less what its entries are worth at these duals."""
        row, column, value = self.entries
        return self.cost - np.bincount(column, value * duals[row], len(self.cost))

    def bound(self, duals: Floats) -> float:
        """Return the Lagrangian bound of these duals. It needs finite bounds on the columns.

        It holds for any duals, so it does not depend on the solver's tolerances.
        """
        reduced = self.reduced_costs(duals)
        return float(self.totals @ duals + reduced @ np.where(reduced < 0, self.upper, self.lower))


class LpSolution(NamedTuple):
    """An optimal solution of an LP relaxation: a value for each column, and a dual for each row."""

    values: Floats
    duals: Floats


class LpRelaxation:
    """The LP relaxation of a program. Solving it again with other bounds starts from the last basis."""

    def __init__(self, program: Program) -> None:
        self._highs = _load(program, np.arange(len(program.cost)), integer=False)
        self.is_infeasible = False

    def solve(self, time_limit_s: float, method: str = "simplex") -> LpSolution | None:
        """Return the optimum, or None if the LP is infeasible (see `is_infeasible`) or was not solved in time."""
        highs = self._highs
        highs.setOptionValue("solver", method)
        # HiGHS compares its limit with the time of all runs so far.
        highs.setOptionValue("time_limit", highs.getRunTime() + max(time_limit_s, 0.0))
        highs.run()
        self.is_infeasible = highs.getModelStatus() == highspy.HighsModelStatus.kInfeasible
        if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return None
        solution = highs.getSolution()
        return LpSolution(np.array(solution.col_value), np.array(solution.row_dual))

    def set_bounds(self, columns: Ints, lower: Floats, upper: Floats) -> None:
        """Set new bounds on these columns."""
        self._highs.changeColsBounds(len(columns), columns.astype(np.int32), lower, upper)


class BranchLimits(NamedTuple):
    """The limits and seed of one run of branch and bound."""

    stop: Stop
    nodes: int | None  # of the search tree
    seed: int


def branch(
    program: Program,
    cutoff: float,
    limits: BranchLimits,
    on_solution: Callable[[Floats], None],
    keep_going: Callable[[float], bool],
) -> float:
    """Run branch and bound for solutions that cost less than `cutoff`, and return a lower bound on them.

    The bound is inf if there are none. `on_solution` receives each improving solution. `keep_going` is polled with the
    bound so far, and ends the search by returning False.
    """
    # Integer columns that are fixed at 0 are left out of the model that HiGHS gets.
    kept = np.flatnonzero((program.upper > 0) | ~program.is_integer)
    highs = _load(program, kept, integer=True)
    options = {"time_limit": max(limits.stop.remaining_s, 0.0), "random_seed": limits.seed, "objective_bound": cutoff}
    options["mip_rel_gap"] = 0.0
    if limits.nodes is not None:
        options["mip_max_nodes"] = limits.nodes
    for name, setting in options.items():
        highs.setOptionValue(name, setting)

    def found(solution: Any) -> None:
        values = np.zeros(len(program.cost))
        values[kept] = solution
        on_solution(np.where(program.is_integer, np.rint(values), values))

    highs.cbMipImprovingSolution.subscribe(lambda event: found(event.data_out.mip_solution))
    highs.cbMipInterrupt.subscribe(lambda event: event.interrupt(not keep_going(event.data_out.mip_dual_bound)))
    highs.run()
    status = highs.getModelStatus()
    info = highs.getInfo()
    statuses = highspy.HighsModelStatus
    if info.primal_solution_status == highspy.kSolutionStatusFeasible:
        found(highs.getSolution().col_value)  # one that presolve finds reaches no callback
    if status == statuses.kInfeasible:
        return math.inf
    # HiGHS reports the limit on tree nodes as kSolutionLimit.
    has_bound = status in (statuses.kOptimal, statuses.kTimeLimit, statuses.kSolutionLimit, statuses.kInterrupt)
    return float(info.mip_dual_bound) if has_bound else -math.inf


def _load(program: Program, kept: Ints, *, integer: bool) -> Any:
    """Return a HiGHS instance with the `kept` columns of the program, and with their integrality if `integer`."""
    new_column = np.full(len(program.cost), -1)  # -1 for a column that is not kept
    new_column[kept] = np.arange(len(kept))
    row, column, value = program.entries
    entry_order = np.flatnonzero(new_column[column] >= 0)
    entry_order = entry_order[np.argsort(column[entry_order], kind="stable")]
    column_starts = np.searchsorted(new_column[column[entry_order]], np.arange(len(kept) + 1))
    highs = new_highs()
    highs.setOptionValue("parallel", "off")
    # The arguments are the sizes, the format, the sense and the objective's offset; the costs and the bounds of the
    # columns and of the rows; the matrix by column; and the integrality.
    highs.passModel(
        *(
            len(kept),
            len(program.totals),
            len(entry_order),
            highspy.MatrixFormat.kColwise,
            highspy.ObjSense.kMinimize,
            0.0,
        ),
        *(program.cost[kept], program.lower[kept], program.upper[kept], program.totals, program.totals),
        *(column_starts.astype(np.int32), row[entry_order].astype(np.int32), value[entry_order]),
        (program.is_integer[kept] & integer).astype(np.int32),
    )
    return highs
