"""Estimating what a plan would gain from one more node, degree or kilowatt.

Each such *relaxation* comes with a *question*: its finding, with the figures still to be filled in.

A *shadow price* is what the lower bound's dual prices say that one more unit is worth. A *descent* is a short local
search that accepts no worse schedule, and the *control* is the descent on the unchanged campaign.
"""

from dataclasses import replace
from typing import NamedTuple

from pulseplan.models.findings import Worth
from pulseplan.models.objective import Rank
from pulseplan.solvers.bounds.certificate import Certificate
from pulseplan.solvers.explain.params import WORTH
from pulseplan.solvers.explain.worth.descents import descend
from pulseplan.solvers.explain.worth.relaxations import RelaxedLimit, list_relaxations
from pulseplan.solvers.levers.finishing import SettingsResult, finished
from pulseplan.solvers.levers.inference import lower_plan
from pulseplan.solvers.levers.lowering import Lowered, lower
from pulseplan.solvers.problem.instance import Instance, Score, Solution, is_plannable
from pulseplan.solvers.problem.schedules import to_schedule
from pulseplan.solvers.runtime.interface import Stop
from pulseplan.solvers.search.evaluated import Evaluated
from pulseplan.solvers.search.reporting import value_of

_ROUNDING = 1e-9


class _Figures(NamedTuple):
    """A schedule's rank, and its lateness without weights, which is what a finding reports."""

    rank: Rank
    late_jobs: int
    lateness_s: float


def estimate_worth(
    default_lowering: Lowered, plan: Evaluated, certificate: Certificate, threads: int, stop: Stop, replay_s: float
) -> tuple[Worth, ...]:
    """Return the worth of each relaxation to a valid plan.

    `default_lowering` is the campaign at the default settings of its levers, and `replay_s` is how long the plan's
    replay takes.

    A limit that cannot bind is worth nothing. Otherwise the estimate is the bound's shadow price where that can be
    trusted, or else the gain of a short search on the relaxed campaign. A relaxation for which neither gives an answer
    is returned without figures.
    """
    # Lower the campaign again, at the settings of the levers that the plan itself uses.
    lowered, plan_with_settings = lower_plan(default_lowering, plan)
    relaxations = list(list_relaxations(lowered, certificate))
    value = plan.replay.value
    is_near_bound = plan.is_on_time and value - certificate.lower_bound <= WORTH.most_priced_gap * abs(value)
    answers: dict[Worth, Worth] = {}
    for question, _, can_bind, price in relaxations:
        if not can_bind:
            answers[question] = replace(question, method="cannot_bind", late_jobs=0, lateness_s=0.0, value=0.0)
        elif price is not None and is_near_bound and len(default_lowering.original.jobs) >= WORTH.least_priced_jobs:
            saved = float(price) if price > _ROUNDING * abs(value) else 0.0
            answers[question] = replace(question, method="shadow_price", late_jobs=0, lateness_s=0.0, value=saved)
    open_relaxations = [each for each in relaxations if each.question not in answers]
    if open_relaxations and stop.remaining_s > WORTH.least_replays * replay_s:
        answers |= _by_replanning(lowered, plan_with_settings, open_relaxations, threads, stop, replay_s)
    return tuple(answers.get(each.question, each.question) for each in relaxations)


def _by_replanning(
    lowered: Lowered,
    plan_with_settings: SettingsResult,
    relaxations: list[RelaxedLimit],
    threads: int,
    stop: Stop,
    replay_s: float,
) -> dict[Worth, Worth]:
    """Estimate each relaxation by a short search from the plan, at the plan's own settings of the levers.

    As a control, the unchanged campaign gets the same moves, so that gains which the solver had merely left undone are
    not credited to a relaxation.
    """
    jobs = len(lowered.campaign.jobs)
    moves = WORTH.most_moves_per_job * jobs
    if stop.iterations is not None:
        moves = min(moves, int(stop.iterations * max(jobs, WORTH.least_counted_jobs) * WORTH.moves_per_iteration))
    if moves < WORTH.least_moves_per_job * jobs:
        return {}
    copies = {}
    for relaxation in relaxations:
        campaign = relaxation.relax()
        if is_plannable(campaign):
            copies[relaxation.question] = lower(campaign, lowered.settings)
    finishing_s = 0.0 if _is_scored_as_replayed(lowered) else WORTH.finishing_replays * replay_s * (1 + len(copies))
    instances = (relaxed.instance for relaxed in copies.values())
    descents = descend(
        lowered.instance,
        plan_with_settings.lowered_schedule,
        instances,
        moves,
        threads,
        stop.stage(reserve_s=finishing_s),
    )
    if descents.rounds < 2:  # the first round only moves jobs one at a time, which finds too little
        return {}
    # If time or memory was short, `descend` left out the last copies, and their questions stay unanswered.
    control_solution, *relaxed_solutions = descents.best
    control = _figures_of(lowered, control_solution)
    if _is_scored_as_replayed(lowered) and not descents.start.unplaced:
        start = _from_score(lowered.instance, descents.start)
    else:
        # The search's score cannot stand for the plan. It may have dropped jobs, since its check is stricter than
        # replay, or it may not see all that levers add to the value.
        start = _from_plan(plan_with_settings.plan)
        control = min(control, start)
    return {
        question: _compare(question, start, control, _figures_of(relaxed, solution))
        for (question, relaxed), solution in zip(copies.items(), relaxed_solutions, strict=False)
    }


def _is_scored_as_replayed(lowered: Lowered) -> bool:
    """Return whether the search's own score has the figures that a finding reports, so that no replay is needed."""
    return lowered.is_identity and not lowered.original.jobs.has_weights


def _figures_of(lowered: Lowered, solution: Solution) -> _Figures:
    if _is_scored_as_replayed(lowered) or solution.score.unplaced:
        return _from_score(lowered.instance, solution.score)
    return _from_plan(finished(lowered, to_schedule(lowered.instance, solution.placed)).plan)


def _from_plan(plan: Evaluated) -> _Figures:
    return _Figures(plan.rank(), plan.replay.late_jobs, plan.replay.total_lateness_s)


def _from_score(instance: Instance, score: Score) -> _Figures:
    lateness_s = round(score.lateness * instance.campaign.slot_s, 6)
    rank = Rank(
        violations=int(score.unplaced),
        slowed_jobs=0,
        late_weight=score.late,
        weighted_lateness_s=lateness_s,
        value=value_of(instance, score),
    )
    return _Figures(rank, int(score.late_jobs), lateness_s)


def _compare(question: Worth, start: _Figures, control: _Figures, relaxed: _Figures) -> Worth:
    """Fill in the question with the relaxed search's gain over the control, unless that gain could be noise.

    While the control still improves on `start` by itself, two searches also differ by chance.
    """
    if relaxed.rank.violations:
        return question
    relaxed = min(relaxed, control)  # the control's plan is valid in the relaxed campaign too
    for figure in ("late_weight", "weighted_lateness_s", "value"):  # look for the first clear gain, in this order
        before, unchanged, after = (getattr(each.rank, figure) for each in (start, control, relaxed))
        noise = WORTH.noise_share * abs(before - unchanged)
        if unchanged - after > noise + _ROUNDING * abs(unchanged):
            break
        if noise > WORTH.negligible_noise * abs(unchanged):
            return question
    else:  # no gain in any figure, and too little noise to hide one
        relaxed = control
    saved = control.rank.value - relaxed.rank.value
    return replace(
        question,
        method="replan",
        late_jobs=control.late_jobs - relaxed.late_jobs,
        lateness_s=round(control.lateness_s - relaxed.lateness_s, 3),
        value=saved if abs(saved) > _ROUNDING * abs(control.rank.value) else 0.0,
    )
