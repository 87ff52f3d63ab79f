"""What `ga` and `aco` need of the processor that runs their tasks: the CPU's cores, or a GPU.

`ga` is the genetic algorithm and `aco` the ant colony. Both search a *window model*, `Model`: the windows open to each
segment, their costs and the capacities, all in whole numbers. A *gene* is one segment's mode, window and *host*, the
nodes that it shares. A packing is a row of genes, one for each segment. A segment without a mode is *missing*.

Each generation works on disjoint ranges of slots, called *stretches*. A *task* makes or scores one stretch of one
packing, and moves only segments that lie wholly inside it, so the tasks of a generation are independent.

The kernel `evaluate` scores packings in `parents`, and `improve` writes changed ones into `children`. Packings stay in
the device's memory between generations.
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
# An ant makes two decisions for a segment, its start and its place (mode and host), each cut into OPTIONS bins.
NO_AVERSION = np.zeros((0, 2, OPTIONS), np.int32)  # for tasks of `ga`, which has no pheromone


class Launch(NamedTuple):
    """Tasks to run together, with the arrays that they read and write."""

    tasks: Array  # TASK: each has its slots (`start` to `end`) and its range of `candidates`
    candidates: Array  # for each stretch, the segments that can lie in it
    # [segment]: a slot drawn at random. A missing segment has no window to put it in a stretch, so it is left to the
    # tasks whose stretch holds this slot.
    sought: Array
    # [segment]: `evaluate` scores it in the stretch that holds this slot. The slot is the same for every packing,
    # wherever that puts the segment, so that their scores for a stretch cover the same segments.
    counted_at: Array
    aversion: Array  # [segment, decision, option]: the cost that ants add for a lack of pheromone
    parents: Packings
    children: Packings

    def workspace_sizes(self, model: Model) -> tuple[int, int, int]:
        """Return the most segments, shared hosts and slots that any task needs room for."""
        # The 1 is a spare position, into which a candidate is loaded before it is known to be in the stretch.
        members = int((self.tasks["end_candidate"] - self.tasks["first_candidate"]).max()) + 1
        # Each mode may use `host_count` hosts, numbered from its `first_host`.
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
        """Note that these entries of the model's array `name` have changed, so that a GPU can refresh its copy."""

    def run(self, kernel: Kernel, launch: Launch, give_up: Callable[[], bool]) -> Array:
        """Run the tasks, cutting them short once `give_up()` is true, and return their OUTCOME records.

        An outcome has the penalty for missing segments, and the cost. From `evaluate` they are the parent's own, and
        from `improve` they are the child's less those of the parent that it started from.
        """
