"""Read the run times in the jobs table: `runtime_s`, and `runtime_s.TYPE` for one node type."""

import re
from collections.abc import Mapping

import numpy as np

from pulseplan.data.campaigns.schema import LARGEST
from pulseplan.data.tables import Table
from pulseplan.data.tables.cells import fold
from pulseplan.models.arrays import Floats
from pulseplan.models.cluster import Cluster
from pulseplan.models.errors import InputError, suggest
from pulseplan.models.jobs import AppCurve, Jobs


def typed_headers(table: Table, cluster: Cluster) -> dict[str, str]:
    """Return the header of each `runtime_s.TYPE` column, by the name of its node type."""
    names = [node_type.name for node_type in cluster.node_types]
    # `fold` ignores case and reads blanks as underscores, so several node types may have the same folded name.
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(fold(name), []).append(name)
    headers: dict[str, str] = {}
    for header in table.columns:
        stem, dot, written = (part.strip() for part in header.partition("."))
        if not dot or fold(stem) != "runtime_s":
            continue
        where = f"{table.source}, column {header}"
        meant = spellings.get(fold(written), [])
        if not meant:
            raise InputError(f"{where}: {written!r} is not a node type of this campaign; {suggest(written, names)}")
        if written not in meant and len(meant) > 1:
            raise InputError(f"{where}: this could be the node type {' or '.join(meant)}; spell it as one of them")
        name = written if written in meant else meant[0]
        if headers.setdefault(name, header) != header:
            raise InputError(f"{where}: the column {headers[name]} is for the same node type; keep one of the two")
    return headers


def typed_header_like(header: str, cluster: Cluster) -> str | None:
    """The column that a header such as `runtime_a100` or `a100 runtime` was meant to be, if it names a node type."""
    words = _words(header)
    named = [node_type.name for node_type in cluster.node_types if _words(node_type.name) in words]
    return f"runtime_s.{max(named, key=len)}" if named and " runtime " in words else None


def _words(name: str) -> str:
    """The words of a name in lower case, each between blanks, so that `in` finds only whole words."""
    return " " + " ".join(re.findall(r"[^\W_]+", name.casefold())) + " "


def read_runtimes_s(table: Table, name: str, *, allow_blank: bool = True) -> Floats:
    """Read a column of run times, with NaN for an empty cell or an absent column."""
    if name not in table:
        return np.full(len(table), np.nan)
    runtime_s = table.numbers(name, blank=np.nan if allow_blank else None)
    table.refuse(runtime_s <= 0, name, "is not above 0", "give the run time in seconds, or remove the job")
    table.refuse(runtime_s > LARGEST, name, "is too large", "give the run time in seconds")
    return runtime_s


def check_runtimes(table: Table, jobs: Jobs, cluster: Cluster, apps: Mapping[str, Mapping[str, AppCurve]]) -> None:
    """Refuse a job that lacks a run time on some node type that it can use."""
    no_default = np.isnan(jobs.runtime_s)
    if not no_default.any():
        return
    app_names, app_of = np.unique(jobs.app, return_inverse=True)
    # Each pool is keyed by (site, node type), and `members` is its nodes. A job takes all its nodes from one pool.
    for (_, type_index), members in cluster.pools.items():
        node_type = cluster.node_types[type_index]
        # By job: whether its app has figures for this node type.
        listed = np.array([node_type.name in apps[app] for app in app_names])[app_of]
        fits = listed & (jobs.nodes <= len(members)) & (jobs.gpus_per_node <= node_type.gpus)
        fits &= jobs.cores <= node_type.cores
        # A type without a column of its own falls back on `runtime_s`, which is NaN for these jobs.
        lacking = fits & no_default & np.isnan(jobs.runtime_by_type_s.get(node_type.name, jobs.runtime_s))
        if lacking.any():
            row = int(lacking.argmax())
            raise InputError(
                f"{table.source}, {table.place(row)}: job {jobs.ids[row]} has no run time on the node type "
                f"{node_type.name}, which its app {jobs.app[row]} lists; fill in runtime_s.{node_type.name} or "
                "runtime_s, or give the job an app without that type"
            )
