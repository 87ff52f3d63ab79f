"""Finding the jobs that a schedule slows so much that their wall time would not fit under the site's limit.

A job's reserve is the time that must stay free under that limit, in case the job runs longer than its estimate.

A job that checkpoints runs as several segments in a row, and only the last keeps a reserve. A divisible job runs as one
*part* at each of several sites. `segment.share` is the part's share of the work, and 1 for any other job. A reserve's
`baseline_s` is the job's length under top-clock backfilling, which is always allowed.

The campaign may be the original or a lowered one. Lowering turns each segment of a cut job into a job of its own. The
last of these keeps the reserve, and `reserve.share` is its share of the original job's work. Otherwise that share is 1.
"""

import warnings
from collections.abc import Collection, Iterator
from typing import NamedTuple

from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import PulseplanWarning
from pulseplan.models.replay.segments import Segment, segments_of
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
    if not any(extras.reserve for extras in campaign.jobs.extras.values()):
        return
    for segment in segments_of(campaign, schedule):
        reserve = campaign.jobs.extras_of(segment.job).reserve
        if reserve and segment.is_last and segment.share:
            length_s = segment.length_s
            # The last segment must absorb the overrun of the whole job, which has this many times its work.
            multiple = _work_ratio(campaign, segment) / reserve.share
            # A part of a divisible job is allowed only its share of the baseline's length.
            part_reserve = reserve._replace(baseline_s=segment.share * reserve.baseline_s)
            longest_s = part_reserve.longest_s(campaign.cluster.sites[segment.site].max_walltime_s, multiple)
            yield LastRun(segment.job, length_s, longest_s, length_s * multiple / segment.share)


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


def _work_ratio(campaign: Campaign, segment: Segment) -> float:
    """Return the ratio of the whole job's work, without restarts, to this segment's work, with them.

    The segment is its job's last, so if its number is 0 it does all of the job's work. Such a job begins with a restart
    of `setup_s` if lowering made it from a later segment of a cut job.
    """
    whole_s = segment.whole_work_s(campaign) / segment.share
    if segment.number == 0:
        return whole_s / (whole_s + campaign.jobs.extras_of(segment.job).setup_s)
    return whole_s / segment.work_s(campaign)
