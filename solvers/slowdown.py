"""Finding the jobs that a schedule slows so much that their wall time would not fit under the site's limit.

A job's reserve is the time that must stay free under that limit, in case the job runs longer than its estimate.
"""

import warnings
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import PulseplanWarning
from pulseplan.models.replay.legs import Leg, legs_of
from pulseplan.models.schedule import Schedule

_TOLERANCE_S = 1e-3  # looser than an exact solver's tolerance
_MOST_NAMED = 3  # jobs in a warning


class LastRun(NamedTuple):
    """The final segment of a job that has a reserve, or of one part of such a job."""

    job: int
    length_s: float
    longest_s: float  # the greatest length that the reserve allows
    whole_s: float  # how long the whole job would take at this segment's speed


def last_runs(campaign: Campaign, schedule: Schedule) -> Iterator[LastRun]:
    """Yield the final segment of each job that has a reserve, with the length that the reserve allows it."""
    if not any(own.reserve for own in campaign.jobs.extras.values()):
        return
    for leg in legs_of(campaign, schedule):
        reserve = campaign.jobs.extras_of(leg.job).reserve
        if reserve and leg.is_last and leg.share:
            length_s = leg.end_s - leg.beats[0].start_s
            multiple = _work_ratio(campaign, leg) / reserve.share
            own = reserve._replace(baseline_s=leg.share * reserve.baseline_s)
            longest_s = own.longest_s(campaign.cluster.sites[leg.site].max_walltime_s, multiple)
            yield LastRun(leg.job, length_s, longest_s, length_s * multiple / leg.share)


def slowed_jobs(campaign: Campaign, schedule: Schedule) -> frozenset[int]:
    """Return the indices of the jobs whose final segment is longer than their reserve allows."""
    return frozenset(run.job for run in last_runs(campaign, schedule) if run.length_s > run.longest_s + _TOLERANCE_S)


def warn_of_slowed(campaign: Campaign, slowed: Collection[int], cause: str) -> None:
    """Warn that these jobs run too close to the wall-time limit. `cause` ends the warning's sentence."""
    ids = [campaign.jobs.ids[job] for job in sorted(slowed)]
    names = ", ".join(ids[:_MOST_NAMED])
    if len(ids) > _MOST_NAMED:
        names += ", ..."
    message = f"{len(ids):,} job(s) ({names}) are slowed too close to max_walltime_s {cause}"
    warnings.warn(message, PulseplanWarning, stacklevel=3)


def _work_ratio(campaign: Campaign, leg: Leg) -> float:
    """Return the ratio of the whole job's work, without restarts, to this segment's work, with them."""
    jobs, cluster, extras = campaign.jobs, campaign.cluster, campaign.jobs.extras_of(leg.job)
    node_type = cluster.node_types[cluster.nodes.type.item(leg.nodes[0])]
    whole_s = jobs.runtime_on(node_type.name).item(leg.job) / extras.speed_up(len(leg.nodes))
    if not leg.segment:
        return whole_s / (whole_s + extras.setup_s)
    curves = campaign.apps[jobs.app[leg.job]][node_type.name].strategies
    work_s = 0.0
    for pulse in leg.beats:
        speed = curves[pulse.variant].speed.item(np.abs(node_type.clocks_mhz - pulse.clock_mhz).argmin())
        work_s += (min(pulse.end_s, leg.end_s) - pulse.start_s) * speed
    return whole_s / work_s
