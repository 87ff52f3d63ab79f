"""Running kernels on several threads while the calling thread stays free to notice the time and Ctrl-C."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import TypeVar

import numba
import numpy as np

from pulseplan.models.arrays import Bools

Outcome = TypeVar("Outcome")

_POLL_S = 0.02


def default_threads() -> int:
    """Return the number of cores that this process may use, or NUMBA_NUM_THREADS if that is set."""
    return int(numba.config.NUMBA_NUM_THREADS)


def run_on_threads(
    tasks: Sequence[Callable[[Bools], Outcome]], threads: int, give_up: Callable[[], bool], *, race: bool = False
) -> list[Outcome | None]:
    """Run tasks on a pool of threads, and return their results in order.

    Each task is given a halt flag, an array of one bool, and should return soon after that is set. It is set once
    `give_up()` is true or, with `race`, once any task has finished. The result of a task that had not started by then
    is None.
    """
    halt = np.zeros(1, np.bool_)
    with ThreadPoolExecutor(threads) as pool:
        futures = [pool.submit(lambda task: None if halt[0] else task(halt), task) for task in tasks]
        try:
            running = set(futures)
            while running and not give_up():
                done, running = wait(running, _POLL_S, FIRST_COMPLETED)
                if done and race:
                    break
        finally:
            halt[0] = True
    return [future.result() for future in futures]
