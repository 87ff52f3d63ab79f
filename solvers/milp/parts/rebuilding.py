"""Leaving a local optimum of a small campaign: take out many jobs, place them afresh, and improve from there."""

import time

from pulseplan.solvers.milp.incumbent import MilpIncumbent
from pulseplan.solvers.milp.parts.placement import Placement
from pulseplan.solvers.milp.parts.repair import repair
from pulseplan.solvers.milp.view.runs import Run

_PATIENCE = 6  # rebuilds in a row that bring nothing
_ITERATIONS_PER_REBUILD = 50
_GOOD_START_GAP = 0.005


def rebuild(incumbent: MilpIncumbent, share: float) -> None:
    """Use up to a share of the time left. HiGHS's own heuristics seldom find plans that differ in most jobs."""
    iterations, patience = incumbent.request.iterations, len(incumbent.campaign.jobs)
    ends_s = time.monotonic() + (1 if iterations else share) * incumbent.remaining_s
    most = None if iterations is None else iterations // _ITERATIONS_PER_REBUILD
    rebuilds = in_vain = 0
    while incumbent.best and in_vain < _PATIENCE and rebuilds != most and time.monotonic() < ends_s:
        if incumbent.is_over or incumbent.is_within(_GOOD_START_GAP):
            break
        placement, before, fruitless = (
            Placement(incumbent.campaign, incumbent.fits, _some_runs(incumbent)),
            incumbent.best,
            0,
        )
        while fruitless < patience and time.monotonic() < ends_s:
            runs = repair(incumbent, placement, placement.neighbourhood(incumbent.rng))
            fruitless = 0 if runs else fruitless + 1
            placement.take(runs or [])
        if placement.is_complete:
            incumbent.offer(list(placement.runs.values()))
        rebuilds, in_vain = rebuilds + 1, in_vain + 1 if incumbent.best is before else 0


def _some_runs(incumbent: MilpIncumbent) -> list[Run]:
    """The best schedule without some jobs and all that come after them."""
    jobs, rng = incumbent.campaign.jobs, incumbent.rng
    out = set(rng.permutation(len(jobs))[: 2 + rng.integers(len(jobs))].tolist())
    for job in jobs.parents_first.tolist():
        if out.intersection(jobs.after[job]):
            out.add(job)
    return [run for run in incumbent.runs if run.job not in out]
