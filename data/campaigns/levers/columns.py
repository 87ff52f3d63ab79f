"""Read the columns of the jobs table that describe levers."""

import math
import re
from datetime import datetime

import numpy as np

from pulseplan.data.campaigns.schema import LARGEST
from pulseplan.data.campaigns.times import moments_s
from pulseplan.data.tables import Table
from pulseplan.data.tables.cells import fold
from pulseplan.models.arrays import Bools, Floats, Ints
from pulseplan.models.cluster import Cluster
from pulseplan.models.errors import InputError, suggest
from pulseplan.models.levers.extras import NO_EXTRAS, Extras
from pulseplan.models.limits import MAX_CHOICES, TOLERANCE

LEVER_LABELS = ("widths", "restart_command", "divisible")
LEVER_COLUMNS = (*LEVER_LABELS, "serial_fraction", "restart_s", "cores", "mips", "fixed_start_s", "fixed_start")
DATA = "data_gb"
_CORE_COLUMNS = ("cores", "mips")
_WIDTH = re.compile(r"(\d{1,9})(?:\.0+)?(?:=(\d{1,9}(?:[.,]\d+)?))?[,;]?")
_YES, _NO = ("true", "yes", "1", "1.0"), ("", "false", "no", "0", "0.0")


def lever_headers(table: Table, cluster: Cluster) -> list[str]:
    """Return the headers of the columns that set a lever.

    A trace may have `cores`, `mips` or `data_gb` in another sense. So the first two count only if a node type has
    cores, and `data_gb` without a site counts only if there are links.
    """
    has_cores = any(node_type.cores for node_type in cluster.node_types)

    def is_lever(header: str) -> bool:
        stem, dot, _ = header.partition(".")
        if fold(stem) == DATA:
            return bool(dot or cluster.links)
        return has_cores if fold(header) in _CORE_COLUMNS else fold(header) in LEVER_COLUMNS

    return list(filter(is_lever, table.columns))


def read_extras(
    table: Table, nodes: Ints, cluster: Cluster, start: datetime, timezone: str | None, slot_s: float
) -> dict[int, Extras]:
    """Read the lever columns, and return the Extras of each job that has any, by row.

    `table` has just the `lever_headers`, and `nodes` is each job's own number of nodes.
    """
    restart_s = _amounts(table, "restart_s", math.inf)
    data_gb = _data_gb(table, cluster)
    is_divisible = _flags(table, "divisible")
    cores = _amounts(table, "cores", 0)
    mips = _amounts(table, "mips", math.inf)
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
    ):
        table.refuse(bad, name, cause, fix)
    columns = (
        _widths(table, nodes),
        restart_s.tolist(),
        [tuple(sizes_gb) if any(sizes_gb) else () for sizes_gb in data_gb.tolist()],
        is_divisible.tolist(),
        cores.astype(np.int64).tolist(),
        mips.tolist(),
        [None if math.isnan(time_s) else time_s for time_s in on_grid_s.tolist()],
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


def _data_gb(table: Table, cluster: Cluster) -> Floats:
    """Return the gigabytes of input that each job has at each site, as an array [job, site]."""
    names = [site.name for site in cluster.sites]
    sizes_gb = np.zeros((len(table), len(cluster.sites)))
    headers: dict[str, str] = {}
    for header in table.columns:
        stem, _, written = (part.strip() for part in header.partition("."))
        if fold(stem) != DATA:
            continue
        meant = [written] if written in names else [name for name in names if fold(name) == fold(written)]
        if len(meant) != 1:
            fix = suggest(f"{DATA}.{written}", [f"{DATA}.{name}" for name in names])
            raise InputError(f"{table.source}, column {header}: this does not name one site; {fix}")
        if headers.setdefault(meant[0], header) != header:
            raise InputError(f"{table.source}, column {header}: {headers[meant[0]]} is for the same site; keep one")
        own_gb = _amounts(table, header, 0)
        sizes_gb[:, names.index(meant[0])] = own_gb
        table.refuse((own_gb > 0) & (own_gb < 1e-3), header, "is less than a megabyte", "write 0 or at least 0.001")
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
    if found.pop(own, 1.0) != 1 or min(found.values(), default=1) < 1e-6:
        fix = f"speed-ups are above 0, and count from the job's own {own} node(s)"
        raise table.error(row, "widths", "has a speed-up that cannot be", fix)
    if len(found) > MAX_CHOICES:
        raise table.error(row, "widths", f"is past the limit of {MAX_CHOICES} widths", "list fewer")
    return tuple(sorted(found.items()))
