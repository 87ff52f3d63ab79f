"""A comparison's runs on Dask workers."""

import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from typing import Any

from distributed import KilledWorker

from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError
from pulseplan.research.trials import Row, Trial, carry_out
from pulseplan.solvers.evolution.islands import connect, wait_for_workers
from pulseplan.solvers.interface import ProgressCallback, Stop

_POLL_S = 0.1
_MOST_LOSSES = 3  # of one run; it is then taken to be what kills the workers


def spread(
    campaigns: Mapping[str, Campaign], trials: Sequence[Trial], scheduler: str, progress: ProgressCallback
) -> Iterator[tuple[int, Row]]:
    """Each trial's position and row, as it ends. A worker has one run at a time, so that none slows another."""
    waiting, losses = deque(range(len(trials))), [0] * len(trials)
    running: dict[str, tuple[int, Any]] = {}  # by worker
    with connect(scheduler, Stop()) as client:
        while waiting or running:
            if not (workers := wait_for_workers(client, Stop(), progress)):
                raise InputError(f"the Dask scheduler at {scheduler} has gone; run the comparison again to resume it")
            for worker in workers:
                if waiting and worker not in running:
                    trial = trials[index := waiting.popleft()]
                    task = (carry_out, campaigns[trial.campaign], trial)
                    running[worker] = index, client.submit(*task, workers=[worker], pure=False)
            time.sleep(_POLL_S)
            for worker, (index, future) in list(running.items()):
                if future.done() or worker not in workers:
                    del running[worker]
                    losses[index] += (row := _row_of(future, trials[index])) is None
                    if row is None and losses[index] < _MOST_LOSSES:
                        waiting.append(index)
                    else:
                        yield index, row or trials[index].row(error=f"its worker was lost {_MOST_LOSSES} times")


def _row_of(future: Any, trial: Trial) -> Row | None:
    """None if its worker was lost."""
    try:
        row: Row | None = future.result() if future.done() else future.cancel()
    except (KilledWorker, CancelledError, OSError):
        return None
    except Exception as error:  # such as a solver function that the worker cannot import
        return trial.row(error=f"{type(error).__name__}: {error}")
    return row
