"""Convert a trace's times to a campaign's: the window to import, time zero, releases and deadlines.

`kept` is the trace's records that become jobs.

A trace is `dated` if its times are Unix seconds, and otherwise they count from an instant that it does not name. A
`When` is an option's value: `seconds` is a Unix time if `is_date`, and otherwise a duration.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from math import inf, isnan
from pathlib import Path

import numpy as np
import pandas as pd

from pulseplan.data.traces.options import When
from pulseplan.data.traces.records import LATEST_S, Trace
from pulseplan.data.traces.values.cells import first_known
from pulseplan.models.arrays import Floats
from pulseplan.models.errors import InputError


@dataclass(frozen=True)
class Timeline:
    """The span of a trace's submit times, against which the user's time options are resolved."""

    path: Path
    first_submit_s: float  # NaN if the trace has no submit times
    last_submit_s: float
    dated: bool

    @classmethod
    def of(cls, trace: Trace, path: Path) -> "Timeline":
        """Find the span of a trace, and refuse submit times that are too large to be seconds."""
        submit_s = trace.records["submit_s"].astype(float)
        if (too_late := submit_s > LATEST_S).any():
            row = int(too_late.argmax())
            raise InputError(f"{path}, job {row + 1}: submit time {submit_s[row]:g} is too large; give it in seconds")
        return cls(path, float(submit_s.min()), float(submit_s.max()), trace.dated and bool(submit_s.notna().any()))

    def window_s(self, since: When | None, until: When | None) -> tuple[float, float] | None:
        """Return --since and --until on the trace's clock, with an infinity for an open end, or None without either."""
        if since is None and until is None:
            return None
        if isnan(self.first_submit_s):
            raise InputError(f"{self.path}: no submit times, so no window by time; use --first")
        since_s = self._instant_s(since, "--since", self.first_submit_s) if since else -inf
        until_s = self._instant_s(until, "--until", self.first_submit_s) if until else inf
        if until_s <= since_s:
            raise InputError("--until is not after --since; as durations, both count from the trace's first job")
        return since_s, until_s

    def zero_s(self, kept: pd.DataFrame, window_s: tuple[float, float] | None) -> float:
        """Return the instant that releases count from: --since, or else the first kept job's submit time.

        It is NaN if the trace has no submit times.
        """
        if window_s and window_s[0] > -inf:
            return window_s[0]
        return first_known(float(kept["submit_s"].min()), self.first_submit_s)

    def date(self, instant_s: float) -> datetime | None:
        """Convert a time on the trace's clock to a date in UTC. It is None for NaN, or if the trace has no dates."""
        if not self.dated or isnan(instant_s):
            return None
        return datetime.fromtimestamp(0, UTC) + timedelta(seconds=instant_s)

    def span(self) -> str:
        """Describe the span of the submit times, for a message."""
        first, last = self.date(self.first_submit_s), self.date(self.last_submit_s)
        if first and last:
            return f"submissions run from {first:%Y-%m-%dT%H:%M:%SZ} to {last:%Y-%m-%dT%H:%M:%SZ}"
        return f"submissions span {self.last_submit_s - self.first_submit_s:,.0f} s"

    def deadlines_s(self, kept: pd.DataFrame, zero_s: float, slack: float | None, deadline: When | None) -> Floats:
        """Return each kept job's deadline in seconds after `zero_s`, or NaN for none.

        It is the trace's own, or else the earlier of those that --slack and --deadline give.
        """
        # --slack allows this multiple of a job's run time from its release. Without it, the result is NaN.
        derived_s = releases_s(kept, zero_s) + (slack or np.nan) * kept["runtime_s"].to_numpy(np.float64)
        zero_s = 0 if isnan(zero_s) else zero_s
        if deadline:
            common_s = self._instant_s(deadline, "--deadline", zero_s) - zero_s
            if common_s <= 0:
                raise InputError(f"--deadline is not after the first release ({self.span()}); give a later one")
            derived_s = np.fmin(derived_s, common_s)
        own_s = kept["deadline_s"].to_numpy(np.float64) - zero_s
        if (own_s > LATEST_S / 100).any() and not self.dated:  # years ahead, so they are Unix times
            raise InputError(f"{self.path}: deadlines are dates but no submit time is; map one, or use --map deadline=")
        return to_microseconds(np.where(np.isnan(own_s), derived_s, np.maximum(own_s, 0)))

    def _instant_s(self, when: When, option: str, origin_s: float) -> float:
        if when.is_date and not self.dated:
            raise InputError(f"{self.path}: the trace has no submit dates; give {option} as a duration, such as 7d")
        instant_s = when.seconds if when.is_date else origin_s + when.seconds
        if not -LATEST_S < instant_s < LATEST_S:
            raise InputError(f"{option} is centuries from the trace ({self.span()}); give a nearer one")
        return instant_s


def releases_s(kept: pd.DataFrame, zero_s: float) -> Floats:
    """Return each kept job's release in seconds after `zero_s`. A job without a submit time gets 0."""
    return to_microseconds(np.nan_to_num(kept["submit_s"].to_numpy(np.float64) - zero_s))


def to_microseconds(times_s: Floats) -> Floats:
    """Round seconds to whole microseconds, since differences of Unix times carry rounding noise below that."""
    return np.round(times_s, 6)


def time_assumptions(kept: pd.DataFrame, jobs: pd.DataFrame) -> Iterator[str]:
    """Yield warnings about missing submit times, and about deadlines that are absent or cannot be met."""
    if count := kept["submit_s"].isna().sum():
        yield f"{count:,} job(s) have no submit time and got release 0"
    # `jobs` is the campaign's table, which gives a deadline as seconds in `deadline_s` or as a date in `deadline`.
    if "deadline_s" not in jobs and "deadline" not in jobs:
        yield "no job has a deadline; derive some with --slack or --deadline"
    elif count := (jobs["release_s"] + jobs["runtime_s"] > jobs.get("deadline_s", inf) + 1e-5).sum():
        yield f"{count:,} job(s) cannot meet their deadline even if they start at once"
