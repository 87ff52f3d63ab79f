"""Read which jobs a site's log says have run, and name the rows that a backtest cannot use as they are.

A *note* is a sentence for the user, on something that was assumed or left out.
"""

from dataclasses import dataclass
from math import inf

import numpy as np
import pandas as pd

from pulseplan.data.traces.prediction.history import ended_runs, read_past_jobs
from pulseplan.data.traces.records import Source
from pulseplan.data.traces.scripts.finding import is_script
from pulseplan.data.traces.values.clock import EARLIEST_UNIX_S
from pulseplan.data.traces.values.text import refuse_stray_bytes
from pulseplan.models.errors import InputError, first_few
from pulseplan.reports.wording import counted, duration

_LEAST_GAP_S = 86_400  # a cluster that stands empty for so long was down, or its log has a hole
_LEAST_PAUSE_S = 60  # less is the rounding of a log, or a job's prolog


@dataclass(frozen=True)
class Log:
    """The runs of a history that have ended.

    Attributes:
        runs: Their records, as in `data.traces.records`, in order of start. Each has its three times.
        dated: Whether those are Unix times. Otherwise they count from an instant that the history does not name.
        notes: Which rows were left out or completed.
    """

    runs: pd.DataFrame
    dated: bool
    notes: list[str]


def read_log(source: Source, format: str | None) -> Log:
    """Read a trace in any format that `import jobs` takes, with its metered energy if `source` asks for that."""
    if format == "script" or source.path.is_dir() or (not format and source.path.is_file() and is_script(source.path)):
        raise InputError(f"{source.path}: scripts do not tell when jobs ran; give one file of history, such as sacct's")
    trace = read_past_jobs(source, format)
    runs = ended_runs(trace, source).sort_values("start_s", kind="stable")
    refuse_stray_bytes(runs["id"], "id", source.path)
    jobs = trace.records[trace.records["skip"] == ""]
    left_out = jobs.drop(runs.index)
    has_ended, has_run = left_out["end_s"] != inf, left_out["runtime_s"] > 0
    is_running = ~has_ended & (has_run | left_out["start_s"].notna())
    is_instant = has_ended & (left_out["runtime_s"] == 0)
    notes = [
        *note_on(left_out[is_running], "still running, or without an end, and left out"),
        *note_on(left_out[is_instant], "with a run time of 0 s, left out"),
        *note_on(left_out[has_ended & has_run], "listed again, and counted once"),
        *note_on(left_out[~(is_running | is_instant | has_run)], "not started, or without a run time, and left out"),
    ]
    recorded = jobs.loc[runs.index]
    if recorded[["submit_s", "start_s", "end_s"]].isna().all(axis=None):
        raise InputError(f"{source.path}: nothing tells when the jobs ran; name a column with --map start=COLUMN")
    is_unstarted = recorded["start_s"].isna() & recorded["submit_s"].notna()
    notes += note_on(runs[is_unstarted], "without a start, taken to have started when submitted")
    is_untimed = recorded[["submit_s", "start_s", "end_s"]].isna().all(axis="columns")
    notes += note_on(runs[is_untimed], "without any time of day, left out")
    runs = runs[~is_untimed]
    if (runs["gpus"] > 0).any():  # then the others ran on a part of the machine that has none
        notes += note_on(runs[~(runs["gpus"] > 0)], "without GPUs, left out unless you give `--map gpus=`")
        runs = runs[runs["gpus"] > 0]
    is_suspended = runs["end_s"] - runs["start_s"] - runs["runtime_s"] > _LEAST_PAUSE_S
    notes += note_on(runs[is_suspended], "with less run time than lies between start and end, run here without a pause")
    return Log(runs, bool(runs["start_s"].median() > EARLIEST_UNIX_S), notes)


def note_on(records: pd.DataFrame, what: str) -> list[str]:
    """Return a note that counts the records' jobs, says `what` of them and names their rows. No records give none."""
    return [f"{counted(len(records), 'job')} {what}: {name_rows(records)}."] if len(records) else []


def name_rows(records: pd.DataFrame) -> str:
    """Name the first few records by their rows in the file and their ids, as in "row 7 (job 12) and 3 more"."""
    # A JSON document has no rows, so its jobs are named by their place in it.
    rows = records["row"].fillna(pd.Series(records.index + 1, records.index))
    names = [f"row {row:.0f}" + (f" (job {id:.40})" if id else "") for row, id in zip(rows, records["id"], strict=True)]
    return first_few(names)


def notes_on_gaps(runs: pd.DataFrame) -> list[str]:
    """Return a note on the long times in which no job ran, if there are any. The runs are in order of start."""
    starts_s, ends_s = runs["start_s"].to_numpy(), runs["end_s"].to_numpy()
    gaps_s = starts_s[1:] - np.maximum.accumulate(ends_s)[:-1]
    gaps = [
        f"{duration(gaps_s[at])} between {name_rows(runs.iloc[[int(ends_s[: at + 1].argmax())]])} and "
        f"{name_rows(runs.iloc[[at + 1]])}"
        for at in np.flatnonzero(gaps_s >= _LEAST_GAP_S).tolist()
    ]
    note = f"The history has {counted(len(gaps), 'gap')}, in which the cluster counts as free: {first_few(gaps, 3)}."
    return [note] if gaps else []
