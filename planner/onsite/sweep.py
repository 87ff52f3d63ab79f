"""`pulseplan calibrate sweep`: times a command at each of several clocks, with the mean power of its GPUs."""

from __future__ import annotations

import argparse
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

from .clocks import Clocks
from .gpus import own_gpus, query_numbers
from .system import RefusedError, tell

_HEADER = "clock_mhz,runtime_s,gpu_w\n"
_SAMPLE_S = 0.2  # between two readings of the power


def sweep(options: argparse.Namespace, command: list[str]) -> None:
    """Run the command at each clock, and append its run time and GPU power to the table.

    Each row is saved as it is measured. The order of the clocks is reversed in every other repeat, so that drift
    cancels.
    """
    if not re.fullmatch(r"[1-9]\d*(,[1-9]\d*)*", options.clocks) or options.repeats < 1:
        raise RefusedError("give --clocks as whole MHz with commas between, and --repeats as 1 or more")
    if options.out.exists() and not options.out.read_text("utf-8").startswith(_HEADER):
        raise RefusedError(f"{options.out} exists and is not a sweep; give --out another name")
    clocks = Clocks(own_gpus(options.gpus), options.set_clock, options.reset_clock)
    clocks_mhz = sorted(map(int, options.clocks.split(",")), reverse=True)
    try:
        for repeat in range(options.repeats):
            for clock_mhz in reversed(clocks_mhz) if repeat % 2 else clocks_mhz:
                clocks.set(clock_mhz)
                runtime_s, gpu_w = _measure(command, clocks, clock_mhz)
                with options.out.open("a", encoding="utf-8") as table:
                    header = _HEADER if table.tell() == 0 else ""
                    table.write(f"{header}{clock_mhz},{runtime_s:.4f},{gpu_w:.2f}\n")
                tell(f"{clock_mhz} MHz: {runtime_s:.2f} s at {gpu_w:.0f} W")
    finally:
        clocks.reset()


def _measure(command: list[str], clocks: Clocks, clock_mhz: float) -> tuple[float, float]:
    """Run the command once, and return its run time and the mean watts of a GPU.

    The clock is checked under load, where a lock that failed shows.
    """
    began_s = time.monotonic()
    with subprocess.Popen(command) as process, ThreadPoolExecutor(1) as pool:

        def sample() -> list[float]:
            watts: list[float] = []
            while not watts or process.returncode is None:
                watts += query_numbers(clocks.gpus, "power.draw")
                clocks.check(clock_mhz)
                time.sleep(_SAMPLE_S)
            return watts

        sampling = pool.submit(sample)
        try:
            status = process.wait()
            runtime_s = time.monotonic() - began_s
        finally:
            process.terminate()
            process.wait()
    if status:
        raise RefusedError(f"{command[0]} ended with status {status}; the rows before this run are saved")
    return runtime_s, mean(sampling.result())
