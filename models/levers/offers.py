"""The ways in which a job can run: its pools and widths, and on each its clocks and variants."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Floats, Ints
from pulseplan.models.cluster import Cluster, NodeType
from pulseplan.models.jobs import AppCurve, Jobs
from pulseplan.models.levers.extras import Extras
from pulseplan.models.limits import TOLERANCE


class Points(NamedTuple):
    """One entry for each variant and clock. Watts and bandwidth are what the job takes on one node."""

    variant: Ints  # position in the curve's strategies
    level: Ints  # position in the type's clocks
    speed: Floats
    gpu_w: Floats  # of one GPU
    cpu_w: Floats
    bandwidth_gb_per_s: Floats


class Offer(NamedTuple):
    pool: int  # position in Cluster.pools
    site: int
    node_type: NodeType
    curve: AppCurve
    points: Points
    width: int
    runtime_s: float  # at speed 1 and this width

    @property
    def least_s(self) -> float:
        return self.runtime_s / float(self.points.speed.max())


def points_of(curve: AppCurve, node_type: NodeType, gpus: int, extras: Extras) -> Points:
    """Those that one node's memory bandwidth allows."""
    levels = np.arange(len(node_type.clocks_mhz))
    if node_type.gpus and not gpus:
        levels = levels[node_type.clocks_mhz == node_type.clocks_mhz.max()]
    none, blocks = np.zeros(len(node_type.clocks_mhz)), []
    for variant, own in enumerate(curve.strategies.values()):
        cpu_w = (none + node_type.cpu_w if own.cpu_w is None else own.cpu_w) * node_type.utilisation(extras)
        demand = (none if own.bandwidth_gb_per_s is None else own.bandwidth_gb_per_s) * (gpus or extras.cores)
        kept = levels[demand[levels] <= node_type.bandwidth_gb_per_s + TOLERANCE / 2]
        figures = (own.speed, own.gpu_w * (gpus > 0), cpu_w, demand)
        blocks.append((np.full(len(kept), variant), kept, *(figure[kept] for figure in figures)))
    return Points._make(map(np.concatenate, zip(*blocks, strict=True)))


class Offers:
    """Each job's offers, its own width first in each pool. Limits on time, heat and power are not considered."""

    def __init__(self, cluster: Cluster, apps: Mapping[str, Mapping[str, AppCurve]], jobs: Jobs) -> None:
        self._cluster, self._apps, self._jobs = cluster, apps, jobs
        self._points: dict[tuple[object, ...], Points] = {}

    def __getitem__(self, job: int) -> list[Offer]:
        cluster, jobs, found = self._cluster, self._jobs, []
        app, gpus, extras = jobs.app[job], jobs.gpus_per_node.item(job), jobs.extras_of(job)
        for pool, ((site, index), members) in enumerate(cluster.pools.items()):
            node_type = cluster.node_types[index]
            curve = self._apps[app].get(node_type.name)
            if curve is None or not node_type.holds(gpus, extras) or extras.site not in (None, site):
                continue
            if extras.data_gb and not extras.is_divisible and not cluster.can_gather(extras.data_gb, site):
                continue
            if (key := (app, index, gpus, extras.cores, extras.mips)) not in self._points:
                self._points[key] = points_of(curve, node_type, gpus, extras)
            points, runtime_s = self._points[key], jobs.runtime_on(node_type.name).item(job)
            found += [
                Offer(pool, site, node_type, curve, points, width, runtime_s / speed_up + extras.setup_s)
                for width, speed_up in ((jobs.nodes.item(job), 1.0), *extras.widths)
                if width <= len(members) and len(points.speed)
            ]
        return found


def node_share(node_type: NodeType, gpus: int, cores: int) -> float:
    """The larger of a job's shares of a node's GPUs and of its cores."""
    return max(gpus / max(node_type.gpus, 1), cores / max(node_type.cores, 1))
