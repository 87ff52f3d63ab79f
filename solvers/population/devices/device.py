"""What `ga` and `aco` need of the processor that runs their tasks: the CPU's cores, or a GPU.

A *task* makes or scores one *stretch* of time of one packing, and the tasks of a generation are independent. Packings
stay in the device's memory between generations.

A *gene* is one segment's mode, window and *host*, the nodes that it shares. The kernel `evaluate` scores packings in
`parents`, and `improve` writes changed ones into `children`.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from pulseplan.solvers.kernels.core.records import Array
from pulseplan.solvers.kernels.packing.layout import GENE, OPTIONS, OUTCOME, Model

Kernel = Literal["evaluate", "improve"]
Packings = Any  # [row, segment] GENE, in a device's memory
MOST_POPULATION_BYTES = 4e9
BYTES_PER_GENE = 2 * GENE.itemsize + 4  # a segment's gene in a parent and in a child, and its index in a workspace
NOT_RUN = 2**62  # in place of an outcome's `missing_penalty`: the task was not started
# An ant makes two decisions for a segment, its start and its place, and each has OPTIONS options.
NO_AVERSION = np.zeros((0, 2, OPTIONS), np.int32)  # for tasks of `ga`, which has no pheromone


class Launch(NamedTuple):
    """Tasks to run together, with the arrays that they read and write."""

    tasks: Array  # TASK: each has its slots (`start` to `end`) and its range of `candidates`
    candidates: Array  # for each stretch, the segments that can lie in it
    sought: Array  # [segment]: if it is missing, it belongs to the stretch that holds this slot
    counted_at: Array  # [segment]: it is scored in the stretch that holds this slot
    aversion: Array  # [segment, decision, option]: the cost that ants add for a lack of pheromone
    parents: Packings
    children: Packings

    def workspace_sizes(self, model: Model) -> tuple[int, int, int]:
        """Return the most segments, shared hosts and slots that any task needs room for."""
        # The 1 is a spare position, into which a candidate is loaded before it is known to be in the stretch.
        members = int((self.tasks["end_candidate"] - self.tasks["first_candidate"]).max()) + 1
        hosts = int((model.modes["first_host"] + model.modes["host_count"]).max())
        return members, hosts, int((self.tasks["end"] - self.tasks["start"]).max())

    def new_outcomes(self) -> Array:
        """Return the outcomes of tasks that have not run."""
        outcomes = np.zeros(len(self.tasks), OUTCOME)
        outcomes["missing_penalty"] = NOT_RUN
        return outcomes


class Device(Protocol):
    """The CPU's cores or a GPU, holding one window model."""

    name: str  # "cpu", or the GPU's name
    concurrency: int  # how many tasks it runs at once
    tasks_per_thread: int  # a generation should have this many times `concurrency` tasks
    most_rows: int  # how many packings a population may have in its memory

    def put(self, packings: Array) -> Packings:
        """Copy packings into the device's memory."""

    def get(self, packings: Packings, rows: Array) -> Array:
        """Copy these rows to main memory."""

    def copy(self, packings: Packings) -> Packings:
        """Copy packings within the device's memory."""

    def empty(self, rows: int) -> Packings:
        """Allocate packings without setting them."""

    def update(self, name: str, entries: slice) -> None:
        """Note that these entries of one of the model's arrays have changed."""

    def run(self, kernel: Kernel, launch: Launch, give_up: Callable[[], bool]) -> Array:
        """Run the tasks, cutting them short once `give_up()` is true, and return their OUTCOME records."""
