"""Runs the trials of `compare` on Dask workers. A *trial* is one run of a solver on a campaign with one seed."""

import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from typing import Any

from distributed import KilledWorker

from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError
from pulseplan.research.trials import Row, Trial, run_trial
from pulseplan.solvers.population.islands import connect, wait_for_workers
from pulseplan.solvers.runtime.interface import ProgressCallback, Stop

_POLL_S = 0.1
_MOST_LOSSES = 3  # after losing this many workers, a trial is taken to be what kills them


def run_on_dask(
    campaigns: Mapping[str, Campaign], trials: Sequence[Trial], scheduler: str, progress: ProgressCallback
) -> Iterator[tuple[int, Row]]:
    """Run the trials on the scheduler's workers, and yield each one's position and row as it ends.

    A worker has one trial at a time, so that none slows another. A trial whose worker is lost is run again.
    """
    waiting = deque(range(len(trials)))
    losses = [0] * len(trials)  # the workers that each has lost
    running: dict[str, tuple[int, Any]] = {}  # each worker's trial and its future
    with connect(scheduler, Stop()) as client:
        while waiting or running:
            if not (workers := wait_for_workers(client, Stop(), progress)):
                raise InputError(f"the Dask scheduler at {scheduler} has gone; run the comparison again to resume it")
            for worker in workers:
                if waiting and worker not in running:
                    index = waiting.popleft()
                    trial = trials[index]
                    task = (run_trial, campaigns[trial.campaign], trial)
                    running[worker] = index, client.submit(*task, workers=[worker], pure=False)
            time.sleep(_POLL_S)
            for worker, (index, future) in list(running.items()):
                if future.done() or worker not in workers:
                    del running[worker]
                    row = _row_of(future, trials[index])
                    if row is None:
                        losses[index] += 1
                    if row is None and losses[index] < _MOST_LOSSES:
                        waiting.append(index)
                    else:
                        yield index, row or trials[index].row(error=f"its worker was lost {_MOST_LOSSES} times")


def _row_of(future: Any, trial: Trial) -> Row | None:
    """Return a trial's row, or None if its worker was lost."""
    try:
        # A future that is not done has lost its worker. It is cancelled, and `cancel` returns None.
        row: Row | None = future.result() if future.done() else future.cancel()
    except (KilledWorker, CancelledError, OSError):
        return None
    except Exception as error:  # such as a solver function that the worker cannot import
        return trial.row(error=f"{type(error).__name__}: {error}")
    return row
