"""Compiling the solvers on the first run, in *stages*: groups of compiled functions that a solver needs together.

Compilation runs in other processes, so that it can use two cores while this process still answers Ctrl-C. An *entry
point* is a compiled function that Python calls.
"""

import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from pkgutil import resolve_name
from typing import Any

from pulseplan.solvers.runtime import clock
from pulseplan.solvers.runtime.interface import Progress, ProgressCallback, Stop, no_progress
from pulseplan.solvers.runtime.jit import is_compiled
from pulseplan.solvers.runtime.processes import start_module

COMPILING = "compiling"  # what progress reports say meanwhile
SEARCH_STAGES = ("backfill", "bound", "decoder", "front", "anneal", "packing")
SIMULATOR, ASSIGNMENT = "simulator", "assignment"

# Each stage's entry points, within `pulseplan.solvers`. They go by name, so that a run imports only those it needs.
_ENTRY_POINTS = {
    "backfill": ("kernels.moves.backfill:backfill",),
    "bound": (
        "kernels.windows.costs:tabulate",
        "kernels.windows.pricing:choose",
        "kernels.windows.pricing:measure",
        "kernels.windows.knapsack:pack",
    ),
    "decoder": ("kernels.moves.decoder:decode",),
    "front": ("kernels.moves.power:add_power",),
    "anneal": (
        "kernels.moves.loading:load",
        "kernels.moves.reinsertion:improve",
        "search.feasibility.timing:sweep",
        "search.feasibility.nodes:choose_nodes",
    ),
    "packing": (
        "kernels.packing.offspring:improve",
        "kernels.packing.offspring:evaluate",
        "kernels.windows.node_assignment:assign_nodes",
    ),
    SIMULATOR: ("simulating.compiled:advance",),
    ASSIGNMENT: ("pooled.assignment.annealing:anneal_assignment",),
}
_WARMUP = "pulseplan.solvers.warmup"  # the module that compiles a stage by using it
_SLOWEST = "anneal"  # the stage that takes longest to compile, which gets a process of its own
_POLL_S = 0.1

_compilers: dict[str, subprocess.Popen[bytes]] = {}  # by stage


def is_ready(stage: str) -> bool:
    """Return whether all of a stage's entry points can be called without compiling."""
    return all(is_compiled(entry) for entry in _entry_points(stage))


def start_compiling(stages: Sequence[str], threads: int) -> None:
    """Start compiling, in the background, the stages that are neither cached nor started already.

    The processes outlive an interrupted run, so that the next run does not have to compile again.
    """
    missing = [stage for stage in stages if stage not in _compilers and not is_ready(stage)]
    in_own_process = [stage for stage in missing if stage == _SLOWEST and threads > 1]
    others = [stage for stage in missing if stage not in in_own_process]
    for batch in (others, in_own_process):
        if not batch:
            continue
        compiler = start_module(_WARMUP, *batch)
        threading.Thread(target=compiler.wait, daemon=True).start()  # reaps it, without holding up the exit
        _compilers.update(dict.fromkeys(batch, compiler))


def wait_for(stages: str | Sequence[str], stop: Stop, progress: ProgressCallback) -> bool:
    """Wait until these stages are compiled, with every time limit on hold. Returns False if Ctrl-C came first.

    A stage that no process from `start_compiling` delivers is compiled in this process.
    """
    return _wait([stages] if isinstance(stages, str) else stages, lambda: stop.interrupted, progress)


def compile_now(*stages: str, progress: ProgressCallback = no_progress) -> None:
    """Compile these stages and wait for them, even after a first Ctrl-C.

    This is for callers that have no result to give without the compiled code.
    """
    start_compiling(stages, threads=2)
    _wait(stages, lambda: False, progress)


def _wait(stages: Sequence[str], give_up: Callable[[], bool], progress: ProgressCallback) -> bool:
    missing = [stage for stage in stages if not is_ready(stage)]
    if not missing:
        return True
    entries = [entry for stage in missing for entry in _entry_points(stage)]
    with clock.paused():
        from pulseplan.solvers.runtime.console import compilation_bar  # later runs need not import rich

        progress(Progress(COMPILING))
        with compilation_bar(len(entries)) as show:
            for stage in missing:
                while not is_ready(stage) and _is_under_way(stage) and not give_up():
                    show(sum(map(is_compiled, entries)))
                    time.sleep(_POLL_S)
                if give_up():
                    return False
                if not is_ready(stage):  # its process has failed, or could not store the code
                    resolve_name(f"{_WARMUP}:compile_stage")(stage)
    return True


def _is_under_way(stage: str) -> bool:
    return stage in _compilers and _compilers[stage].poll() is None


def _entry_points(stage: str) -> list[Any]:
    return [resolve_name(f"pulseplan.solvers.{name}") for name in _ENTRY_POINTS[stage]]
