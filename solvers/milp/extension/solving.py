"""The MILP search under a user's additions. It runs in the user's own process, where their Pyomo model is.

Every schedule is judged by the *quantities* of its replay, such as which jobs run in each slot, and never by what a
model claims for it. Its *excess* is by how much those break the user's constraints. A schedule with less excess ranks
first, so fix-and-optimise can work its way from one that ignores the constraints to one that keeps them.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import pyomo.core as pyo

from pulseplan.models.adoption import at_least_clocks
from pulseplan.models.errors import InputError, first_few
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.exact.highs import SolveLimits, own_thread_count
from pulseplan.solvers.exact.protocol import SolveRequest
from pulseplan.solvers.milp.builder import Expression, ModelBuilder, is_number, total
from pulseplan.solvers.milp.extension.additions import TOLERANCE, Added, Additions, Row
from pulseplan.solvers.milp.extension.other_solvers import PyomoProgram
from pulseplan.solvers.milp.extension.quantities import Key, job_id_of, quantities_of_model, quantities_of_plan
from pulseplan.solvers.milp.fix_and_optimise import fix_and_optimise
from pulseplan.solvers.milp.full_solve import on_time_scope, solve_full_model, solve_on_time
from pulseplan.solvers.milp.incumbent import Goals, MilpIncumbent
from pulseplan.solvers.milp.model.formulation import Formulation
from pulseplan.solvers.milp.program import Program
from pulseplan.solvers.search.evaluated import Evaluated


class Verdict(NamedTuple):
    """What the user's additions make of one schedule."""

    excess: float
    objective: float  # to be minimised
    broken: list[tuple[Row, float]]  # the constraints that it breaks, each with its excess
    quantities: dict[Key, float]
    own_values: list[float]  # of the user's own variables


class ExtendedIncumbent(MilpIncumbent):
    """An incumbent that ranks by excess first, and by the user's objective last. Its bounds are on that objective.

    Attributes:
        verdict: That on the best schedule, once there is one.
    """

    is_extended = True

    def __init__(self, request: SolveRequest, additions: Additions, solver: Any) -> None:
        """`solver` is one of Pyomo's, or None for HiGHS."""
        super().__init__(request, lambda _: None)
        self._additions, self._solver = additions, solver
        self.verdict = Verdict(math.inf, math.inf, [], {}, [])

    @property
    def is_acceptable(self) -> bool:
        """Whether the best schedule keeps the user's constraints, and slows no job too close to a wall time limit."""
        return super().is_acceptable and not self.verdict.excess

    @property
    def on_time_value(self) -> float:
        """The user's objective for the best schedule if that is acceptable and on time, and otherwise inf."""
        return self.verdict.objective if self.is_acceptable and self.plan.is_on_time else math.inf

    def check(self, schedule: Schedule, *, wins_ties: bool = False) -> Evaluated:
        """Replay and judge a schedule, with the clocks that its jobs would really get."""
        return super().check(at_least_clocks(self.campaign, schedule), wins_ties=wins_ties)

    def update(self, plan: Evaluated | Schedule, *, wins_ties: bool = False) -> bool:
        """Keep a valid, replayed plan if it ranks first, and return whether it does."""
        assert isinstance(plan, Evaluated)
        verdict = self._judge(plan)
        if self.best:
            new, old = _rank(plan, verdict), _rank(self.best, self.verdict)
            if new > old or (new == old and not wins_ties):
                return False
        self.best, self.verdict = plan, verdict
        return True

    def goals(self, model: Formulation) -> Goals:
        """Add the user's constraints to the model, and return its goals with the user's objective."""
        freed = {self.campaign.jobs.ids[job] for job in model.layout.scope.spans}
        expressions = quantities_of_model(model, {family for family, *_ in self._additions.keys})

        def quantity(key: Key) -> Expression:
            is_fixed = (job_id := job_id_of(key)) is not None and job_id not in freed
            return (self.verdict.quantities if is_fixed else expressions).get(key, 0.0)

        added = self._additions.add_to(model.builder, quantity)
        return super().goals(model)._replace(excess=total(added.excesses), objective=added.objective)

    def program(self, builder: ModelBuilder) -> Program:
        """Return a complete model, ready for the user's solver."""
        return super().program(builder) if self._solver is None else PyomoProgram(builder, self._solver)

    def jobs_at_fault(self) -> list[int]:
        """Return the jobs that add to a broken constraint, or else all that are in one, or else the late ones."""
        keys = [key for row, _ in self.verdict.broken for key in row.keys]
        # A site's power is that of the jobs that run in the slot.
        slots = {key[-1] for key in keys if key[0] == "power_w"}
        keys += [("running", job_id, slot) for slot in slots for job_id in self.campaign.jobs.ids]
        for suspects in ([key for key in keys if self.verdict.quantities.get(key)], keys):
            if ids := {job_id for key in suspects if (job_id := job_id_of(key)) is not None}:
                return sorted(map(self.campaign.jobs.index_of.__getitem__, ids))
        return super().jobs_at_fault()

    def explain_failure(self) -> str:
        """Say why there is no schedule that keeps the user's constraints."""
        if self.is_proved_infeasible:
            text = "the model is infeasible: it is proved that no valid schedule keeps the added constraints"
        elif self.lower_bound == math.inf:
            text = "no valid schedule keeps the added constraints and all deadlines, and no late one was found"
        else:
            text = "no valid schedule that keeps the added constraints was found; there may be none, or allow more time"
        if broken := sorted(self.verdict.broken, key=lambda each: -each[1]):
            text += f". The closest one found breaks {first_few([f'{row.name} by {by:.6g}' for row, by in broken])}"
        return text

    def _judge(self, plan: Evaluated) -> Verdict:
        """Work out a plan's excess and objective, with the best values of the user's own variables."""
        quantities, builder = quantities_of_plan(self.campaign, plan), ModelBuilder()
        added = self._additions.add_to(builder, lambda key: quantities.get(key, 0.0))
        if added.copies:
            added = self._at_best_values(builder, added)
        broken = [(row, by) for row, by in zip(self._additions.rows, added.excesses, strict=True) if by > TOLERANCE]
        return Verdict(sum(by for _, by in broken), float(pyo.value(added.objective)), broken, quantities, added.copies)

    def _at_best_values(self, builder: ModelBuilder, added: Added) -> Added:
        """Choose the user's own variables, for least excess and then least objective, and return all as numbers."""
        ceiling = builder.maximum("excess", [0, total(added.excesses)])
        program = self.program(builder)
        if (least := program.minimise(ceiling, SolveLimits())).solution is None:
            raise InputError("the added variables can take no values; check their bounds")
        ceiling.setub(least.objective + TOLERANCE / 100)
        if (best := program.minimise(added.objective, SolveLimits())).solution is None or not best.is_finished:
            raise InputError("the objective has no optimum; give the added variables bounds or constraints")
        read = builder.reader(best.solution)
        excesses = [each if is_number(each) else read(each) for each in added.excesses]
        return Added(
            excesses, best.objective, [round(read(each)) if each.is_integer() else read(each) for each in added.copies]
        )


def search_extended(incumbent: ExtendedIncumbent, least_compact_s: float) -> None:
    """Search from the request's start. The full model of a large campaign is tried last, in its compact form.

    That takes long to build, so it is not begun with less than `least_compact_s` left.
    """
    with own_thread_count():
        if incumbent.request.start:
            incumbent.check(incumbent.request.start)
        if solve_full_model(incumbent):
            return
        fix_and_optimise(incumbent)
        is_needed = incumbent.request.iterations is None or not incumbent.is_acceptable
        if is_needed and not incumbent.is_over and incumbent.stop.remaining_s > least_compact_s:
            solve_on_time(incumbent, replace(on_time_scope(incumbent), is_compact=True))


def _rank(plan: Evaluated, verdict: Verdict) -> tuple[Any, ...]:
    """Return the key by which valid plans rank. The excess is rounded, so that its noise cannot outrank the rest."""
    return round(verdict.excess, 6), plan.rank()._replace(value=verdict.objective)
