"""A second process that plans in hindsight, while the first makes the online run."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from pulseplan.backtesting.hindsight import SOLVER, Hindsight, plan_in_hindsight
from pulseplan.backtesting.history import History
from pulseplan.solvers.runtime import first_run
from pulseplan.solvers.runtime.interface import Progress, ProgressCallback
from pulseplan.solvers.runtime.processes import start_module
from pulseplan.solvers.runtime.threads import default_threads

_LEAST_JOBS = 200  # fewer are planned in about the time that a process takes to start


@contextmanager
def hindsight_meanwhile(
    history: History, iterations: int | None, seed: int, progress: ProgressCallback
) -> Iterator[Callable[[], Hindsight]]:
    """Start the worker, and yield a function that waits for its plan.

    Where a worker would not help, or fails, that function plans in this process, and so raises any error here.
    """
    plan_here = partial(plan_in_hindsight, history, iterations, seed, progress)
    # On a first run the worker would compile for minutes, and nobody would see the notice that says so.
    is_compiled = all(map(first_run.is_ready, SOLVER.stages))
    first_run.start_compiling(SOLVER.stages, default_threads())
    if len(history.campaign.jobs) < _LEAST_JOBS or default_threads() < 2 or not is_compiled:
        yield plan_here
        return
    with start_module(__name__, pipes=subprocess.PIPE) as process:

        def wait() -> Hindsight:
            progress(Progress("the plan in hindsight"))
            answer, _ = process.communicate()
            return plan_here() if process.returncode else pickle.loads(answer)

        try:
            assert process.stdin is not None
            with suppress(BrokenPipeError):
                process.stdin.write(pickle.dumps((history, iterations, seed)))
                process.stdin.flush()
            yield wait
        finally:
            process.kill()


if __name__ == "__main__":
    sys.stdout.buffer.write(pickle.dumps(plan_in_hindsight(*pickle.load(sys.stdin.buffer))))
    sys.stdout.flush()
    os._exit(0)  # without freeing every object first
