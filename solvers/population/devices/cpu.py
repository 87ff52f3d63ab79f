"""Running the tasks of a generation of `ga` or `aco` on the CPU's cores.

A *task* makes or scores one stretch of time of one packing. The device's memory is main memory, so packings are plain
arrays.

A `Launch` is the tasks with the arrays that they read and write, and `most_rows` is the most packings that a population
may have. `halt[0]` is set for all threads once `give_up()` is true.
"""

from collections.abc import Callable

import numpy as np

from pulseplan.solvers.kernels.core.records import Array
from pulseplan.solvers.kernels.packing import offspring
from pulseplan.solvers.kernels.packing.layout import GENE, MEMBER, MOST_MOVED, MOVED, STATE, Batch, Model, Workspace
from pulseplan.solvers.population.devices.device import BYTES_PER_GENE, MOST_POPULATION_BYTES, Kernel, Launch, Packings
from pulseplan.solvers.runtime.threads import run_on_threads


class Cpu:
    """A `Device` that runs one task on each of `threads` threads."""

    name = "cpu"
    # A generation should have this many tasks for each thread, so that a long task leaves no thread waiting.
    tasks_per_thread = 2

    def __init__(self, model: Model, threads: int) -> None:
        self._model = model
        self.concurrency = threads
        self.most_rows = int(MOST_POPULATION_BYTES / (BYTES_PER_GENE * len(model.segments)))

    def put(self, packings: Array) -> Packings:
        """Return the device's own copy of these packings."""
        return packings.copy()

    def get(self, packings: Packings, rows: Array) -> Array:
        """Return these rows of the packings."""
        return np.asarray(packings[rows])

    def copy(self, packings: Packings) -> Packings:
        """Return a copy of the packings."""
        return packings.copy()

    def empty(self, rows: int) -> Packings:
        """Allocate `rows` packings."""
        return np.zeros((rows, len(self._model.segments)), GENE)

    def update(self, name: str, entries: slice) -> None:
        """Do nothing, since the kernels read the model's own arrays."""

    def run(self, kernel: Kernel, launch: Launch, give_up: Callable[[], bool]) -> Array:
        """Run the kernel of this name on every task, until `give_up()` is true, and return their outcomes."""
        model = self._model
        run_task = getattr(offspring, kernel)
        # A launch has a batch's leading fields. `positions` is working memory, by [child, segment].
        batch = Batch(*launch, positions=np.empty(launch.children.shape, np.int32), outcomes=launch.new_outcomes())
        sizes = launch.workspace_sizes(model)
        # All threads draw from this one iterator, so each task runs once.
        pending = iter(range(len(launch.tasks)))

        def work(halt: Array) -> None:
            workspace = _new_workspace(model, *sizes)
            for number in pending:  # one at a time, since some take far longer than others
                if not halt[0]:
                    run_task(model, batch, workspace, number, halt)

        run_on_threads([work] * min(self.concurrency, len(launch.tasks)), self.concurrency, give_up)
        return batch.outcomes


def _new_workspace(model: Model, members: int, hosts: int, slots: int) -> Workspace:
    """Allocate one thread's memory for tasks of up to `members` segments, `hosts` hosts and `slots` slots."""
    return Workspace(
        state=np.zeros(1, STATE),
        members=np.empty(members, MEMBER),
        penalties=np.empty(members, np.int32),
        free=np.empty((len(model.capacity), slots), np.int32),
        host_taken=np.empty((hosts, slots), np.int32),
        moved=np.zeros(MOST_MOVED, MOVED),
        before_move=np.zeros(MOST_MOVED, MEMBER),
        price_from=np.empty(slots + 1, np.int64),
        reach=np.empty(slots + 1, np.int32),
    )
