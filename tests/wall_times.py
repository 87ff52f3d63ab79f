"""The rule on slowing a job under a wall time limit, from the export's wall times and not from the solvers' code."""

from pulseplan.models.replay.runs import runs_of


def needlessly_slowed(campaign, replay, top_clock):
    """The jobs whose wall time the limit cuts, and that run more slowly than in the replay `top_clock`."""
    allowed_s = {}
    for run in last_runs(campaign, top_clock):
        allowed_s[run.job] = max(allowed_s.get(run.job, 0), whole_job_s(campaign, run))
    return [
        run.whole_id
        for run in last_runs(campaign, replay)
        if run.covered_s(campaign, None) > campaign.cluster.sites[run.leg.site].max_walltime_s // 60 * 60 + 0.01
        and whole_job_s(campaign, run) > allowed_s[run.job] + 0.01
    ]


def last_runs(campaign, replay):
    return [run for run in runs_of(campaign, replay) if not run.is_timed]


def whole_job_s(campaign, run):
    return run.planned_s * (run.whole_work_s(campaign) / run.work_s(campaign) if run.segment else 1 / run.leg.share)
