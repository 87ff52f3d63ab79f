"""Estimates of the size of the full MILP of a campaign, made without building it or importing Pyomo.

The *full* model holds the whole campaign. A *group* is a set of interchangeable nodes, and `node_counts` yields each
way to take a job's nodes from a pool's groups. Interchangeable jobs share their variables, and count once.
"""

import math

from pulseplan.models.arrays import Floats
from pulseplan.models.campaign import Campaign
from pulseplan.solvers.milp.inputs.modes import alike_jobs, modes_of, node_counts, time_windows_of
from pulseplan.solvers.milp.inputs.sites import site_models_of
from pulseplan.solvers.milp.params import FULL_MODEL

MOST_WRITTEN_CELLS = 50_000  # in a model file


def is_full_model_small(campaign: Campaign, on_time_value: float = math.inf, iterations: int | None = None) -> bool:
    """Return whether the full model is small enough to be worth solving, given the value of an on-time schedule."""
    return has_at_most(most_cells(iterations), campaign, finish_limits_s(campaign, on_time_value))


def most_cells(iterations: int | None) -> int:
    """Return the size limit of the full model, in cells.

    HiGHS's first steps cannot be cut short, so a small budget of iterations only pays for a small model.
    """
    if iterations is None:
        return FULL_MODEL.most_cells
    return min(FULL_MODEL.cells_per_iteration * iterations, FULL_MODEL.most_cells)


def finish_limits_s(campaign: Campaign, on_time_value: float) -> Floats:
    """Return each job's latest finish in any on-time schedule whose value is at most `on_time_value`."""
    return campaign.jobs.deadline_s.clip(max=on_time_value if campaign.objective == "makespan" else math.inf)


def has_at_most(cells: int, campaign: Campaign, finish_by_s: Floats) -> bool:
    """Return whether the full model, with each job finishing by `finish_by_s`, has at most this many cells.

    A cell is one job on one set of nodes in one slot at one clock. It takes two to five variables.
    """
    if max(len(campaign.jobs), campaign.slots) > cells:
        return False
    # From here on, `cells` is what is left of the limit.
    site_models = site_models_of(campaign)
    modes = modes_of(campaign, site_models)
    pools = {mode.pool for own in modes for mode in own}
    for site, site_model in enumerate(site_models):
        # A die or an inlet that can overheat takes rows in every slot, which hold the power of every group.
        groups = sum(len(pool.groups) for pool in pools if pool.site == site)
        # `die_binds` marks the nodes, and `inlet_binds` the racks, that some schedule could take over their limit.
        heat_limits = int(site_model.die_binds.sum() + site_model.inlet_binds.sum())
        cells -= campaign.slots * heat_limits * (1 + groups // FULL_MODEL.couplings_per_cell)
    earliest, latest = time_windows_of(campaign, modes, finish_by_s)
    for job, *_ in alike_jobs(campaign, modes):
        slots = max(math.ceil(latest[job]) - int(earliest[job]), 1)
        for mode in modes[job]:
            # Each start has a window variable for each possible length, from the fastest clock's to the slowest's. Two
            # of those count as a cell, where that comes to more than the clocks do.
            length_spread = min(mode.work_slots / mode.speed.min(), slots) - mode.work_slots / mode.speed.max()
            cells_per_node_set = slots * max(len(mode.speed), math.ceil(length_spread / 2))
            for counts in node_counts(mode.pool, int(campaign.jobs.nodes[job])):
                cells -= cells_per_node_set * math.ceil(len(counts) / FULL_MODEL.groups_per_cell)
                if cells < 0:
                    return False
    return cells >= 0
