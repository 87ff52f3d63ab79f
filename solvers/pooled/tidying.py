"""Left-shifting a plan. Solvers break ties at random, which can leave a job waiting for no reason."""

from collections.abc import Callable

import numpy as np

from pulseplan.models.arrays import Bools, Ints
from pulseplan.solvers.pooled.plans import Plan
from pulseplan.solvers.pooled.reduction import Reduction

NoDearer = Callable[[int, Ints], Bools]  # which of a job's starts cost no more than the last one, its own


def shift_left(reduction: Reduction, plan: Plan, costs_no_more: NoDearer | None = None) -> Plan:
    """Return the plan with each job moved, in order of start, to the earliest start that fits in its group.

    If `costs_no_more` is given, a job moves only to starts that it accepts.
    """
    campaign, jobs = reduction.campaign, np.arange(len(plan.start))
    start, slots = plan.start.copy(), reduction.slots[jobs, plan.group]
    end = int(np.max(start + slots))
    spare = [np.full(end, float(reduction.capacity(group))) for group in reduction.groups]
    spare_w = {site: headroom_w[:end].copy() for site, headroom_w in reduction.headrooms_w.items()}
    claims = []  # for each job, what is spare of the resources that it takes, and how much it takes
    for job, index in enumerate(plan.group.tolist()):
        group = reduction.groups[index]
        claims.append([(spare[index], float(reduction.needs(group)[job]))])
        if group.site in spare_w:
            claims[job].append((spare_w[group.site], float(group.added_w[job])))

    def update_profile(job: int, sign: int) -> None:
        for left, need in claims[job]:
            left[start[job] : start[job] + slots[job]] -= sign * need

    for job in jobs.tolist():
        update_profile(job, 1)
    for job in np.argsort(start, kind="stable").tolist():
        first = max([campaign.release_slots[job], *(start[each] + slots[each] for each in campaign.jobs.after[job])])
        if first < start[job]:
            update_profile(job, -1)
            is_full = np.any([left[first : start[job] + slots[job]] < need for left, need in claims[job]], axis=0)
            full_before, starts = np.append(0, is_full.cumsum()), np.arange(int(first), int(start[job]) + 1)
            fits = full_before[slots[job] :] == full_before[: len(starts)]
            start[job] = starts[fits if costs_no_more is None else fits & costs_no_more(job, starts)].min(
                initial=start[job]
            )
            update_profile(job, 1)
    return Plan(plan.group, start)
