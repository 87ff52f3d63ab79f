"""The baselines of a campaign: EASY backfilling at the top clock and at the best fixed clock, with no lever used.

Every plan is compared with them, and most solvers start from them. Backfilling works on a *lowered* campaign, in which
each lever is fixed at a default setting, and its schedules are *lifted* back to the original one for replay.
"""

import time
from dataclasses import replace
from typing import NamedTuple

from pulseplan.pipeline.task import BASELINES, BaselinePlan, Task
from pulseplan.solvers.levers.lowering import Lowered
from pulseplan.solvers.runtime.interface import Progress, Stop
from pulseplan.solvers.search.baselines import Backfilled, Backfiller
from pulseplan.solvers.search.evaluated import Evaluated


class Baselines(NamedTuple):
    """The two baselines, and what a solver can use of the work that went into them."""

    plans: dict[str, BaselinePlan]  # those of BASELINES that place every job
    fitting: list[Evaluated]  # every replayed schedule that stays inside the horizon
    default: Lowered  # the default setting that backfills best
    backfiller: Backfiller  # of that setting
    replay_s: float  # how long it takes to replay one schedule


def run_baselines(task: Task, stop: Stop) -> Baselines:
    """Backfill at each default setting of the levers, and take each baseline from the one where it is lowest.

    There is more than one such setting only where a wall time limit forces jobs to be cut.
    """
    is_compiled = task.compile_kernels()
    task.progress(Progress("baselines"))
    runs = []
    for default in task.defaults:
        backfiller = Backfiller(default.instance, compile_here=is_compiled)
        runs.append(_at_setting(task, default, backfiller, stop.stage(1 / len(task.defaults))))
    plans = {}
    for name in BASELINES:
        if candidates := [run.plans[name] for run in runs if name in run.plans]:
            plans[name] = min(candidates, key=lambda baseline: baseline.plan.replay.value)
    ranked = [run for run in runs if run.fitting]
    best = min(ranked, key=lambda run: min(plan.rank() for plan in run.fitting), default=runs[0])
    return best._replace(plans=plans, fitting=[plan for run in runs for plan in run.fitting])


def _at_setting(task: Task, default: Lowered, backfiller: Backfiller, stop: Stop) -> Baselines:
    """Return the two baselines at one default setting of the levers."""
    top = backfiller.top_clock()
    fixed = backfiller.best_fixed_clock(task.threads, stop.stage(0.5, at_least_s=1))
    began_s = time.monotonic()
    replayed = {run: _replayed(default, run) for run in dict.fromkeys([top, fixed])}
    replay_s = (time.monotonic() - began_s) / len(replayed)
    if task.campaign.objective == "weighted" and fixed.is_complete:
        # Backfilling values only some of the terms, so replay must choose the clock.
        stage = stop.stage(0.5)
        for run in backfiller.runs.values():
            if run.is_complete and run not in replayed and not stage():
                replayed[run] = _replayed(default, run)
        fixed = min((run for run in replayed if run.is_complete), key=lambda run: replayed[run].replay.value)
    plans = {
        name: BaselinePlan(replayed[run], run.clock_mhz)
        for name, run in zip(BASELINES, (top, fixed), strict=True)
        if run.is_complete
    }
    fitting = [plan for run, plan in replayed.items() if run.instance is backfiller.instance]
    return Baselines(plans, fitting, default, backfiller, replay_s)


def _replayed(default: Lowered, run: Backfilled) -> Evaluated:
    """Replay a backfilled schedule on the original campaign, with a longer horizon if backfilling needed one."""
    campaign, horizon_s = default.original, run.instance.campaign.horizon_s
    if horizon_s != campaign.horizon_s:
        campaign = replace(campaign, horizon_s=horizon_s)
    return Evaluated.of(campaign, default.lift(run.schedule))
