"""Detecting a GPU, and deciding whether to use it."""

from functools import cache
from importlib.util import find_spec

from pulseplan.models.errors import InputError
from pulseplan.solvers.compiled.instance import Instance
from pulseplan.solvers.devices.device import Device
from pulseplan.solvers.interface import ProgressCallback, Stop
from pulseplan.solvers.runtime import first_run

DEVICES = ("auto", "cpu", "gpu")
GPU_POPULATION = 16_384  # if memory allows
# A GPU thread is far slower than a core, so a GPU pays only with many genomes and time for many generations.
_LEAST_WIDTH, _LEAST_TIME_S = 1024, 30.0


@cache
def why_no_gpu() -> str | None:
    """Return the reason why no GPU can be used, or None if one can."""
    if not (find_spec("cupy") and find_spec("numba_cuda")):
        return "CuPy and numba-cuda are not both installed"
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
            "(pip install 'pulseplan[gpu]'), or use the device cpu"
        )


def may_use_gpu(device: str, stop: Stop) -> bool:
    """Return whether to try the GPU under this device option.

    `auto` does so only if there is a GPU and enough time. It never does under a budget of iterations, which must give
    the same schedule on every machine.
    """
    if device == "auto":
        return stop.iterations is None and stop.remaining_s >= _LEAST_TIME_S and why_no_gpu() is None
    return device == "gpu"


def open_gpu(instance: Instance, device: str, genomes: int, stop: Stop, progress: ProgressCallback) -> Device | None:
    """Set up the GPU to decode up to `genomes` genomes at once, compiling its code if necessary.

    Returns None after Ctrl-C. For `auto` it also returns None if the code is not compiled yet, or if too few genomes
    would be decoded at once for the GPU to pay.
    """
    require_gpu()
    from pulseplan.solvers.devices.cupy_memory import CupyMemory
    from pulseplan.solvers.devices.gpu import Gpu

    first_run.start_compiling([first_run.GPU], 1)
    if device == "auto" and (genomes < _LEAST_WIDTH or not first_run.is_ready(first_run.GPU)):
        return None
    if not first_run.wait_for(first_run.GPU, stop, progress):
        return None
    gpu = Gpu(instance, CupyMemory(), genomes)
    return gpu if device == "gpu" or gpu.width >= _LEAST_WIDTH else None
