"""What a population search needs of the processor that runs its tasks."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from pulseplan.solvers.kernels.core.records import Array
from pulseplan.solvers.kernels.packing.layout import GENE, OPTIONS, OUTCOME, Model

Kernel = Literal["evaluate", "improve"]
Packings = Any  # [row, segment] GENE, in a device's memory
MOST_POPULATION_BYTES = 4e9
BYTES_PER_GENE = 2 * GENE.itemsize + 4  # in the parents, the children and the positions
NOT_RUN = 2**62  # the `missing` of a task that was not started
NO_AVERSION = np.zeros((0, 2, OPTIONS), np.int32)


class Launch(NamedTuple):
    """Tasks to run, with the arrays of `packing.layout.Batch` that the caller provides."""

    tasks: Array
    candidates: Array
    sought: Array
    counted_at: Array
    aversion: Array
    parents: Packings
    children: Packings

    def workspace_sizes(self, model: Model) -> tuple[int, int, int]:
        """Return the most members, hosts and slots of any task. One member more is loaded while they are gathered."""
        members = int((self.tasks["end_candidate"] - self.tasks["first_candidate"]).max()) + 1
        hosts = int((model.modes["first_host"] + model.modes["hosts"]).max())
        return members, hosts, int((self.tasks["end"] - self.tasks["start"]).max())

    def new_outcomes(self) -> Array:
        """Return the outcomes of tasks that have not run."""
        outcomes = np.zeros(len(self.tasks), OUTCOME)
        outcomes["missing"] = NOT_RUN
        return outcomes


class Device(Protocol):
    """The CPU's cores or a GPU, holding one window model."""

    name: str  # "cpu", or the GPU's name
    concurrency: int  # how many tasks it runs at once
    tasks_per_thread: int  # that a generation should have
    most_rows: int  # how many packings a population may have in its memory

    def put(self, packings: Array) -> Packings:
        """Copy packings into the device's memory."""

    def get(self, packings: Packings, rows: Array) -> Array:
        """Copy these rows to the host's memory."""

    def copy(self, packings: Packings) -> Packings:
        """Copy packings within the device's memory."""

    def empty(self, rows: int) -> Packings:
        """Allocate packings without setting them."""

    def update(self, name: str, entries: slice) -> None:
        """Note that these entries of one of the model's arrays have changed."""

    def run(self, kernel: Kernel, launch: Launch, give_up: Callable[[], bool]) -> Array:
        """Run the tasks, cutting them short once `give_up()` is true, and return their OUTCOME records."""
