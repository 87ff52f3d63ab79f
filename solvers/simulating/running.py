"""Simulating many runs of a scenario in parallel.

A *scenario* is a plan with its controller and the errors to draw, and a *run* is one draw of them. The runs of a batch
advance in lockstep, so that one call of the learned policy decides for all of them: it reads their observations from
`tokens`, and writes each one's next clock and pulse length to `order`. `states` is what the simulator knows of the
runs, and `memories` what their controllers know. Every array of both has the run as its first axis.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from pulseplan.models.control.layout import Array, Memory
from pulseplan.models.control.policy import Policy
from pulseplan.models.simulation.drawing import Seed, new_runs
from pulseplan.models.simulation.figures import Figures, figures_of
from pulseplan.models.simulation.scenario import Scenario
from pulseplan.models.simulation.stepping.layout import State
from pulseplan.solvers.runtime.threads import run_on_threads
from pulseplan.solvers.simulating.compiled import advance

_BATCH_BYTES = 2**28  # the most memory for one batch
_PLAIN_BATCH, _LEARNED_BATCH = 4, 50  # the most runs in a batch, without and with a learned policy


def run_to_the_end(scenario: Scenario, states: State, memories: Memory, policy: Policy | None, halt: Array) -> None:
    """Advance a batch of runs in place until all have ended, or until `halt[0]` is set.

    Under the learned controller the simulator pauses at each decision, which `policy` then makes.
    """
    while True:
        advance(scenario.world, scenario.config, states, memories, halt)
        if halt[0]:
            return
        # `states.run` is [run, 1]: each run has one record. A run that paused without ending waits for a decision.
        is_asking = ~states.run["is_over"][:, 0]
        if not is_asking.any():
            return
        assert policy
        states.order[is_asking] = policy.choose(states.tokens[is_asking])


def simulate_runs(
    scenario: Scenario,
    seeds: Sequence[Seed],
    policy: Policy | None,
    threads: int,
    give_up: Callable[[], bool] = lambda: False,
    count_done: Callable[[int], None] = lambda _: None,
) -> Figures | None:
    """Simulate one run for each seed, and return their figures in the order of the seeds.

    If `give_up()` becomes true, only the batches before the first unfinished one count, and the result is None if there
    are none. `count_done` is called with the size of each batch as it ends.
    """
    run_bytes = sum(array.nbytes for arrays in new_runs(scenario, seeds[:1]) for array in arrays)
    runs_that_fit = max(_BATCH_BYTES // run_bytes, 1)
    size = min(_LEARNED_BATCH if policy else _PLAIN_BATCH, runs_that_fit, math.ceil(len(seeds) / threads))

    def run_batch(batch_seeds: Sequence[Seed], halt: Array) -> Figures | None:
        states, memories = new_runs(scenario, batch_seeds)
        run_to_the_end(scenario, states, memories, policy, halt)
        count_done(len(batch_seeds))
        return figures_of(scenario, states) if states.run["is_over"].all() else None

    tasks = [partial(run_batch, seeds[first : first + size]) for first in range(0, len(seeds), size)]
    with threadpool_limits(1):  # the policy's matrices are too small to share out
        outcomes = run_on_threads(tasks, threads, give_up)
    ended: list[Figures] = []
    for outcome in outcomes:
        if outcome is None:
            break
        ended.append(outcome)
    if not ended:
        return None
    # `Figures` is a table with a row for each run, followed by arrays of [run, job].
    tables, *arrays = zip(*ended, strict=True)
    return Figures(pd.concat(tables, ignore_index=True).rename_axis("run"), *map(np.concatenate, arrays))
