"""Lower ceilings on power for the window model of a cluster that is nearly always full.

The model lets a job run as hot as a middling node allows, since it can mostly choose its nodes. In a full cluster it
must take those that come free. Then few packings would find nodes for all their hot jobs.
"""

import numpy as np

from pulseplan.models import physics
from pulseplan.models.arrays import Floats
from pulseplan.solvers.bounds.params import LIKELY_HEAT
from pulseplan.solvers.kernels.core.records import GPUS
from pulseplan.solvers.problem.instance import Instance, Solution
from pulseplan.solvers.search.feasibility.model import top_load_w

_FULL_SHARE = 0.9  # a cluster is full if its mean GPU runs while this share of all is in use


def crowded_ceilings_w(instance: Instance, solution: Solution) -> Floats | None:
    """Return the most watts of a GPU in each mode, if the solution is on time and fills the cluster, and heat matters.

    A mode may draw what the warmest node of its pool can stand, or else what its segment draws in the solution. So the
    model still has that solution, and has no other hot segments.
    """
    if not solution.score.is_on_time or _busy_share(instance, solution) < _FULL_SHARE:
        return None
    problem, machines, placed = instance.problem, instance.machines, solution.placed
    nodes, modes = problem.nodes, problem.modes
    air_c = machines.inlet_c.min(axis=0) + LIKELY_HEAT.load * machines.full_rise_k
    headroom_k = nodes["idle_ceiling_c"] - air_c[nodes["rack"]]
    allowed_w = nodes["gpu_idle_w"] + physics.sustainable_w(physics.die_k_per_w(nodes), headroom_k)
    ceilings_w = np.minimum.reduceat(allowed_w, problem.pools["first_node"])[modes["pool"]] + modes["off_die_w"]
    own = placed.assignments["mode"]
    ceilings_w[own] = np.maximum(ceilings_w[own], top_load_w(problem, placed))
    return np.asarray(ceilings_w) if (problem.points["gpu_w"][modes["end_point"] - 1] > ceilings_w).any() else None


def _busy_share(instance: Instance, solution: Solution) -> float:
    """Return the share of the cluster's GPUs that is in use, as a mean over the GPU-slots of all the segments."""
    problem, assignments = instance.problem, solution.placed.assignments
    modes = problem.modes[assignments["mode"]]
    gpus = modes["width"] * problem.needs[modes["need"], GPUS]
    starting, ending = (np.bincount(assignments[name], gpus, problem.slots + 1) for name in ("start", "end"))
    busy = (starting - ending).cumsum()
    return float(busy @ busy / max(busy.sum(), 1) / problem.nodes["capacity"][:, GPUS].sum())
