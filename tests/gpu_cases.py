"""Campaigns that between them reach every branch of the kernels, and the check that two devices search alike."""

import numpy as np

import pulseplan as pp
from pulseplan.solvers.bounds.certificate import Certificate
from pulseplan.solvers.bounds.proving import lagrangian_bound
from pulseplan.solvers.bounds.table import MOST_ENTRIES
from pulseplan.solvers.kernels.core.records import NONE
from pulseplan.solvers.population.config import PopulationConfig, fitted_to
from pulseplan.solvers.population.devices.cpu import Cpu
from pulseplan.solvers.problem.instance import Instance
from pulseplan.solvers.search.options import Options
from pulseplan.solvers.search.state import State

from lever_campaigns import lever_campaign
from plain_campaign import HOUR_S, job, plain_campaign
from random_campaigns import random_campaign


def busy_campaign(count=40, *, nodes=4, gpus=1, slack_h=12, longest_h=4, widths=(1, 1, 2, 3), cap_w=None, seed=0):
    """Jobs that compete for cheap hours, some in chains. With several GPUs on a node, most share one."""
    rng = np.random.default_rng(seed)
    jobs = []
    for index in range(count):
        own = {"nodes": int(rng.choice(widths)), "gpus_per_node": int(rng.integers(1, gpus + 1))}
        own |= {"release_s": index * HOUR_S / 2, "after": f"j{index - 1}" if index % 7 > 4 else ""}
        deadline_s = (index / 2 + longest_h + rng.uniform(0, slack_h)) * HOUR_S
        jobs.append(job(f"j{index}", rng.uniform(0.3, longest_h) * HOUR_S, deadline_s=deadline_s, **own))
    slots = count // 2 + longest_h + slack_h + 2
    signals = {"price_per_kwh": rng.uniform(-0.05, 0.5, slots)}
    if cap_w:
        signals["power_cap_w"] = cap_w * rng.uniform(0.7, 1.3, slots)
    settings = {"slots": slots, "nodes": f"n[1-{nodes}]", "signals": signals, "objective": "cost"}
    return plain_campaign(jobs, **settings, node_type={"gpus": gpus, "host_w": 250})


def cases(seeds):
    """By name: how to make the campaign, and the most entries of its table."""
    named = {
        "overloaded": (busy_campaign, MOST_ENTRIES),
        "capped": (lambda: busy_campaign(nodes=8, cap_w=2500), MOST_ENTRIES),
        "shared": (lambda: busy_campaign(nodes=3, gpus=4, widths=(1, 1, 1, 2)), MOST_ENTRIES),
        "many hosts": (lambda: busy_campaign(30, nodes=12, gpus=2, slack_h=50, widths=(1, 1, 4)), MOST_ENTRIES),
        "long": (lambda: busy_campaign(12, slack_h=200, longest_h=45), MOST_ENTRIES),
        "coarse": (lambda: busy_campaign(20, slack_h=60, longest_h=9), 1500),
        "ejections past the limit": (
            lambda: busy_campaign(60, nodes=40, longest_h=30, widths=[1] * 20 + [40]),
            MOST_ENTRIES,
        ),
    }
    levers = ("widths", "walltime", "variants", "bandwidth", "data", "cores")
    for seed in seeds:
        named[f"random {seed}"] = (lambda seed=seed: random_campaign(seed), MOST_ENTRIES)
        named[f"levers {seed}"] = (lambda seed=seed: lever_campaign(seed, levers=levers, jobs=8), MOST_ENTRIES)
    return named


def search_of(campaign, method, device_for=lambda model: Cpu(model, 2), entries=MOST_ENTRIES, **options):
    """A new search from a greedy packing, or None if no job has a window."""
    instance, stop = Instance(campaign), pp.Stop(iterations=2)
    dual_prices = lagrangian_bound(instance, Certificate(), 1, stop, lambda _: None)
    config = PopulationConfig(method, Options(**options), dual_prices, entries, None)
    model = config.model_of(instance, 1, stop)
    if not model.is_placeable.any():
        return None
    state = fitted_to(model, State(1, packings=model.no_genes()[None]), 1, stop)
    return config.search_on(device_for(model.arrays), model, state, stop)


def assert_same_generations(cpu, gpu, generations):
    """Both must hold the same packings after every generation, and have done the same work."""
    for _ in range(generations if cpu else 0):
        for search in (cpu, gpu):
            search.advance(bool)
            search.penalise(search.leader, np.flatnonzero(search.leader["mode"] != NONE)[:2])
        np.testing.assert_array_equal(gpu.state().packings, cpu.state().packings)
        np.testing.assert_array_equal(gpu.state().pheromone, cpu.state().pheromone)
        assert (gpu.insertions, gpu.improved_at) == (cpu.insertions, cpu.improved_at)
