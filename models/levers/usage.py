"""Which levers a campaign uses, by the names that messages give them."""

import math
from collections.abc import Collection, Mapping
from typing import Literal, get_args

from pulseplan.models.cluster import Cluster
from pulseplan.models.errors import InputError
from pulseplan.models.jobs import AppCurve, Jobs

Lever = Literal[
    "widths",
    "checkpoints",
    "a wall time limit",
    "variants",
    "memory bandwidth",
    "fans",
    "a free supply temperature",
    "a weighted objective",
    "a weight on wear",
    "input data",
    "divisible jobs",
    "cores",
    "fixed starts",
]
LEVERS: frozenset[Lever] = frozenset(get_args(Lever))


def levers_of(cluster: Cluster, apps: Mapping[str, Mapping[str, AppCurve]], jobs: Jobs) -> list[Lever]:
    """List the levers that a cluster and its jobs use. `Campaign.levers` adds those of the objective."""
    extras, types, sites = set(jobs.extras.values()), cluster.node_types, cluster.sites
    used: dict[Lever, bool] = {
        "widths": any(each.widths for each in extras),
        "checkpoints": any(each.checkpoints for each in extras),
        "a wall time limit": any(site.max_walltime_s < math.inf for site in sites),
        "variants": any(curve.variants for curves in apps.values() for curve in curves.values()),
        "memory bandwidth": any(each.bandwidth_gb_per_s < math.inf for each in types),
        "fans": any(len(each.fans) > 1 for each in types),
        "a free supply temperature": any(site.supply_range for site in sites),
        "input data": bool(cluster.links) or any(each.data_gb for each in extras),
        "divisible jobs": any(each.is_divisible for each in extras),
        "cores": any(each.cores for each in types),
        "fixed starts": any(each.fixed_start_s is not None for each in extras),
    }
    return [name for name, is_used in used.items() if is_used]


def refuse_levers(used: Collection[Lever], who: str, fix: str, supported: Collection[Lever] = ()) -> None:
    """Raise InputError if a lever in `used` is not `supported`. The message names `who` refuses, and the `fix`."""
    if refused := [name for name in used if name not in supported]:
        raise InputError(f"{who} does not support {' or '.join(refused)}, which the campaign has; {fix}")
