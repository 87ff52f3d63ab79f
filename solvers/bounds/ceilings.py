"""The hungriest operating points that heat allows a mode, whichever nodes it gets."""

from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Floats, Ints
from pulseplan.models.limits import TOLERANCE
from pulseplan.solvers.compiled.instance import Instance
from pulseplan.solvers.compiled.layout import GPUS, Array

_LIKELY_LOAD = 0.5  # of every node at full power
_LIKELY_TAKEN = 0.5  # of the nodes that a job could spare: the coolest, which other jobs want too


class Ceilings(NamedTuple):
    gpu_w: Floats  # [mode] when the supply is at its coolest
    derating_w: Floats  # [pool, slot]: what warmer air takes off that
    binds_parts: bool  # whether they hold for part of a slot too


def relief_w(instance: Instance) -> Floats:
    """How far each node's power can fall below idle. Usually it cannot."""
    nodes, least_w = instance.problem.nodes, instance.problem.points["gpu_w"].min()
    return np.asarray(
        nodes["capacity"][:, GPUS] * (nodes["gpu_idle_w"] - least_w).clip(0) - nodes["host_extra_w"].clip(max=0)
    )


def provable_ceilings(instance: Instance) -> Ceilings:
    """More than enough nodes could hold for a whole slot, even from cold in a hall with no other job."""
    nodes, machines = instance.problem.nodes, instance.machines
    warming_k_per_w = max(np.abs(site.recirculation_k_per_w).max() for site in instance.campaign.cluster.sites)
    air_c = machines.inlet_c.min(axis=0) + machines.full_drop_k - warming_k_per_w * relief_w(instance).sum()
    return _ceilings(instance, air_c - 2 * TOLERANCE, 1 - nodes["decay"], 0.0, binds_parts=False)


def likely_ceilings(instance: Instance) -> Ceilings:
    """An estimate of what they hold for ever, in a busy hall, when other jobs have the coolest nodes."""
    machines = instance.machines
    air_c = machines.inlet_c.min(axis=0) + _LIKELY_LOAD * machines.full_rise_k
    return _ceilings(instance, air_c, np.ones(len(instance.problem.nodes)), _LIKELY_TAKEN, binds_parts=True)


def provable_end_points(instance: Instance) -> Ints:
    """For each mode, the first point that it can hold in no whole slot."""
    problem, ceiling_w = instance.problem, provable_ceilings(instance).gpu_w
    modes, end_points, last = problem.modes, problem.modes["first_point"].copy(), len(problem.points) - 1
    for _ in range((modes["end_point"] - modes["first_point"]).max()):
        is_borne = problem.points["gpu_w"][end_points.clip(max=last)] <= ceiling_w
        end_points += (end_points < modes["end_point"]) & is_borne
    return end_points


def top_speeds(points: Array, first_points: Ints, end_points: Ints) -> Floats:
    """The top speed in each run of points, or 0 if it is empty."""
    runs, run_of = np.unique(np.column_stack([first_points, end_points]), axis=0, return_inverse=True)
    return np.array([points["speed"][first:end].max(initial=0) for first, end in runs])[run_of]


def _ceilings(instance: Instance, air_c: Floats, settled: Floats, taken: float, binds_parts: bool) -> Ceilings:
    """`settled` is the share of a change that reaches each node's sink, and `taken` the share of a pool passed over."""
    problem, inlet_c = instance.problem, instance.machines.inlet_c
    nodes, modes, pools = problem.nodes, problem.modes, problem.pools[problem.modes["pool"]]
    k_per_w = (nodes["r_fast_k_per_w"] + settled * nodes["r_k_per_w"]).clip(1e-12)
    bearable_w = nodes["gpu_idle_w"] + (nodes["idle_ceiling_c"] - air_c[nodes["rack"]]) / k_per_w
    for pool in problem.pools:
        bearable_w[pool.first_node : pool.end_node][::-1].sort()
    passed_over = (taken * (pools["end_node"] - pools["first_node"] - modes["width"])).astype(np.int64)
    gpu_w = bearable_w[np.minimum(pools["first_node"] + modes["width"] + passed_over, pools["end_node"]) - 1]
    gpu_w += modes["off_die_w"]
    warmth_k = inlet_c - inlet_c.min(axis=0)
    warmth_k = np.array([warmth_k[:, pool.first_rack : pool.end_rack].min(axis=1) for pool in problem.pools])
    w_per_k = np.minimum.reduceat(settled / k_per_w, problem.pools["first_node"])
    return Ceilings(gpu_w, warmth_k * w_per_k[:, None], binds_parts)
