"""The step of the planning pipeline that bounds a valid plan with late jobs, once the search has ended.

The bound that the search had holds only for schedules without late jobs. This one holds for every valid schedule that
is no later than the plan: whose late jobs weigh less, or weigh as much and have no more lateness.
"""

import math
from dataclasses import replace

from pulseplan.models.findings import Findings
from pulseplan.models.lateness import Lateness
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.replay import Replay
from pulseplan.pipeline.task import Task
from pulseplan.solvers.bounds.certificate import Certificate
from pulseplan.solvers.bounds.cuts.lateness import Allowance
from pulseplan.solvers.bounds.late_jobs import least_late_jobs
from pulseplan.solvers.explain.params import REVIEW
from pulseplan.solvers.runtime.interface import no_progress

_COUNTING_SHARE = 0.4  # of the time, for the least number of late jobs


def needs_own_bound(plan: Replay) -> bool:
    """Return whether a plan is valid, and has lateness that ranks before its value."""
    return plan.valid and plan.lateness.outranks_value


def time_for_findings_s(plan: Replay, review_s: float) -> float:
    """Return the part of the review's time that is not kept for the plan's bound. A short review keeps it all."""
    return max(review_s / 2, min(review_s, REVIEW.useful_s)) if needs_own_bound(plan) else review_s


def bound_late_plan(task: Task, lateness: Lateness, findings: Findings, review_s: float) -> tuple[float, Findings]:
    """Return the lower bound for a plan with this lateness, and its findings with any higher proof of late jobs.

    `review_s` is the time that was kept back from the search, which is the most that this takes.
    """
    most_s = review_s if math.isfinite(task.stop.remaining_s) else math.inf
    stop = task.stop.stage(at_least_s=REVIEW.least_s, at_most_s=most_s if task.explains else 0.0)
    instance = task.relaxation.instance  # of the jobs that the proofs cover, such as those that cannot pause; or None
    if instance and task.solver.improves and findings.least_late_jobs < lateness.late_jobs:
        least = least_late_jobs(instance, task.threads, stop.stage(_COUNTING_SHARE))
        findings = replace(findings, least_late_jobs=max(findings.least_late_jobs, least))
    # The ranking rounds both figures, so each gets a margin.
    allowance = Allowance(lateness.late_weight + 1e-9)
    # A schedule whose late jobs weigh less may have any lateness. So that is limited only if there is no such schedule.
    if findings.least_late_jobs >= lateness.late_jobs and not task.campaign.jobs.has_weights:
        allowance = allowance._replace(weighted_lateness_s=lateness.weighted_lateness_s + TOLERANCE)
    certificate = Certificate()
    task.relaxation.raise_bound(certificate, task.threads, stop, no_progress, allowance)
    return certificate.lower_bound, findings
