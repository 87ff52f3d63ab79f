"""Bounds on the best and the worst thermal and power conditions that any schedule can bring about."""

import numpy as np

from pulseplan.models.arrays import Bools, Floats
from pulseplan.solvers.kernels.core.records import GPUS, INLET_CEILING_C
from pulseplan.solvers.problem.instance import Instance


class Extremes:
    """The extreme conditions of an instance, on which proofs of infeasibility and lateness rest.

    Attributes:
        relief_w: The most by which jobs could take the cluster's power below idle.
        coolest_air_c: The coolest that each rack's air can be.
        heat_can_bind: False if no schedule can reach a temperature limit.
        cap_can_bind: For each site, False if no schedule can reach its power cap.
    """

    def __init__(self, instance: Instance) -> None:
        machines, problem = instance.machines, instance.problem
        nodes, gpu_w, gpus = problem.nodes, problem.points["gpu_w"], problem.nodes["capacity"][:, GPUS]
        # Other jobs could make room by drawing less than idle, or through negative recirculation.
        below_idle_w = (nodes["gpu_idle_w"] - gpu_w.min()).clip(0) * gpus
        self.relief_w = float(np.sum(below_idle_w - nodes["host_extra_w"].clip(max=0)))
        drop_k = machines.full_drop_k - self.relief_w * machines.warming_k_per_w.max()
        self.coolest_air_c: Floats = machines.inlet_c.min(axis=0) + drop_k  # [rack]

        heat_w = (gpu_w.max() - nodes["gpu_idle_w"]).clip(0)
        cooling_k_per_w = -min(0.0, *(site.recirculation_k_per_w.min() for site in instance.campaign.cluster.sites))
        air_c = machines.inlet_c.max(axis=0) + machines.full_rise_k + self.relief_w * cooling_k_per_w
        rise_k = (nodes["r_k_per_w"] + nodes["r_fast_k_per_w"]) * heat_w
        self.heat_can_bind = bool(
            np.any(air_c[nodes["rack"]] + rise_k > nodes["idle_ceiling_c"])
            or np.any(air_c > problem.rack_rows[INLET_CEILING_C])
            or instance.campaign.cluster.nodes.initial_heat_k.any()
        )
        site_of = instance.campaign.cluster.nodes.site[machines.node_order]
        full_w = np.bincount(site_of, gpus * heat_w + nodes["host_extra_w"].clip(0))
        self.cap_can_bind: Bools = full_w > machines.spare_w.min(axis=1)  # [site]
