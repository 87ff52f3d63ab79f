"""Tell a trace's format from its content, and hand it to its reader.

`source.columns` is --columns, the names for a file without a header, and `source.mapping` is --map, the column that
holds each field of a job.
"""

import re
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pulseplan.data.campaigns.job_columns import names_dependencies
from pulseplan.data.tables import Table, read_table, table_from_text
from pulseplan.data.tables.layout import find_layout
from pulseplan.data.tables.reading import PARQUET_SUFFIXES
from pulseplan.data.traces.formats.alibaba import is_alibaba, read_alibaba
from pulseplan.data.traces.formats.batsim import read_batsim
from pulseplan.data.traces.formats.column_names import likely_headers, recognise
from pulseplan.data.traces.formats.pbs import is_pbs, read_pbs
from pulseplan.data.traces.formats.swf import is_swf, read_swf
from pulseplan.data.traces.formats.table import read_job_table
from pulseplan.data.traces.queue.documents import lists_queue
from pulseplan.data.traces.queue.fields import QueueListing
from pulseplan.data.traces.queue.listing import is_queue_text, read_listing
from pulseplan.data.traces.records import Record, Skip, Source, Trace
from pulseplan.data.traces.slurm.fields import KNOWN
from pulseplan.data.traces.slurm.layouts import find_header, sacct_table
from pulseplan.data.traces.slurm.sacct import read_sacct
from pulseplan.data.traces.slurm.sacct_json import read_sacct_json
from pulseplan.data.traces.values.dependencies import NO_DEPENDENCY, warn_of_dependencies, warn_of_dependency_keys
from pulseplan.data.traces.values.documents import parse_document
from pulseplan.data.traces.values.energy import ENERGY_FIELDS, metered_j
from pulseplan.data.traces.values.text import read_lenient_text, refuse_stray_bytes
from pulseplan.models.errors import InputError, PulseplanWarning, suggest

FORMATS = ("swf", "sacct", "sacct-json", "pbs", "batsim", "alibaba", "table", "script", "queue")

_TABLE_READERS = {"sacct": read_sacct, "alibaba": read_alibaba, "table": read_job_table}
_TOP_CHARACTERS = 2**18  # how much of a file is examined to detect its format
_JSON = re.compile(r"\s*(?:\{|\[\s*[{\]])")
_TIME_OF_DAY = re.compile(r"\d:\d\d:\d\d")
_TOTALS = re.compile(r"(?:grand )?totals?:?|sum:?", re.IGNORECASE)
_QUOTED_CELL = re.compile(r'(?:^|[,;\t])"', re.MULTILINE)


def read_trace(source: Source, format: str | None = None) -> Trace | QueueListing:
    """Read a trace file in the given `format`, one of `FORMATS`, or by default in the one that its content shows.

    A listing of Slurm's queue is returned as it is, since its jobs are still to be worked out.
    """
    if format is not None and format not in FORMATS:
        raise InputError(f"--format: unknown format {format!r}; {suggest(format, FORMATS)}")
    if source.path.suffix.lower() in (*PARQUET_SUFFIXES, ".xlsx", ".xls", ".ods"):
        return _read_cells(read_table(source.path), source, format)
    text = read_lenient_text(source.path)
    top = [line for line in text.lstrip("\n")[:_TOP_CHARACTERS].split("\n") if line.strip()]
    if not top:
        raise InputError(f"{source.path}: the file is empty; export the trace again")

    if format in ("sacct-json", "batsim") or (format in (None, "queue") and _JSON.match(text)):
        _refuse_table_options(source, "a JSON trace")
        document = parse_document(text, source)
        if format == "queue" or (format is None and lists_queue(document)):
            return read_listing(document, source.path)
        warn_of_dependency_keys(source, document["jobs"])
        is_batsim = format == "batsim" or (format is None and _is_batsim(document))
        return (read_batsim if is_batsim else read_sacct_json)(document, source)
    is_mapped = bool(source.columns or source.mapping)  # as a table is, whatever its headers
    if format == "queue" or (format is None and is_queue_text(top, may_be_columns=not is_mapped)):
        _refuse_table_options(source, "a listing of the queue")
        return read_listing(text, source.path)
    if format == "pbs" or (format is None and is_pbs(top)):
        _refuse_table_options(source, "a PBS log")
        return read_pbs(text, source)
    if format == "swf" or (format is None and not source.columns and is_swf(top)):
        _refuse_table_options(source, "SWF")
        return read_swf(text, source)
    if format in ("sacct", None) and _is_sacct_text(text, top, source, is_stated=format == "sacct"):
        return _read_cells(sacct_table(text, source), source, "sacct")
    return _read_cells(_spreadsheet_table(text, source), source, format)


def _read_cells(table: Table, source: Source, format: str | None) -> Trace:
    """Read a trace that is already split into cells. A last row of totals is skipped with a warning."""
    refuse_stray_bytes(table.columns, "header", source.path)
    if format is None and is_alibaba(table) and not source.mapping:
        format = "alibaba"
    format = format or ("sacct" if _are_sacct_fields(table.columns) else "table")
    if format not in _TABLE_READERS:
        raise InputError(f"{source.path}: this is a table, not {format}; leave --format out")
    if format == "alibaba" and source.mapping:
        raise InputError(f"{source.path}: the Alibaba trace has fixed columns; leave out --map or --format")
    # The column of ids is marked as one of labels, so that it does not sway the guess of how numbers are spelled.
    ids = [name for name in (source.mapping.get("id"), recognise(table.columns).get("id")) if name]
    table = replace(table, labels=ids)
    for header in filter(names_dependencies, table.columns):
        warn_of_dependencies(source, int((~table.is_blank(header, missing=NO_DEPENDENCY)).sum()), f"column {header!r}")
    if not _ends_with_totals(table):
        return _read_rows(table, source, format)
    warnings.warn(f"{source.path}: took the last row for totals and skipped it", PulseplanWarning, stacklevel=2)
    trace = _read_rows(table.select(np.arange(len(table)) < len(table) - 1), source, format)
    totals = Trace.of([Record(skip=Skip.NOT_A_JOB)], dated=trace.dated)
    return replace(trace, records=pd.concat([trace.records, totals.records], ignore_index=True))


def _read_rows(table: Table, source: Source, format: str) -> Trace:
    """Hand a table to the reader of its format, and add what every table gives alike: row numbers, and energy."""
    of_jobs = {field: text for field, text in source.mapping.items() if field not in ENERGY_FIELDS}
    trace = _TABLE_READERS[format](table, replace(source, mapping=of_jobs))
    records = trace.records.assign(row=table.lines)
    if source.reads_energy:
        records["energy_j"] = metered_j(table, source, records)
    return replace(trace, records=records)


def _ends_with_totals(table: Table) -> bool:
    if len(table) < 2:
        return False
    *above, last = table.text(table.columns[0], blank="")
    return bool(_TOTALS.fullmatch(last)) and last not in above


def _is_batsim(document: dict[str, Any]) -> bool:
    first_job = document["jobs"][0] if document["jobs"] else None
    return "profiles" in document or (isinstance(first_job, dict) and "subtime" in first_job)


def _is_sacct_text(text: str, top: list[str], source: Source, *, is_stated: bool) -> bool:
    """Whether the text is as sacct printed it. Once a spreadsheet has saved it, it is read as any table.

    `top` is its first non-empty lines. `is_stated` says that --format names sacct, so the field names need no check.
    """
    header = find_header(top)
    if header:
        saved = header.delimiter in (",", ";", "\t") and _QUOTED_CELL.search(text)
        return not saved and (is_stated or _are_sacct_fields(header.names))
    if source.columns:
        return is_stated or _are_sacct_fields([name.partition("%")[0] for name in source.columns])
    return all(_TIME_OF_DAY.search(line) for line in top[:20])  # no header, which the sacct reader explains


def _are_sacct_fields(names: list[str]) -> bool:
    """Whether two or more names are sacct's, and no other would be read in a plain table, but as limit or account."""
    # `recognise` gives the fields of a job that a plain table would take from the other names. Any but those two
    # shows that the table is not sacct's.
    others = [name for name in names if name.lower() not in KNOWN | {"uid"}]
    return len(names) - len(others) >= 2 and recognise(others).keys() <= {"time_limit", "account"}


def _spreadsheet_table(text: str, source: Source) -> Table:
    """Split the text as any CSV file. Names from --columns are put above it as a header, which counts as no line."""
    name = str(source.path)
    if not source.columns:
        expected = [*likely_headers(text[:_TOP_CHARACTERS]), *source.mapping.values()]
        return table_from_text(text, name, expected=expected)
    separator, _ = find_layout(text, ())
    table = table_from_text(f"{separator.join(source.columns)}\n{text}", name, expected=source.columns)
    return replace(table, lines=table.lines - 1)


def _refuse_table_options(source: Source, kind: str) -> None:
    if source.columns or source.mapping:
        raise InputError(f"{source.path}: this is {kind}, which has fixed fields; leave out --columns and --map")
