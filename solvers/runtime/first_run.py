"""Compiling in other processes, so that a first run still keeps its time limit and answers to Ctrl-C."""

import subprocess
import threading
import time
from collections.abc import Sequence
from typing import Any

from pulseplan.solvers.compiled.jit import is_compiled
from pulseplan.solvers.interface import Progress, ProgressCallback, Stop
from pulseplan.solvers.operators.ants import deposit, walk, weigh
from pulseplan.solvers.operators.breeding import breed
from pulseplan.solvers.operators.selection import copy_genomes, mark_copies, rank
from pulseplan.solvers.packing.moves import repack
from pulseplan.solvers.runtime.processes import start_module
from pulseplan.solvers.search.backfill import backfill
from pulseplan.solvers.search.decoder import decode
from pulseplan.solvers.search.loading import load
from pulseplan.solvers.search.power import add_power
from pulseplan.solvers.search.reinsertion import improve
from pulseplan.solvers.windows.costs import tabulate
from pulseplan.solvers.windows.laying import lay
from pulseplan.solvers.windows.pricing import choose, measure

COMPILING = "compiling"  # the stage that progress reports name
ENTRY_POINTS: dict[str, tuple[Any, ...]] = {
    "backfill": (backfill,),
    "bound": (tabulate, choose, measure),
    "evolve": (decode, copy_genomes, mark_copies, rank, breed),
    "ants": (weigh, walk, deposit),
    "front": (add_power,),
    "anneal": (load, improve),
    "packing": (repack, lay),
}
GPU, SIMULATOR = "gpu", "simulator"  # two more stages, whose code is imported only when it is needed
_SLOWEST = "anneal"  # it gets a process of its own

_compilers: dict[str, subprocess.Popen[bytes]] = {}


def is_ready(stage: str) -> bool:
    if stage == GPU:
        from pulseplan.solvers.devices.cuda_kernels import DECODE

        return is_compiled(DECODE)
    if stage == SIMULATOR:
        from pulseplan.solvers.simulating.compiled import advance

        return is_compiled(advance)
    return all(is_compiled(entry) for entry in ENTRY_POINTS[stage])


def start_compiling(stages: Sequence[str], threads: int) -> None:
    """Start on the stages that are not in the cache. The processes outlive a short run, so that the next is quick."""
    missing = [stage for stage in stages if stage not in _compilers and not is_ready(stage)]
    aside = [stage for stage in missing if stage == _SLOWEST and threads > 1]
    for batch in filter(None, [[stage for stage in missing if stage not in aside], aside]):
        compiler = start_module("pulseplan.solvers.runtime.warmup", *batch)
        threading.Thread(target=compiler.wait, daemon=True).start()  # reaps it, without holding up the exit
        _compilers.update(dict.fromkeys(batch, compiler))


def wait_for(stage: str, stop: Stop, progress: ProgressCallback) -> bool:
    """False if `stop` came first. If no process is left to compile the stage, calling it will."""
    if not is_ready(stage):
        progress(Progress(COMPILING))
    while not is_ready(stage) and stage in _compilers and _compilers[stage].poll() is None:
        if stop():
            return False
        time.sleep(0.05)
    return True


def compile_now(*stages: str, progress: ProgressCallback = lambda _: None) -> None:
    """For callers without a time limit to keep."""
    start_compiling(stages, 2)
    for stage in stages:
        wait_for(stage, Stop(), progress)
