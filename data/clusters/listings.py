"""The output of scontrol, sinfo and squeue, as a table with one set of column names."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from pulseplan.data.files import read_lines
from pulseplan.data.tables import Table, table_from_text
from pulseplan.data.tables.cells import fold, texts_of
from pulseplan.models.errors import InputError

Kind = Literal["nodes", "jobs", "reservations"]

_FIRST_KEYS: dict[str, Kind] = {"nodename": "nodes", "jobid": "jobs", "reservationname": "reservations"}
_RECORD = re.compile(r"^[ \t]*(NodeName|JobId|ReservationName)=", re.M | re.I)
_PAIR = re.compile(r"(?:^|\s)([A-Za-z][\w/:]*)=(\S*)")
_JOB_NAME = re.compile(r"JobName=.*?(?=\sUserId=)", re.S | re.I)  # a user wrote it, and it may look like keys
_NOTHING = re.compile(r"\s*No (jobs|reservations) in the system\s*", re.I)
_LINES_BEFORE_HEADER = 20
# For each column, Slurm's names for it, the most telling first.
_COLUMNS = {
    "name": ("jobid", "reservationname", "resv_name"),
    "nodes": ("nodename", "nodelist", "nodelist(reason)", "hostnames", "nodes"),
    "state": ("jobstate", "state", "st"),
    "gres": ("gres", "trespernode", "tres_per_node"),
    "tres": ("cfgtres", "alloctres", "tres_alloc", "tres"),
    "partitions": ("partitions", "partition"),
    "start": ("starttime", "start_time"),
    "end": ("endtime", "end_time"),
    "flags": ("flags",),
}


class Listing(NamedTuple):
    kind: Kind
    table: Table

    def cells(self, column: str) -> list[str]:
        return self.table.text(column, blank="") if column in self.table else [""] * len(self.table)


def read_listing(path: Path) -> Listing:
    text = read_lines(path)
    if nothing := _NOTHING.fullmatch(text):
        return Listing("jobs" if nothing[1].lower() == "jobs" else "reservations", _table(path, [], []))
    if first := _RECORD.search(text):
        return Listing(_FIRST_KEYS[first[1].lower()], _table(path, *_records(text, path)))
    rows, lines, headers = _rows(text, path)
    kind: Kind = "jobs" if "jobid" in headers else "reservations" if "resv_name" in headers else "nodes"
    return Listing(kind, _table(path, rows, lines))


def _records(text: str, path: Path) -> tuple[list[dict[str, str]], list[int]]:
    starts = list(_RECORD.finditer(text))
    if len({match[1].lower() for match in starts}) > 1:
        raise InputError(f"{path}: it mixes nodes, jobs or reservations; save each listing in a file of its own")
    rows, lines, line, seen = [], [], 1, 0
    for match, end in zip(starts, [*(match.start() for match in starts[1:]), len(text)], strict=True):
        pairs = _PAIR.findall(_JOB_NAME.sub("", text[match.start() : end]))
        rows.append({key.lower(): value for key, value in reversed(pairs)})
        line, seen = line + text.count("\n", seen, match.start()), match.start()
        lines.append(line)
    return rows, lines


def _rows(text: str, path: Path) -> tuple[list[dict[str, str]], list[int], list[str]]:
    lines = text.splitlines()
    header = next(
        (
            at
            for at, line in enumerate(lines[:_LINES_BEFORE_HEADER])
            if re.search(r"(?i)\b(nodelist|hostnames)\b", line)
        ),
        None,
    )
    if header is None:
        raise InputError(
            f"{path}: this is no listing of Slurm's; save the output of `scontrol show nodes`, `scontrol show jobs` or "
            "`scontrol show reservations`, or of sinfo or squeue with its header and a NODELIST column"
        )
    if re.search(r"[|;,\t]", lines[header]):
        table = table_from_text(text, str(path), expected=[name for names in _COLUMNS.values() for name in names])
        headers = [fold(name) for name in table.columns]
        cells = zip(*(table.text(name, blank="") for name in table.columns), strict=True)
        return [dict(zip(headers, row, strict=True)) for row in cells], table.lines.tolist(), headers
    headers, rows, numbers = lines[header].lower().split(), [], []
    for number, line in enumerate(lines[header + 1 :], start=header + 2):
        words = line.split(None, len(headers) - 1)
        if not words or (len(words) == len(headers) - 1 and headers[-1] == "nodelist" and "0" in words):
            continue  # or a partition without nodes
        if len(words) < len(headers):
            raise InputError(
                f"{path}, line {number}: {len(words)} cells for {len(headers)} columns; separate them with |"
            )
        rows.append(dict(zip(headers, words, strict=True)))
        numbers.append(number)
    return rows, numbers, headers


def _table(path: Path, rows: list[dict[str, str]], lines: list[int]) -> Table:
    columns = {}
    for column, names in _COLUMNS.items():
        if name := next((name for name in names if any(name in row for row in rows)), None):
            cells = (row.get(name, "").strip() for row in rows)
            columns[column] = texts_of("" if cell.lower() in ("(null)", "n/a") else cell for cell in cells)
    return Table(str(path), columns or {"nodes": texts_of([])}, np.array(lines, np.int64), "|")
