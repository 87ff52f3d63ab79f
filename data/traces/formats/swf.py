"""Read traces in the Standard Workload Format (SWF) of the Parallel Workloads Archive."""

import re
from math import isfinite, nan

from pulseplan.data.traces.records import Record, Skip, Source, Trace
from pulseplan.data.traces.values.cells import unless_no_value
from pulseplan.data.traces.values.dependencies import warn_of_dependencies
from pulseplan.models.errors import InputError, suggest

FIELDS = (
    "job", "submit", "wait", "runtime", "processors", "cpu_time", "memory", "requested_processors", "requested_time",
    "requested_memory", "status", "user", "group", "executable", "queue", "partition", "preceding_job", "think_time",
)  # fmt: skip
_PARTIAL_RUN_STATUSES = {2, 3, 4}
_START_TIME = re.compile(r"^[ \t]*;[ \t]*UnixStartTime:[ \t]*(\d{1,11})\b", re.MULTILINE | re.IGNORECASE)
_NUMBER = re.compile(r"-?[\d.]+(?:[eE][-+]?\d+)?")


def is_swf(lines: list[str]) -> bool:
    """Whether the first line after the comments starts as a job does. A file of only comments counts too."""
    job = next(filter(None, map(_cells, lines)), None)
    if job is None:
        return lines[0].lstrip().startswith(";")
    return len(job) >= 5 and all(_NUMBER.fullmatch(cell) for cell in job[:5])


def read_swf(text: str, source: Source) -> Trace:
    """Read an SWF trace. Its times are dates only if a header comment gives UnixStartTime."""
    app_field = source.app_column.lower() if source.app_column else None
    if app_field and app_field not in FIELDS:
        raise InputError(f"{source.path}: SWF has no field {source.app_column!r}; {suggest(app_field, FIELDS)}")
    start_time = _START_TIME.search(text)
    origin_s = int(start_time[1]) if start_time else 0
    rows = {number: cells for number, cells in enumerate(map(_cells, text.split("\n")), start=1) if cells}
    records = [
        _record(cells, origin_s, app_field, f"{source.path}, line {number}")._replace(row=number)
        for number, cells in rows.items()
    ]
    preceding = (cells[FIELDS.index("preceding_job")] for cells in rows.values())
    warn_of_dependencies(source, sum(map(_is_job_number, preceding)), "field 'preceding_job'")
    # A job that was swapped out has a line for the whole and one for each part. The parts are skipped, unless
    # the trace has no line for their whole job.
    whole_jobs = {record.id for record in records if not record.skip}
    return Trace.of(
        (record._replace(skip="") if record.skip and record.id not in whole_jobs else record for record in records),
        dated=origin_s > 0,
    )


def _cells(line: str) -> list[str]:
    return [] if line.lstrip().startswith("#") else line.partition(";")[0].split()


def _is_job_number(cell: str) -> bool:
    """Whether a cell names a job. Jobs count from 1, and logs write "none" as -1 or 0."""
    return bool(re.fullmatch(r"0*[1-9]\d*(?:\.0*)?", cell))


def _record(cells: list[str], origin_s: int, app_field: str | None, where: str) -> Record:
    if len(cells) < len(FIELDS):
        raise InputError(
            f"{where}: {len(cells)} fields, but an SWF job has {len(FIELDS)}; "
            "write -1 for each unknown field, or start the line with ; if it is a comment"
        )
    job = dict(zip(FIELDS, cells, strict=False))

    def figure(name: str) -> float:
        try:
            value = float(job[name])
        except ValueError:
            value = nan
        if not isfinite(value):
            raise InputError(f"{where}: {name} is {job[name]!r}, not a number; write -1 if it is unknown")
        # SWF writes -1 for an unknown figure. Some logs have a huge sentinel instead, which also becomes NaN.
        return unless_no_value(value) if value >= 0 else nan

    def label(name: str) -> str:
        return "" if job[name].startswith("-1") else job[name].removesuffix(".0")

    allocated = figure("processors")
    return Record(
        id=label("job"),
        submit_s=origin_s + figure("submit"),
        start_s=origin_s + figure("submit") + (figure("wait") if _NUMBER.fullmatch(job["wait"]) else nan),
        runtime_s=figure("runtime"),
        time_limit_s=figure("requested_time") if _NUMBER.fullmatch(job["requested_time"]) else nan,
        processors=allocated if allocated > 0 else figure("requested_processors"),
        user=label("user"),
        account=label("group"),
        name=label("executable"),
        app=label(app_field) if app_field else "",
        # Records with equal `run` are dropped as repeats, unless it is empty.
        run=" ".join(cells) if label("job") else "",
        skip=Skip.STEP if figure("status") in _PARTIAL_RUN_STATUSES else "",
    )
