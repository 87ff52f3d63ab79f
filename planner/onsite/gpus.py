"""Finding a job's own GPUs on a node, and reading their figures through NVML or nvidia-smi."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .system import RefusedError, run

_UUID = re.compile(r"GPU-[0-9a-zA-Z-]+")
_QUERY_TIMEOUT_S = 10.0
# By nvidia-smi's name for it: how NVML reads a figure.
_NVML_READERS: dict[str, Callable[[Any, Any], object]] = {
    "uuid": lambda nvml, gpu: nvml.nvmlDeviceGetUUID(gpu),
    "clocks.sm": lambda nvml, gpu: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM),
    "temperature.gpu": lambda nvml, gpu: nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU),
    "power.draw": lambda nvml, gpu: nvml.nvmlDeviceGetPowerUsage(gpu) / 1000,
}


def own_gpus(gpus_option: str | None, planned_count: int = 0, *, takes_whole_node: bool = False) -> list[str]:
    """Return the job's GPUs, by UUID where that can be had.

    `gpus_option` is the comma-separated list from `--gpus`, which overrides the environment. `planned_count` is how
    many GPUs the plan has on this node, or 0 for any number. More are accepted only from `--gpus`, or on a whole node.

    Inside a job's cgroup the GPUs are numbered from 0. A command that leaves the cgroup, as sudo may, would take those
    numbers for the GPUs of another job. A UUID means the same everywhere.
    """
    text = gpus_option or os.environ.get("CUDA_VISIBLE_DEVICES") or _unlisted_gpus(planned_count, takes_whole_node)
    gpus = [gpu.strip() for gpu in text.split(",")]
    if not all(gpu.isdecimal() or _UUID.fullmatch(gpu) for gpu in gpus):
        raise RefusedError(f"{text!r} does not name whole GPUs, so none is touched; set CUDA_VISIBLE_DEVICES or --gpus")
    has_too_many = 0 < planned_count < len(gpus) and not takes_whole_node and not gpus_option
    if len(gpus) < planned_count or has_too_many:
        raise RefusedError(f"the plan has {planned_count} GPU(s) here, but the job has {text}, so none is touched")
    with suppress(RefusedError):
        uuids = query(gpus, "uuid")
        if all(map(_UUID.fullmatch, uuids)):
            return uuids
    return gpus


def _unlisted_gpus(planned_count: int, takes_whole_node: bool) -> str:
    """Work out a PBS job's GPUs when the environment does not list them. Returns "" outside PBS.

    Without its cgroups hook, OpenPBS does not say which GPUs are a job's. They are known if the job can see no others,
    or takes the whole node.
    """
    if "PBS_JOBID" not in os.environ or not planned_count:
        return ""
    with suppress(RefusedError):
        visible = _from_nvidia_smi([], "uuid")
        if len(visible) == planned_count or (visible and takes_whole_node):
            return ",".join(visible)
    if not takes_whole_node:
        raise RefusedError(
            "PBS has not said which of this node's GPUs are the job's, so none is touched; have the devices of its "
            "cgroups hook enabled, or give the job all of a node's GPUs"
        )
    return ",".join(map(str, range(planned_count)))


def query(gpus: list[str], figure: str) -> list[str]:
    """Read one figure of each GPU as text, through NVML or else nvidia-smi. Neither way needs root."""
    values: list[object] = []
    try:
        with_nvml(gpus, lambda nvml, gpu: values.append(_NVML_READERS[figure](nvml, gpu)))
    except (RefusedError, AttributeError):  # the second is from bindings that lack the call
        return _from_nvidia_smi(gpus, figure)
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values]


def query_numbers(gpus: list[str], figure: str) -> list[float]:
    """Read one numeric figure of each GPU. `figure` is nvidia-smi's name for it."""
    texts = query(gpus, figure)
    if not all(re.fullmatch(r"-?\d+(\.\d*)?", text) for text in texts):
        raise RefusedError(f"the GPUs give {', '.join(texts)} for {figure}")
    return [float(text) for text in texts]


def _from_nvidia_smi(gpus: list[str], figure: str) -> list[str]:
    chosen = [f"--id={','.join(gpus)}"] if gpus else []
    command = ["nvidia-smi", *chosen, f"--query-gpu={figure}", "--format=csv,noheader,nounits"]
    if not (lines := [line.strip() for line in run(command, timeout_s=_QUERY_TIMEOUT_S).splitlines() if line.strip()]):
        raise RefusedError(f"nvidia-smi gives no {figure}")
    if figure == "uuid" and gpus and len(lines) != len(gpus):
        raise RefusedError("nvidia-smi does not list each GPU once")
    return lines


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

    for_each(gpus, for_gpu)


def for_each(gpus: list[str], action: Callable[[str], object]) -> None:
    """Call `action` for every GPU, even if it is refused for some, and then raise the first refusal."""
    errors = []
    for gpu in gpus:
        try:
            action(gpu)
        except RefusedError as error:
            errors.append(error)
    if errors:
        raise errors[0]
