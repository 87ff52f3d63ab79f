"""Read the columns of the jobs table that describe levers, and write them for jobs whose levers have changed.

A job's `Extras` hold what these columns say of it. `widths` are other numbers of nodes, each with its speed-up.
`restart_s` is the work that resuming from a checkpoint adds, or inf if the job cannot checkpoint. `data_gb.SITE` is its
input at a site, and `sent_gb.SITE` the part of that which has already gone to the site `sent_to`. A `divisible` job may
be split among sites by its data. `cores` and `mips` are its cores on each node and the speed of each.
"""

import math
import re
from dataclasses import replace
from datetime import datetime

import numpy as np

from pulseplan.data.campaigns.schema import LARGEST
from pulseplan.data.campaigns.times import moments_s
from pulseplan.data.tables import Table
from pulseplan.data.tables.cells import fold
from pulseplan.models.arrays import Bools, Floats, Ints
from pulseplan.models.cluster import Cluster
from pulseplan.models.errors import InputError, suggest
from pulseplan.models.jobs import Jobs
from pulseplan.models.levers.extras import NO_EXTRAS, Extras
from pulseplan.models.limits import MAX_CHOICES, TOLERANCE

# The columns of text. Unlike the others, they are no evidence of which decimal mark the file uses.
LEVER_LABELS = ("widths", "restart_command", "divisible", "fixed_site", "sent_to")
LEVER_COLUMNS = (*LEVER_LABELS, "serial_fraction", "restart_s", "cores", "mips", "fixed_start_s", "fixed_start")
DATA, _SENT = "data_gb", "sent_gb"  # each is followed by a dot and a site
LEAST_DATA_GB = 1e-3  # that a job may have at a site
_CORE_COLUMNS = ("cores", "mips")
# A word of `widths`, such as 4, 4.0 or 4=3.2. The groups are the width and its speed-up, which may have a comma.
_WIDTH = re.compile(r"(\d{1,9})(?:\.0+)?(?:=(\d{1,9}(?:[.,]\d+)?))?[,;]?")
_YES, _NO = ("true", "yes", "1", "1.0"), ("", "false", "no", "0", "0.0")


def lever_headers(table: Table, cluster: Cluster) -> list[str]:
    """Return the headers of the columns that set a lever.

    A trace may have `cores`, `mips` or `data_gb` in another sense. So the first two count only if a node type has
    cores, and `data_gb` without a site counts only if there are links.
    """
    return [header for header in table.columns if _is_lever(header, cluster)]


def _is_lever(header: str, cluster: Cluster) -> bool:
    # `fold` ignores letter case, and reads spaces as underscores.
    stem, dot, _ = header.partition(".")
    if fold(stem) == DATA:
        return bool(dot or cluster.links)
    if fold(stem) == _SENT:
        return bool(dot)
    if fold(header) in _CORE_COLUMNS:
        return any(node_type.cores for node_type in cluster.node_types)
    return fold(header) in LEVER_COLUMNS


def read_extras(
    table: Table, nodes: Ints, cluster: Cluster, start: datetime, timezone: str | None, slot_s: float
) -> dict[int, Extras]:
    """Read the lever columns, and return the Extras of each job that has any, by row.

    `table` has just the `lever_headers`, and `nodes` is each job's own number of nodes.
    """
    restart_s = _amounts(table, "restart_s", math.inf)
    data_gb, sent_gb = _sizes_gb(table, DATA, cluster), _sizes_gb(table, _SENT, cluster)
    fixed_sites, sent_to = _sites(table, "fixed_site", cluster), _sites(table, "sent_to", cluster)
    is_divisible = _flags(table, "divisible")
    cores = _amounts(table, "cores", 0)
    mips = _amounts(table, "mips", math.inf)
    # Seconds since `start`, from `fixed_start_s` or the timestamps of `fixed_start`. NaN leaves a job's start free.
    fixed_s = moments_s(table, "fixed_start", start, timezone, allow_inf=False)
    fixed = "fixed_start_s" if "fixed_start_s" in table else "fixed_start"
    on_grid_s = np.rint(fixed_s / slot_s) * slot_s
    has_command = ~table.is_blank("restart_command") if "restart_command" in table else np.zeros(len(table), bool)
    for bad, name, cause, fix in (
        (cores != np.rint(cores), "cores", "is not a whole number", "round it"),
        (mips == 0, "mips", "is not above 0", "leave the cell empty to take a core's full speed"),
        (np.isfinite(mips) & (cores == 0), "mips", "is for a job without cores", "give the job its cores"),
        (is_divisible & ~data_gb.any(axis=1), "divisible", "is for a job without data", f"give it {DATA}.SITE"),
        (is_divisible & np.isfinite(restart_s), "restart_s", "is for a divisible job", "a job can be one of the two"),
        (has_command & np.isinf(restart_s), "restart_command", "is for a job without restart_s", "give it one"),
        (fixed_s < 0, fixed, "is before the campaign's start", "start the campaign earlier"),
        (np.abs(on_grid_s - fixed_s) > TOLERANCE, fixed, "is not on a slot boundary", "round it, or change slot_s"),
        (is_divisible & (fixed_sites >= 0), "fixed_site", "is for a divisible job", "a job can be one of the two"),
        (is_divisible & (sent_to >= 0), "sent_to", "is for a divisible job", f"put what has arrived in {DATA}.SITE"),
        ((sent_to >= 0) & ~data_gb.any(axis=1), "sent_to", "is for a job without data", f"give it {DATA}.SITE"),
    ):
        table.refuse(bad, name, cause, fix)
    for site, header in _headers_by_site(table, DATA, cluster).items():
        is_tiny = (data_gb[:, site] > 0) & (data_gb[:, site] < LEAST_DATA_GB)
        table.refuse(is_tiny, header, "is less than a megabyte", f"write 0 or at least {LEAST_DATA_GB}")
    for site, header in _headers_by_site(table, _SENT, cluster).items():
        table.refuse((sent_gb[:, site] > 0) & (sent_to < 0), header, "has no destination", "name the site in sent_to")
        table.refuse(sent_gb[:, site] > data_gb[:, site], header, "is more than the job has there", "correct it")
    # One list for each field of `Extras`, in its order. A site of -1 is an empty cell.
    columns = (
        _widths(table, nodes),
        restart_s.tolist(),
        [tuple(sizes_gb) if any(sizes_gb) else () for sizes_gb in data_gb.tolist()],
        is_divisible.tolist(),
        cores.astype(np.int64).tolist(),
        mips.tolist(),
        [None if math.isnan(time_s) else time_s for time_s in on_grid_s.tolist()],
        [None if site < 0 else site for site in fixed_sites.tolist()],
        [None if site < 0 else site for site in sent_to.tolist()],
        [() if site < 0 else tuple(sizes_gb) for site, sizes_gb in zip(sent_to, sent_gb.tolist(), strict=True)],
    )
    return {row: each for row, each in enumerate(map(Extras, *columns)) if each != NO_EXTRAS}


def _amounts(table: Table, name: str, blank: float) -> Floats:
    values = table.numbers(name, blank=blank) if name in table else np.full(len(table), float(blank))
    table.refuse(values < 0, name, "is negative", "write 0 or more, or leave the cell empty")
    table.refuse(np.isfinite(values) & (values > LARGEST), name, "is too large", "write the real figure")
    return values


def _flags(table: Table, name: str) -> Bools:
    cells = [cell.casefold() for cell in table.text(name, blank="")] if name in table else [""] * len(table)
    table.refuse(~np.isin(cells, _YES + _NO), name, "is neither true nor false", "write one, or leave the cell empty")
    return np.isin(cells, _YES)


def _sites(table: Table, name: str, cluster: Cluster) -> Ints:
    """Return the index of the site that each cell of a column names, or -1 for an empty cell."""
    indices, names = np.full(len(table), -1), [site.name for site in cluster.sites]
    for row, cell in enumerate(table.text(name, blank="") if name in table else []):
        if not cell:
            continue
        if (site := _site_meant(cell, names)) is None:
            raise table.error(row, name, "is not a site", suggest(cell, names))
        indices[row] = site
    return indices


def _site_meant(written: str, names: list[str]) -> int | None:
    """Return the index of the one site that has this name in some letter case, or None."""
    if written in names:
        return names.index(written)
    meant = [site for site, name in enumerate(names) if fold(name) == fold(written)]
    return meant[0] if len(meant) == 1 else None


def _headers_by_site(table: Table, stem: str, cluster: Cluster) -> dict[int, str]:
    """Find the columns named `stem.SITE`."""
    names = [site.name for site in cluster.sites]
    headers: dict[int, str] = {}
    for header in table.columns:
        own_stem, _, written = (part.strip() for part in header.partition("."))
        if fold(own_stem) != stem:
            continue
        if (site := _site_meant(written, names)) is None:
            fix = suggest(f"{stem}.{written}", [f"{stem}.{name}" for name in names])
            raise InputError(f"{table.source}, column {header}: this does not name one site; {fix}")
        if headers.setdefault(site, header) != header:
            raise InputError(f"{table.source}, column {header}: {headers[site]} is for the same site; keep one")
    return headers


def _sizes_gb(table: Table, stem: str, cluster: Cluster) -> Floats:
    """Read the columns named `stem.SITE` into an array of gigabytes by [job, site]."""
    sizes_gb = np.zeros((len(table), len(cluster.sites)))
    for site, header in _headers_by_site(table, stem, cluster).items():
        sizes_gb[:, site] = _amounts(table, header, 0)
    return sizes_gb


def _widths(table: Table, nodes: Ints) -> list[tuple[tuple[int, float], ...]]:
    serial = _amounts(table, "serial_fraction", math.nan)
    table.refuse(serial > 1, "serial_fraction", "is above 1", "give a share from 0 to 1")
    cells = table.text("widths", blank="") if "widths" in table else [""] * len(table)
    rows = zip(cells, nodes.tolist(), serial.tolist(), strict=True)
    return [_speed_ups(table, row, *given) if given[0] else () for row, given in enumerate(rows)]


def _speed_ups(table: Table, row: int, cell: str, own: int, serial: float) -> tuple[tuple[int, float], ...]:
    """Parse a cell of `widths` into (nodes, speed-up) pairs, sorted, and without the job's `own` number of nodes.

    A width without a speed-up gets one from Amdahl's law, with the serial fraction `serial`.
    """
    found: dict[int, float] = {}
    for word in re.sub(r" ?= ?", "=", " ".join(cell.split())).split():
        match = _WIDTH.fullmatch(word)
        width = int(match[1]) if match else 0
        if not match or width == 0 or width in found:
            fix = "list node counts once each, with spaces between, as 2 4 or with speed-ups as 2=1.8 4=3.2"
            raise table.error(row, "widths", f"has {word!r:.40}, which is no further width", fix)
        if match[2] and "," in match[2] and not math.isnan(serial):
            fix = "write the speed-up with a point, or put a space before the next width"
            raise table.error(row, "widths", f"has {word!r:.40}, which could be one width or two", fix)
        if match[2]:
            found[width] = float(match[2].replace(",", "."))
        elif width == own:
            found[width] = 1.0
        elif math.isnan(serial):
            fix = f"write {width}=SPEED-UP, or give the job a serial_fraction"
            raise table.error(row, "widths", f"has no speed-up for {width} nodes", fix)
        else:
            found[width] = (serial + (1 - serial) / own) / (serial + (1 - serial) / width)
    # The job's own width may be listed, but only with a speed-up of 1.
    if found.pop(own, 1.0) != 1 or min(found.values(), default=1) < 1e-6:
        fix = f"speed-ups are above 0, and count from the job's own {own} node(s)"
        raise table.error(row, "widths", "has a speed-up that cannot be", fix)
    if len(found) > MAX_CHOICES:
        raise table.error(row, "widths", f"is past the limit of {MAX_CHOICES} widths", "list fewer")
    return tuple(sorted(found.items()))


def restart_commands(jobs: Jobs) -> list[str]:
    """Return each job's restart command, or "" if it has none. Tables that were joined may spell the column apart."""
    commands = [""] * len(jobs)
    for header in jobs.other_columns.columns:
        if fold(header) == "restart_command":
            cells = jobs.other_columns[header].fillna("")
            commands = [command or str(cell) for command, cell in zip(commands, cells, strict=True)]
    return commands


def with_lever_columns(jobs: Jobs, cluster: Cluster) -> Jobs:
    """Return the jobs with lever columns that say what their `extras` do, so that they are written as they are."""
    commands, names = restart_commands(jobs), [site.name for site in cluster.sites]
    rows = [_cells(jobs.extras_of(job), commands[job], names) for job in range(len(jobs))]
    stale = [header for header in jobs.other_columns.columns if _is_lever(header, cluster)]
    headers = dict.fromkeys(header for row in rows for header in row)
    fresh = {header: [row.get(header, "") for row in rows] for header in headers}
    return replace(jobs, other_columns=jobs.other_columns.drop(columns=stale).assign(**fresh))


def _cells(extras: Extras, restart_command: str, site_names: list[str]) -> dict[str, str]:
    """Return the cells, by header, that `read_extras` turns into these attributes of one job."""
    cells: dict[str, object] = {}
    if extras.widths:
        cells["widths"] = " ".join(f"{width}={gain:.12f}" for width, gain in extras.widths)
    if extras.checkpoints:
        cells |= {"restart_s": extras.restart_s, "restart_command": restart_command}
    if extras.is_divisible:
        cells["divisible"] = "true"
    if extras.cores:
        cells["cores"] = extras.cores
    if extras.mips < math.inf:
        cells["mips"] = extras.mips
    if extras.fixed_start_s is not None:
        cells["fixed_start_s"] = extras.fixed_start_s
    if extras.site is not None:
        cells["fixed_site"] = site_names[extras.site]
    if extras.sent_to is not None:
        cells["sent_to"] = site_names[extras.sent_to]
    for stem, sizes_gb in ((DATA, extras.data_gb), (_SENT, extras.sent_gb)):
        cells |= {f"{stem}.{site_names[site]}": size_gb for site, size_gb in enumerate(sizes_gb) if size_gb}
    return {header: str(cell) for header, cell in cells.items()}
