"""Detecting a GPU for `ga` and `aco`, deciding whether to use it, and setting it up.

`stop` is the search's stopping rule: `remaining_s` is the time left, `iterations` the budget of generations or None,
and `interrupted` tells of Ctrl-C. A GPU's `most_rows` is the most packings that a population may have in its memory.
"""

import threading
from concurrent.futures import Future, wait
from functools import cache
from importlib.util import find_spec

from pulseplan.models.errors import InputError
from pulseplan.solvers.kernels.packing.layout import Model
from pulseplan.solvers.population.devices.gpu import Gpu, Runtime
from pulseplan.solvers.runtime import clock
from pulseplan.solvers.runtime.interface import Stop

DEVICES = ("auto", "cpu", "gpu")
_LEAST_SEGMENTS = 50  # with fewer, the CPU finds the best packing before a GPU has started
_LEAST_TIME_S = 3.0  # starting a GPU takes about a second
_POLL_S = 0.05


@cache
def why_no_gpu() -> str | None:
    """Return the reason why no GPU can be used, or None if one can."""
    if not find_spec("cupy"):
        return "CuPy is not installed"
    try:
        import cupy

        return None if cupy.cuda.runtime.getDeviceCount() else "CUDA finds no GPU"
    except (ImportError, OSError, RuntimeError) as error:
        return f"CUDA finds no GPU ({error})"


def require_gpu() -> None:
    """Raise InputError unless a GPU can be used."""
    if reason := why_no_gpu():
        raise InputError(
            f"the device is gpu, but {reason}; it needs an NVIDIA GPU and the gpu extra "
            "(in a clone: pip install '.[gpu]'), or use the device cpu"
        )


def why_gpu_would_not_pay(segments: int, stop: Stop) -> str | None:
    """Return the reason why the device `auto` leaves a GPU alone, or None if it would use one."""
    if stop.iterations is not None:
        return "a budget of iterations must give the same plan on every machine"
    if segments < _LEAST_SEGMENTS:
        return f"it does not pay for fewer than {_LEAST_SEGMENTS} jobs"
    if stop.remaining_s < _LEAST_TIME_S:
        return f"it does not pay for a search of less than {_LEAST_TIME_S:g} s"
    return None


def open_gpu(model: Model, stop: Stop) -> Gpu | None:
    """Put a model on the GPU. Returns None if Ctrl-C comes while the kernels compile.

    Raises:
        InputError: If there is no GPU, or it has too little memory.
    """
    require_gpu()
    if (runtime := _new_runtime(stop)) is None:
        return None
    try:
        gpu = Gpu(model, runtime)
    except MemoryError:
        gpu = None
    if gpu is None or gpu.most_rows < 2:
        raise InputError(
            f"{runtime.name} has too little free memory for this campaign; free some, or use the device cpu"
        )
    return gpu


def _new_runtime(stop: Stop) -> Runtime | None:
    """Start the GPU, and compile its kernels with the time limit on hold, in a thread that Ctrl-C need not wait for."""
    from pulseplan.solvers.population.devices.cuda import Cuda

    runtime = Cuda()
    compiled = Future[None]()

    def compile_kernels() -> None:
        try:
            runtime.compile()
            compiled.set_result(None)
        except Exception as error:
            compiled.set_exception(error)

    with clock.paused():
        threading.Thread(target=compile_kernels, daemon=True).start()
        while not wait([compiled], _POLL_S).done:
            if stop.interrupted:
                return None
    compiled.result()
    return runtime
