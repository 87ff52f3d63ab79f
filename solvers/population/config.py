"""Setting up `ga` or `aco`: the model, the size of the population, and its first packings.

Both search the *window model*, which has a cost for every window of every job and only counts capacity. They run on a
*device*, which is the CPU's cores or a GPU.

A `State` is what a checkpoint saves of a search. `stop` is the stopping rule: `remaining_s` is the time left, and
`iterations` the budget of generations or None. A device runs `concurrency` tasks at once, wants `tasks_per_thread`
times that many in a generation, and has memory for `most_rows` packings.
"""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Literal

from pulseplan.models.arrays import Floats
from pulseplan.models.errors import InputError, PulseplanWarning
from pulseplan.solvers.bounds.relaxation import DualPrices
from pulseplan.solvers.population.colony import Colony
from pulseplan.solvers.population.devices.cpu import Cpu
from pulseplan.solvers.population.devices.device import MOST_POPULATION_BYTES, Device
from pulseplan.solvers.population.genetic import Genetic
from pulseplan.solvers.population.model import WindowModel, build_model
from pulseplan.solvers.population.search import Search, first_packings
from pulseplan.solvers.population.stretches import StretchChooser
from pulseplan.solvers.problem.instance import Instance
from pulseplan.solvers.runtime.interface import Stop
from pulseplan.solvers.search.options import Options
from pulseplan.solvers.search.state import State

Method = Literal["ga", "aco"]

METHODS: dict[str, Method] = {"ga": "ga", "ga-serial": "ga", "aco": "aco"}  # by solver
POPULATION = 4  # the default, unless the device needs more to be busy or time is short
_LEAST_POPULATION = {"ga": 2, "aco": 1}
# With fewer core-seconds than this for each segment, more generations of a smaller population get further.
_LEAST_S_PER_SEGMENT = 0.01


@dataclass(frozen=True, eq=False)
class PopulationConfig:
    """All that defines a population search but its state. It holds no device, so it can be sent to another machine."""

    method: Method
    options: Options
    dual_prices: DualPrices | None
    most_entries: int  # the largest size allowed to the table of window costs
    latest_end: int | None  # for the makespan: the slot by which every window must end
    most_gpu_w: Floats | None = None  # by mode: lower ceilings than heat usually sets

    def model_of(self, instance: Instance, threads: int, stop: Stop) -> WindowModel | None:
        """Build the window model, or return None if `stop` comes first.

        The dual prices guide the search only if `options.knowledge` is set.
        """
        dual_prices = self.dual_prices if self.options.knowledge else None
        return build_model(instance, dual_prices, self.most_entries, self.latest_end, threads, stop, self.most_gpu_w)

    def search_on(self, device: Device, model: WindowModel, state: State, stop: Stop) -> Search:
        """Create the search on a device, from a state that `fitted_to` has checked."""
        kind = Genetic if self.method == "ga" else Colony
        return kind(model, device, state, self._size(device, model, stop), self.options)

    def _size(self, device: Device, model: WindowModel, stop: Stop) -> int:
        """Return the population: the one asked for or else the default, as far as it fits in the device's memory."""
        asked_size, most = self.options.population, device.most_rows
        if asked_size is None:
            return max(min(self._default_size(device, model, stop), most), 1)
        if isinstance(device, Cpu):
            require_population_fits(asked_size, most)
        elif asked_size > most:
            warnings.warn(f"only a population of {most:,} fits in the GPU's memory", PulseplanWarning, stacklevel=2)
        return min(asked_size, most)

    def _default_size(self, device: Device, model: WindowModel, stop: Stop) -> int:
        """Return a population that keeps the device busy.

        Under a budget of iterations it is fixed, since the result must not depend on the machine.
        """
        if stop.iterations is not None:
            return POPULATION
        has_time = stop.remaining_s * device.concurrency >= _LEAST_S_PER_SEGMENT * len(model.arrays.segments)
        least = POPULATION if has_time else _LEAST_POPULATION[self.method]
        # A generation has a task for each individual in each of its stretches of time, and these must fill the device.
        busy_size = math.ceil(device.tasks_per_thread * device.concurrency / StretchChooser(model).usual_count())
        return max(busy_size, least)


def require_population_fits(size: int, most: int) -> None:
    """Raise InputError if `size` is above `most`, the largest population that fits in MOST_POPULATION_BYTES."""
    if size > most:
        limit_gb = MOST_POPULATION_BYTES / 1e9
        raise InputError(f"a population of {size:,} needs more than {limit_gb:g} GB; give at most {most:,}")


def fitted_to(model: WindowModel, state: State, threads: int, stop: Stop) -> State:
    """Return a state whose packings keep the model's capacities.

    The state may come from an earlier version of the campaign. A new search's packings are also completed greedily. The
    windows that the state remembers as having failed on real nodes are penalised in the model again.
    """
    assert state.packings is not None
    segments = model.arrays.segments
    failures = [] if state.failures is None else state.failures.tolist()
    for number, mode, start, end in failures:
        if segments["first_mode"][number] <= mode < segments["end_mode"][number]:
            model.penalise(number, mode, start, end)
    packings = first_packings(model, Cpu(model.arrays, threads), state.packings, state.generation == 0, stop)
    return replace(state, packings=packings)
