"""For `auto`: the genetic algorithm on the GPU, while the cores run the rest of the portfolio."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from pulseplan.solvers.compiled.instance import Draft
from pulseplan.solvers.compiled.layout import Array
from pulseplan.solvers.devices.cpu import Cpu
from pulseplan.solvers.devices.finding import may_use_gpu
from pulseplan.solvers.evolution.genetic import founders
from pulseplan.solvers.evolution.recipe import Recipe, evolve, excuse_gpu
from pulseplan.solvers.evolution.search import MOST_SAVED, State
from pulseplan.solvers.groundwork import Groundwork
from pulseplan.solvers.interface import Progress, Stop


@contextmanager
def scouting(groundwork: Groundwork, rng: np.random.Generator, stop: Stop) -> Iterator[Groundwork]:
    """The groundwork, with the GPU's best plan so far as `scouted`."""
    if not may_use_gpu(groundwork.options.device, stop):
        yield groundwork
        return
    instance, own_stop = groundwork.backfiller.instance, Stop(stop.remaining_s, stop.iterations)
    state = State(int(rng.integers(2**63)), founders(instance.problem, groundwork.backfiller.drafts, MOST_SAVED, rng))
    leaders: list[Array] = []

    def run() -> None:
        if search := Recipe("ga", groundwork.options, None).on_gpu(instance, state, own_stop, lambda _: None):

            def note_leader(_: Progress) -> None:
                if search.best.unplaced < np.inf and search.improved_at == search.generation:
                    leaders[:] = search.leaders(1)

            search.begin(lambda: own_stop() or stop.interrupted)
            evolve(instance, search, own_stop, note_leader, lambda *_: stop.interrupted)

    def scouted() -> Draft | None:
        if stop.iterations is not None:
            running.exception()  # waits, since a repeatable run must not depend on which is faster
        return Cpu(instance, 1).draft_of(leaders[0], lambda: stop.remaining_s < -1) if leaders else None

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        try:
            yield replace(groundwork, scouted=scouted)
        finally:
            own_stop.interrupt()
    if isinstance(error := running.exception(), Exception):
        excuse_gpu(groundwork.options.device, error)
