"""Choosing a search's device and size, and running it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from pulseplan.models.arrays import Floats
from pulseplan.models.errors import InputError, PulseplanWarning
from pulseplan.solvers.compiled.instance import Instance, Score
from pulseplan.solvers.devices.cpu import Cpu
from pulseplan.solvers.devices.device import Device, row_bytes
from pulseplan.solvers.devices.finding import GPU_POPULATION, may_use_gpu, open_gpu
from pulseplan.solvers.evolution.colony import Colony
from pulseplan.solvers.evolution.genetic import OFFSPRING_BATCHES, Genetic
from pulseplan.solvers.evolution.search import Evolving, Search, State
from pulseplan.solvers.heuristics.reporting import report_score
from pulseplan.solvers.interface import ProgressCallback, Stop
from pulseplan.solvers.options import Options

Method = Literal["ga", "aco"]

POPULATION = 32
METHODS: dict[str, Method] = {"ga": "ga", "ga-serial": "ga", "aco": "aco"}  # by solver
STAGES = {"ga": ("evolve",), "aco": ("evolve", "ants")}  # of first-run compilation
_MOST_BYTES = 4e9  # of a population in the host's memory


@dataclass(frozen=True, eq=False)
class PopulationConfig:
    """What to run. It holds no device, so it can be sent to another machine."""

    method: Method
    options: Options
    capacity_price: Floats | None  # the lower bound's, by [pool, slot]

    def on(self, device: Device, state: State, size: int) -> Search:
        if self.method == "ga":
            return Genetic(device, state, size, self.options)
        return Colony(device, state, size, self.options, self.capacity_price)

    def on_cpu(self, instance: Instance, state: State, threads: int, stop: Stop) -> Search:
        busy = 2 * threads * (OFFSPRING_BATCHES if self.method == "ga" else 1)
        size = self.options.population or (POPULATION if stop.iterations else max(POPULATION, busy))
        check_fits(instance, size if self.options.population else 0)
        return self.on(Cpu(instance, threads), state, size)

    def on_gpu(self, instance: Instance, state: State, stop: Stop, progress: ProgressCallback) -> Search | None:
        size = self.options.population
        gpu = open_gpu(instance, self.options.device, size or GPU_POPULATION, stop, progress)
        return self.on(gpu, state, size or gpu.width) if gpu else None

    def begun(
        self, instance: Instance, state: State, threads: int, stop: Stop, progress: ProgressCallback
    ) -> Search | None:
        """On the device that the options name, with its first genomes scored. None if `gpu` was not ready in time."""
        search = None
        if may_use_gpu(self.options.device, stop):
            try:
                if search := self.on_gpu(instance, state, stop, progress):
                    search.begin(stop)
            except Exception as error:
                search = None
                excuse_gpu(self.options.device, error)
        if search is None and self.options.device != "gpu":
            search = self.on_cpu(instance, state, threads, stop)
            search.begin(stop)
        return search


def check_fits(instance: Instance, size: int) -> None:
    if size > (most := int(_MOST_BYTES / (2 * row_bytes(instance.problem)))):
        raise InputError(f"a population of {size:,} needs more than {_MOST_BYTES / 1e9:g} GB; give at most {most:,}")


def excuse_gpu(device: str, error: Exception) -> None:
    """A GPU that nobody asked for must not cost the plan."""
    if device == "gpu":
        raise error
    warnings.warn(f"the GPU failed, so only the CPU is used: {error}", PulseplanWarning, stacklevel=2)


def evolve(
    instance: Instance, search: Evolving, stop: Stop, progress: ProgressCallback, is_done: Callable[[Score, int], bool]
) -> None:
    """Until `stop`, or `is_done(best score, generations since it was found)`."""
    first = search.generation
    while True:
        report_score(progress, search.stage, search.generation, instance, search.best, search.state)
        if stop(search.generation - first) or is_done(search.best, search.generation - max(search.improved_at, first)):
            return
        search.advance(stop)
