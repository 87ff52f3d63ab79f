"""The background GA of `auto`: a genetic algorithm on the GPU, while the cores run the rest of the portfolio."""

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
from pulseplan.solvers.evolution.config import PopulationConfig, evolve, handle_gpu_failure
from pulseplan.solvers.evolution.genetic import initial_population
from pulseplan.solvers.evolution.search import MOST_SAVED, State
from pulseplan.solvers.interface import Progress, Stop


@contextmanager
def with_background_ga(context: SolveContext, rng: np.random.Generator, stop: Stop) -> Iterator[SolveContext]:
    """Run a genetic algorithm on the GPU for as long as the `with` block lasts.

    Yields a copy of the solve context whose `background_best` returns the GPU's best solution so far. If the GPU is not
    to be used, it yields the context unchanged.
    """
    if not may_use_gpu(context.options.device, stop):
        yield context
        return
    instance, ga_stop = context.backfiller.instance, Stop(stop.remaining_s, stop.iterations)
    state = State(
        int(rng.integers(2**63)), initial_population(instance.problem, context.backfiller.solutions, MOST_SAVED, rng)
    )
    leaders: list[Array] = []  # the best genome so far, once there is one

    def run() -> None:
        search = PopulationConfig("ga", context.options, None).on_gpu(instance, state, ga_stop, lambda _: None)
        if search:

            def note_leader(_: Progress) -> None:
                if search.best.unplaced < np.inf and search.improved_at == search.generation:
                    leaders[:] = search.leaders(1)

            search.begin(lambda: ga_stop() or stop.interrupted)
            evolve(instance, search, ga_stop, note_leader, lambda *_: stop.interrupted)

    def background_best() -> Solution | None:
        if stop.iterations is not None:
            running.exception()  # waits, since a repeatable run must not depend on which is faster
        return Cpu(instance, 1).solution_of(leaders[0], lambda: stop.remaining_s < -1) if leaders else None

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        try:
            yield replace(context, background_best=background_best)
        finally:
            ga_stop.interrupt()
    error = running.exception()
    if isinstance(error, Exception):
        handle_gpu_failure(context.options.device, error)
