"""Setting the clock of a job's own GPUs, by the site's commands or through NVML."""

from __future__ import annotations

import os
import re
import shlex
import socket
import time

from .gpus import for_each, query_numbers, with_nvml
from .system import RefusedError, run

# nvidia-smi prints this and exits with 0. A command may also set persistence mode, whose lack does no harm.
_UNSUPPORTED = re.compile(r"^.*(?:clock|power).*(?:not supported|unsupported).*$", re.I | re.M)
_POWER_LIMIT = re.compile(r"\s(?:-pl|--power-limit)\b")  # a command that sets a power limit has watts for its clocks
_STEP_MHZ = 15.0  # the tolerance of a lock, since a GPU takes the nearest clock that it has
_SETTLING_S = 2.0  # how long a GPU may take to come down to a new lock


def node_name() -> str:
    """Return this node's name: Slurm's if it gives one, and otherwise the host name."""
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def check_commands(set_clock: str | None, reset_clock: str | None) -> None:
    """Refuse clock commands that do not come as a pair, or that have the wrong placeholders."""
    if (set_clock is None) != (reset_clock is None):
        raise RefusedError("the commands that set and reset the clock go together; give both, or neither for NVML")
    for command in filter(None, (set_clock, reset_clock)):
        command_words(command)
        names = set(re.findall(r"(?<!\$)\{(\w+)\}", command))  # placeholders, but not a shell's ${NAME}
        wanted = {"clock_mhz"} if command is set_clock else set()
        names_gpus = "gpus" in names or "gpu" in names
        if not names_gpus or names - {"gpus", "gpu", "node"} != wanted:
            needs = "{gpus} or {gpu} and {clock_mhz}" if wanted else "{gpus} or {gpu}"
            raise RefusedError(f"the command {command!r} must hold {needs}, and besides those only {{node}}")


class Clocks:
    """Locks and resets the clock of some GPUs, by the given commands or, without any, through NVML."""

    def __init__(self, gpus: list[str], set_clock: str | None, reset_clock: str | None) -> None:
        check_commands(set_clock, reset_clock)
        self.gpus, self._set_clock, self._reset_clock = gpus, set_clock, reset_clock

    def set(self, clock_mhz: float) -> None:
        """Lock the clock, and make sure that the lock holds."""
        if self._set_clock:
            self._run(self._set_clock.replace("{clock_mhz}", f"{clock_mhz:g}"))
        else:
            with_nvml(
                self.gpus, lambda nvml, gpu: nvml.nvmlDeviceSetGpuLockedClocks(gpu, round(clock_mhz), round(clock_mhz))
            )
        self.check(clock_mhz)

    def check(self, clock_mhz: float) -> None:
        """Raise RefusedError if a GPU stays above this clock.

        A lower reading proves nothing, since an idle or throttled GPU falls below its lock. Nor does the lack of one.
        """
        if _POWER_LIMIT.search(self._set_clock or ""):
            return
        settled_s = time.monotonic() + _SETTLING_S
        while (highest_mhz := self._highest_mhz()) > clock_mhz + _STEP_MHZ:
            if time.monotonic() > settled_s:
                raise RefusedError(f"a GPU runs at {highest_mhz:g} MHz, although it was locked at {clock_mhz:g} MHz")
            time.sleep(_SETTLING_S / 10)

    def reset(self) -> None:
        """Remove the lock."""
        if self._reset_clock:
            self._run(self._reset_clock)
        else:
            with_nvml(self.gpus, lambda nvml, gpu: nvml.nvmlDeviceResetGpuLockedClocks(gpu))

    def _highest_mhz(self) -> float:
        try:
            return max(query_numbers(self.gpus, "clocks.sm"))
        except RefusedError:
            # Without a reading, `check` passes.
            return 0.0

    def _run(self, command: str) -> None:
        """Run a site's command once for all the GPUs, or once for each if it has the placeholder {gpu}."""

        def run_for(gpu: str) -> None:
            words = command_words(command, gpus=",".join(self.gpus), gpu=gpu)
            if refusal := _UNSUPPORTED.search(run(words)):
                raise RefusedError(f"{words[0]} says: {refusal[0].strip()}")

        for_each(self.gpus if "{gpu}" in command else self.gpus[:1], run_for)


def command_words(command: str, /, **values: str) -> list[str]:
    """Split a site's command into words, and fill in {node} and the placeholders that `values` names."""
    values = {"node": node_name(), **values}
    try:
        return [re.sub(r"\{(\w+)\}", lambda name: values.get(name[1], name[0]), word) for word in shlex.split(command)]
    except ValueError as error:
        raise RefusedError(f"the command {command!r} cannot be split into words: {error}") from None
