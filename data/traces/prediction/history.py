"""Read the jobs of a trace that have ended, as a predictor of run times learns from them."""

from collections.abc import Iterator
from math import inf, nan
from typing import NamedTuple

import numpy as np
import pandas as pd

from pulseplan.data.traces.formats.recognition import read_trace
from pulseplan.data.traces.queue.fields import QueueListing
from pulseplan.data.traces.records import Source, Trace
from pulseplan.data.traces.selection import Selection
from pulseplan.data.traces.values.time_limits import NO_LIMIT_S
from pulseplan.models.errors import InputError

SAVE_HISTORY = (
    "save one with `sacct -a -X -P -S now-90days "
    "--format=JobID,User,Submit,Start,End,Elapsed,Timelimit,NNodes,AllocTRES,State,JobName`"
)


class Submission(NamedTuple):
    """What is known of a job when it is submitted. An unknown text is empty, and an unknown count is NaN."""

    user: str = ""
    name: str = ""
    nodes: float = nan
    gpus: float = nan
    time_limit_s: float = inf


class EndedJob(NamedTuple):
    """A job of a history. Its instants are on the trace's clock."""

    submission: Submission
    runtime_s: float
    submit_s: float
    end_s: float


def read_history(source: Source, format: str | None = None) -> pd.DataFrame:
    """Read a trace, and return its `ended_runs`."""
    return ended_runs(read_past_jobs(source, format), source)


def read_past_jobs(source: Source, format: str | None = None) -> Trace:
    """Read a trace, and refuse a listing of the queue."""
    trace = read_trace(source, format)
    if isinstance(trace, QueueListing):
        raise InputError(f"{source.path}: this lists the queue, not jobs that have ended; {SAVE_HISTORY}")
    return trace


def ended_runs(trace: Trace, source: Source) -> pd.DataFrame:
    """Return the records of the runs that have ended, each once, with a `submit_s`, `start_s` and `end_s` for all.

    A job without a start is taken to have started when it was submitted. If the trace has no times at all, its jobs
    are taken to have run one after another.
    """
    ended = trace.records[trace.records["end_s"] != inf]
    everything = Selection(None, None, gpu_only=False, min_runtime_s=0, max_runtime_s=inf, max_nodes=1)
    runs, _ = everything.apply(ended, np.ones(len(ended)))
    if runs.empty:
        raise InputError(f"{source.path}: no job in it has run and ended, so it tells of no run time; {SAVE_HISTORY}")
    start_s = runs["start_s"].fillna(runs["submit_s"]).fillna(runs["end_s"] - runs["runtime_s"])
    if start_s.isna().all():
        start_s = runs["runtime_s"].cumsum() - runs["runtime_s"]
    start_s = start_s.fillna(start_s.min())
    # A job that was suspended ends later than its start and run time say.
    end_s = np.fmax(runs["end_s"], start_s + runs["runtime_s"])
    return runs.assign(submit_s=np.fmin(runs["submit_s"], start_s), start_s=start_s, end_s=end_s)


def submissions_of(records: pd.DataFrame) -> Iterator[Submission]:
    """Yield what was known of each record's job at its submission."""
    # Sizes are only compared with each other, so processors can stand in for nodes.
    nodes = records["nodes"].where(records["nodes"] > 0, records["processors"])
    gpus = records["gpus"].fillna(0) if (records["gpus"] > 0).any() else [nan] * len(records)
    limits_s = records["time_limit_s"].where(records["time_limit_s"].between(0, NO_LIMIT_S, "neither"), inf)
    return map(Submission, records["user"], records["name"], nodes, gpus, limits_s)


def ended_jobs(records: pd.DataFrame) -> list[EndedJob]:
    """Return the records that `read_history` gives as jobs to learn from."""
    return list(map(EndedJob, submissions_of(records), records["runtime_s"], records["submit_s"], records["end_s"]))
