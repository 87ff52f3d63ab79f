"""Estimates of the full model's size, made without building it or importing Pyomo."""

import math

from pulseplan.models.arrays import Floats
from pulseplan.models.campaign import Campaign
from pulseplan.solvers.milp.view.pools import alike_jobs, fits_of, node_counts, spans_of
from pulseplan.solvers.milp.view.rooms import site_models_of

_MOST_CELLS = 12_000
MOST_WRITTEN_CELLS = 50_000
_CELLS_PER_ITERATION = 150
_SEATS_PER_CELL, _COUPLINGS_PER_CELL = 3, 20  # these take about as much memory as a cell


def is_full_model_small(campaign: Campaign, on_time_value: float = math.inf, iterations: int | None = None) -> bool:
    """Return whether the full model is small enough to be worth solving, given the value of an on-time schedule."""
    return has_at_most(most_cells(iterations), campaign, finish_limits_s(campaign, on_time_value))


def most_cells(iterations: int | None) -> int:
    """Return the size limit of the full model, in cells.

    HiGHS's first steps cannot be cut short, so a small budget of iterations only pays for a small model.
    """
    return _MOST_CELLS if iterations is None else min(_CELLS_PER_ITERATION * iterations, _MOST_CELLS)


def finish_limits_s(campaign: Campaign, on_time_value: float) -> Floats:
    """Return each job's latest finish in any on-time schedule whose value is at most `on_time_value`."""
    return campaign.jobs.deadline_s.clip(max=on_time_value if campaign.objective == "makespan" else math.inf)


def has_at_most(cells: int, campaign: Campaign, finish_by_s: Floats) -> bool:
    """Return whether the full model, with each job finishing by `finish_by_s`, has at most this many cells.

    A cell is one job on one set of nodes in one slot at one clock. It takes two to five variables.
    """
    if max(len(campaign.jobs), campaign.slots) > cells:
        return False
    rooms = site_models_of(campaign)
    fits = fits_of(campaign, rooms)
    pools = {fit.pool for own in fits for fit in own}
    for site, room in enumerate(rooms):
        # A die or an inlet that can overheat takes rows in every slot, which hold the power of every group.
        groups = sum(len(pool.groups) for pool in pools if pool.site == site)
        limits = int(room.die_binds.sum() + room.inlet_binds.sum())
        cells -= campaign.slots * limits * (1 + groups // _COUPLINGS_PER_CELL)
    earliest, latest = spans_of(campaign, fits, finish_by_s)
    for job, *_ in alike_jobs(campaign, fits):
        slots = max(math.ceil(latest[job]) - int(earliest[job]), 1)
        for fit in fits[job]:
            lengths = min(fit.work_slots / fit.speed.min(), slots) - fit.work_slots / fit.speed.max()
            each = slots * max(len(fit.speed), math.ceil(lengths / 2))
            for seats in node_counts(fit.pool, int(campaign.jobs.nodes[job])):
                cells -= each * math.ceil(len(seats) / _SEATS_PER_CELL)
                if cells < 0:
                    return False
    return cells >= 0
