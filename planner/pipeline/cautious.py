"""The step of the planning pipeline for prices or carbon intensities that have no data in some hours.

Such a *rate* is held at its last figure, which may be far too low. So the search is given *cautious* rates, at which
those hours cost more than any known one, and the plan is then replayed at the given rates.

A task's `certificate` holds the lower bound, the `gap` to it at which a search may end, and whether it is proved that
some job must be late (`rules_out_on_time`). A `Worth` is a finding of how much one more node, degree or kilowatt would
change the late jobs, the lateness and the value. Solvers raise a certificate's bound in place as they prove more.

`task.stop()` says whether the search must end. `solve_keeping_reserves` plans so that jobs leave the reserves of their
wall time limits free, and `solve_and_explain` also adds the findings.
"""

from dataclasses import replace

from pulseplan.models.campaign import Campaign
from pulseplan.models.findings import Worth
from pulseplan.models.held_rates import held_rates, with_cautious_rates
from pulseplan.models.replay.footprint import footprint_of
from pulseplan.models.schedule import Schedule
from pulseplan.pipeline.explaining import solve_and_explain
from pulseplan.pipeline.reserves import solve_keeping_reserves
from pulseplan.pipeline.task import Outcome, Task
from pulseplan.solvers.bounds.certificate import Certificate
from pulseplan.solvers.registry import SOLVERS
from pulseplan.solvers.search.evaluated import Evaluated
from pulseplan.solvers.search.overruns import SEARCH_SHARE, pull_in_overruns


def solve_cautiously(task: Task) -> Outcome:
    """Plan with rates that keep work out of any hours without data, and report on the campaign as it was given.

    The baselines and the lower bound are defined by the given rates, so they come from a pass of their own.
    """
    campaign, gap = task.campaign, task.certificate.gap
    # Caution is needless if the solver never moves work towards cheap hours, or if no rate is held.
    if not task.solver.follows_rates or not held_rates(campaign):
        return solve_and_explain(task)
    task.compile_kernels()  # all at once, and not a part for each pass
    # The solver `easy` only backfills, so this pass gives just the baselines and the bound, at the given rates.
    at_given_rates = solve_keeping_reserves(replace(task, solver=SOLVERS["easy"], checkpointer=None), task.stop)
    # A bound at the cautious rates need not hold at the given ones, so this search gets a certificate of its own, and
    # the task's keeps the bound to report. A proof that some job must be late does not depend on the rates.
    certificate = Certificate(gap, rules_out_on_time=task.certificate.rules_out_on_time)
    # The main search gets this share of the time that is left. The rest is kept for `search_again`.
    stop = task.stop.stage(SEARCH_SHARE)
    outcome = solve_and_explain(
        replace(task, campaign=with_cautious_rates(campaign), certificate=certificate, stop=stop)
    )
    schedule, findings = outcome.best.schedule, outcome.findings

    def search_again(pinned: Campaign) -> Schedule:
        """Search on from the plan, in a campaign whose extra deadlines keep jobs within the hours that have data."""
        # `pinned` is the cautious campaign with tighter deadlines, so the bound that the main search has by now proved
        # holds for it too. The reverse is not true, so it gets a copy.
        own_certificate = Certificate(gap, certificate.lower_bound)
        second_task = replace(
            task, campaign=pinned, start_from=outcome.best.schedule, checkpointer=None, certificate=own_certificate
        )
        return solve_keeping_reserves(second_task, task.stop).best.schedule

    # This calls `search_again` only if a job that could finish within the known hours runs past them. The new schedule
    # is taken only if it keeps such jobs within them at little or no extra cost.
    if not task.stop():
        schedule = pull_in_overruns(campaign, schedule, search_again)
    best = Evaluated.of(campaign, schedule)
    # `unknown_job_kwh` is the energy that jobs use in the hours without data.
    if best.replay.valid and any(footprint_of(best.replay, held_rates(campaign)).unknown_job_kwh):
        findings = replace(findings, worth=tuple(map(_without_value, findings.worth)))
    return replace(outcome, best=best, baselines=at_given_rates.baselines, findings=findings)


def _without_value(worth: Worth) -> Worth:
    """Remove the estimated change in value from a finding.

    If a plan has work in hours without data, that estimate rests on rates that were made up for the search.
    """
    if not worth.value:
        return worth
    if worth.late_jobs or worth.lateness_s:
        return replace(worth, value=0.0)
    # The value was the finding's only gain, so it now has no estimate. The method "no_figures" tells the user why.
    return replace(worth, method="no_figures", late_jobs=None, lateness_s=None, value=None)
