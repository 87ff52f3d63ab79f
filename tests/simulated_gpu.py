"""Run as a script under numba's CUDA simulator: whole generations on the GPU's path, against the compiled CPU's."""

import sys
import warnings
from dataclasses import replace

import numpy as np

from pulseplan.solvers.compiled.instance import Instance
from pulseplan.solvers.devices.cpu import Cpu
from pulseplan.solvers.evolution.config import PopulationConfig
from pulseplan.solvers.evolution.genetic import initial_population
from pulseplan.solvers.evolution.search import State
from pulseplan.solvers.options import Options

from lever_campaigns import lever_campaign
from plain_campaign import HOUR_S, job, plain_campaign
from random_campaigns import random_campaign
from support import IS_THOROUGH, some


class HostMemory:
    """In place of CuPy, which the simulator cannot run."""

    processors = 1

    def free_bytes(self):
        return 10**9

    def zeros(self, shape, dtype):
        return np.zeros(shape, dtype)

    def put(self, array, copies=()):
        return np.broadcast_to(array, (*copies, *array.shape)).copy()

    def get(self, array):
        return array.copy()

    def wait(self, halt, give_up):
        pass  # a simulated launch returns when it is done


def long_campaign():
    """Enough jobs for stretches to be judged on their own, some of them late."""
    rng = np.random.default_rng(0)
    jobs = [
        job(f"j{index}", rng.uniform(0.3, 2) * HOUR_S, release_s=index * 1800, deadline_s=index * 1800 + 3 * HOUR_S)
        for index in range(60)
    ]
    return plain_campaign(jobs, slots=50, nodes="n[1-3]", signals={"price_per_kwh": rng.random(50)}, objective="cost")


def campaigns(seeds):
    decoded = lever_campaign(1, levers=("widths", "walltime", "variants", "bandwidth", "data", "cores"), jobs=6)
    return [long_campaign(), decoded, *(replace(random_campaign(seed), deadlines="soft") for seed in seeds)]


def assert_same_generations(campaign, method, open_gpu, size, generations):
    """Both devices must hold the same population after every generation."""
    instance, rng = Instance(campaign), np.random.default_rng(0)
    state = State(1, initial_population(instance.problem, {}, size if method == "ga" else 0, rng))
    config = PopulationConfig(
        method, Options(mutation_rate=0.4), rng.random((len(instance.problem.pools), campaign.slots)) / 100
    )
    cpu, gpu = (config.on(device, state, size) for device in (Cpu(instance, 2), open_gpu(instance)))
    for search in (cpu, gpu):
        search.begin(lambda: False)
    for _ in range(generations):
        for search in (cpu, gpu):
            search.advance(lambda: False)
        for name in ("genomes", "ranked"):
            on_gpu = gpu.device.get(getattr(gpu.population, name))
            np.testing.assert_array_equal(on_gpu, getattr(cpu.population, name))
        scores = gpu.device.get(gpu.population.scores)
        np.testing.assert_allclose(scores.tolist(), cpu.population.scores.tolist(), rtol=1e-11, atol=0)
    assert np.isfinite(gpu.best.unplaced)
    np.testing.assert_array_equal(gpu.state().genomes, cpu.state().genomes)
    np.testing.assert_array_equal(gpu.state().pheromone, cpu.state().pheromone)


def check_generations(method):
    from pulseplan.solvers.devices.gpu import Gpu

    for campaign in campaigns(some(range(5), 2)):
        assert_same_generations(campaign, method, lambda instance: Gpu(instance, HostMemory(), 3), 5, 2 + IS_THOROUGH)


def check_plans():
    """`plan` itself, with the simulator as its GPU."""
    import pulseplan as pp
    from pulseplan.solvers.devices import finding
    from pulseplan.solvers.devices.gpu import Gpu
    from pulseplan.solvers.evolution import config

    opened = []

    def open_simulator(instance, *_):
        opened.append(Gpu(instance, HostMemory(), 4))
        return opened[-1]

    finding.why_no_gpu, config.open_gpu = lambda: None, open_simulator
    campaign = long_campaign()
    for solver in ("ga", "aco"):
        settings = {"iterations": 2, "population": 4, "local_search": False, "seeding": False}
        on_gpu, on_cpu = (pp.plan(campaign, solver, device=device, **settings) for device in ("gpu", "cpu"))
        assert on_gpu.valid
        assert on_gpu.schedule.pulses.equals(on_cpu.schedule.pulses)
    assert pp.plan(campaign, device="gpu", iterations=2).valid
    assert len(opened) == 3


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "overflow", RuntimeWarning)  # uncompiled, bit tricks overflow on purpose
    check_plans() if sys.argv[1] == "plans" else check_generations(sys.argv[1])
