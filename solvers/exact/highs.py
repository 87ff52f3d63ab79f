"""The exact searches' wrapper of HiGHS. It calls highspy, whose callbacks and warm starts Pyomo's interface hides."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import highspy
import numpy as np
from numpy.typing import NDArray

from pulseplan.models.arrays import Floats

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


class Milp(NamedTuple):
    """Minimise `cost @ x + offset`, with `x` and each row of a sparse matrix times `x` between their bounds."""

    cost: Floats
    offset: float
    low: Floats
    high: Floats
    is_integer: NDArray[np.int32]
    row_low: Floats
    row_high: Floats
    row_starts: NDArray[np.int32]  # where each row begins in `columns` and `factors`
    columns: NDArray[np.int32]
    factors: Floats


@dataclass(frozen=True)
class SolveLimits:
    """The limits and settings of one solve. `nodes` counts branch-and-bound nodes, and `gap` is relative."""

    seconds: float = math.inf
    nodes: int | None = None
    checks: float = math.inf  # how often HiGHS may ask whether to stop; unlike `nodes`, this also limits the root
    gap: float = 0.0
    seed: int = 0
    presolves: bool = False  # presolve takes several times as long as the solve, unless most variables are fixed
    is_small_model: bool = False  # one of many easy models, for which the heuristics cost more than they find


@dataclass(frozen=True)
class Callbacks:
    """What follows a solve as it runs. Each also gets the final solution or bound."""

    on_solution: Callable[[Floats], object] = lambda _: None  # gets each improving solution
    on_bound: Callable[[float], None] = lambda _: None  # gets the current lower bound
    give_up: Callable[[], bool] = lambda: False  # is polled, and interrupts the solve by returning True


NO_CALLBACKS = Callbacks()


class Outcome(NamedTuple):
    """The result of one solve: the best solution by column, if there is one, with its objective, and a lower bound."""

    solution: Floats | None
    objective: float  # inf without a solution
    bound: float  # inf if there is no solution at all
    is_finished: bool  # False if a limit stopped the solve


def new_highs() -> Any:
    """Return a HiGHS instance that is silent and uses one thread.

    Searches share a process, and HiGHS refuses any thread count but the first that it had there.
    """
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("threads", 1)
    return highs


@contextmanager
def own_thread_count() -> Iterator[None]:
    """Make HiGHS forget its thread count before and after, for a search in a process where users run it too."""
    highspy.Highs.resetGlobalScheduler(True)
    try:
        yield
    finally:
        highspy.Highs.resetGlobalScheduler(True)


def solve_milp(milp: Milp, limits: SolveLimits, start: Floats | None, callbacks: Callbacks) -> Outcome:
    """Solve a MILP within its limits. `start` is a warm start with a value for every column."""
    scale = _LARGEST_COST / (np.abs(milp.cost).max(initial=0) or 1)
    highs = _load(milp._replace(cost=milp.cost * scale, offset=milp.offset * scale), limits)
    if start is not None:
        highs.setSolution(len(start), np.arange(len(start), dtype=np.int32), start)
    checks = count(1)

    def on_interrupt_check(event: Any) -> None:
        if math.isfinite(event.data_out.mip_dual_bound):
            callbacks.on_bound((event.data_out.mip_dual_bound - _BOUND_MARGIN) / scale)
        event.data_in.user_interrupt = next(checks) > limits.checks or callbacks.give_up()

    highs.cbMipImprovingSolution.subscribe(lambda event: callbacks.on_solution(np.array(event.data_out.mip_solution)))
    highs.cbMipInterrupt.subscribe(on_interrupt_check)
    highs.run()
    status, info = highs.getModelStatus(), highs.getInfo()
    solution, objective, bound = None, math.inf, -math.inf
    if info.primal_solution_status == highspy.kSolutionStatusFeasible:
        solution, objective = np.array(highs.getSolution().col_value), info.objective_function_value / scale
        callbacks.on_solution(solution)
    if status in _HAS_BOUND and milp.is_integer.any():
        bound = (info.mip_dual_bound - _BOUND_MARGIN) / scale
    # A warm start shows that there is a solution, so with one a claim of infeasibility is not taken as proof.
    if status in _INFEASIBLE and start is None:
        bound = math.inf
    callbacks.on_bound(bound)
    return Outcome(solution, objective, bound, status in (highspy.HighsModelStatus.kOptimal, *_INFEASIBLE))


def _load(milp: Milp, limits: SolveLimits) -> Any:
    highs = new_highs()
    options = {
        "random_seed": limits.seed,
        "time_limit": max(limits.seconds, 0.01),
        "mip_rel_gap": limits.gap,
        "mip_feasibility_tolerance": 1e-7,
        "presolve": "on" if limits.presolves else "off",
        "presolve_rule_off": _PROBING_RULE,
    }
    if limits.nodes is not None:
        options["mip_max_nodes"] = min(limits.nodes, 2**31 - 1)
    for name, value in (options | (_SMALL_MODEL_OPTIONS if limits.is_small_model else {})).items():
        highs.setOptionValue(name, value)
    sizes = len(milp.cost), len(milp.row_low), len(milp.columns)
    form = int(highspy.MatrixFormat.kRowwise), int(highspy.ObjSense.kMinimize), milp.offset
    bounds = milp.low, milp.high, milp.row_low, milp.row_high
    highs.passModel(*sizes, *form, milp.cost, *bounds, milp.row_starts, milp.columns, milp.factors, milp.is_integer)
    return highs
