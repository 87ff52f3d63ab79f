"""The rule on slowing a job under a wall time limit, from the export's wall times and not from the solvers' code."""

from pulseplan.models.replay.batch_jobs import batch_jobs_of


def needlessly_slowed(campaign, replay, top_clock):
    """The jobs whose wall time the limit cuts, and that run more slowly than in the replay `top_clock`."""
    allowed_s = {}
    for batch_job in last_runs(campaign, top_clock):
        allowed_s[batch_job.job] = max(allowed_s.get(batch_job.job, 0), whole_job_s(campaign, batch_job))
    return [
        batch_job.whole_id
        for batch_job in last_runs(campaign, replay)
        if batch_job.covered_s(campaign, None)
        > campaign.cluster.sites[batch_job.segment.site].max_walltime_s // 60 * 60 + 0.01
        and whole_job_s(campaign, batch_job) > allowed_s[batch_job.job] + 0.01
    ]


def last_runs(campaign, replay):
    return [batch_job for batch_job in batch_jobs_of(campaign, replay) if not batch_job.is_timed]


def whole_job_s(campaign, batch_job):
    return batch_job.segment.length_s * (
        batch_job.segment.whole_work_s(campaign) / batch_job.segment.work_s(campaign)
        if batch_job.segments_before
        else 1 / batch_job.segment.share
    )
