"""One population on each Dask worker, in epochs. Between epochs each passes its best genomes to the next in a ring.

An epoch is a task that takes a state and returns one. The states stay here, so a lost worker costs at most an epoch.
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
_EPOCHS, _EPOCH_S = 10, (3.0, 120.0)  # about so many, each within these seconds
_LEAST_EPOCH_S = 1.0
_EPOCH_GENERATIONS, _REPEATABLE_ISLANDS = 5, 4  # with a budget of iterations, whatever the workers
_MIGRANTS = 2


class Island(NamedTuple):
    score: Score
    state: State


def run_epoch(
    campaign: Campaign, config: PopulationConfig, state: State, epoch_s: float, generations: int | None
) -> Island:
    """On a worker."""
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
    """The best island at the end."""
    best, generations = Island(Score(np.inf, 0, 0, 0), first), 0
    islands: list[Island] = []
    usual_s = float(np.clip(stop.remaining_s / _EPOCHS, *_EPOCH_S))
    with connect(config.options.scheduler, stop) as client:
        campaign = client.submit(
            lambda given: given, instance.campaign, pure=False
        )  # unlike a scatter, it can be redone
        while not stop(generations) and stop.remaining_s > _LEAST_EPOCH_S:
            if not (workers := wait_for_workers(client, stop, progress)):
                break
            count = _REPEATABLE_ISLANDS if stop.iterations else len(workers)
            islands = _resized(islands, count, best)
            budget = stop.iterations and min(_EPOCH_GENERATIONS, stop.iterations - generations)
            epoch_s = min(math.inf if budget else usual_s, 0.8 * stop.remaining_s)
            submit = partial(client.submit, run_epoch, campaign, config, pure=False, allow_other_workers=True)
            futures = [
                submit(state, epoch_s, budget, workers=[workers[index % len(workers)]])
                for index, state in enumerate(_after_migration(islands))
            ]
            while not all(future.done() for future in futures) and not stop():
                time.sleep(_POLL_S)
            islands = [_outcome(future) or island for future, island in zip(futures, islands, strict=True)]
            best, generations = min([*islands, best], key=lambda island: island.score), generations + (budget or 0)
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
    try:
        return Client(address, timeout=np.clip(stop.remaining_s, 1, _CONNECTING_S), set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address} ({error}); give one like tcp://host:8786") from None


def wait_for_workers(client: Any, stop: Stop, progress: ProgressCallback) -> list[str]:
    """Their addresses, once there is one. Empty if `stop` comes first or the scheduler is gone."""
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
    """A new island is a copy of the best with a seed of its own. If there are too many, the worst go."""
    kept = islands if len(islands) <= count else sorted(islands, key=lambda island: island.score)[:count]
    seeds = np.random.default_rng([best.state.seed, best.state.generation]).integers(2**63, size=count - len(kept))
    return kept + [best._replace(state=replace(best.state, seed=seed)) for seed in seeds.tolist()]


def _after_migration(islands: list[Island]) -> list[State]:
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
    """None for an epoch that is unfinished or lost."""
    try:
        return future.result() if future.done() else None
    except (KilledWorker, CancelledError, OSError):
        return None
