"""Running the tasks of a generation of `ga` or `aco` on a GPU, one warp for each.

A *task* makes or scores one stretch of time of one packing. This module lays out the memory and the kernels' arguments
as bytes. A `Runtime` does the rest, so that tests can put an emulator in the GPU's place.

A packing is a row with one *gene* for each segment: its mode, window and shared host. A `Launch` is the tasks with the
arrays that they read and write, and `most_rows` is the most packings that a population may have.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from pulseplan.solvers.kernels.core.records import Array
from pulseplan.solvers.kernels.packing.layout import GENE, MEMBER, OUTCOME, Model
from pulseplan.solvers.population.devices.device import BYTES_PER_GENE, MOST_POPULATION_BYTES, Kernel, Launch, Packings

Buffer = Any  # bytes in the GPU's memory, which can be sliced
# The largest shares of the memory left free by the model that the population and the warps' workspaces may take.
_POPULATION_SHARE, _WORKSPACE_SHARE = 0.5, 0.3
_INT_BYTES = 4


class Runtime(Protocol):
    """A GPU's memory and kernels."""

    name: str
    warps: int  # how many warps the GPU runs at once

    def free_bytes(self) -> int:
        """Return how much memory can still be allocated."""

    def release_unused(self) -> None:
        """Give the memory of dropped buffers back to the driver."""

    def allocate(self, size: int) -> Buffer:
        """Allocate `size` bytes, without setting them. Raises MemoryError if there is no room."""

    def write(self, buffer: Buffer, content: Array) -> None:
        """Copy bytes from main memory."""

    def read(self, buffer: Buffer) -> Array:
        """Copy bytes to main memory."""

    def copy(self, target: Buffer, source: Buffer) -> None:
        """Copy bytes within the GPU."""

    def launch(self, kernel: str, warps: int, arguments: Sequence[Buffer | int], give_up: Callable[[], bool]) -> None:
        """Run a kernel and wait for it. The last of its `arguments` is a flag, which is set if `give_up()` is true."""


class Gpu:
    """A `Device` on a GPU. When memory is short it admits a smaller population, and runs fewer tasks at once."""

    # A generation should have this many times `concurrency` tasks, so one for each warp. A warp is slow, so the time
    # for a second task is better spent on another generation.
    tasks_per_thread = 1

    def __init__(self, model: Model, runtime: Runtime) -> None:
        self._model = model
        self._runtime = runtime
        self.name = runtime.name
        self.concurrency = runtime.warps
        # Every field of the model is an array, except for the number `unit_cost`, which kernels get by value.
        self._arrays = {name: self._upload(getattr(model, name)) for name in model._fields if name != "unit_cost"}
        self._row_bytes = len(model.segments) * GENE.itemsize
        free_bytes = runtime.free_bytes()
        population_bytes = min(_POPULATION_SHARE * free_bytes, MOST_POPULATION_BYTES)
        # BYTES_PER_GENE covers a segment's gene in a parent and in a child, and its entry in `positions` (see `run`).
        self.most_rows = int(population_bytes / (BYTES_PER_GENE * len(model.segments)))
        self._most_workspace_bytes = int(_WORKSPACE_SHARE * free_bytes)
        self._workspace = runtime.allocate(0)

    def put(self, packings: Array) -> Packings:
        """Copy packings into the GPU's memory."""
        return self._upload(packings)

    def get(self, packings: Packings, rows: Array) -> Array:
        """Copy these rows to main memory."""
        size = self._row_bytes
        contents = [self._runtime.read(packings[row * size : (row + 1) * size]) for row in rows.tolist()]
        return np.stack(contents).view(GENE)

    def copy(self, packings: Packings) -> Packings:
        """Copy packings within the GPU's memory."""
        copied = self._runtime.allocate(len(packings))
        self._runtime.copy(copied, packings)
        return copied

    def empty(self, rows: int) -> Packings:
        """Allocate `rows` packings, without setting them."""
        return self._runtime.allocate(rows * self._row_bytes)

    def update(self, name: str, entries: slice) -> None:
        """Send the GPU these entries of one of the model's arrays, which have changed."""
        array = getattr(self._model, name)
        part = self._arrays[name][entries.start * array.itemsize : entries.stop * array.itemsize]
        self._runtime.write(part, array[entries].view(np.uint8))

    def run(self, kernel: Kernel, launch: Launch, give_up: Callable[[], bool]) -> Array:
        """Run the kernel of this name on every task, until `give_up()` is true, and return their outcomes."""
        model, runtime = self._model, self._runtime
        members, hosts, slots = launch.workspace_sizes(model)
        # A task's *members* are the segments inside its stretch, and these sizes are the most that any task needs.
        # A warp's workspace has three parts: a record for each member; each member's penalty, which is what it counts
        # while it is left out; and a row of slots for each host and for each row of `model.capacity` (a pool, a power
        # cap, a storage or a link).
        rows = len(model.capacity) + hosts
        part_bytes = np.array([MEMBER.itemsize * members, _INT_BYTES * members, _INT_BYTES * rows * slots])
        warps = int(
            np.clip(self._most_workspace_bytes // part_bytes.sum(), 1, min(self.concurrency, len(launch.tasks)))
        )
        outcomes = self._upload(launch.new_outcomes())
        # `candidates` lists the segments that can lie in each stretch. `sought` and `counted_at` give each segment a
        # slot: the stretch that holds the first tries to place it if it is missing, and the one that holds the second
        # scores it. `aversion` is the cost that the ants of `aco` add to choices with little pheromone.
        input_arrays = (launch.tasks, launch.candidates, launch.sought, launch.counted_at, launch.aversion)
        # One integer for each gene of the children, where the kernels note its index in their workspace.
        positions = runtime.allocate(len(launch.children) // GENE.itemsize * _INT_BYTES)
        batch = [*map(self._upload, input_arrays), launch.parents, launch.children, positions, outcomes]
        workspace = self._workspace_parts(warps * part_bytes)
        sizes = [
            len(launch.tasks),
            len(model.segments),
            model.capacity.shape[1],  # the slots of the horizon
            len(model.capacity),
            hosts,
            members,
            slots,
        ]
        # The counter from which warps take their tasks, and the flag that stops them.
        next_task, halt = (self._upload(np.zeros(1, np.int32)) for _ in range(2))
        # In the order of `Arguments` in kernels/packing/cuda/layout.cuh.
        arguments = [*self._arrays.values(), model.unit_cost, *batch, *workspace, *sizes, next_task, halt]
        runtime.launch(kernel, warps, arguments, give_up)
        return runtime.read(outcomes).view(OUTCOME)

    def _upload(self, array: Array) -> Buffer:
        buffer = self._runtime.allocate(array.nbytes)
        self._runtime.write(buffer, np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        return buffer

    def _workspace_parts(self, sizes: Array) -> list[Buffer]:
        """Cut parts of these sizes from one buffer, which is kept between launches and grows as needed."""
        ends = sizes.cumsum().tolist()
        if len(self._workspace) < ends[-1]:
            # The old buffer is freed first, so that there need not be room for both.
            self._workspace = self._runtime.allocate(0)
            self._runtime.release_unused()
            self._workspace = self._runtime.allocate(ends[-1])
        return [self._workspace[start:end] for start, end in zip([0, *ends[:-1]], ends, strict=True)]
