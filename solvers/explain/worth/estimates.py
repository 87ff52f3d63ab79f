"""Estimating what a plan would gain from one more node, degree or kilowatt."""

from dataclasses import replace

from pulseplan.models.findings import Worth
from pulseplan.solvers.bounds.certificate import Certificate
from pulseplan.solvers.explain.worth.relaxations import Relaxation, list_relaxations
from pulseplan.solvers.explain.worth.replanning import replan
from pulseplan.solvers.problem.instance import Instance, Score, is_plannable
from pulseplan.solvers.runtime.interface import Stop
from pulseplan.solvers.search.evaluated import Evaluated

# Shadow prices hold only for a plan near the bound, and with enough jobs for one node to be a small step.
_PRICED_GAP, _PRICED_JOBS = 0.05, 100
_MOST_MOVES_PER_JOB = 200
_MOVES_PER_ITERATION = 1 / 16  # per job, counting at least 1,000 jobs: a few percent of a round of the search
_LEAST_CHECKS = 4  # the shortest useful re-plan takes longer than this many replays
_NOISE_SHARE = 0.5  # differences below this share of the control's own gain count as noise
_NEGLIGIBLE = 1e-3  # if the noise is below this share of the figure, finding no gain means that there is none
_ROUNDING = 1e-9


def estimate_worth(
    instance: Instance, plan: Evaluated, certificate: Certificate, threads: int, stop: Stop, replay_s: float
) -> tuple[Worth, ...]:
    """Return the worth of each relaxation to a valid plan. `replay_s` is how long the plan's replay takes.

    A limit that cannot bind is worth nothing. Otherwise the estimate is the bound's shadow price where that can be
    trusted, or else the gain of a short search on the relaxed campaign. A relaxation for which neither gives an answer
    is returned without figures.
    """
    relaxations = list(list_relaxations(instance, certificate))
    value = plan.replay.value
    is_near_bound = plan.is_on_time and value - certificate.lower_bound <= _PRICED_GAP * abs(value)
    known: dict[Worth, Worth] = {}
    for question, _, can_bind, price in relaxations:
        if not can_bind:
            known[question] = replace(question, method="cannot_bind", late_jobs=0, lateness_s=0.0, value=0.0)
        elif price is not None and is_near_bound and len(instance.campaign.jobs) >= _PRICED_JOBS:
            saved = float(price) if price > _ROUNDING * abs(value) else 0.0
            known[question] = replace(question, method="shadow_price", late_jobs=0, lateness_s=0.0, value=saved)
    unknown = [each for each in relaxations if each.question not in known]
    if unknown and stop.remaining_s > _LEAST_CHECKS * replay_s:
        known |= _by_replanning(instance, plan, unknown, threads, stop)
    return tuple(known.get(each.question, each.question) for each in relaxations)


def _by_replanning(
    instance: Instance, plan: Evaluated, relaxations: list[Relaxation], threads: int, stop: Stop
) -> dict[Worth, Worth]:
    """Estimate each relaxation by a short search from the plan.

    As a control, the unchanged campaign gets the same moves, so that gains which the solver had merely left undone are
    not credited to a relaxation.
    """
    jobs = len(instance.campaign.jobs)
    moves = _MOST_MOVES_PER_JOB * jobs
    if stop.iterations is not None:
        moves = min(moves, int(stop.iterations * max(jobs, 1000) * _MOVES_PER_ITERATION))
    if moves < jobs / 4:
        return {}
    campaigns = {}
    for relaxation in relaxations:
        campaign = relaxation.relax()
        if is_plannable(campaign):
            campaigns[relaxation.question] = campaign
    rounds = replan(instance, plan.schedule, map(Instance, campaigns.values()), moves, threads, stop)
    if len(rounds) < 3:  # moving jobs one at a time finds too little
        return {}
    start = rounds[0][0]
    control, *relaxed = rounds[-1]
    if start.unplaced:  # the search's check is stricter than replay, and could not take over the whole plan
        replay, slot_s = plan.replay, instance.campaign.slot_s
        value = replay.value / slot_s if instance.problem.minimises_makespan else replay.value
        start = Score(0, replay.late_jobs, round(replay.total_lateness_s / slot_s, 9), value)
        control = min(control, start)
    scores = zip(campaigns, relaxed, strict=False)
    return {question: _compare(question, instance, start, control, score) for question, score in scores}


def _compare(question: Worth, instance: Instance, start: Score, control: Score, relaxed: Score) -> Worth:
    """Fill in the question with the relaxed search's gain over the control, unless that gain could be noise.

    While the control still improves on `start` by itself, two searches also differ by chance.
    """
    if relaxed.unplaced:
        return question
    relaxed = min(relaxed, control)  # the control's plan is valid in the relaxed campaign too
    slot_s = instance.campaign.slot_s
    # Look for the first clear gain, in the order of the ranking: late jobs, lateness, value.
    for before, unchanged, after in list(zip(start, control, relaxed, strict=True))[1:]:
        noise = _NOISE_SHARE * abs(before - unchanged)
        if unchanged - after > noise + _ROUNDING * abs(unchanged):
            break
        if noise > _NEGLIGIBLE * abs(unchanged):
            return question
    else:
        relaxed = control
    value = (control.value - relaxed.value) * (slot_s if instance.problem.minimises_makespan else 1.0)
    return replace(
        question,
        method="replan",
        late_jobs=int(control.late - relaxed.late),
        lateness_s=round((control.lateness - relaxed.lateness) * slot_s, 3),
        value=value if abs(control.value - relaxed.value) > _ROUNDING * abs(control.value) else 0.0,
    )
