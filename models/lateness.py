"""A schedule's lateness: its figures, their order in the ranking, and how tables and texts show them.

Other modules pass this record on whole. So a new way to count late jobs is added here, and to the searches' own score.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from pulseplan.models.arrays import Floats
from pulseplan.models.jobs import Jobs

# The columns that a table of schedules has beside `late_jobs`, so that its rows can be ranked.
RANKING_COLUMNS = ("late_weight", "weighted_lateness_s", "lateness_cost")


@dataclass(frozen=True, order=True)
class Lateness:
    """How late a schedule's jobs are. Two of these compare by their `criteria` alone, and less is better.

    Attributes:
        criteria: The figures by which schedules rank, in order: `late_weight`, then `weighted_lateness_s`. They are
            rounded, so that noise in one cannot outrank what follows. Both are 0 if lateness has a price.
        late_jobs: The number of jobs that finish after their deadlines.
        total_lateness_s: The sum of their lateness.
        late_weight: The sum of their weights.
        weighted_lateness_s: The sum of each one's lateness times its weight.
        total_weight: The weight of all jobs, late or not, or None if each has a weight of 1.
        lateness_cost: What the lateness adds to the value, or None if it has no price and so ranks before the value.
    """

    criteria: tuple[float, ...] = field(init=False, repr=False)
    late_jobs: int = field(compare=False)
    total_lateness_s: float = field(compare=False)
    late_weight: float = field(compare=False)
    weighted_lateness_s: float = field(compare=False)
    total_weight: float | None = field(default=None, compare=False)
    lateness_cost: float | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        criteria = (round(self.late_weight, 9), round(self.weighted_lateness_s, 6))
        object.__setattr__(self, "criteria", (0.0, 0.0) if self.is_priced else criteria)

    @classmethod
    def of(cls, jobs: Jobs, lateness_s: Floats, price: float = 0.0) -> Self:
        """Sum up the lateness of each job, which is 0 if it is on time and NaN if it never finishes.

        `price` is the value of a weighted second, or 0 if lateness ranks first.
        """
        is_late = lateness_s > 0
        weighted_s = float(np.nansum(jobs.weight * lateness_s))
        return cls(
            late_jobs=int(np.count_nonzero(is_late)),
            total_lateness_s=float(np.nansum(lateness_s)),
            late_weight=math.fsum(jobs.weight[is_late]),
            weighted_lateness_s=weighted_s,
            total_weight=float(jobs.weight.sum()) if jobs.has_weights else None,
            lateness_cost=price * weighted_s if price else None,
        )

    @property
    def is_priced(self) -> bool:
        """Whether lateness is part of the value."""
        return self.lateness_cost is not None

    @property
    def outranks_value(self) -> bool:
        """Whether a job is late, and that ranks before the value. The schedule then needs a lower bound of its own."""
        return self.late_jobs > 0 and not self.is_priced

    def to_dict(self) -> dict[str, float]:
        """Return the figures under their keys in a summary."""
        return {
            "late_jobs": self.late_jobs,
            "total_lateness_s": self.total_lateness_s,
            "late_weight": self.late_weight,
            "weighted_lateness_s": self.weighted_lateness_s,
            **({} if self.lateness_cost is None else {"lateness_cost": self.lateness_cost}),
        }

    def ranking_cells(self) -> dict[str, float | None]:
        """Return the figures for RANKING_COLUMNS, by name."""
        figures = self.to_dict()
        return {name: figures.get(name) for name in RANKING_COLUMNS}

    def describe(self, format_number: Callable[[float], str]) -> str:
        """Return the words that follow the number of late jobs in a sentence. There are none if no job is late."""
        if not self.late_jobs:
            return ""
        text = f", by {format_number(self.total_lateness_s)} s in all"
        if self.total_weight is not None:
            text += f"; their weight is {format_number(self.late_weight)} of {format_number(self.total_weight)}"
        if self.lateness_cost is not None:
            text += f"; that adds {format_number(self.lateness_cost)} to the value"
        return text

    def note(self, format_number: Callable[[float], str]) -> str:
        """Return a short note to follow the number of late jobs. It is empty if that number alone is what ranks."""
        if not self.late_jobs:
            return ""
        if self.lateness_cost is not None:
            return f" (adds {format_number(self.lateness_cost)})"
        return "" if self.total_weight is None else f" (weight {format_number(self.late_weight)})"


def job_ranking_columns(jobs: Jobs) -> dict[str, Floats]:
    """Return the columns that a table of jobs needs, if any, to show how much each job counts when it is late."""
    return {"weight": jobs.weight} if jobs.has_weights else {}


def criteria_of(schedules: pd.DataFrame) -> pd.DataFrame:
    """Return the two `Lateness.criteria` of each row of a table of schedules.

    A row that lacks `late_weight` ranks by its `late_jobs`. A criterion that the row does not give is NaN.
    """
    figures = schedules.reindex(columns=list(RANKING_COLUMNS)).astype(float)
    figures["late_weight"] = figures["late_weight"].fillna(schedules["late_jobs"])
    is_priced = figures.pop("lateness_cost").notna()
    figures[is_priced] = 0.0
    return figures
