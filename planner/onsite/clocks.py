"""Setting the clock of a job's own GPUs, by the site's commands or through NVML."""

from __future__ import annotations

import os
import re
import shlex
import socket
from collections.abc import Callable
from typing import Any

from .system import RefusedError, run

_GPU = re.compile(r"\d+|GPU-[0-9a-fA-F-]+")


def node_name() -> str:
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def own_gpus(given: str | None) -> list[str]:
    """CUDA_VISIBLE_DEVICES numbers them as NVML does inside the job, whether or not a cgroup hides the others."""
    text = given or os.environ.get("CUDA_VISIBLE_DEVICES", "")
    gpus = [gpu.strip() for gpu in text.split(",")]
    if not all(map(_GPU.fullmatch, gpus)):
        raise RefusedError(f"{text!r} does not name whole GPUs, so none is touched; set CUDA_VISIBLE_DEVICES or --gpus")
    return gpus


def check_commands(set_clock: str | None, reset_clock: str | None) -> None:
    if (set_clock is None) != (reset_clock is None):
        raise RefusedError("the commands that set and reset the clock go together; give both, or neither for NVML")
    for command in filter(None, (set_clock, reset_clock)):
        filled(command)
        names = set(re.findall(r"(?<!\$)\{(\w+)\}", command))
        wanted = {"clock_mhz"} if command is set_clock else set()
        if not names & {"gpus", "gpu"} or names - {"gpus", "gpu", "node"} != wanted:
            needs = "{gpus} or {gpu}" + " and {clock_mhz}" * len(wanted)
            raise RefusedError(f"the command {command!r} must hold {needs}, and besides those only {{node}}")


class Clocks:
    def __init__(self, gpus: list[str], set_clock: str | None, reset_clock: str | None) -> None:
        check_commands(set_clock, reset_clock)
        self.gpus, self._set_clock, self._reset_clock = gpus, set_clock, reset_clock

    def set(self, clock_mhz: float) -> None:
        if self._set_clock:
            self._run(self._set_clock.replace("{clock_mhz}", f"{clock_mhz:g}"))
        else:
            with_nvml(
                self.gpus, lambda nvml, gpu: nvml.nvmlDeviceSetGpuLockedClocks(gpu, round(clock_mhz), round(clock_mhz))
            )

    def reset(self) -> None:
        if self._reset_clock:
            self._run(self._reset_clock)
        else:
            with_nvml(self.gpus, lambda nvml, gpu: nvml.nvmlDeviceResetGpuLockedClocks(gpu))

    def _run(self, command: str) -> None:
        gpus = self.gpus if "{gpu}" in command else self.gpus[:1]
        _for_each(gpus, lambda gpu: run(filled(command, gpus=",".join(self.gpus), gpu=gpu)))


def filled(command: str, **values: str) -> list[str]:
    """A site's command as words, with these values and {node} in their places."""
    values = {"node": node_name(), **values}
    try:
        return [re.sub(r"\{(\w+)\}", lambda name: values.get(name[1], name[0]), word) for word in shlex.split(command)]
    except ValueError as error:
        raise RefusedError(f"the command {command!r} cannot be split into words: {error}") from None


def with_nvml(gpus: list[str], action: Callable[[Any, Any], object]) -> None:
    """Call `action(nvml, handle)` for each GPU."""
    try:
        import pynvml
    except ImportError:
        raise RefusedError("NVML needs nvidia-ml-py (the agent extra); install it, or give commands") from None

    def for_gpu(gpu: str) -> None:
        try:
            pynvml.nvmlInit()
            by_index = gpu.isdigit()
            handle = pynvml.nvmlDeviceGetHandleByIndex(int(gpu)) if by_index else pynvml.nvmlDeviceGetHandleByUUID(gpu)
            action(pynvml, handle)
        except pynvml.NVMLError as error:
            raise RefusedError(f"NVML refused for GPU {gpu}: {error}; without root, give commands") from None

    _for_each(gpus, for_gpu)


def _for_each(gpus: list[str], action: Callable[[str], object]) -> None:
    """One GPU's failure does not leave the others as they are."""
    errors = []
    for gpu in gpus:
        try:
            action(gpu)
        except RefusedError as error:
            errors.append(error)
    if errors:
        raise errors[0]
