"""The island model on Dask: each worker evolves one population, and the best packings migrate round a ring.

An *island* is one such population of `ga` or `aco`. Migration takes place between *epochs*. An epoch is a Dask task
that takes a state and returns the next. The states stay in this process, so a lost worker costs at most one epoch.

A *state* holds a population's packings, best first, with its seed and its generation.

`stop()` is true once the time is up or after Ctrl-C, and `stop(count)` also once `count` iterations use up the budget
`stop.iterations`, which is None if there is none.
"""

import math
import time
import warnings
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from distributed import Client, KilledWorker, get_worker

from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError, PulseplanWarning
from pulseplan.solvers.population.config import PopulationConfig, fitted_to
from pulseplan.solvers.population.params import ISLANDS
from pulseplan.solvers.population.running import Evolution, IsDone
from pulseplan.solvers.problem.instance import Instance, Score, Solution
from pulseplan.solvers.runtime import first_run
from pulseplan.solvers.runtime.interface import Progress, ProgressCallback, Stop, no_progress
from pulseplan.solvers.search.reporting import report_solution
from pulseplan.solvers.search.state import State
from pulseplan.solvers.search.statistics import SearchStatistics


class Subpopulation(NamedTuple):
    """One island: its state, the best schedule of its latest epoch, and what it did in that epoch."""

    state: State
    solution: Solution | None = None
    statistics: SearchStatistics | None = None

    @property
    def score(self) -> Score:
        """The score of `solution`, or the worst if there is none."""
        # A score's first field counts the missing segments, so inf there ranks behind every schedule.
        return self.solution.score if self.solution else Score(np.inf, 0, 0, 0)


def run_epoch(
    campaign: Campaign, config: PopulationConfig, state: State, epoch_s: float, generations: int | None
) -> Subpopulation:
    """Evolve one island on a Dask worker, for `epoch_s` seconds or `generations` generations."""
    # The worker may be new, so wait until these groups of numba kernels are compiled.
    first_run.compile_now("bound", "packing", "anneal")
    stop = Stop(epoch_s, generations)
    threads = get_worker().state.nthreads
    statistics = SearchStatistics()
    # The model has each segment's windows with their costs, and the capacities that they share. It is None if the
    # epoch's time runs out while it is built.
    model = config.model_of(Instance(campaign), threads, stop)
    if model is None:
        return Subpopulation(state)
    # Make the packings keep the model's capacities. The empty `Stop()` sets no time limit on that.
    fitted_state = fitted_to(model, state, threads, Stop())
    # The lambda is the `is_done` test, so an island never ends its epoch early for having a good enough score.
    found = Evolution(config, model, threads, stop, no_progress, lambda *_: False, statistics).run(fitted_state)
    return Subpopulation(found.state, found.solution, statistics)


def evolve_islands(
    instance: Instance,
    config: PopulationConfig,
    first_state: State,
    stop: Stop,
    progress: ProgressCallback,
    is_done: IsDone,
    statistics: SearchStatistics,
) -> Solution | None:
    """Evolve islands from `first_state`, on the Dask scheduler that the options name, and return the best schedule.

    That is None if no worker finished an epoch. After each epoch, `is_done` is asked about the best score alone.
    """
    best = Subpopulation(first_state)
    generations = 0
    islands: list[Subpopulation] = []
    usual_s = float(np.clip(stop.remaining_s / ISLANDS.epochs, *ISLANDS.usual_epoch_range_s))
    with connect(config.options.scheduler, stop) as client:
        # The campaign is sent as a task. Unlike scattered data, Dask can then restore it if a worker is lost.
        campaign = client.submit(lambda given: given, instance.campaign, pure=False)
        while not stop(generations) and stop.remaining_s > ISLANDS.least_epoch_s:
            workers = wait_for_workers(client, stop, progress)
            if not workers:
                break
            # With a budget of iterations, the number of islands and each epoch's generations are fixed, so that the
            # result does not depend on how many workers there are or how fast they run, unless time runs out.
            count = ISLANDS.repeatable_islands if stop.iterations else len(workers)
            islands = _resized(islands, count, best)
            epoch_generations = (
                min(ISLANDS.epoch_generations, stop.iterations - generations) if stop.iterations else None
            )
            epoch_s = min(math.inf if epoch_generations else usual_s, ISLANDS.most_epoch_share * stop.remaining_s)
            submit = partial(client.submit, run_epoch, campaign, config, pure=False, allow_other_workers=True)
            futures = [
                submit(state, epoch_s, epoch_generations, workers=[workers[index % len(workers)]])
                for index, state in enumerate(_after_migration(islands))
            ]
            while not all(future.done() for future in futures) and not stop():
                time.sleep(ISLANDS.poll_s)
            outcomes = [_outcome(future) for future in futures]
            for outcome in outcomes:
                if outcome and outcome.statistics:
                    statistics.add(outcome.statistics)
            islands = [outcome or island for outcome, island in zip(outcomes, islands, strict=True)]
            best = min([*islands, best], key=lambda island: island.score)
            generations += epoch_generations or 0
            # The last argument is a function that copies the best island's state, for a checkpoint.
            report_solution(
                progress, "islands", best.state.generation, instance, best.solution, partial(replace, best.state)
            )
            # The zeros are the generations before and since the last gain, which are not counted across islands.
            if is_done(best.score, 0, 0):
                break
    if best.solution is None and not stop.interrupted:
        message = (
            f"no worker of {config.options.scheduler} finished an epoch in time; allow more, or start workers first"
        )
        warnings.warn(message, PulseplanWarning, stacklevel=2)
    return best.solution


def connect(address: str | None, stop: Stop) -> Any:
    """Return a Dask client for the scheduler at `address`. Raises InputError if none answers."""
    try:
        return Client(address, timeout=np.clip(stop.remaining_s, 1, ISLANDS.connecting_s), set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address} ({error}); give one like tcp://host:8786") from None


def wait_for_workers(client: Any, stop: Stop, progress: ProgressCallback) -> list[str]:
    """Wait for at least one worker, and return the workers' addresses.

    The list is empty if `stop` comes first, or if the scheduler is gone.
    """
    while not stop() and client.status == "running":
        try:
            if workers := sorted(client.nthreads()):
                return workers
        except OSError:
            break
        progress(Progress("waiting for workers"))
        time.sleep(ISLANDS.worker_poll_s)
    return []


def _resized(islands: list[Subpopulation], count: int, best: Subpopulation) -> list[Subpopulation]:
    """Return `count` islands, by dropping the worst or by adding copies of the best with seeds of their own."""
    kept = islands if len(islands) <= count else sorted(islands, key=lambda island: island.score)[:count]
    seeds = np.random.default_rng([best.state.seed, best.state.generation]).integers(2**63, size=count - len(kept))
    return kept + [best._replace(state=replace(best.state, seed=seed)) for seed in seeds.tolist()]


def _after_migration(islands: list[Subpopulation]) -> list[State]:
    """Return the islands' states, each with its worst packings replaced by the best of the island before it.

    A colony has only one packing, which is replaced only by a better one.
    """
    states = []
    for index, island in enumerate(islands):
        neighbour = islands[index - 1]
        packings = island.state.packings
        assert packings is not None
        assert neighbour.state.packings is not None
        # A state with one packing is an ant colony's.
        if len(packings) == 1 and neighbour.score < island.score:
            packings = neighbour.state.packings[:1]
        elif len(islands) > 1 and neighbour.solution:
            migrants = neighbour.state.packings[: min(ISLANDS.migrants, len(packings) // 2)]
            packings = np.concatenate([packings[: len(packings) - len(migrants)], migrants])
        states.append(replace(island.state, packings=packings))
    return states


def _outcome(future: Any) -> Subpopulation | None:
    """Return an epoch's result, or None if it is unfinished or lost."""
    try:
        return future.result() if future.done() else None
    except (KilledWorker, CancelledError, OSError):
        return None
