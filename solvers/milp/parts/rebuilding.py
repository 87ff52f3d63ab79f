"""Ruin and recreate for small campaigns: remove many jobs, place them again, and improve from there."""

import time

from pulseplan.solvers.milp.incumbent import MilpIncumbent
from pulseplan.solvers.milp.parts.placement import Placement
from pulseplan.solvers.milp.parts.repair import repair
from pulseplan.solvers.milp.view.runs import Run

_PATIENCE = 6  # rebuilds in a row that bring nothing
_ITERATIONS_PER_REBUILD = 50
_GOOD_START_GAP = 0.005  # a schedule this close to the bound needs no rebuilding


def rebuild(incumbent: MilpIncumbent, share: float) -> None:
    """Try to leave a local optimum by ruin and recreate, using up to `share` of the time left.

    HiGHS's own heuristics seldom find schedules that differ in most jobs, so this gives the full model a better start.
    """
    iterations, patience = incumbent.request.iterations, len(incumbent.campaign.jobs)
    ends_s = time.monotonic() + (1 if iterations else share) * incumbent.remaining_s
    most = None if iterations is None else iterations // _ITERATIONS_PER_REBUILD
    rebuilds = failed_rebuilds = 0
    while incumbent.best and failed_rebuilds < _PATIENCE and rebuilds != most and time.monotonic() < ends_s:
        if incumbent.is_over or incumbent.is_within(_GOOD_START_GAP):
            break
        placement = Placement(incumbent.campaign, incumbent.fits, _ruined_runs(incumbent))
        before = incumbent.best
        failures = 0
        while failures < patience and time.monotonic() < ends_s:
            runs = repair(incumbent, placement, placement.neighbourhood(incumbent.rng))
            failures = 0 if runs else failures + 1
            placement.take(runs or [])
        if placement.is_complete:
            incumbent.offer(list(placement.runs.values()))
        rebuilds += 1
        failed_rebuilds = failed_rebuilds + 1 if incumbent.best is before else 0


def _ruined_runs(incumbent: MilpIncumbent) -> list[Run]:
    """Return the best schedule's runs without a random set of jobs and their descendants."""
    jobs, rng = incumbent.campaign.jobs, incumbent.rng
    out = set(rng.permutation(len(jobs))[: 2 + rng.integers(len(jobs))].tolist())
    for job in jobs.parents_first.tolist():
        if out.intersection(jobs.after[job]):
            out.add(job)
    return [run for run in incumbent.runs if run.job not in out]
