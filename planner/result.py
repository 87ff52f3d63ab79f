"""What planning returns."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pulseplan.data.outputs import Destination
from pulseplan.models.campaign import Campaign
from pulseplan.models.findings import Findings
from pulseplan.models.replay import Replay
from pulseplan.models.schedule import Schedule
from pulseplan.models.showing import as_html
from pulseplan.models.summary import Baseline, gap, saving
from pulseplan.reports.wording import percent


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """A schedule with its replay. Every figure is the replay's, never the solver's."""

    campaign: Campaign
    schedule: Schedule
    replay: Replay
    baselines: Mapping[str, Baseline]  # top_clock and best_fixed_clock
    solver: str
    seed: int
    runtime_s: float
    explanation: str | None  # why the schedule is not valid; None if it is
    interrupted: bool = False
    lower_bound: float | None = None  # no valid schedule without late jobs has a lower value
    findings: Findings = field(default_factory=Findings)
    health: Mapping[str, Any] | None = None  # wear and hot spots against the top-clock baseline, if the campaign asks
    robustness: Mapping[str, Any] | None = None  # of a robust plan: its margins, their cost, and its simulation

    @property
    def valid(self) -> bool:
        return self.replay.valid

    @property
    def value(self) -> float:
        """Infinite for an invalid schedule, so that it cannot pass for a saving."""
        return self.replay.value if self.valid else math.inf

    @property
    def late_jobs(self) -> int:
        return self.replay.late_jobs

    @property
    def gap(self) -> float | None:
        """How far the value may be above the best possible, as a share of it. None if late, or without a bound."""
        return gap(self.replay, self.lower_bound)

    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        return self.replay.to_dict() | {
            "value": self.value if self.valid else None,
            "lower_bound": self.lower_bound,
            "gap": self.gap,
            "solver": self.solver,
            "seed": self.seed,
            "runtime_s": self.runtime_s,
            "interrupted": self.interrupted,
            "explanation": self.explanation,
            "baselines": {name: self._describe(baseline) for name, baseline in self.baselines.items()},
            **self.findings.to_dict(),
            **({"robustness": self.robustness} if self.robustness else {}),
            **({"health": self.health} if self.health else {}),
        }

    def write(self, directory: str | Path, *, overwrite: bool = False) -> list[Path]:
        """Write the schedule, the summary and the report, and return their paths."""
        from pulseplan.outputs import write_result  # which imports this module

        return write_result(self, Destination(Path(directory), "plan", self.campaign.files, overwrite))

    def _describe(self, baseline: Baseline) -> dict[str, Any]:
        saved = saving(self.replay, baseline)
        return baseline.to_dict() | {"saving": saved and asdict(saved)}

    def __repr__(self) -> str:
        return f"Result({self.solver}: {self.replay!r})"

    def _repr_html_(self) -> str:
        names = ("solver", "valid", "objective", "value", "lower_bound", "gap", "late_jobs", "peak_temperature_c")
        summary = self.summary()
        rows = {name: summary[name] for name in (*names, "facility_kwh", "mean_wait_s", "max_wait_s", "runtime_s")}
        for name, baseline in summary["baselines"].items():
            rows[f"saving against {name}"] = percent(baseline["saving"] and baseline["saving"]["share_of_value"])
            rows[f"mean_wait_s of {name}"] = baseline["mean_wait_s"]
        return as_html(rows | ({"explanation": self.explanation} if self.explanation else {}))
