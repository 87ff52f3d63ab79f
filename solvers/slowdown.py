"""Which jobs a schedule slows so far that their wall time would not fit under the site's limit."""

import warnings
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import PulseplanWarning
from pulseplan.models.replay.legs import Leg, legs_of
from pulseplan.models.schedule import Schedule

_TOLERANCE_S = 1e-3  # more than an exact solver's
_MOST_NAMED = 3


class LastRun(NamedTuple):
    """A run that takes a job with a reserve, or a part of one, to its end."""

    job: int
    length_s: float
    longest_s: float  # that the reserve allows
    whole_s: float  # the whole job at this pace


def last_runs(campaign: Campaign, schedule: Schedule) -> Iterator[LastRun]:
    if not any(own.reserve for own in campaign.jobs.extras.values()):
        return
    for leg in legs_of(campaign, schedule):
        if (reserve := campaign.jobs.extras_of(leg.job).reserve) and leg.is_last and leg.share:
            length_s, multiple = leg.end_s - leg.beats[0].start_s, _multiple(campaign, leg) / reserve.share
            own = reserve._replace(baseline_s=leg.share * reserve.baseline_s)
            longest_s = own.longest_s(campaign.cluster.sites[leg.site].max_walltime_s, multiple)
            yield LastRun(leg.job, length_s, longest_s, length_s * multiple / leg.share)


def slowed_jobs(campaign: Campaign, schedule: Schedule) -> frozenset[int]:
    """Those that run into their reserve."""
    return frozenset(run.job for run in last_runs(campaign, schedule) if run.length_s > run.longest_s + _TOLERANCE_S)


def warn_of_slowed(campaign: Campaign, slowed: Collection[int], cause: str) -> None:
    ids = [campaign.jobs.ids[job] for job in sorted(slowed)]
    names = ", ".join(ids[:_MOST_NAMED]) + ", ..." * (len(ids) > _MOST_NAMED)
    message = f"{len(ids):,} job(s) ({names}) are slowed too close to max_walltime_s {cause}"
    warnings.warn(message, PulseplanWarning, stacklevel=3)


def _multiple(campaign: Campaign, leg: Leg) -> float:
    """The job's work without restarts, over the leg's with them."""
    jobs, cluster, extras = campaign.jobs, campaign.cluster, campaign.jobs.extras_of(leg.job)
    node_type = cluster.node_types[cluster.nodes.type.item(leg.nodes[0])]
    whole_s = jobs.runtime_on(node_type.name).item(leg.job) / extras.speed_up(len(leg.nodes))
    if not leg.segment:
        return whole_s / (whole_s + extras.setup_s)
    curves, work_s = campaign.apps[jobs.app[leg.job]][node_type.name].strategies, 0.0
    for beat in leg.beats:
        speed = curves[beat.variant].speed.item(np.abs(node_type.clocks_mhz - beat.clock_mhz).argmin())
        work_s += (min(beat.end_s, leg.end_s) - beat.start_s) * speed
    return whole_s / work_s
