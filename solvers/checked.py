"""A schedule with its replay, and its place in the ranking."""

from typing import NamedTuple, Self

from pulseplan.models.campaign import Campaign
from pulseplan.models.replay import Replay, replay
from pulseplan.models.schedule import Schedule

# Rules that the search checks again as it loads a schedule, and can mend.
_MENDABLE = {"missing_job", "deadline", "gpu_capacity", "die_temperature", "inlet_temperature", "power_cap", "downtime"}


class Checked(NamedTuple):
    schedule: Schedule
    replay: Replay

    @classmethod
    def of(cls, campaign: Campaign, schedule: Schedule) -> Self:
        return cls(schedule, replay(campaign, schedule))

    @property
    def is_punctual(self) -> bool:
        return self.replay.valid and not self.replay.late_jobs

    def rank(self) -> tuple[bool, int, float, float]:
        return not self.replay.valid, self.replay.late_jobs, round(self.replay.total_lateness_s, 6), self.replay.value

    def usable_part(self) -> Schedule:
        """The schedule without the jobs that the search cannot take over as they are."""
        broken = {violation.job for violation in self.replay.violations if violation.rule not in _MENDABLE}
        pulses = self.replay.pulses
        return Schedule.from_frame(pulses[~pulses["job"].isin(broken) & pulses["gpu_w"].notna()])
