"""Due times for the window model of a search, where lateness has a price.

A segment may then finish at any time until the horizon. A table of all such windows would be large and coarse, though
few are worth a look. These due times leave out the rest, so no bound may rest on them. Times are in slots.
"""

from copy import copy

import numpy as np

from pulseplan.solvers.problem.instance import Instance

_MOST_LOOKAHEAD_SHARE = 0.25  # of the starts that one insertion compares: the most lateness that gets windows


def with_worthwhile_dues(instance: Instance) -> Instance:
    """Return a copy in which no segment is due later than lateness could pay for, or else the instance itself.

    Being late can save a segment at most about what it costs to run in the dearest slots. One that finds no room by
    then is missing from a packing, and local search inserts it.
    """
    problem = instance.problem
    if not problem.prices_lateness:
        return instance
    segments = problem.segments.copy()
    modes = problem.modes[segments["first_mode"]]
    node_w = (
        modes["gpus"] * problem.points["gpu_w"][modes["end_point"] - 1] + problem.pools["host_extra_w"][modes["pool"]]
    )
    running_cost = np.abs(problem.tariff).max() * modes["work"] * modes["width"] * node_w
    paid_slots = np.divide(
        running_cost, segments["late_cost"], np.zeros(len(segments)), where=segments["late_cost"] > 0
    )
    due = segments["late_after"] + paid_slots.clip(0, _MOST_LOOKAHEAD_SHARE * problem.lookahead_slots)
    # Children come after their parents, and each parent must leave them the time to run.
    for number in np.flatnonzero(segments["first_child"] > segments["first_parent"])[::-1]:
        segment = segments[number]
        parents = problem.relatives[segment.first_parent : segment.first_child]
        due[parents] = np.minimum(due[parents], np.floor(due[number] - segment.least_length + problem.epsilon))
    segments["due"] = np.minimum(segments["due"], due.clip(-1))
    limited = copy(instance)
    limited.problem = problem._replace(segments=segments)
    return limited
