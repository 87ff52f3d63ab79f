"""The findings that come with a finished plan: why jobs are late, and what more resources would be worth."""

import math
from dataclasses import replace

from pulseplan.models.findings import Findings
from pulseplan.solvers.bounds.certificate import Certificate
from pulseplan.solvers.explain.lateness.causes import explain_late
from pulseplan.solvers.explain.worth.estimates import estimate_worth
from pulseplan.solvers.problem.instance import Instance
from pulseplan.solvers.runtime.interface import Stop
from pulseplan.solvers.search.evaluated import Evaluated

_TIME_SHARE = 0.03  # of the time left
_USEFUL_S = 0.4  # with much less time, even a campaign of a few jobs gets no estimates
_MOST_SHARE = 0.15  # of the time left, to reach that
_LEAST_S = 0.05  # enough for a small campaign's late jobs, even when planning has overrun


def review_time_s(stop: Stop) -> float:
    """Return the seconds to keep back from the solver for the review, or 0 if there is no time limit."""
    remaining_s = stop.remaining_s
    if not math.isfinite(remaining_s):
        return 0.0
    return max(_TIME_SHARE * remaining_s, min(_USEFUL_S, _MOST_SHARE * remaining_s))


def review(
    instance: Instance,
    plan: Evaluated,
    certificate: Certificate,
    stop: Stop,
    time_s: float,
    replay_s: float,
    threads: int,
    *,
    searched: bool,
) -> Findings:
    """Explain a plan's late jobs and, if a search made it, estimate what more resources would be worth.

    With a time limit this takes about `time_s` at most. `replay_s` is how long a replay takes.
    """
    remaining_s = stop.remaining_s
    if math.isfinite(remaining_s):
        stop = stop.stage(reserve_s=max(remaining_s - time_s, 0.0), at_least_s=_LEAST_S)
    replay, findings = plan.replay, Findings()
    wants_worth = searched and replay.valid
    if replay.late_jobs and all(violation.rule in ("deadline", "missing_job") for violation in replay.violations):
        findings = explain_late(instance, replay, stop.stage(0.6 if wants_worth else 1.0))
    if certificate.rules_out_on_time and replay.late_jobs:
        findings = replace(findings, least_late_jobs=max(findings.least_late_jobs, 1))
    if wants_worth and not stop.interrupted:
        findings = replace(findings, worth=estimate_worth(instance, plan, certificate, threads, stop, replay_s))
    return findings
