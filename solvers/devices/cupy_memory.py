"""Allocating and copying GPU memory with CuPy."""

import math
import time
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
from numba import cuda
from numpy.typing import DTypeLike

from pulseplan.solvers.compiled.layout import Array

_POLL_S = 0.001


class CupyMemory:
    """The memory of the current GPU.

    CuPy has no record arrays, so it holds each array as plain bytes, and kernels are given a typed view of them.
    """

    def __init__(self) -> None:
        figures = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)
        self.name: str = figures["name"].decode()
        self.processors: int = figures["multiProcessorCount"]
        cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS = False

    def free_bytes(self) -> int:
        """Release CuPy's cached blocks, and return the GPU's free memory."""
        cupy.get_default_memory_pool().free_all_blocks()
        return int(cupy.cuda.Device().mem_info[0])

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        """Allocate a zeroed array on the GPU, and return its typed view."""
        buffer = cupy.zeros(max(math.prod(shape) * np.dtype(dtype).itemsize, 1), np.uint8)
        interface = {"shape": shape, "typestr": np.dtype(dtype), "data": (buffer.data.ptr, False), "version": 3}
        view = cuda.from_cuda_array_interface(interface, owner=buffer)
        view.cupy_bytes = buffer
        return view

    def put(self, array: Array, copies: tuple[int, ...] = ()) -> Any:
        """Copy an array to the GPU. With `copies`, it is repeated along leading axes of that shape."""
        view = self.zeros((*copies, *array.shape), array.dtype)
        if array.size:
            view.cupy_bytes.reshape(-1, array.nbytes)[:] = cupy.asarray(np.frombuffer(array.tobytes(), np.uint8))
        return view

    def get(self, view: Any) -> Array:
        """Copy an array from the GPU to the host."""
        return np.ndarray(view.shape, view.dtype, cupy.asnumpy(view.cupy_bytes))

    def wait(self, halt: Any, give_up: Callable[[], bool]) -> None:
        """Wait for the running kernel to end, and set its `halt` flag if `give_up()` becomes true first.

        The flag is written from a separate stream, so that the write does not queue behind the kernel.
        """
        try:
            while not cupy.cuda.Stream.null.done and not give_up():
                time.sleep(_POLL_S)
        finally:
            if not cupy.cuda.Stream.null.done:
                aside = cupy.cuda.Stream(non_blocking=True)
                halt.cupy_bytes.set(np.ones(1, np.uint8), stream=aside)
                aside.synchronize()
            cupy.cuda.Stream.null.synchronize()
