"""For `auto`: the genetic algorithm on the GPU, while the cores run the rest of the portfolio."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from pulseplan.solvers.compiled.instance import Solution
from pulseplan.solvers.compiled.layout import Array
from pulseplan.solvers.context import SolveContext
from pulseplan.solvers.devices.cpu import Cpu
from pulseplan.solvers.devices.finding import may_use_gpu
from pulseplan.solvers.evolution.config import PopulationConfig, evolve, excuse_gpu
from pulseplan.solvers.evolution.genetic import initial_population
from pulseplan.solvers.evolution.search import MOST_SAVED, State
from pulseplan.solvers.interface import Progress, Stop


@contextmanager
def with_background_ga(context: SolveContext, rng: np.random.Generator, stop: Stop) -> Iterator[SolveContext]:
    """The groundwork, with the GPU's best plan so far as `background_best`."""
    if not may_use_gpu(context.options.device, stop):
        yield context
        return
    instance, own_stop = context.backfiller.instance, Stop(stop.remaining_s, stop.iterations)
    state = State(
        int(rng.integers(2**63)), initial_population(instance.problem, context.backfiller.solutions, MOST_SAVED, rng)
    )
    leaders: list[Array] = []

    def run() -> None:
        if search := PopulationConfig("ga", context.options, None).on_gpu(instance, state, own_stop, lambda _: None):

            def note_leader(_: Progress) -> None:
                if search.best.unplaced < np.inf and search.improved_at == search.generation:
                    leaders[:] = search.leaders(1)

            search.begin(lambda: own_stop() or stop.interrupted)
            evolve(instance, search, own_stop, note_leader, lambda *_: stop.interrupted)

    def background_best() -> Solution | None:
        if stop.iterations is not None:
            running.exception()  # waits, since a repeatable run must not depend on which is faster
        return Cpu(instance, 1).solution_of(leaders[0], lambda: stop.remaining_s < -1) if leaders else None

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        try:
            yield replace(context, background_best=background_best)
        finally:
            own_stop.interrupt()
    if isinstance(error := running.exception(), Exception):
        excuse_gpu(context.options.device, error)
