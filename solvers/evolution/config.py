"""Setting up a population search on a device, with a size that suits it, and running its generations."""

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

POPULATION = 32  # the default on the CPU
METHODS: dict[str, Method] = {"ga": "ga", "ga-serial": "ga", "aco": "aco"}  # by solver
STAGES = {"ga": ("evolve",), "aco": ("evolve", "ants")}  # of first-run compilation
_MOST_BYTES = 4e9  # of a population in the host's memory


@dataclass(frozen=True, eq=False)
class PopulationConfig:
    """The method and options of a population search. It holds no device, so it can be sent to another machine."""

    method: Method
    options: Options
    capacity_price: Floats | None  # the lower bound's dual prices, by [pool, slot]

    def on(self, device: Device, state: State, size: int) -> Search:
        """Create the search on this device, with a population of `size`."""
        if self.method == "ga":
            return Genetic(device, state, size, self.options)
        return Colony(device, state, size, self.options, self.capacity_price)

    def on_cpu(self, instance: Instance, state: State, threads: int, stop: Stop) -> Search:
        """Create the search on the CPU.

        The default population grows to keep all threads busy, except under a budget of iterations, where the result
        must not depend on the machine.
        """
        busy_size = 2 * threads * (OFFSPRING_BATCHES if self.method == "ga" else 1)
        size = self.options.population or (POPULATION if stop.iterations else max(POPULATION, busy_size))
        check_fits(instance, size if self.options.population else 0)
        return self.on(Cpu(instance, threads), state, size)

    def on_gpu(self, instance: Instance, state: State, stop: Stop, progress: ProgressCallback) -> Search | None:
        """Create the search on the GPU, or return None if `open_gpu` gives none."""
        size = self.options.population
        gpu = open_gpu(instance, self.options.device, size or GPU_POPULATION, stop, progress)
        return self.on(gpu, state, size or gpu.width) if gpu else None

    def begun(
        self, instance: Instance, state: State, threads: int, stop: Stop, progress: ProgressCallback
    ) -> Search | None:
        """Create the search on the device that the options ask for, and score its initial population.

        `auto` falls back to the CPU. Returns None if the device is `gpu` and Ctrl-C came before it was ready.
        """
        search = None
        if may_use_gpu(self.options.device, stop):
            try:
                if search := self.on_gpu(instance, state, stop, progress):
                    search.begin(stop)
            except Exception as error:
                search = None
                handle_gpu_failure(self.options.device, error)
        if search is None and self.options.device != "gpu":
            search = self.on_cpu(instance, state, threads, stop)
            search.begin(stop)
        return search


def check_fits(instance: Instance, size: int) -> None:
    """Raise InputError if a population of this size needs too much of the host's memory."""
    most = int(_MOST_BYTES / (2 * row_bytes(instance.problem)))
    if size > most:
        raise InputError(f"a population of {size:,} needs more than {_MOST_BYTES / 1e9:g} GB; give at most {most:,}")


def handle_gpu_failure(device: str, error: Exception) -> None:
    """Handle a GPU's failure: raise the error if the user asked for the GPU, and otherwise only warn."""
    if device == "gpu":
        raise error
    warnings.warn(f"the GPU failed, so only the CPU is used: {error}", PulseplanWarning, stacklevel=2)


def evolve(
    instance: Instance, search: Evolving, stop: Stop, progress: ProgressCallback, is_done: Callable[[Score, int], bool]
) -> None:
    """Advance the search and report on each generation, until `stop` or `is_done` says to end.

    `is_done` is given the best score, and the number of generations since it was found.
    """
    first = search.generation
    while True:
        report_score(progress, search.stage, search.generation, instance, search.best, search.state)
        if stop(search.generation - first) or is_done(search.best, search.generation - max(search.improved_at, first)):
            return
        search.advance(stop)
