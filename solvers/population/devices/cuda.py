"""The current GPU through CuPy: its memory, the compiled kernels, and launching them. Only this module uses CuPy."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np

from pulseplan.solvers.kernels.core.records import Array
from pulseplan.solvers.kernels.packing.layout import LANES
from pulseplan.solvers.population.devices.cuda_source import cuda_source

_POLL_S = 0.0002


class Cuda:
    """A GPU's memory and kernels, usable once `compile` has been called. Its memory is freed with it."""

    def __init__(self) -> None:
        self._device = cupy.cuda.Device()
        self._figures = cupy.cuda.runtime.getDeviceProperties(self._device.id)
        self._pool = cupy.cuda.MemoryPool()  # our own, so that a user's other CuPy arrays are left alone
        self._aside = cupy.cuda.Stream(non_blocking=True)  # sets the flag that halts a running kernel
        self._kernels: dict[str, Any] = {}
        self.name: str = self._figures["name"].decode()
        self.warps = 0  # how many warps the GPU runs at once, set by `compile`; each is a block of LANES threads

    def compile(self) -> None:
        """Compile the kernels, or load them from CuPy's cache. Any thread may call this."""
        self._device.use()
        try:
            module = cupy.RawModule(code=cuda_source(), options=("--std=c++17",))
            self._kernels = {name: module.get_function(name) for name in ("evaluate", "improve")}
        except cupy.cuda.compiler.CompileException as error:
            raise RuntimeError(f"the kernels do not compile for {self.name}: {error}") from error
        function = self._kernels["improve"].kernel.ptr
        blocks = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(function, LANES, 0)
        self.warps = blocks * self._figures["multiProcessorCount"]

    def free_bytes(self) -> int:
        """Return how much memory can still be allocated."""
        return int(cupy.cuda.Device().mem_info[0] + self._pool.free_bytes())

    def release_unused(self) -> None:
        """Give the memory of dropped buffers back to the driver."""
        self._pool.free_all_blocks()

    def allocate(self, size: int) -> Any:
        """Allocate a buffer of `size` bytes, without setting them."""
        return cupy.ndarray(size, np.uint8, self._pool.malloc(max(size, 1)))

    def write(self, buffer: Any, content: Array) -> None:
        """Copy bytes from main memory into a buffer."""
        if content.size:
            buffer.set(content)

    def read(self, buffer: Any) -> Array:
        """Copy a buffer to main memory."""
        return np.asarray(buffer.get())

    def copy(self, target: Any, source: Any) -> None:
        """Copy one buffer into another."""
        target.data.copy_from_device(source.data, source.nbytes)

    def launch(self, kernel: str, warps: int, arguments: Sequence[Any], give_up: Callable[[], bool]) -> None:
        """Run a kernel and wait for it. The last of its `arguments` is a flag, which is set if `give_up()` is true.

        Each argument is an integer or a buffer. The flag is a buffer of four bytes, and tells the kernel to stop early.
        """
        # The kernels take one struct, with eight bytes for each number or pointer.
        words = np.array([each if isinstance(each, int) else each.data.ptr for each in arguments], np.int64)
        stream = cupy.cuda.get_current_stream()
        self._kernels[kernel]((warps,), (LANES,), (words.view([("words", np.int64, len(words))]),))
        try:
            while not stream.done and not give_up():
                time.sleep(_POLL_S)
        finally:
            if not stream.done:  # from another stream, or the write would wait for the kernel
                arguments[-1].set(np.ones(4, np.uint8), stream=self._aside)  # any non-zero value sets the 32-bit flag
                self._aside.synchronize()
            stream.synchronize()
