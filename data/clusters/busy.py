"""Running jobs, reservations and nodes that are down, as a campaign's downtime and background load."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from pulseplan.data.campaigns.editing import CampaignDocument
from pulseplan.data.campaigns.occupancy import BACKGROUND_COLUMNS, DOWNTIME_COLUMNS, node_lists
from pulseplan.data.clusters.inventory import Node, nodes_in
from pulseplan.data.clusters.listings import Listing, read_listing
from pulseplan.data.tables import read_table, write_table
from pulseplan.data.tables.cells import fold
from pulseplan.data.tables.zones import zone_named
from pulseplan.data.traces.slurm.tres import gpus_in_gres, gpus_in_tres
from pulseplan.data.traces.values.clock import Clock
from pulseplan.data.traces.values.columns import Column
from pulseplan.models import hostlist
from pulseplan.models.errors import InputError

_IMPORTED, _NODE_STATE = "Slurm: ", "Slurm: node state "  # how the reasons of imported rows begin
_HOLDS_NODES = ("", "R", "RUNNING", "CG", "COMPLETING", "CF", "CONFIGURING", "S", "SUSPENDED")
_NO_LIMIT_S = 360 * 86_400  # Slurm prints a year from now for what has no end

Row = dict[str, object]


class _Claim(NamedTuple):
    reason: str
    nodes: tuple[str, ...]
    start_s: float  # Unix time
    end_s: float
    gpus: float  # in use on each node; inf for all


class Imported(NamedTuple):
    windows: int
    peak_background_w: float
    paths: list[Path]


def node_state_rows(nodes: Iterable[Node]) -> list[Row]:
    by_state = defaultdict(list)
    for node in nodes:
        by_state[node.down_as].append(node.name)
    return [
        {"nodes": hostlist.fold(names), "start": "", "end": "", "reason": _NODE_STATE + state}
        for state, names in by_state.items()
        if state
    ]


def import_busy(
    paths: Sequence[Path], campaign: Path, *, timezone: str | None, gpu_w: float | None, ours: Sequence[str] = ()
) -> Imported:
    """Replace the rows of an earlier import in each site's tables. `ours` names reservations to leave free."""
    if gpu_w is not None and not 0 <= gpu_w < math.inf:
        raise InputError(f"--gpu-w is {gpu_w}; give watts, 0 or more")
    document, listings = CampaignDocument(campaign), [read_listing(path) for path in paths]
    nodes, zone = document.nodes, timezone or document.settings.timezone
    claims = [claim for each in listings if each.kind != "nodes" for claim in _claims(each, zone, ours)]
    claims = [claim for claim in claims if claim.end_s > document.start.timestamp()]
    states = [node for each in listings if each.kind == "nodes" for node in nodes_in(each)]
    tables: dict[Path, pd.DataFrame] = {}
    windows, peak_w = 0, 0.0
    for index, (site_name, site) in enumerate(document.settings.sites.items()):
        here = {nodes.names[node] for node in np.flatnonzero(nodes.site == index)}
        own = [
            claim._replace(nodes=names) for claim in claims if (names := tuple(filter(here.__contains__, claim.nodes)))
        ]
        downtime = [{"nodes": hostlist.fold(each.nodes), **_edges(*each[2:4]), "reason": each.reason} for each in own]
        downtime += node_state_rows(node for node in states if node.name in here)
        load_w = _load_w(document, own, gpu_w)
        background = [
            {
                "rack": site.racks[rack].name,
                **_edges(start_s, end_s),
                "power_w": math.ceil(watts),
                "reason": f"{_IMPORTED}busy nodes",
            }
            for (rack, start_s, end_s), watts in sorted(load_w.items())
        ]
        windows += len(downtime)
        peak_w += max(
            (sum(w for (_, a, b), w in load_w.items() if a <= at < b) for at in {a for _, a, _ in load_w}), default=0
        )
        for key, rows in (("downtime", downtime), ("background", background)):
            name = getattr(site, key) or (f"{key}-{index + 1}.csv" if index else f"{key}.csv")
            path = document.origin.folder / name
            if rows or getattr(site, key):
                tables[path] = _with_rows(path, key, rows, keeps_states=not states)
                document.set_for_site(site_name, key, name)
    for path, table in tables.items():
        write_table(table, path)
    document.save()
    return Imported(windows, peak_w, list(tables))


def _claims(listing: Listing, zone: str | None, ours: Sequence[str]) -> Iterator[_Claim]:
    table, is_job = listing.table, listing.kind == "jobs"
    holds = np.array([state.upper() in _HOLDS_NODES or not is_job for state in listing.cells("state")], np.bool_)
    holds &= np.array([bool(cell) and not cell.startswith("(") for cell in listing.cells("nodes")], np.bool_)
    if not holds.any():
        return
    if "end" not in table:
        raise InputError(
            f"{table.source}: it gives no end times; save `scontrol show jobs`, or squeue -o '%i|%T|%N|%e|%b'"
        )
    listing = Listing(listing.kind, table.select(holds))
    clock = Clock(listing.table, zone_named(zone) if zone else None)
    starts_s, ends_s = (clock.instants_s(Column(edge) if edge in table else None) for edge in ("start", "end"))
    ends_s[np.isnan(ends_s) | (ends_s - starts_s > _NO_LIMIT_S)] = np.inf
    columns = (
        node_lists(listing.table, "nodes"),
        *map(listing.cells, ("name", "gres", "tres", "flags")),
        starts_s,
        ends_s,
    )
    for names, name, gres, tres, flags, start_s, end_s in zip(*columns, strict=True):
        if is_job:
            gpus = np.fmax(gpus_in_gres(gres), np.ceil(gpus_in_tres(tres) / len(names)))
            unknown = 0 if tres and not tres.endswith("+") else math.inf
            yield _Claim(f"{_IMPORTED}job {name}", names, 0, end_s, unknown if np.isnan(gpus) else gpus)
        elif name not in ours:
            gpus = -1 if "MAINT" in flags.upper() else math.inf  # nothing runs during maintenance
            yield _Claim(f"{_IMPORTED}reservation {name}", names, float(np.nan_to_num(start_s)), end_s, gpus)


def _load_w(
    document: CampaignDocument, claims: list[_Claim], gpu_w: float | None
) -> dict[tuple[int, float, float], float]:
    """By rack and window. A busy GPU is taken to draw as much as the campaign's hungriest app."""
    nodes, by_node = document.nodes, defaultdict(list)
    for claim in (claim for claim in claims if claim.gpus >= 0):
        for name in claim.nodes:
            by_node[nodes.index_of[name]].append(claim)
    top_w = [
        max((curves[name].gpu_w.max() for curves in document.apps.values() if name in curves), default=0.0)
        for name in document.types
    ]
    load_w: dict[tuple[int, float, float], float] = defaultdict(float)
    for node, own in by_node.items():
        each_w = max((top_w[nodes.type[node]] if gpu_w is None else gpu_w) - nodes.gpu_idle_w[node], 0)
        for start_s, end_s in pairwise(sorted({edge for claim in own for edge in (claim.start_s, claim.end_s)})):
            if gpus := [claim.gpus for claim in own if claim.start_s <= start_s < claim.end_s]:
                host_w = max(nodes.host_w[node] - nodes.host_idle_w[node], 0)
                load_w[int(nodes.rack[node]), start_s, end_s] += host_w + min(sum(gpus), nodes.gpus[node]) * each_w
    return load_w


def _edges(start_s: float, end_s: float) -> Row:
    return {
        edge: f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%dT%H:%M:%SZ}" if 0 < time_s < math.inf else ""
        for edge, time_s in (("start", start_s), ("end", end_s))
    }


def _with_rows(path: Path, key: str, rows: list[Row], *, keeps_states: bool) -> pd.DataFrame:
    """The user's own rows stay."""
    if not path.exists():
        return pd.DataFrame(rows, columns=[name for name in _columns(key) if not name.endswith("_s")])
    old = read_table(path, expected=_columns(key)).to_frame().rename(columns=fold)
    reasons = old["reason"].fillna("").astype(str) if "reason" in old else pd.Series("", old.index, str)
    kept = ~reasons.str.startswith(_IMPORTED) | (reasons.str.startswith(_NODE_STATE) & keeps_states)
    return pd.concat([old[kept].astype(object), pd.DataFrame(rows, dtype=object)]).astype("string")


def _columns(key: str) -> tuple[str, ...]:
    return DOWNTIME_COLUMNS if key == "downtime" else BACKGROUND_COLUMNS
