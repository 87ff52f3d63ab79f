"""The search over the dials: first with every lever at rest, then one change at a time from the best plan."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.levers.extras import NO_EXTRAS
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.baselines import Backfiller
from pulseplan.solvers.bounds.proving import prove_at_once, prove_by_windows
from pulseplan.solvers.certificate import Certificate
from pulseplan.solvers.compiled.instance import Instance
from pulseplan.solvers.context import SolveContext
from pulseplan.solvers.heuristics.local_search import anneal
from pulseplan.solvers.interface import Progress, ProgressCallback, Stop
from pulseplan.solvers.levers.finishing import Found, finished, standing
from pulseplan.solvers.levers.lowering import Lowered, lower
from pulseplan.solvers.levers.proposals import Proposals, proposers_of
from pulseplan.solvers.levers.settings import LeverSettings

Solve = Callable[[SolveContext, Campaign, np.random.Generator, Stop, ProgressCallback], Schedule]

_RESTING_SHARE, _MODES_SHARE, _PROBE_SHARE, _LAST_SHARE = 0.35, 0.45, 0.12, 0.25  # of the time left
_BACKGROUND_GA_SHARE, _ON_TIME_SHARE = 0.12, 0.88
_MOST_PROBES = 48
_HEAT = 0.01
_PRICED = {"widths", "variants", "memory bandwidth"}  # the bound's prices and packing know what these mean


class SettingsSearch:
    """`context` is that of `resting`, with the whole campaign's certificate."""

    def __init__(
        self,
        solve: Solve,
        resting: Lowered,
        context: SolveContext,
        rng: np.random.Generator,
        progress: ProgressCallback,
    ) -> None:
        self._solve, self._resting, self._context, self._rng, self._progress = (
            solve,
            resting,
            context,
            rng,
            progress,
        )
        self._campaign, self._finishing_s = resting.whole, 0.0
        self._tried = [resting.settings]
        self._best: Found | None = None

    def best(self) -> Found:
        assert self._best
        return self._best

    def run(self, stop: Stop) -> Found:
        proposers = list(proposers_of(self._campaign, self.best, stop))
        has_modes = "variants" in self._campaign.levers or any(
            own.widths or (own.data_gb and not own.is_divisible) for own in self._campaign.jobs.extras.values()
        )
        context = self._context
        if set(self._campaign.levers) == {"fans"} and stop.remaining_s < np.inf:
            # Fans mostly pay by rescuing late jobs, so a campaign that has none keeps its time.
            self._solve_resting(stop.stage(_BACKGROUND_GA_SHARE))
            if not self._is_over(stop):
                self._solve_resting(stop.stage(_ON_TIME_SHARE if self.best().plan.is_on_time else _RESTING_SHARE))
        else:
            self._solve_resting(stop.stage(_RESTING_SHARE) if proposers or has_modes else stop)
        if has_modes and not self._is_over(stop):
            lowered = lower(self._campaign, replace(self._resting.settings, has_modes=True))
            backfiller = Backfiller(Instance(lowered.campaign), compile_here=context.backfiller.compile_here)
            backfiller.top_clock()
            stage = stop.stage(_MODES_SHARE if proposers else 1.0, reserve_s=self._finishing_s)
            self._offer(lowered, self._solved(lowered, backfiller, self.best().pieces, stage))
            self._best = self.best()._replace(settings=lowered.settings)  # other levers may need them
        if proposers:
            self._turn(deque((proposals, None) for proposals in proposers), stop)
        return self.best()

    def _solve_resting(self, stop: Stop) -> None:
        given = self._context
        self._offer(self._resting, self._solved(self._resting, given.backfiller, given.start_from, stop))

    def _turn(self, proposers: deque[tuple[Proposals, bool | None]], stop: Stop) -> None:
        probing = stop.stage(1 - _LAST_SHARE)
        while proposers and len(self._tried) < _MOST_PROBES and not self._is_over(probing):
            proposals, answer = proposers.popleft()
            try:
                settings = next(proposals) if answer is None else proposals.send(answer)
            except StopIteration:
                continue
            is_new = settings != self.best().settings and settings not in self._tried
            self._tried += [settings] * is_new
            proposers.append((proposals, is_new and self._probe(settings, stop.stage(_PROBE_SHARE))))
        if not self._is_over(stop):
            self._probe(self.best().settings, stop.stage(reserve_s=self._finishing_s))

    def _is_over(self, stop: Stop) -> bool:
        plan = self.best().plan
        is_enough = plan.is_on_time and self._context.certificate.is_met_by(plan.replay.value)
        return is_enough or stop() or stop.remaining_s < 2 * self._finishing_s

    def _solved(self, lowered: Lowered, backfiller: Backfiller, start: Schedule | None, stop: Stop) -> Schedule:
        """By the named solver."""
        campaign, given = lowered.campaign, self._context
        certificate, dual_prices = self._certificate(lowered), None
        if set(campaign.levers) <= _PRICED and all(
            own._replace(widths=()) == NO_EXTRAS for own in campaign.jobs.extras.values()
        ):
            prove_at_once(backfiller.instance, certificate)
            dual_prices = prove_by_windows(backfiller.instance, certificate, given.threads, stop, self._progress)
        context = replace(
            given, backfiller=backfiller, certificate=certificate, dual_prices=dual_prices, start_from=start
        )
        return self._solve(context, campaign, self._rng, stop.stage(), self._progress)

    def _probe(self, settings: LeverSettings, stop: Stop) -> bool:
        """By local search from the best plan, if the solver may use that."""
        lowered, best, given = lower(self._campaign, settings), self.best(), self._context
        instance, start = (
            Instance(lowered.campaign),
            best.pieces if settings.is_steady == best.settings.is_steady else None,
        )
        if not given.options.local_search:
            backfiller = Backfiller(instance, compile_here=given.backfiller.compile_here)
            backfiller.top_clock()
            return self._offer(lowered, self._solved(lowered, backfiller, None, stop))
        starts, certificate = (
            [instance.from_schedule(start) if start else instance.new_placements()],
            self._certificate(lowered),
        )
        solution = anneal(instance, starts, given.threads, self._rng, stop, lambda _: None, certificate, _HEAT)
        return self._offer(lowered, instance.to_schedule(solution.placed))

    def _certificate(self, lowered: Lowered) -> Certificate:
        """The whole campaign's bound holds for the pieces if they have the same value."""
        whole = self._context.certificate
        is_alike = not {"a weighted objective", "fans", "a free supply temperature"} & set(lowered.whole.levers)
        return Certificate(whole.gap, whole.lower_bound) if is_alike else Certificate(whole.gap)

    def _offer(self, lowered: Lowered, pieces: Schedule) -> bool:
        began_s = time.monotonic()
        found = finished(lowered, pieces)
        self._finishing_s = 1.5 * (time.monotonic() - began_s)
        is_better = self._best is None or standing(found.plan) < _less_noise(standing(self._best.plan))
        self._best = found if is_better else self._best
        replay = self.best().plan.replay
        self._progress(
            Progress("levers", len(self._tried), *((replay.value, replay.late_jobs) if replay.valid else ()))
        )
        return is_better


def _less_noise(rank: tuple[int, int, int, float, float]) -> tuple[int, int, int, float, float]:
    return *rank[:-1], rank[-1] * (1 - 1e-9 * np.sign(rank[-1]))
