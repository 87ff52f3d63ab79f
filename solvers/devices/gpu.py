"""A GPU as a device for populations."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from pulseplan.models.errors import InputError
from pulseplan.solvers.compiled.instance import Instance
from pulseplan.solvers.compiled.layout import Array, Problem
from pulseplan.solvers.compiled.population import Population
from pulseplan.solvers.devices import cuda_kernels
from pulseplan.solvers.devices.cpu import new_workspace
from pulseplan.solvers.devices.device import row_bytes

if TYPE_CHECKING:
    from pulseplan.solvers.devices.cupy_memory import CupyMemory

_USABLE_SHARE = 0.8  # of the free memory
_WARP, _WARPS_PER_PROCESSOR = 32, 8  # the decoder takes all the registers that a thread can have
_BLOCK = 128  # threads in a block, for steps other than decoding


class Gpu:
    """A `Device` that gives each genome a CUDA thread and a workspace, with as many workspaces as memory holds."""

    def __init__(self, instance: Instance, memory: "CupyMemory", genomes: int) -> None:
        """Copy the problem to the GPU, and allocate workspaces for decoding at most `genomes` genomes at once."""
        self.instance, self._memory = instance, memory
        workspace = new_workspace(instance)
        self.problem: Problem = self._put_all(instance.problem)
        self._blank = self._put_all(workspace.profile)
        each_bytes = _bytes_of(workspace) + 2 * row_bytes(instance.problem)
        self.width = min(genomes, int(_USABLE_SHARE * memory.free_bytes()) // each_bytes)
        if self.width == 0:
            raise InputError(f"the GPU lacks the {each_bytes / 1e9:.2g} GB that one schedule needs; use the device cpu")
        self._workspaces = self._put_all(workspace, (self.width,))
        # The threads of a warp take turns wherever their genomes differ, so they are spread over all the warps.
        self.threads_per_block = min(math.ceil(self.width / (memory.processors * _WARPS_PER_PROCESSOR)), _WARP)

    def put(self, array: Array) -> Any:
        return self._memory.put(array)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        return self._memory.zeros(shape, dtype)

    def get(self, array: Array) -> Array:
        return self._memory.get(array)

    def run(self, step: Any, items: int, *arguments: object) -> None:
        self._launch(cuda_kernels.kernel_for(step), items, min(items, _BLOCK), arguments)

    def decode(self, population: Population, give_up: Callable[[], bool]) -> None:
        halt = self.zeros((1,), np.bool_)
        arguments = (self.problem, self._blank, self._workspaces, population, halt)
        self._launch(cuda_kernels.DECODE, self.width, self.threads_per_block, *arguments)
        self._memory.wait(halt, give_up)

    def _launch(self, kernel: Any, threads: int, threads_per_block: int, *arguments: object) -> None:
        with cuda_kernels.rounding_as_the_cpu():  # the first launch compiles
            kernel[math.ceil(threads / threads_per_block), threads_per_block](*arguments)

    def _put_all(self, value: Any, copies: tuple[int, ...] = ()) -> Any:
        """Copy every array in a nest of named tuples to the GPU."""
        if isinstance(value, tuple):
            return type(value)(*(self._put_all(field, copies) for field in value))
        return self._memory.put(value, copies) if isinstance(value, np.ndarray) else value


def _bytes_of(value: Any) -> int:
    return sum(map(_bytes_of, value)) if isinstance(value, tuple) else int(value.nbytes)
