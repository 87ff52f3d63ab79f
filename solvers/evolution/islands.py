"""The island model on Dask: each worker evolves one population, and the best genomes migrate round a ring.

Migration takes place between epochs. An epoch is a Dask task that takes a state and returns the next. The states stay
in this process, so a lost worker costs at most one epoch.
"""

import math
import time
import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from distributed import Client, KilledWorker, get_worker

from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError, PulseplanWarning
from pulseplan.solvers.compiled.instance import Instance, Score
from pulseplan.solvers.evolution.config import PopulationConfig, evolve
from pulseplan.solvers.evolution.search import State
from pulseplan.solvers.heuristics.reporting import report_score
from pulseplan.solvers.interface import Progress, ProgressCallback, Stop

_CONNECTING_S, _POLL_S = 10.0, 0.05
_EPOCHS = 10  # the number to aim for
_EPOCH_S = (3.0, 120.0)  # the range of an epoch's usual length
_LEAST_EPOCH_S = 1.0
# Under a budget of iterations these are fixed, so that the result does not depend on the workers.
_EPOCH_GENERATIONS, _REPEATABLE_ISLANDS = 5, 4
_MIGRANTS = 2  # genomes that an island passes on after each epoch


class Island(NamedTuple):
    """One population's state, with the score of its best genome."""

    score: Score
    state: State


def run_epoch(
    campaign: Campaign, config: PopulationConfig, state: State, epoch_s: float, generations: int | None
) -> Island:
    """Evolve one island on a Dask worker, for `epoch_s` seconds or `generations` generations."""
    stop, instance = Stop(epoch_s, generations), Instance(campaign)
    search = config.begun(instance, state, get_worker().state.nthreads, stop, lambda _: None)
    if search is None:
        return Island(Score(np.inf, 0, 0, 0), state)
    evolve(instance, search, stop, lambda _: None, lambda *_: False)
    return Island(search.best, search.state() if search.best.unplaced < np.inf else state)


def evolve_islands(
    instance: Instance,
    config: PopulationConfig,
    first: State,
    stop: Stop,
    progress: ProgressCallback,
    is_done: Callable[[Score, int], bool],
) -> Island:
    """Evolve islands from the state `first`, on the Dask scheduler that the options name, and return the best.

    Its score is infinite if no worker finished an epoch. `is_done` is asked after each epoch, with the best score and
    no idle generations.
    """
    best = Island(Score(np.inf, 0, 0, 0), first)
    generations = 0
    islands: list[Island] = []
    usual_s = float(np.clip(stop.remaining_s / _EPOCHS, *_EPOCH_S))
    with connect(config.options.scheduler, stop) as client:
        # The campaign is sent as a task. Unlike scattered data, Dask can then restore it if a worker is lost.
        campaign = client.submit(lambda given: given, instance.campaign, pure=False)
        while not stop(generations) and stop.remaining_s > _LEAST_EPOCH_S:
            workers = wait_for_workers(client, stop, progress)
            if not workers:
                break
            count = _REPEATABLE_ISLANDS if stop.iterations else len(workers)
            islands = _resized(islands, count, best)
            budget = min(_EPOCH_GENERATIONS, stop.iterations - generations) if stop.iterations else None
            epoch_s = min(math.inf if budget else usual_s, 0.8 * stop.remaining_s)
            submit = partial(client.submit, run_epoch, campaign, config, pure=False, allow_other_workers=True)
            futures = [
                submit(state, epoch_s, budget, workers=[workers[index % len(workers)]])
                for index, state in enumerate(_after_migration(islands))
            ]
            while not all(future.done() for future in futures) and not stop():
                time.sleep(_POLL_S)
            islands = [_outcome(future) or island for future, island in zip(futures, islands, strict=True)]
            best = min([*islands, best], key=lambda island: island.score)
            generations += budget or 0
            report_score(progress, "islands", best.state.generation, instance, best.score, partial(replace, best.state))
            if is_done(best.score, 0):
                break
    if best.score.unplaced == np.inf and not stop.interrupted:
        message = (
            f"no worker of {config.options.scheduler} finished an epoch in time; allow more, or start workers first"
        )
        warnings.warn(message, PulseplanWarning, stacklevel=2)
    return best


def connect(address: str | None, stop: Stop) -> Any:
    """Return a Dask client for the scheduler at `address`. Raises InputError if none answers."""
    try:
        return Client(address, timeout=np.clip(stop.remaining_s, 1, _CONNECTING_S), set_as_default=False)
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
        time.sleep(10 * _POLL_S)
    return []


def _resized(islands: list[Island], count: int, best: Island) -> list[Island]:
    """Return `count` islands, by dropping the worst or by adding copies of the best with seeds of their own."""
    kept = islands if len(islands) <= count else sorted(islands, key=lambda island: island.score)[:count]
    seeds = np.random.default_rng([best.state.seed, best.state.generation]).integers(2**63, size=count - len(kept))
    return kept + [best._replace(state=replace(best.state, seed=seed)) for seed in seeds.tolist()]


def _after_migration(islands: list[Island]) -> list[State]:
    """Return the islands' states, each with its worst genomes replaced by the best of the island before it."""
    states = []
    for index, (_, state) in enumerate(islands):
        score, neighbour = islands[index - 1]
        if len(islands) > 1 and score.unplaced < np.inf:
            migrants = neighbour.genomes[: min(_MIGRANTS, len(state.genomes) // 2)]
            state = replace(
                state, genomes=np.concatenate([state.genomes[: len(state.genomes) - len(migrants)], migrants])
            )
        states.append(state)
    return states


def _outcome(future: Any) -> Island | None:
    """Return an epoch's result, or None if it is unfinished or lost."""
    try:
        return future.result() if future.done() else None
    except (KilledWorker, CancelledError, OSError):
        return None
