"""The findings that come with a finished plan: why jobs are late, and what more resources would be worth.

`stop()` says whether the time is up, and `stop.stage(share)` makes such a rule for that share of the time left.
"""

import math
from dataclasses import dataclass, replace

from pulseplan.models.findings import Findings
from pulseplan.models.replay.result import campaign_of
from pulseplan.solvers.bounds.certificate import Certificate
from pulseplan.solvers.explain.lateness.causes import explain_late
from pulseplan.solvers.explain.params import REVIEW
from pulseplan.solvers.explain.worth.estimates import estimate_worth
from pulseplan.solvers.levers.lowering import Lowered, lower
from pulseplan.solvers.levers.relaxation import RelaxedCampaign
from pulseplan.solvers.runtime.interface import Stop
from pulseplan.solvers.search.evaluated import Evaluated


def review_time_s(stop: Stop) -> float:
    """Return the seconds to keep back from the solver for the review, or 0 if there is no time limit."""
    remaining_s = stop.remaining_s
    if not math.isfinite(remaining_s):
        return 0.0
    # Take the usual share. If that is too short to be useful, take `useful_s`, but no more than `most_share`.
    return max(REVIEW.time_share * remaining_s, min(REVIEW.useful_s, REVIEW.most_share * remaining_s))


@dataclass(frozen=True, eq=False)
class Reviewer:
    """Reviews the plans of one campaign.

    Attributes:
        default_lowering: The campaign at the default settings of its levers.
        relaxation: Its relaxation, for proofs.
        certificate: Its lower bound, and whether it is proved that some job must be late.
        threads: The number of threads.
        replay_s: How long a replay takes.
    """

    default_lowering: Lowered
    relaxation: RelaxedCampaign
    certificate: Certificate
    threads: int
    replay_s: float

    def review(self, plan: Evaluated, stop: Stop, time_s: float, *, searched: bool) -> Findings:
        """Explain a plan's late jobs and, if a search made it, estimate what more resources would be worth.

        With a time limit this takes about `time_s` at most.
        """
        remaining_s = stop.remaining_s
        if math.isfinite(remaining_s):
            stop = stop.stage(reserve_s=max(remaining_s - time_s, 0.0), at_least_s=REVIEW.least_s)
        replay = plan.replay
        findings = Findings()
        wants_worth = searched and replay.valid
        # Lateness is explained only if the plan breaks no rule but by late or missing jobs.
        is_late = replay.lateness.outranks_value  # lateness that has a price may be chosen, and needs no cause
        if is_late and all(violation.rule in ("deadline", "missing_job") for violation in replay.violations):
            findings = explain_late(self.relaxation, replay, stop.stage(REVIEW.lateness_share if wants_worth else 1.0))
        if self.certificate.rules_out_on_time and is_late:
            findings = replace(findings, least_late_jobs=max(findings.least_late_jobs, 1))
        if wants_worth and not stop.interrupted:
            worth = estimate_worth(self._default_of(plan), plan, self.certificate, self.threads, stop, self.replay_s)
            findings = replace(findings, worth=worth)
        return findings

    def _default_of(self, plan: Evaluated) -> Lowered:
        """Return the default lowering of the campaign that the plan was made for, which may have had reserves added."""
        campaign = campaign_of(plan.replay)
        return (
            self.default_lowering
            if campaign is self.default_lowering.original
            else lower(campaign, self.default_lowering.settings)
        )
