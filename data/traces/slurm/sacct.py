"""Read jobs from the fields that Slurm's `sacct` prints.

A job *step* is a part of a job that has a row of its own, and is skipped. sacct gives a job's resources in lists of
trackable (TRES) or generic ones (GRES), and ends a cell that it has cut off with a plus sign.
"""

import re
import warnings
from collections.abc import Callable, Iterable
from math import nan, prod

import numpy as np

from pulseplan.data.tables import Table
from pulseplan.data.traces.records import Source, Trace
from pulseplan.data.traces.slurm import fields
from pulseplan.data.traces.slurm.times import refuse_incomplete_times
from pulseplan.data.traces.slurm.tres import gpus_in_gres, gpus_in_tres, tres_counts
from pulseplan.data.traces.values.cells import count
from pulseplan.data.traces.values.clock import Clock
from pulseplan.data.traces.values.columns import Column, durations_s, each_cell, labels, mapped_column
from pulseplan.data.traces.values.ends import ends_s
from pulseplan.data.traces.values.time_limits import time_limits_s
from pulseplan.models.arrays import Bools, Floats
from pulseplan.models.errors import InputError, PulseplanWarning

_EXPORT = "export again with sacct -P --format=JobID,User,Submit,Start,Elapsed,Timelimit,NNodes,AllocCPUS,AllocTRES"
# A step's id is its job's id and a dot, as in 12.batch, 12_3.0 (an array task) or 12+1.0 (a heterogeneous job).
_STEP = re.compile(r"\d[\d_+\[\],%:-]*\.")
# One entry of a host list, which ends at a comma outside brackets.
_HOSTS = re.compile(r"(?:[^\[\],]++|\[[^\[\]]*\])+")
_RANGE = re.compile(r"(\d{1,18})(?:-(\d{1,18}))?")


def read_sacct(table: Table, source: Source) -> Trace:
    """Read a table of sacct's fields, skipping job steps. Each value comes from the first field that gives it."""

    def texts(field: str, *names: str) -> list[str]:
        """Return the cells of the column that --map gives for `field`, or else of the first of `names` that exists."""
        return labels(jobs, next((column.name for column in _columns(table, source, field, *names)), None))

    def counts(field: str, *names: str) -> list[Floats]:
        return [each_cell(jobs, column.name, _unless_cut(count)) for column in _columns(table, source, field, *names)]

    if unused := {"deadline", "gpus_per_node"}.intersection(source.mapping):
        raise InputError(f"{source.path}: sacct output has no {min(unused)}; leave it out of --map")
    steps = _steps(table)
    jobs = table.select(~steps)
    clock = Clock(jobs, source.zone)
    submit_s, start_s, runtime_s = _times_s(jobs, source, clock)
    limit = next((name for name in fields.LIMITS if name in table), None)
    end = next(iter(_columns(jobs, source, "end", "end")), None)
    ids = texts("id", *fields.IDS)
    gpus = _first_known(jobs, counts("gpus") if "gpus" in source.mapping else _gpus(jobs))
    _warn_of_losses(jobs, ids, gpus, ran=runtime_s > 0)
    # A requeued job starts again under its id. Without a start, only the run time tells its runs apart.
    # The field "" is one that --map cannot name, so the cluster always comes from sacct's own column.
    runs = zip(texts("", "cluster"), ids, submit_s, np.where(np.isnan(start_s), runtime_s, start_s), strict=True)
    return Trace.of_columns(
        # Which rows are jobs. The columns below have one entry for each of those.
        ~steps,
        dated=clock.dated,
        id=[job_id.removesuffix("+") for job_id in ids],
        submit_s=submit_s,
        start_s=start_s,
        end_s=ends_s(clock.instants_if_readable_s(end), texts("", "state"), texts("end", "end")),
        runtime_s=runtime_s,
        time_limit_s=time_limits_s(jobs, limit, source.mapping, minutes_first=True),
        processors=_first_positive(jobs, [*counts("processors", *fields.PROCESSORS), *_counts_in_tres(jobs, "cpu")]),
        nodes=_first_positive(
            jobs, [*counts("nodes", *fields.NODES), *_counts_in_tres(jobs, "node"), *_listed_nodes(jobs)]
        ),
        gpus=gpus,
        user=texts("user", "user", "uid", "account"),
        account=texts("account", "account"),
        name=texts("name", "jobname"),
        app=labels(jobs, source.app_column),
        # Records with equal `run` are dropped as repeats. It is empty if the id, run[1], is missing or cut off.
        run=[" ".join(map(str, run)) if run[1] and not run[1].endswith("+") else "" for run in runs],
    )


def _columns(table: Table, source: Source, field: str, *names: str) -> list[Column]:
    """Return the columns that may give a field: the one that --map names, or else those of `names` that exist."""
    if field in source.mapping:
        return [mapped_column(table, source.mapping[field])] if source.mapping[field] else []
    return [Column(table.header(name)) for name in names if name in table]


def _times_s(jobs: Table, source: Source, clock: Clock) -> tuple[Floats, Floats, Floats]:
    """Return each job's submit time, start and run time."""
    submits = _columns(jobs, source, "submit", "submit", "eligible")
    starts, ends = _columns(jobs, source, "start", "start"), _columns(jobs, source, "end", "end")
    elapsed = _columns(jobs, source, "runtime", *fields.ELAPSED)
    runtime_s = _elapsed_s(jobs, elapsed)
    needed_ends = ends if np.isnan(runtime_s).any() else []
    refuse_incomplete_times(jobs, *(column.name for column in (*submits, *starts, *needed_ends)))
    events = clock.events(*(found[0] if found else None for found in (submits, starts, needed_ends)))
    # A time in the hour that the clocks repeat in autumn may mean two instants, and the earlier is taken.
    submit_s, start_s, end_s = (event.earliest_s for event in events)
    submit_s = _first_known(jobs, [submit_s, *map(clock.instants_s, submits[1:])])
    # Elapsed leaves out the time a job was suspended, so it counts before End less Start.
    runtime_s = _first_known(jobs, [runtime_s, end_s - start_s])
    for column in elapsed:
        jobs.refuse(_cut_off(jobs, column.name) & np.isnan(runtime_s), column.name, "is cut off", _EXPORT)
    if not elapsed and not (starts and ends):
        raise InputError(f"{source.path}: no column gives a run time; add Elapsed, or Start and End: {_EXPORT}")
    return submit_s, start_s, runtime_s


def _steps(table: Table) -> Bools:
    """Mark the rows that are job steps. A step's id has a dot; where the layout cuts that off, its other cells tell."""
    steps, cut = np.zeros(len(table), dtype=np.bool_), np.ones(len(table), dtype=np.bool_)
    id_columns = [name for name in fields.IDS if name in table]
    for name in id_columns:
        steps |= np.array([bool(_STEP.match(job_id)) for job_id in labels(table, name)], dtype=np.bool_)
        cut &= _cut_off(table, name)
    cut &= ~steps
    # The rows left in `cut` have every id cut off before any dot. Such a row is a step if it is blank in all the fields
    # that sacct fills in only for jobs, such as the user.
    if job_only_fields := [name for name in fields.BLANK_IN_STEPS if name in table and not table.is_blank(name).all()]:
        steps |= cut & np.all([table.is_blank(name) for name in job_only_fields], axis=0)
    elif id_columns:
        table.refuse(cut, id_columns[0], "is cut off, so it may be a job or a step", _EXPORT)
    if "jobname" in table:
        steps |= cut & np.isin(np.array(table.text("jobname", blank=""), dtype=object), ["batch", "extern"])
    return steps


def _elapsed_s(jobs: Table, columns: list[Column]) -> Floats:
    """Return each job's elapsed time from the first of the columns in which its cell is known and not cut off."""
    choices = []
    for column in columns:
        whole = ~_cut_off(jobs, column.name)
        values_s = np.full(len(jobs), np.nan)
        # `minutes_first` reads 10:30 as minutes and seconds, as Slurm means it.
        values_s[whole] = durations_s(jobs.select(whole), column, minutes_first=True)
        choices.append(values_s)
    return _first_known(jobs, choices)


def _counts_in_tres(jobs: Table, name: str) -> list[Floats]:
    return [tres_counts(jobs, column, name) for column in _tres_columns(jobs)]


def _gpus(jobs: Table) -> list[Floats]:
    """Return the jobs' total GPUs by each field that gives them: allocated ones first, then requested ones.

    ReqGRES alone counts per node, so it is multiplied by the nodes.
    """
    totals = [each_cell(jobs, column, gpus_in_tres) for column in _tres_columns(jobs)]
    if "allocgres" in jobs:
        position = 1 if "alloctres" in jobs else 0  # after AllocTRES, and before ReqTRES
        totals.insert(position, each_cell(jobs, "allocgres", gpus_in_gres))
    if "reqgres" in jobs:
        counted = [each_cell(jobs, name, _unless_cut(count)) for name in fields.NODES if name in jobs]
        nodes = _first_positive(jobs, [*counted, *_listed_nodes(jobs), np.ones(len(jobs))])
        totals.append(each_cell(jobs, "reqgres", gpus_in_gres) * nodes)
    return totals


def _tres_columns(jobs: Table) -> list[str]:
    return [name for name in ("alloctres", "reqtres") if name in jobs]


def _listed_nodes(jobs: Table) -> list[Floats]:
    return [each_cell(jobs, "nodelist", _unless_cut(_count_hosts))] if "nodelist" in jobs else []


def _count_hosts(hosts: str) -> float:
    """Count the hosts in a host list without expanding it, since a range may be huge."""
    # For example, `a[1-3,7]b[1-2],c` has two entries. The first has 4 * 2 hosts, and the second has one.
    sizes = (
        prod(
            sum(float(last or first) - float(first) + 1 for first, last in _RANGE.findall(group.partition("]")[0]))
            for group in entry.split("[")[1:]
        )
        for entry in _HOSTS.findall(hosts)
    )
    return float(sum(sizes))


def _cut_off(table: Table, name: str) -> Bools:
    """Mark the cells that sacct has truncated, which it shows by a final plus sign."""
    return np.array([cell.endswith("+") for cell in labels(table, name)], dtype=np.bool_)


def _unless_cut(parse: Callable[[str], float]) -> Callable[[str], float]:
    return lambda cell: nan if cell.endswith("+") else parse(cell)


def _first_known(jobs: Table, choices: Iterable[Floats]) -> Floats:
    """Return, for each job, the first of the choices that is not NaN."""
    values = np.full(len(jobs), np.nan)
    for choice in choices:
        values = np.where(np.isnan(values), choice, values)
    return values


def _first_positive(jobs: Table, choices: Iterable[Floats]) -> Floats:
    return _first_known(jobs, (np.where(choice > 0, choice, np.nan) for choice in choices))


def _warn_of_losses(jobs: Table, ids: list[str], gpus: Floats, *, ran: Bools) -> None:
    def warn(affected: Iterable[bool], message: str) -> None:
        if number := int((np.fromiter(affected, np.bool_, len(jobs)) & ran).sum()):
            warnings.warn(f"{jobs.source}: {number:,} job(s) {message}", PulseplanWarning, stacklevel=2)

    warn(("[" in job_id for job_id in ids), "stand for a range of array tasks and count once; sacct --array lists each")
    cut = np.any([_cut_off(jobs, name) for name in fields.RESOURCE_LISTS if name in jobs], axis=0)
    warn(cut & np.isnan(gpus), f"may have GPUs in a cell that is cut off; {_EXPORT}")
