"""How many insertions a second a population search makes on a device."""

import time
from collections.abc import Callable

import pulseplan as pp
from pulseplan.solvers.bounds.certificate import Certificate
from pulseplan.solvers.bounds.proving import lagrangian_bound
from pulseplan.solvers.bounds.table import MOST_ENTRIES
from pulseplan.solvers.kernels.packing.layout import Model
from pulseplan.solvers.population.config import PopulationConfig, fitted_to
from pulseplan.solvers.population.devices.device import Device
from pulseplan.solvers.problem.instance import Instance
from pulseplan.solvers.runtime.threads import default_threads
from pulseplan.solvers.search.options import Options
from pulseplan.solvers.search.state import State

WARM_UP_S, MEASURED_S = 1.0, 4.0


def insertions_per_s(campaign: pp.Campaign, devices: list[Callable[[Model], Device]]) -> list[float]:
    """For the ant colony at its default size on each device, with the host's work between launches included."""
    instance, threads, rates = Instance(campaign), default_threads(), []
    dual_prices = lagrangian_bound(instance, Certificate(), threads, pp.Stop(60), lambda _: None)
    config = PopulationConfig("aco", Options(), dual_prices, MOST_ENTRIES, None)
    model = config.model_of(instance, threads, pp.Stop())
    state = fitted_to(model, State(0, packings=model.no_genes()[None]), threads, pp.Stop())
    for device_for in devices:
        search = config.search_on(device_for(model.arrays), model, state, pp.Stop())
        for duration_s in (WARM_UP_S, MEASURED_S):
            began_s, before, stop = time.monotonic(), search.insertions, pp.Stop(duration_s)
            while not stop():
                search.advance(stop)
        rates.append((search.insertions - before) / (time.monotonic() - began_s))
    return rates
