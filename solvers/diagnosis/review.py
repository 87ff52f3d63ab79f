"""Everything that planning says about a finished plan beyond its figures."""

import math
from dataclasses import replace

from pulseplan.models.findings import Findings
from pulseplan.solvers.certificate import Certificate
from pulseplan.solvers.compiled.instance import Instance
from pulseplan.solvers.diagnosis.lateness.causes import explain_late
from pulseplan.solvers.diagnosis.worth.estimates import estimate_worth
from pulseplan.solvers.evaluated import Evaluated
from pulseplan.solvers.interface import Stop

_TIME_SHARE = 0.03
_USEFUL_S, _MOST_SHARE = 0.4, 0.15  # with much less, even a few jobs get no estimates
_LEAST_S = 0.05  # enough for a small campaign's late jobs, even when planning has overrun


def review_time_s(stop: Stop) -> float:
    """What to keep back from the solver."""
    if not math.isfinite(remaining_s := stop.remaining_s):
        return 0.0
    return max(_TIME_SHARE * remaining_s, min(_USEFUL_S, _MOST_SHARE * remaining_s))


def review(
    instance: Instance,
    plan: Evaluated,
    certificate: Certificate,
    stop: Stop,
    time_s: float,
    checking_s: float,
    threads: int,
    *,
    searched: bool,
) -> Findings:
    """Why the late jobs are late and, after a search, what more resources would be worth.

    With a time limit it takes about `time_s` at most. `checking_s` is how long a replay takes.
    """
    if math.isfinite(remaining_s := stop.remaining_s):
        stop = stop.stage(reserve_s=max(remaining_s - time_s, 0.0), at_least_s=_LEAST_S)
    replay, findings = plan.replay, Findings()
    wants_worth = searched and replay.valid
    if replay.late_jobs and all(violation.rule in ("deadline", "missing_job") for violation in replay.violations):
        findings = explain_late(instance, replay, stop.stage(0.6 if wants_worth else 1.0))
    if certificate.rules_out_on_time and replay.late_jobs:
        findings = replace(findings, least_late_jobs=max(findings.least_late_jobs, 1))
    if wants_worth and not stop.interrupted:
        findings = replace(findings, worth=estimate_worth(instance, plan, certificate, threads, stop, checking_s))
    return findings
