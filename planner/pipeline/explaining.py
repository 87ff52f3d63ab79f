"""The step of the planning pipeline that explains the plan. It keeps part of the time limit for doing so.

The *review* gives the `findings`: why jobs are late, and what more resources would save. The `explanation` is a text
that says why no valid schedule was found. `searched` tells both whether the solver searched, or only followed a rule.
"""

from dataclasses import replace

from pulseplan.models.findings import Findings
from pulseplan.pipeline.late_plans import time_for_findings_s
from pulseplan.pipeline.reserves import solve_keeping_reserves
from pulseplan.pipeline.task import Outcome, Task
from pulseplan.solvers.explain.failures import explain_failure
from pulseplan.solvers.explain.review import Reviewer, review_time_s


def solve_and_explain(task: Task) -> Outcome:
    """Solve, and say why the plan is invalid or has late jobs, and what more resources would save."""
    review_s = review_time_s(task.stop) if task.explains else 0.0
    outcome = solve_keeping_reserves(task, task.stop.stage(reserve_s=review_s))
    best, searched = outcome.best, task.solver.improves
    findings = Findings()
    if task.explains:
        # The first default lowering is the campaign with every lever at its default. (There are more only if a wall
        # time limit lets jobs be cut in several ways.) `replay_s` is how long one replay takes.
        reviewer = Reviewer(
            task.default_lowerings[0], task.relaxation, task.certificate, task.threads, outcome.replay_s
        )
        findings = reviewer.review(best, task.stop, time_for_findings_s(best.replay, review_s), searched=searched)
    if best.replay.valid:
        return replace(outcome, findings=findings)
    explanation = explain_failure(task.campaign, task.relaxation, best.replay, findings, task.stop, searched=searched)
    return replace(outcome, findings=findings, explanation=explanation)
