"""The types that all trace readers share: the file to read, and a record for each row, in the trace's own terms."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import tzinfo
from enum import StrEnum
from math import nan
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from pulseplan.models.arrays import Bools, Floats

LATEST_S = 1e10  # the year 2286; a larger time is in some other unit than seconds


class Skip(StrEnum):
    """Why a row is not in the jobs table. A row counts under the first reason that applies."""

    STEP = "step"  # a part of a job that has its own row, such as a Slurm job step
    # A PBS record that ends no run or is of a whole array, a table's last row of totals, or a file that is no script.
    NOT_A_JOB = "not_a_job"
    NOT_PENDING = "not_pending"  # this and the next two are of jobs in a queue
    HELD = "held"  # or it waits for a job that is
    NOT_STEERABLE = "not_steerable"  # interactive or heterogeneous, or with a deadline or an unusual dependency
    NO_RUNTIME = "no_runtime"
    DUPLICATE = "duplicate"  # a run that is recorded again. Equal rows of a plain table are different jobs
    OTHER_USER = "other_user"
    OUTSIDE_WINDOW = "outside_window"
    NO_GPUS = "no_gpus"
    TOO_SHORT = "too_short"
    TOO_LONG = "too_long"
    TOO_WIDE = "too_wide"
    AFTER_FIRST = "after_first"  # beyond the number of jobs that --first keeps


class Record(NamedTuple):
    """One row of a trace. What the trace does not say is empty or NaN. Counts are totals for the job."""

    id: str = ""
    submit_s: float = nan
    start_s: float = nan
    end_s: float = nan  # inf if the job was still under way, so that its run time is only that so far
    runtime_s: float = nan
    time_limit_s: float = nan  # what the user asked for
    deadline_s: float = nan
    processors: float = nan
    nodes: float = nan
    gpus: float = nan
    user: str = ""
    account: str = ""
    name: str = ""  # the job's name, which its user chose
    app: str = ""
    energy_j: float = nan  # what a meter read for all its nodes
    row: float = nan  # its line in a text file, or its row in another table
    run: str = ""  # equal in two records only if they tell of the same run of the same job
    estimate_from: str = ""  # for work that is still to run: where its run time comes from
    skip: str = ""  # a reason that only the format can know


@dataclass(frozen=True, eq=False)
class Trace:
    """A trace as its reader returns it: one record for each row, including the rows that will be skipped."""

    records: pd.DataFrame  # with the columns of Record
    dated: bool  # whether times are Unix seconds, or count from an instant that the trace does not name
    # For work that is still to run: columns of the jobs table that go into it as they are, by the index of `records`.
    # They include `nodes` and `gpus_per_node`. `after` and `after_any` hold lists of such indices: the jobs that this
    # one waits for. Those in `after_any` need only have ended, and may have failed.
    stated: pd.DataFrame | None = None
    least_finish_s: Floats | None = (
        None  # by the same index: a job's run time, plus the longest chain that it waits for
    )

    @classmethod
    def of(cls, records: Iterable[Record], *, dated: bool) -> "Trace":
        """Build a trace from one record for each row."""
        return cls(pd.DataFrame(list(records), columns=list(Record._fields)), dated)

    @classmethod
    def of_columns(cls, is_job: Bools, *, dated: bool, **columns: Floats | list[str]) -> "Trace":
        """Build a trace from columns named after the fields of `Record`.

        `is_job` has an entry for each row, and each column has one for each job. The other rows are marked as job
        steps.
        """
        records = pd.DataFrame(columns, index=is_job.nonzero()[0]).reindex(range(len(is_job)))
        for name, default in Record._field_defaults.items():
            records[name] = records[name].fillna(default).astype(type(default)) if name in records else default
        records.loc[~is_job, "skip"] = Skip.STEP.value
        return cls(records[list(Record._fields)], dated)


@dataclass(frozen=True)
class Source:
    """A trace file, and what the user says about it that it does not say itself."""

    path: Path
    columns: tuple[str, ...] = ()  # of a file without a header
    mapping: Mapping[str, str] = field(default_factory=dict)  # column by field
    app_column: str | None = None  # the column or key that names each job's app
    zone: tzinfo | None = None  # the time zone of the file's local times
    reads_energy: bool = False  # whether a table's metered energy is wanted, so that a bad cell of it is an error
