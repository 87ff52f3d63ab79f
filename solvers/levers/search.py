"""The search over lever settings: first the defaults, then one change at a time from the best plan."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.levers.extras import NO_EXTRAS
from pulseplan.models.levers.usage import Lever
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.bounds.certificate import Certificate
from pulseplan.solvers.bounds.proving import lagrangian_bound, quick_bound
from pulseplan.solvers.levers.finishing import SettingsResult, finished, rank_key
from pulseplan.solvers.levers.lowering import Lowered, lower
from pulseplan.solvers.levers.proposals import Proposals, proposers_of
from pulseplan.solvers.levers.settings import LeverSettings
from pulseplan.solvers.problem.instance import Instance
from pulseplan.solvers.problem.schedules import from_schedule, to_schedule
from pulseplan.solvers.runtime.interface import Progress, ProgressCallback, Stop
from pulseplan.solvers.search.baselines import Backfiller
from pulseplan.solvers.search.context import SolveContext
from pulseplan.solvers.search.local_search import anneal

Solve = Callable[[SolveContext, Campaign, np.random.Generator, Stop, ProgressCallback], Schedule]

# Each stage's share of the time left.
_DEFAULT_SHARE = 0.35  # the default settings
_MODES_SHARE = 0.45  # the same with all modes
_PROBE_SHARE = 0.12  # one proposal
_LAST_SHARE = 0.25  # kept for the best settings at the end
_FIRST_LOOK_SHARE = 0.12  # with fans as the only lever: a first solve, to see whether any job is late
_ON_TIME_SHARE = 0.88  # the second solve, if none is

_MOST_PROBES = 48
_PROBE_TEMPERATURE = 0.01  # the annealer's first temperature in a probe
_PRICED_LEVERS = {Lever.WIDTHS, Lever.VARIANTS, Lever.BANDWIDTH}  # the bound's prices and packing know what these mean


class SettingsSearch:
    """A local search over lever settings, which plans a lowered campaign for each setting that it tries.

    `solve` is the user's chosen solver. `resting` is the campaign lowered at its default settings. `context` is that of
    `resting`, but holds the original campaign's certificate.
    """

    def __init__(
        self,
        solve: Solve,
        resting: Lowered,
        context: SolveContext,
        rng: np.random.Generator,
        progress: ProgressCallback,
    ) -> None:
        self._solve = solve
        self._default = resting
        self._context = context
        self._rng = rng
        self._progress = progress
        self._campaign = resting.whole
        self._finishing_s = 0.0  # the time to keep for finishing a schedule
        self._tried = [resting.settings]
        self._best: SettingsResult | None = None

    def best(self) -> SettingsResult:
        """Return the best result so far. There is one once `run` has solved the default settings."""
        assert self._best
        return self._best

    def run(self, stop: Stop) -> SettingsResult:
        """Solve at the default settings, then with all modes, then try the proposals. Return the best result."""
        proposers = list(proposers_of(self._campaign, self.best, stop))
        has_modes = Lever.VARIANTS in self._campaign.levers or any(
            own.widths or (own.data_gb and not own.is_divisible) for own in self._campaign.jobs.extras.values()
        )
        context = self._context
        if set(self._campaign.levers) == {Lever.FANS} and stop.remaining_s < np.inf:
            # Fans mostly pay by rescuing late jobs, so a campaign that has none keeps its time.
            self._solve_default(stop.stage(_FIRST_LOOK_SHARE))
            if not self._is_over(stop):
                self._solve_default(stop.stage(_ON_TIME_SHARE if self.best().plan.is_on_time else _DEFAULT_SHARE))
        else:
            self._solve_default(stop.stage(_DEFAULT_SHARE) if proposers or has_modes else stop)
        if has_modes and not self._is_over(stop):
            lowered = lower(self._campaign, replace(self._default.settings, has_modes=True))
            backfiller = Backfiller(Instance(lowered.campaign), compile_here=context.backfiller.compile_here)
            backfiller.top_clock()
            stage = stop.stage(_MODES_SHARE if proposers else 1.0, reserve_s=self._finishing_s)
            self._offer(lowered, self._solve_lowered(lowered, backfiller, self.best().pieces, stage))
            self._best = self.best()._replace(settings=lowered.settings)  # other levers may need them
        if proposers:
            self._try_proposals(deque((proposals, None) for proposals in proposers), stop)
        return self.best()

    def _solve_default(self, stop: Stop) -> None:
        given = self._context
        self._offer(self._default, self._solve_lowered(self._default, given.backfiller, given.start_from, stop))

    def _try_proposals(self, proposers: deque[tuple[Proposals, bool | None]], stop: Stop) -> None:
        """Probe the proposers' settings round robin, and spend the time left on the best settings.

        Each proposer is paired with whether its last proposal won, or with None before its first.
        """
        probing = stop.stage(1 - _LAST_SHARE)
        while proposers and len(self._tried) < _MOST_PROBES and not self._is_over(probing):
            proposals, answer = proposers.popleft()
            try:
                settings = next(proposals) if answer is None else proposals.send(answer)
            except StopIteration:
                continue
            is_new = settings != self.best().settings and settings not in self._tried
            is_better = False
            if is_new:
                self._tried.append(settings)
                is_better = self._probe(settings, stop.stage(_PROBE_SHARE))
            proposers.append((proposals, is_better))
        if not self._is_over(stop):
            self._probe(self.best().settings, stop.stage(reserve_s=self._finishing_s))

    def _is_over(self, stop: Stop) -> bool:
        plan = self.best().plan
        is_enough = plan.is_on_time and self._context.certificate.is_met_by(plan.replay.value)
        return is_enough or stop() or stop.remaining_s < 2 * self._finishing_s

    def _solve_lowered(self, lowered: Lowered, backfiller: Backfiller, start: Schedule | None, stop: Stop) -> Schedule:
        """Plan a lowered campaign with the chosen solver, using dual prices where its levers allow them."""
        campaign, given = lowered.campaign, self._context
        certificate, dual_prices = self._certificate(lowered), None
        if set(campaign.levers) <= _PRICED_LEVERS and all(
            own._replace(widths=()) == NO_EXTRAS for own in campaign.jobs.extras.values()
        ):
            quick_bound(backfiller.instance, certificate)
            dual_prices = lagrangian_bound(backfiller.instance, certificate, given.threads, stop, self._progress)
        context = replace(
            given, backfiller=backfiller, certificate=certificate, dual_prices=dual_prices, start_from=start
        )
        return self._solve(context, campaign, self._rng, stop.stage(), self._progress)

    def _probe(self, settings: LeverSettings, stop: Stop) -> bool:
        """Plan at these settings, and return whether that beats the best result.

        It anneals from the best plan if the options allow local search, and otherwise calls the chosen solver.
        """
        lowered, best, given = lower(self._campaign, settings), self.best(), self._context
        instance = Instance(lowered.campaign)
        start = best.pieces if settings.is_steady == best.settings.is_steady else None
        if not given.options.local_search:
            backfiller = Backfiller(instance, compile_here=given.backfiller.compile_here)
            backfiller.top_clock()
            return self._offer(lowered, self._solve_lowered(lowered, backfiller, None, stop))
        starts = [from_schedule(instance, start) if start else instance.new_placements()]
        certificate = self._certificate(lowered)
        solution = anneal(
            instance, starts, given.threads, self._rng, stop, lambda _: None, certificate, _PROBE_TEMPERATURE
        )
        return self._offer(lowered, to_schedule(instance, solution.placed))

    def _certificate(self, lowered: Lowered) -> Certificate:
        """Return a certificate for a lowered campaign, with the original's bound if both give the same values."""
        whole = self._context.certificate
        is_alike = not {Lever.WEIGHTS, Lever.FANS, Lever.SUPPLY} & set(lowered.whole.levers)
        return Certificate(whole.gap, whole.lower_bound) if is_alike else Certificate(whole.gap)

    def _offer(self, lowered: Lowered, pieces: Schedule) -> bool:
        """Finish a schedule of a lowered campaign, keep it if it is the best so far, and return whether it is."""
        began_s = time.monotonic()
        found = finished(lowered, pieces)
        self._finishing_s = 1.5 * (time.monotonic() - began_s)
        is_better = self._best is None or rank_key(found.plan) < _less_noise(rank_key(self._best.plan))
        if is_better:
            self._best = found
        replay = self.best().plan.replay
        if replay.valid:
            self._progress(Progress("levers", len(self._tried), replay.value, replay.late_jobs))
        else:
            self._progress(Progress("levers", len(self._tried)))
        return is_better


def _less_noise(rank: tuple[int, int, int, float, float]) -> tuple[int, int, int, float, float]:
    """Return the rank with its value slightly lowered, so that rounding noise does not count as a gain."""
    return *rank[:-1], rank[-1] * (1 - 1e-9 * np.sign(rank[-1]))
