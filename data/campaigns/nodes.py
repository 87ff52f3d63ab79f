"""Expand the racks of all sites into a table of single nodes.

`origin` is the source of the settings, and builds errors that name the file and the key.
"""

import numpy as np

from pulseplan.data.campaigns.node_types import ResolvedType
from pulseplan.data.campaigns.origin import Origin
from pulseplan.data.campaigns.schema import NODE_FIGURES, CampaignFile, RackSection
from pulseplan.models import hostlist, limits
from pulseplan.models.cluster import Nodes
from pulseplan.models.errors import suggest


def build_nodes(settings: CampaignFile, types: dict[str, ResolvedType], origin: Origin) -> Nodes:
    """Return all nodes in order of site and rack. Each has its rack's figures, or else its node type's."""
    if sum(len(site.racks) for site in settings.sites.values()) > limits.MAX_RACKS:
        raise origin.error("sites", f"more than the limit of {limits.MAX_RACKS:,} racks", "merge racks")
    type_index = {name: index for index, name in enumerate(types)}
    rack_of: dict[str, str] = {}  # by node name, in order
    indices: list[tuple[int, int, int, int]] = []  # for each node: its site, rack, node type and GPUs
    figures: dict[str, list[float]] = {figure: [] for figure in NODE_FIGURES}

    for site_index, (site_name, site) in enumerate(settings.sites.items()):
        rack_names = set()
        for rack_index, rack in enumerate(site.racks):
            key = f"sites.{site_name}.racks[{rack_index + 1}]"
            if rack.name in rack_names:
                raise origin.error(f"{key}.name", f"two racks are named {rack.name!r}", "rename one")
            rack_names.add(rack.name)
            if rack.type not in types:
                raise origin.error(f"{key}.type", f"{rack.type!r} is not a node type", suggest(rack.type, types))
            if types[rack.type].node_type.gpus == 0 and np.any(rack.gpu_idle_w or 0):
                raise origin.error(f"{key}.gpu_idle_w", "the rack's node type has no GPUs", "remove the key")
            count = _add_names(rack_of, rack, site_name, f"{key}.nodes", origin)
            indices += [(site_index, rack_index, type_index[rack.type], types[rack.type].node_type.gpus)] * count
            for figure, values in figures.items():
                own = getattr(rack, figure)
                given = types[rack.type].figures[figure] if own is None else own
                values += _for_each_node(given, count, f"{key}.{figure}", origin)

    sites, racks, node_types, gpus = np.array(indices, dtype=np.int64).T.copy()
    arrays = {figure: np.array(values, dtype=np.float64) for figure, values in figures.items()}
    return Nodes(names=tuple(rack_of), site=sites, rack=racks, type=node_types, gpus=gpus, **arrays)


def _add_names(rack_of: dict[str, str], rack: RackSection, site_name: str, key: str, origin: Origin) -> int:
    """Add the names of a rack's nodes to `rack_of`, refuse any that is already there, and return their number."""
    with origin.at(key):
        names = hostlist.expand(rack.nodes)
    if len(rack_of) + len(names) > limits.MAX_NODES:
        raise origin.error(key, f"the cluster passes the limit of {limits.MAX_NODES:,} nodes", "plan a part of it")
    place = f"rack {rack.name} of site {site_name}"
    for name in names:
        if name in rack_of:
            raise origin.error(key, f"node {name!r} is already in {rack_of[name]}", "give each node its own name")
        rack_of[name] = place
    return len(names)


def _for_each_node(given: float | list[float], count: int, key: str, origin: Origin) -> list[float]:
    if not isinstance(given, list):
        return [given] * count
    if len(given) != count:
        raise origin.error(key, f"{len(given)} entries for {count} nodes", "give one number, or one for each node")
    return given
