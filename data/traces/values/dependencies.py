"""The warning that a trace's dependencies between jobs are left out, which is the same for every format."""

import warnings
from collections import Counter
from collections.abc import Sequence

from pulseplan.data.campaigns.job_columns import names_dependencies
from pulseplan.data.traces.records import Source
from pulseplan.models.errors import PulseplanWarning

NO_DEPENDENCY = ("(null)", "null", "NULL", "None", "none", "N/A", "NA", "nan", "NaN", "-", "-1", "[]")


def warn_of_dependencies(source: Source, count: int, place: str) -> None:
    """Say that the dependencies of `count` rows are left out, if there are any. `place` is where the trace has them."""
    if count:
        warnings.warn(
            f"{source.path}: the dependencies of {count:,} row(s) in {place} are not carried over; "
            "to keep the order, list the ids that must finish first in a column 'after' of the jobs table",
            PulseplanWarning,
            stacklevel=2,
        )


def warn_of_dependency_keys(source: Source, jobs: Sequence[object]) -> None:
    """Warn of each key of a JSON trace's jobs that holds dependencies."""
    objects = [job for job in jobs if isinstance(job, dict)]
    keys = sorted(filter(names_dependencies, set().union(*objects)))
    counts = Counter(
        key for job in objects for key in keys if str(job.get(key)).strip() not in ("", "{}", *NO_DEPENDENCY)
    )
    for key, count in counts.items():
        warn_of_dependencies(source, count, f"key {key!r}")
