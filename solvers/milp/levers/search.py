"""The MILP search for a campaign with levers, as the worker process runs it."""

import math
import time

from pulseplan.models.arrays import Floats
from pulseplan.models.tariffs import weighted_price
from pulseplan.solvers.bounds.conditions import is_monotone
from pulseplan.solvers.exact.incumbent import Incumbent
from pulseplan.solvers.exact.protocol import Report, SolveRequest
from pulseplan.solvers.milp.highs import Outcome, Program, SolveLimits
from pulseplan.solvers.milp.levers.driver import most_binaries
from pulseplan.solvers.milp.levers.model import Model
from pulseplan.solvers.milp.levers.scope import Scope, part_scope, whole_scope
from pulseplan.solvers.search.evaluated import Evaluated

_PART_BINARIES, _PART_S = 300, 1.5  # the size and time limits of one neighbourhood
_FIRST_SHARE, _WHOLE_SHARE = 0.25, 0.7  # of the time left
_CHECKS_PER_ITERATION, _PART_CHECKS = 20, 60  # see `SolveLimits.checks`


def search(request: SolveRequest, report: Report) -> None:
    """Solve the full model if it is small enough. Otherwise, or if that does not finish, use fix-and-optimise."""
    incumbent, campaign = _LeverIncumbent(request, report), request.campaign
    most = most_binaries(request.iterations)
    if whole_scope(campaign, incumbent.best, in_time=True).binaries(campaign, most) <= most:
        incumbent.improve_in_parts(_FIRST_SHARE, patience=2 * len(campaign.jobs))
        if incumbent.is_over or incumbent.solve_whole():
            return
    incumbent.improve_in_parts(1.0, patience=20 + 5 * len(campaign.jobs))


class _LeverIncumbent(Incumbent):
    def __init__(self, request: SolveRequest, report: Report) -> None:
        super().__init__(request, report)
        self.best = Evaluated.of(request.campaign, request.start) if request.start else None

    def solve_whole(self) -> bool:
        """Solve the full model, and return True if it has nothing better to offer.

        The relaxed form comes first, then the strict one. If neither gives an on-time schedule, jobs may be late.
        """
        campaign, scope = self.campaign, whole_scope(self.campaign, self.best, in_time=True)
        # Where drawing more power can help, the model's hosts, restarts and heat are neither exact nor a relaxation.
        proves = is_monotone(campaign) and all(
            weighted_price(campaign, site).min() >= 0 for site in campaign.cluster.sites
        )
        outcome = Outcome(None, math.inf, finished=True)
        if all(scope.windows.values()):
            for strict in (False, True):
                model = Model(campaign, scope, None, strict=strict)
                model.keep_deadlines({})
                model.algebra.minimise(model.value)
                outcome = self._solve(model, self._whole_effort(), proves=proves and not strict)
                if self.is_over or outcome.bound == math.inf or not model.differs_if_strict:
                    break
        scope, most = whole_scope(campaign, None, in_time=False), most_binaries(self.request.iterations)
        if (self.best and self.best.is_on_time) or campaign.deadlines == "hard" or self.is_over:
            return outcome.finished
        if not all(scope.windows.values()) or scope.binaries(campaign, most) > most:
            return False
        late = dict.fromkeys(scope.windows, 2 * campaign.horizon_s)
        return self._minimise_lexicographically(Model(campaign, scope, None, strict=True), late, self._whole_effort())

    def improve_in_parts(self, share: float, patience: int) -> None:
        """Run fix-and-optimise for up to `share` of the time left, or until `patience` rounds in a row fail."""
        ends_s, failures, rounds = time.monotonic() + share * self.remaining_s, 0, 0
        while (
            self.best
            and not self.is_over
            and time.monotonic() < ends_s
            and failures < patience
            and rounds != self.request.iterations
        ):
            before = self.best
            self._solve_part(part_scope(self.campaign, before, self.rng, _PART_BINARIES), ends_s)
            failures = failures + 1 if self.best is before else 0
            rounds += 1

    def _solve_part(self, scope: Scope, ends_s: float) -> None:
        assert self.best
        lateness_s, is_timed = self.best.replay.jobs["lateness_s"].tolist(), self.request.iterations is None
        seconds = min(_PART_S if is_timed else math.inf, ends_s - time.monotonic())
        effort = SolveLimits(seconds, checks=math.inf if is_timed else _PART_CHECKS, gap=1e-4, seed=self.request.seed)
        self._minimise_lexicographically(
            Model(self.campaign, scope, self.best, strict=True),
            {job: lateness_s[job] for job in scope.windows},
            effort,
        )

    def _minimise_lexicographically(self, model: Model, late: dict[int, float], effort: SolveLimits) -> bool:
        """Minimise late jobs, lateness and value in turn, holding each at what it reached.

        Returns True unless a limit stopped the last solve.
        """
        outcome = Outcome(None, math.inf, finished=True)
        for goal in (*model.keep_deadlines(late), model.value):
            if isinstance(goal, int | float):
                continue
            reached = model.algebra.new("goal", None)
            model.algebra.require("reached", reached >= goal)
            model.algebra.minimise(reached if goal is not model.value else goal)
            program = Program(model.algebra)
            if (outcome := self._solve(model, effort, proves=False, program=program)).solution is None:
                break
            reached.setub(program.reader(outcome.solution)(reached) + 1e-6)
        return outcome.finished

    def _whole_effort(self) -> SolveLimits:
        seconds, request = _WHOLE_SHARE * self.remaining_s, self.request
        return SolveLimits(
            seconds,
            checks=_CHECKS_PER_ITERATION * (request.iterations or math.inf),
            gap=request.gap / 2,
            seed=request.seed,
        )

    def _solve(self, model: Model, effort: SolveLimits, *, proves: bool, program: Program | None = None) -> Outcome:
        matrix = program or Program(model.algebra)

        def offer(solution: Floats) -> None:
            self.check(model.schedule(matrix.reader(solution)))

        prove = self.prove if proves else lambda bound: None
        return matrix.solve(effort, on_solution=offer, on_bound=prove, give_up=lambda: self.is_over)
