"""Many runs of a scenario. Those of a batch go in step, so that the learned policy answers them all at once."""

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
from pulseplan.solvers.runtime.threads import run_together
from pulseplan.solvers.simulating.compiled import advance

_BATCH_BYTES = 2**28
_PLAIN_BATCH, _LEARNED_BATCH = 4, 50


def run_to_the_end(scenario: Scenario, states: State, memories: Memory, policy: Policy | None, halt: Array) -> None:
    while True:
        advance(scenario.world, scenario.config, states, memories, halt)
        if halt[0] or not (is_asking := ~states.run["is_over"][:, 0]).any():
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
    """Of the first seeds' runs, as many as ended before it had to give up. None if none did."""
    run_bytes = sum(array.nbytes for arrays in new_runs(scenario, seeds[:1]) for array in arrays)
    size = min(_LEARNED_BATCH if policy else _PLAIN_BATCH, max(_BATCH_BYTES // run_bytes, 1), -(-len(seeds) // threads))

    def run_batch(own: Sequence[Seed], halt: Array) -> Figures | None:
        states, memories = new_runs(scenario, own)
        run_to_the_end(scenario, states, memories, policy, halt)
        count_done(len(own))
        return figures_of(scenario, states) if states.run["is_over"].all() else None

    tasks = [partial(run_batch, seeds[first : first + size]) for first in range(0, len(seeds), size)]
    with threadpool_limits(1):  # the policy's matrices are too small to share out
        outcomes = [*run_together(tasks, threads, give_up), None]
    ended = list(filter(None, outcomes[: [each is None for each in outcomes].index(True)]))
    if not ended:
        return None
    tables, *arrays = zip(*ended, strict=True)
    return Figures(pd.concat(tables, ignore_index=True).rename_axis("run"), *map(np.concatenate, arrays))
