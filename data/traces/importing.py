"""`pulseplan import jobs`: convert a workload trace, batch scripts or Slurm's queue to a campaign's jobs table."""

import os
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import chain
from math import inf, isnan, nan
from pathlib import Path

import numpy as np
import pandas as pd

from pulseplan.data.campaigns.job_columns import DEPENDENCIES, ESTIMATE_FROM
from pulseplan.data.tables.zones import zone_named
from pulseplan.data.traces import options
from pulseplan.data.traces.formats.recognition import read_trace
from pulseplan.data.traces.naming import draw_apps, unique_ids
from pulseplan.data.traces.options import Duration, Moment
from pulseplan.data.traces.prediction.accuracy import Accuracy
from pulseplan.data.traces.prediction.estimates import Estimator
from pulseplan.data.traces.queue.fields import SAVE_AGAIN, QueueListing
from pulseplan.data.traces.queue.jobs import Queue
from pulseplan.data.traces.records import Skip, Source
from pulseplan.data.traces.scripts.finding import is_script
from pulseplan.data.traces.scripts.jobs import read_scripts
from pulseplan.data.traces.selection import Selection
from pulseplan.data.traces.timeline import Timeline, releases_s, time_assumptions, to_microseconds
from pulseplan.data.traces.values.text import refuse_stray_bytes
from pulseplan.data.traces.values.time_limits import NO_LIMIT_S
from pulseplan.data.traces.widths import NodeSize
from pulseplan.models.arrays import Floats
from pulseplan.models.errors import InputError, PulseplanWarning
from pulseplan.models.limits import MAX_GPUS_PER_NODE, MAX_JOBS, MAX_NODES

DEFAULT_APP = "mixed"

# The advice if no job is left, by the last reason for which rows were skipped.
_FIXES_FOR_NO_JOBS = {
    Skip.STEP: "export the jobs too, or use --format table if ids such as 12.0 are not steps",
    Skip.NOT_A_JOB: "give a log in which jobs end",
    Skip.NO_RUNTIME: "give a trace of jobs that have run",
    Skip.OTHER_USER: "name a user of these jobs with --user",
    Skip.OUTSIDE_WINDOW: "move --since or --until",
    Skip.NO_GPUS: "leave out --gpu-only",
    Skip.TOO_SHORT: "lower --min-runtime",
    Skip.TOO_LONG: "raise --max-runtime",
    Skip.TOO_WIDE: "raise --max-nodes or --processors-per-node",
}
_FIXES_FOR_A_QUEUE = {
    Skip.NOT_PENDING: "save the queue while the jobs wait",
    Skip.NOT_STEERABLE: "only batch jobs without --deadline that wait at most for others to end can be planned",
    Skip.NO_GPUS: f"if they do ask for GPUs, {SAVE_AGAIN}",
    Skip.NO_RUNTIME: "give the jobs a time limit, as with `scontrol update JobId=12 TimeLimit=2:00:00`",
    Skip.HELD: "release them, or add --held to let the plan release those that their users hold",
}


@dataclass(frozen=True, eq=False)
class ImportedJobs:
    """The result of `import_jobs`: a jobs table, and what became of each row of the trace.

    Attributes:
        jobs: The jobs table, in order of submission.
        read: The number of rows in the trace, which is `kept` plus all of `skipped`.
        skipped: The number of rows left out for each reason, without the reasons that never applied.
        start: The instant of release 0 in UTC, or None if the trace has no dates.
        start_in_trace_s: The same instant on the trace's own clock, or None if it has no submit times.
        accuracy: With a history, the predictor's errors on that history's own later jobs, if it has any to judge by.
    """

    jobs: pd.DataFrame
    read: int
    skipped: dict[str, int]
    start: datetime | None
    start_in_trace_s: float | None
    accuracy: Accuracy | None = None

    @property
    def kept(self) -> int:
        """The number of jobs in the table."""
        return len(self.jobs)

    @property
    def estimates(self) -> dict[str, int]:
        """With a history, the number of jobs by where their run times come from. Otherwise it is empty."""
        return dict(Counter(self.jobs.get(ESTIMATE_FROM, ())).most_common())


def import_jobs(
    path: str | Path | Sequence[str | Path],
    *,
    format: str | None = None,
    columns: str | Sequence[str] | None = None,
    map: Mapping[str, str] | Sequence[str] | None = None,
    timezone: str | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    first: int | None = None,
    user: str | Sequence[str] | None = None,
    held: bool = False,
    gpu_only: bool = False,
    min_runtime: Duration | None = None,
    max_runtime: Duration | None = None,
    max_nodes: int | None = None,
    gpus_per_node: int | None = None,
    processors_per_node: float | None = None,
    app: str | Mapping[str, float] | None = None,
    app_column: str | None = None,
    seed: int = 0,
    slack: float | None = None,
    deadline: Moment | None = None,
    history: str | Path | None = None,
) -> ImportedJobs:
    """Read a workload trace, batch scripts or Slurm's pending jobs, and convert that to a campaign's jobs table.

    This is `pulseplan import jobs` for Python, except that it writes no file. A duration is a number of seconds or a
    text such as "90m". Each default that shaped the result is reported as a `PulseplanWarning`.

    Args:
        path: The trace, gzipped or not. Or a batch script, a folder of them, or a list of such scripts and folders.
            Or the saved output of squeue or `scontrol show jobs`, whose jobs an export then steers in place.
        format: One of "swf", "sacct", "sacct-json", "pbs", "batsim", "alibaba", "table", "script" and "queue". By
            default it is detected.
        columns: The column names of a file that has no header, in order, as a list or separated by commas.
        map: The column that holds each field, as a dict or as texts such as "runtime=Wall:h", where ":h" is an optional
            unit. The fields are id, submit, start, end, runtime, time_limit, deadline, processors, nodes, gpus,
            gpus_per_node, user, account and name.
        timezone: The IANA zone of times without an offset, in the trace and in these arguments. The default is UTC.
        since: Keep only jobs submitted at or after this date, or this duration after the trace's first job. Releases
            then count from this instant.
        until: Keep only jobs submitted before this, which is written like `since`.
        first: Keep only this many of the earliest jobs that pass the other filters.
        user: Keep only the jobs of these users, as a list or separated by commas. For scripts with a `history`,
            this is the user who will submit them, by default the present one.
        held: Of a queue, also keep the jobs that their users hold. Submitting the plan releases them.
        gpu_only: Keep only jobs for which the trace records GPUs.
        min_runtime: The shortest run time to keep.
        max_runtime: The longest run time to keep.
        max_nodes: The most nodes that a kept job may take.
        gpus_per_node: The GPUs in a node of the cluster to plan for. The default is 4.
        processors_per_node: For jobs that record no GPUs, the processors that make one node. By default each processor
            becomes one GPU.
        app: The app of all jobs, or a weighted mix as a dict or a text such as "compute=2,memory=1". One app of the mix
            is drawn for each user, or for each job that has no user. The default is "mixed".
        app_column: The column or key that holds each job's app. `app` fills its gaps.
        seed: The seed for drawing apps from the mix.
        slack: Give each job a deadline at its release plus this multiple of its run time.
        deadline: One deadline for all jobs: a date, or a duration after release 0. With `slack`, the earlier of the two
            applies. A deadline in the trace overrides both.
        history: A trace from which to predict the run times of scripts or queued jobs. Each gets the 90th percentile
            of similar jobs, unless its script states a run time, and keeps its time limit. `columns`, `map` and a
            `format` of traces then describe this file.

    Returns:
        The jobs table, with counts of the rows that were read and skipped, and the instant of release 0.

    Raises:
        InputError: If an option is wrong, the trace cannot be read, or no job or too many jobs are kept.
    """
    options.check_range(first, "--first", 1, MAX_JOBS)
    options.check_range(max_nodes, "--max-nodes", 1, MAX_NODES)
    options.check_range(gpus_per_node, "--gpus-per-node", 1, MAX_GPUS_PER_NODE)
    options.check_range(processors_per_node, "--processors-per-node", 1, 1_000_000)
    options.check_range(slack, "--slack", 1, 1_000_000)
    zone = zone_named(timezone) if timezone else None
    window = options.parse_moment(since, "--since", zone), options.parse_moment(until, "--until", zone)
    common_deadline = options.parse_moment(deadline, "--deadline", zone)
    app_weights = options.parse_app_weights(DEFAULT_APP if app is None else app)
    min_runtime_s = 0 if min_runtime is None else options.parse_duration_s(min_runtime, "--min-runtime")
    max_runtime_s = inf if max_runtime is None else options.parse_duration_s(max_runtime, "--max-runtime")
    paths = [Path(path)] if isinstance(path, str | os.PathLike) else [Path(each) for each in path]
    if not paths:
        raise InputError("there is nothing to import; give a trace, or scripts or folders of them")
    source = Source(paths[0], options.parse_columns(columns), options.parse_mapping(map), app_column, zone)
    size = NodeSize(gpus_per_node, processors_per_node)

    users = options.parse_columns(user)
    estimator = None
    if history is not None:  # scripts and queues have fixed fields, so what describes a trace is meant for the history
        history_format, format = (None, format) if format in ("script", "queue") else (format, None)
        estimator = Estimator(replace(source, path=Path(history), app_column=None), history_format)
        source = replace(source, columns=(), mapping={})
    # Work that is still to run has no date from which seconds could count, so a date goes into the table as it is.
    deadline_date = common_deadline if common_deadline and common_deadline.is_date else None
    queue = None
    if _are_scripts(paths, format):
        if source.columns or source.mapping or app_column or any(window) or (users and not estimator):
            raise InputError(
                "--columns, --map, --app-column, --user, --since and --until are for traces; leave them out"
            )
        if deadline_date and slack:
            raise InputError("scripts have no dates to compare --slack with a --deadline date; give one of the two")
        estimate = partial(estimator.for_scripts, users=users) if estimator else None
        trace, users = read_scripts(paths, size, zone, deadline_date, estimate), ()
        common_deadline = None if deadline_date else common_deadline
    elif isinstance(read := read_trace(source, format), QueueListing):
        if app_column:
            raise InputError("--app-column is for traces; use --app")
        if slack and common_deadline:
            raise InputError("pending jobs have no common date to compare --slack with --deadline; give one of the two")
        queue = Queue(read, gpus_per_node, zone, held)
        if estimator:
            queue.trace = replace(queue.trace, records=estimator.for_queue(queue.trace.records))
        trace, common_deadline = queue.trace, None if deadline_date else common_deadline
    elif estimator:
        raise InputError(f"{source.path}: a trace has its run times; --history is for scripts and queued jobs")
    else:
        trace = read
    if held and not queue:
        raise InputError("--held is for a listing of the queue; leave it out")
    timeline = Timeline.of(trace, source.path)
    window_s = timeline.window_s(*window)
    selection = Selection(window_s, first, gpu_only, min_runtime_s, max_runtime_s, max_nodes or MAX_NODES, users)
    # `trace.stated` holds the columns of the jobs table that scripts and queues give outright, such as nodes and
    # dependencies. A trace's jobs are instead fitted to the node size, which gives (nodes, GPUs per node).
    is_fitted = trace.stated is None and not queue
    widths = size.fit(trace.records)[0] if is_fitted else trace.records["nodes"].to_numpy(np.float64)
    kept, skipped = selection.apply(trace.records, widths)
    _check_number_kept(len(kept), skipped, timeline, is_queue=queue is not None)
    for field in ("id", "app"):
        refuse_stray_bytes(kept[field], field, source.path)

    if queue:
        trace = queue.narrowed(set(kept.index), slack, deadline_date.seconds if deadline_date else nan)
        # These jobs are there already, so their submit times have served only to choose them.
        kept, timeline, window_s = kept.assign(submit_s=0.0), Timeline(source.path, 0.0, 0.0, dated=False), None
    zero_s = timeline.zero_s(kept, window_s)  # release 0 on the trace's clock, or NaN without submit times
    jobs = _jobs_table(kept, size, app_weights, seed).assign(release_s=releases_s(kept, zero_s))
    # --slack multiplies the least time in which a job can finish, which includes the jobs that it waits for.
    timed = kept if trace.least_finish_s is None else kept.assign(runtime_s=trace.least_finish_s[kept.index])
    deadlines_s = timeline.deadlines_s(timed, zero_s, slack, common_deadline)
    if not np.isnan(deadlines_s).all():
        jobs["deadline_s"] = deadlines_s
    limits_s = _time_limits_s(kept, jobs)
    if not np.isnan(limits_s).all():
        jobs["time_limit_s"] = limits_s
    if estimator:
        jobs[ESTIMATE_FROM] = kept[ESTIMATE_FROM].to_numpy()
    if trace.stated is not None:
        jobs = _with_stated_columns(jobs, trace.stated.loc[kept.index], trace.records)
    sized = size.assumptions(kept) if trace.stated is None else ()
    named = _naming_assumptions(kept, jobs, app_given=app is not None)
    for assumption in chain(sized, named, time_assumptions(kept, jobs)):
        warnings.warn(f"{source.path}: {assumption}", PulseplanWarning, stacklevel=2)
    start_s = zero_s if trace.stated is None and not isnan(zero_s) else None
    accuracy = estimator.accuracy() if estimator else None
    return ImportedJobs(jobs, len(trace.records), skipped, timeline.date(zero_s), start_s, accuracy)


def _are_scripts(paths: Sequence[Path], format: str | None) -> bool:
    """Whether to read batch scripts, and not a trace, which is always one file."""
    is_one_file = len(paths) == 1 and not paths[0].is_dir()
    if format is None:
        return not is_one_file or (paths[0].is_file() and is_script(paths[0]))
    if format != "script" and not is_one_file:
        raise InputError(f"--format {format}: a trace is one file; give that, or leave --format out for scripts")
    return format == "script"


def _with_stated_columns(jobs: pd.DataFrame, stated: pd.DataFrame, records: pd.DataFrame) -> pd.DataFrame:
    """Return the jobs with the columns that their source states, except empty ones, and with ids for their parents.

    `stated` has a row for each job, under the index of its record. Its `DEPENDENCIES` columns, `after` and
    `after_any`, list the jobs to wait for by those indices.
    """
    id_of = dict(zip(stated.index, jobs["id"], strict=True))

    def ids_of(parents: list[int]) -> str | None:
        for parent in parents:
            if parent not in id_of:
                name = records["id"][parent]
                raise InputError(f"the filters leave out {name!r}, for which another job waits; loosen them")
        return " ".join(id_of[parent] for parent in dict.fromkeys(parents)) or None

    columns = stated.assign(**{name: stated[name].map(ids_of) for name in DEPENDENCIES})
    columns = columns.dropna(axis="columns", how="all").reset_index(drop=True)
    jobs = jobs.assign(**{name: columns[name] for name in columns.columns})
    for name in ("release", "deadline"):
        if name in jobs and f"{name}_s" in jobs:  # a job's own date overrides a derived time
            jobs[f"{name}_s"] = jobs[f"{name}_s"].mask(jobs[name].notna())
    return jobs


def _check_number_kept(kept: int, skipped: dict[str, int], timeline: Timeline, *, is_queue: bool) -> None:
    path = timeline.path
    if kept > MAX_JOBS:
        raise InputError(f"{path}: {kept:,} jobs are past the limit of {MAX_JOBS:,}; use --since, --until or --first")
    if not kept and not skipped:
        raise InputError(f"{path}: the trace lists no job; export a period in which jobs ran")
    if not kept:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in skipped.items())
        span = f" ({timeline.span()})" if Skip.OUTSIDE_WINDOW in skipped else ""
        of_a_queue = _FIXES_FOR_A_QUEUE if is_queue else {}
        fixes = [*of_a_queue.items(), *(each for each in _FIXES_FOR_NO_JOBS.items() if each[0] not in of_a_queue)]
        fix = [fix for reason, fix in fixes if reason in skipped][-1]
        raise InputError(f"{path}: no job is left after skipping {reasons}{span}; {fix}")


def _jobs_table(kept: pd.DataFrame, size: NodeSize, app_weights: dict[str, float], seed: int) -> pd.DataFrame:
    names = [name.strip() or str(row + 1) for row, name in zip(kept.index, kept["id"], strict=True)]
    ids = unique_ids(names)
    drawn = draw_apps((user or job_id for user, job_id in zip(kept["user"], ids, strict=True)), app_weights, seed)
    nodes, gpus_per_node = size.fit(kept)
    return pd.DataFrame(
        {
            "id": ids,
            "app": [own.strip() or app for own, app in zip(kept["app"], drawn, strict=True)],
            "nodes": nodes.astype(np.int64),
            "gpus_per_node": gpus_per_node.astype(np.int64),
            "runtime_s": to_microseconds(kept["runtime_s"].to_numpy(np.float64).clip(1e-6, 1e15)),
        }
    )


def _time_limits_s(kept: pd.DataFrame, jobs: pd.DataFrame) -> Floats:
    """Return each job's time limit, or NaN for none.

    A job that timed out ran a little past its limit, so a limit is raised to the run time where it is below that.
    """
    limits_s = to_microseconds(kept["time_limit_s"].to_numpy(np.float64))
    is_limit = (limits_s > 0) & (limits_s < NO_LIMIT_S)
    return np.where(is_limit, np.maximum(limits_s, jobs["runtime_s"].to_numpy(np.float64)), np.nan)


def _naming_assumptions(kept: pd.DataFrame, jobs: pd.DataFrame, *, app_given: bool) -> Iterator[str]:
    """Yield a warning for each way in which ids or apps had to be made up."""
    recorded = kept["id"].to_numpy(object)
    if count := (recorded == "").sum():
        yield f"{count:,} job(s) have no id and got their row number"
    if count := ((recorded != "") & (recorded != jobs["id"].to_numpy(object))).sum():
        yield f"{count:,} id(s) were repeated or held blanks, and got a suffix such as -2, or _ for a blank"
    if not app_given and (count := (kept["app"] == "").sum()):
        yield f"{count:,} job(s) got the default app {DEFAULT_APP!r}; choose with --app or --app-column"
