"""A lower bound that needs no search: every job runs at its most favourable operating point and tariff."""

import numpy as np

from pulseplan.models import physics
from pulseplan.models.arrays import Floats
from pulseplan.solvers.bounds.pools import Pools, tolerance_slots
from pulseplan.solvers.problem.instance import Instance


def energy_range(instance: Instance, pools: Pools) -> Floats:
    """Return the least and the most energy above idle that each mode can be charged, as [2, mode] watt-slots."""
    problem, modes = instance.problem, instance.problem.modes
    pool = modes["pool"]
    last = modes["end_point"] - 1
    # A job pays for its share of each host at the least, and for all of it at the most.
    share = pools.units / modes["width"] / pools.units_per_node[pool]
    hosts_w = np.concatenate([pools.host_w[:, pool], share * pools.host_w[:, pool]])
    host_w = np.array([hosts_w.min(axis=0), hosts_w.max(axis=0)])
    idle_w = pools.gpu_idle_w[::-1, pool]  # a job adds least to the GPUs that draw most when idle
    least = np.full(len(modes), np.inf)
    most = np.full(len(modes), -np.inf)
    for offset in range((modes["end_point"] - modes["first_point"]).max()):
        points = problem.points[np.minimum(modes["first_point"] + offset, last)]
        rates = physics.added_node_w(modes["gpus"], points["gpu_w"], idle_w, host_w) / points["speed"]
        least = np.minimum(least, rates[0])
        most = np.maximum(most, rates[1])
    # Replay accepts a job that leaves this much of its work undone.
    forgiven = tolerance_slots(instance) * modes["top_speed"]
    least = least * modes["work"] - np.abs(least) * forgiven
    most = most * modes["work"] + np.abs(most) * forgiven
    return np.array([least * modes["width"], most * modes["width"]])


def value_floor(instance: Instance, pools: Pools) -> float:
    """Return a lower bound on the value, which ignores capacity, deadlines, heat and the power cap."""
    problem = instance.problem
    site = problem.pools["site"][problem.modes["pool"]]
    tariffs = np.array([problem.tariff.min(axis=1)[site], problem.tariff.max(axis=1)[site]])
    # Either may be negative, so all four products of an extreme tariff and an extreme energy are tried.
    least = (tariffs[:, None] * energy_range(instance, pools)).min(axis=(0, 1))
    return float(np.minimum.reduceat(least, problem.segments["first_mode"]).sum())
