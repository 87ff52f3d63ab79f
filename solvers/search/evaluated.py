"""A schedule paired with its replay, so that it can be ranked against others.

A job is *slowed* if it runs so long that it uses up its reserve, the part of a wall time limit that is kept free in
case it overruns. Replay allows that, but such a schedule ranks below one without.
"""

import math
from typing import NamedTuple, Self

from pulseplan.models.campaign import Campaign
from pulseplan.models.objective import Rank
from pulseplan.models.replay import Replay, replay
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.search.slowdown import slowed_jobs

# Rules that the search checks again as it loads a schedule, and can repair.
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
    """A schedule, the result of replaying it, and the jobs that it slows too close to the wall-time limit."""

    schedule: Schedule
    replay: Replay
    slowed_jobs: frozenset[int] = frozenset()  # indices of jobs

    @classmethod
    def of(cls, campaign: Campaign, schedule: Schedule) -> Self:
        """Replay the schedule on the campaign. Slowed jobs are looked for only if the schedule is valid."""
        replayed = replay(campaign, schedule)
        return cls(schedule, replayed, slowed_jobs(campaign, schedule) if replayed.valid else frozenset())

    @property
    def is_on_time(self) -> bool:
        """Whether the schedule is valid, and has neither late nor slowed jobs. Priced lateness does not count."""
        return self.replay.valid and not self.slowed_jobs and not self.replay.lateness.outranks_value

    def rank(self) -> Rank:
        """Return its place in the ranking, by which any two schedules of the campaign compare."""
        result = self.replay
        return Rank(
            violations=len(result.violations),
            slowed_jobs=len(self.slowed_jobs),
            lateness=result.lateness,
            value=math.inf if math.isnan(result.value) else result.value,
        )

    def usable_part(self) -> Schedule:
        """Return the schedule as a warm start: without the jobs that break a rule which the search cannot repair."""
        # These are job ids, as in the tables' column `job`. The table `transfers` lists the data sent between sites.
        broken = {violation.job for violation in self.replay.violations if violation.rule not in _REPAIRABLE}
        pulses, tables = self.replay.pulses, dict(self.schedule.tables)
        if "transfers" in tables:
            tables["transfers"] = tables["transfers"][~tables["transfers"]["job"].isin(broken)]
        # Replay leaves `gpu_w` empty for a pulse that it could not run.
        return Schedule.from_frame(pulses[~pulses["job"].isin(broken) & pulses["gpu_w"].notna()], **tables)
