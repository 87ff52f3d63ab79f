"""A schedule with its replay, and its place in the ranking."""

from typing import NamedTuple, Self

from pulseplan.models.campaign import Campaign
from pulseplan.models.replay import Replay, replay
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.slowdown import slowed_jobs

# Rules that the search checks again as it loads a schedule, and can mend.
_REPAIRABLE = {
    "missing_job",
    "deadline",
    "gpu_capacity",
    "die_temperature",
    "inlet_temperature",
    "power_cap",
    "downtime",
}


class Evaluated(NamedTuple):
    schedule: Schedule
    replay: Replay
    slowed: frozenset[int] = frozenset()  # the jobs that run into their reserve, which replay allows

    @classmethod
    def of(cls, campaign: Campaign, schedule: Schedule) -> Self:
        replayed = replay(campaign, schedule)
        return cls(schedule, replayed, slowed_jobs(campaign, schedule) if replayed.valid else frozenset())

    @property
    def is_on_time(self) -> bool:
        return self.replay.valid and not self.slowed and not self.replay.late_jobs

    def rank(self) -> tuple[bool, int, int, float, float]:
        own = self.replay
        return not own.valid, len(self.slowed), own.late_jobs, round(own.total_lateness_s, 6), own.value

    def usable_part(self) -> Schedule:
        """The schedule without the jobs that the search cannot take over as they are."""
        broken = {violation.job for violation in self.replay.violations if violation.rule not in _REPAIRABLE}
        pulses = self.replay.pulses
        return Schedule.from_frame(pulses[~pulses["job"].isin(broken) & pulses["gpu_w"].notna()])
