"""Read jobs from any table that has a row for each job, such as a CSV or Parquet file.

A *field* is something that is read of a job, such as its run time. A Slurm job *step* is a part of a job, and no job.
`source.mapping` has the user's --map options: for each field named there, the text that gives its column.
"""

import re
import warnings

import numpy as np

from pulseplan.data.tables import Table
from pulseplan.data.traces.formats.column_names import recognise
from pulseplan.data.traces.records import Source, Trace
from pulseplan.data.traces.slurm.tres import gpus_in_gres, gpus_in_tres, tres_counts
from pulseplan.data.traces.values.clock import Clock
from pulseplan.data.traces.values.columns import Column, durations_s, each_cell, figures, labels, mapped_column
from pulseplan.data.traces.values.ends import ends_s
from pulseplan.data.traces.values.headers import stated_unit
from pulseplan.data.traces.values.time_limits import time_limits_s
from pulseplan.models.arrays import Bools, Floats
from pulseplan.models.errors import InputError, PulseplanWarning

_SLURM_STEP = re.compile(r"(\d+(?:[_+]\d+)?)\.(?:(batch|extern|interactive)|\d+)")
_COUNTED = re.compile(r"(?<=\d) ?(?:gpu|node|cpu|core|processor)s?$", re.IGNORECASE)
_THOUSANDTHS = ("milli", "millicore", "millicores", "millicpu", "millicpus")  # as Kubernetes counts


def read_job_table(table: Table, source: Source) -> Trace:
    """Read a table of jobs, taking each field from the column that --map names or whose header is recognised."""
    columns, unneeded = _choose_columns(table, source)
    names = {field: column.name for field, column in columns.items()}
    is_job = ~_steps(labels(table, names.get("id")))
    jobs = table.select(is_job)
    # Counts may carry their noun, as in `4 GPUs`.
    for field in names.keys() & {"processors", "nodes", "gpus", "gpus_per_node"}:
        cells = labels(jobs, names[field])
        if any(map(_COUNTED.search, set(cells))):
            jobs = jobs.with_text(names[field], (_COUNTED.sub("", cell) for cell in cells))

    def counts(field: str) -> Floats:
        if field not in names:
            return np.full(len(jobs), np.nan)
        return figures(jobs, names[field]) / (1000 if stated_unit(names[field], _THOUSANDTHS) else 1)

    clock = Clock(jobs, source.zone)
    events = clock.events(*map(columns.get, ("submit", "start", "end")))
    # A local time in the hour that the clocks repeat may be either of two instants. Take the earliest that is possible.
    submit_s, start_s, end_s = (event.earliest_s for event in events)
    runtime_s = durations_s(jobs, columns["runtime"]) if "runtime" in columns else end_s - start_s
    if "runtime" in columns:
        start_s, end_s = (clock.instants_if_readable_s(unneeded.get(field)) for field in ("start", "end"))
    states = labels(jobs, next((name for name in ("state", "status") if name in jobs), None))
    end_cells = labels(jobs, unneeded["end"].name if "end" in unneeded else None)
    deadline_s = clock.instants_s(columns.get("deadline"))
    processors, nodes = counts("processors"), counts("nodes")
    if "gpus_per_node" in columns:
        gpus = counts("gpus_per_node") * np.where(nodes > 0, nodes, 1)
    elif any("gpu" in cell or "=" in cell for cell in labels(jobs, names.get("gpus"))):  # Slurm's lists of resources
        gpus = each_cell(jobs, names["gpus"], lambda cell: gpus_in_tres(cell) if "=" in cell else gpus_in_gres(cell))
        processors = np.where(np.isnan(processors), tres_counts(jobs, names["gpus"], "cpu"), processors)
        nodes = np.where(np.isnan(nodes), tres_counts(jobs, names["gpus"], "node"), nodes)
    else:
        gpus = counts("gpus")
    # The field `run`, by which repeated records are dropped, stays empty: a table may give all tasks of an array one
    # id, so even equal rows are different jobs.
    return Trace.of_columns(
        is_job,  # by row of the table; the columns below have only the jobs, and the other rows are marked as steps
        dated=clock.dated,  # whether times are Unix seconds, or count from an instant that the table does not name
        id=labels(jobs, names.get("id")),
        submit_s=submit_s,
        start_s=start_s,
        end_s=ends_s(end_s, states, end_cells),
        runtime_s=runtime_s,
        time_limit_s=time_limits_s(jobs, names.get("time_limit"), source.mapping),
        deadline_s=deadline_s,
        processors=processors,
        nodes=nodes,
        gpus=gpus,
        user=labels(jobs, names.get("user")),
        name=labels(jobs, unneeded["name"].name if "name" in unneeded else None),
        account=labels(jobs, unneeded["account"].name if "account" in unneeded else None),
        app=labels(jobs, source.app_column),
    )


def _choose_columns(table: Table, source: Source) -> tuple[dict[str, Column], dict[str, Column]]:
    """Return each field's column: the mapped one, or else a recognised one. Mapping to nothing turns a field off.

    The first result has the columns from which a jobs table is made, and the second has the others.
    """
    mapped = {field: mapped_column(table, text) for field, text in source.mapping.items() if text}
    taken = {column.name for column in mapped.values()}
    recognised = recognise([header for header in table.columns if header not in taken])
    columns = {field: Column.named(name) for field, name in recognised.items() if field not in source.mapping} | mapped

    unneeded: dict[str, Column] = {}

    def drop(*fields: str) -> None:
        unneeded.update({field: columns.pop(field) for field in fields if field in columns})

    drop("name", "account")
    # Keep one source of the run time: its own column, or start and end. Its own wins, unless --map names only the start
    # or the end.
    has_span = "start" in columns and "end" in columns
    if has_span and "runtime" not in mapped and ("runtime" not in columns or "start" in mapped or "end" in mapped):
        drop("runtime")
    elif "runtime" in columns:
        drop("start", "end")
    else:
        raise InputError(
            f"{source.path}: no column gives a run time (the columns are: {', '.join(table.columns):.300}); "
            "if this is a job trace, name one with --map runtime=COLUMN, or --map start=COLUMN --map end=COLUMN; "
            "if it has no header, give --columns"
        )
    if "gpus" in columns and "gpus_per_node" in columns:
        drop("gpus_per_node" if "gpus" in mapped else "gpus")
    if guessed := [f"{field}={column.name}" for field, column in columns.items() if field not in mapped]:
        message = f"{source.path}: took the columns {', '.join(guessed)}; change any with --map FIELD=COLUMN"
        warnings.warn(message, PulseplanWarning, stacklevel=2)
    return columns, unneeded


def _steps(ids: list[str]) -> Bools:
    """Mark the ids that are Slurm job steps. 12.0 is a step only beside a job 12, since it may just be a float."""
    known = set(ids)
    steps = map(_SLURM_STEP.fullmatch, ids)
    # `step[1]` is the job's id. `step[2]` is the step's name, such as batch, or None if the step has a number.
    return np.array([bool(step and (step[2] or step[1] in known)) for step in steps], dtype=np.bool_)
