"""Raising the bound: the charge for a limit rises where the cheapest windows break it, and falls where they do not."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pulseplan.models.arrays import Floats
from pulseplan.solvers.bounds.pools import Pools
from pulseplan.solvers.bounds.relaxation import DualPrices, Relaxation
from pulseplan.solvers.bounds.table import MOST_PACES
from pulseplan.solvers.compiled.layout import Problem
from pulseplan.solvers.interface import Stop
from pulseplan.solvers.windows.layout import Table

_FIRST_STEP, _LAST_STEP = 0.1, 0.0003  # of what a unit of capacity costs in a slot
_MOMENTUM, _MEMORY = 0.8, 0.95
_ROUGH_PACES = 48
_TABLES = 30  # charges for power and hosts change so many times, since each change needs a new table
_POWER_STEP, _HOST_STEP = 3.0, 6.0  # against the rent's


class _Direction:
    """A smoothed subgradient, scaled slot by slot to a size of about 1."""

    def __init__(self, momentum: float) -> None:
        self.momentum, self.steps = momentum, 0
        self.mean: Floats | float = 0.0
        self.square: Floats | float = 0.0

    def __call__(self, excess: Floats) -> Floats:
        self.steps += 1
        self.mean = self.momentum * self.mean + (1 - self.momentum) * excess
        self.square = _MEMORY * self.square + (1 - _MEMORY) * excess**2
        size = np.sqrt(self.square / (1 - _MEMORY**self.steps))
        return np.asarray(self.mean / (1 - self.momentum**self.steps) / (size + 1e-12))


def ascend(relaxation: Relaxation, steps: int, stop: Stop, report: Callable[[float], None]) -> DualPrices | None:
    """Report rising bounds, and return the charges of the highest. None if there was no time for one."""
    problem, pools, dual_prices = relaxation.problem, relaxation.pools, relaxation.free_of_charge()
    began_s = time.monotonic()
    if not relaxation.retabulate(dual_prices, _ROUGH_PACES, stop):
        return None
    climb = stop.stage(reserve_s=3 * (time.monotonic() - began_s))
    tariff = max(float(np.abs(problem.tariff).mean()), 1e-300)
    capacity_price_scale = unit_cost(problem, pools, relaxation.table)
    site_of = np.equal.outer(np.arange(len(problem.tariff)), problem.pools["site"])
    with_power = bool(np.isfinite(relaxation.spare_w).any() or problem.modes["shares"].any())
    capacity_price_direction, power_direction, host_direction = _Direction(_MOMENTUM), _Direction(0.3), _Direction(0.3)
    best, best_bound, tables, samples = dual_prices, -math.inf, 0, []
    for step in range(steps):
        if (bound := relaxation.bound(dual_prices.capacity_price)) > best_bound:
            best, best_bound = dual_prices, bound
            report(bound)
        if climb():
            break
        done = max(step / steps, climb.share_used(0))
        size = _FIRST_STEP * (_LAST_STEP / _FIRST_STEP) ** done
        usage = relaxation.usage(with_power)
        capacity_price = dual_prices.capacity_price + size * capacity_price_scale * capacity_price_direction(
            usage.units - relaxation.capacity
        )
        dual_prices = replace(dual_prices, capacity_price=capacity_price.clip(0))
        samples.append(np.array([usage.power_w, usage.hosts], np.float32))
        if done * _TABLES < tables + 1:
            continue
        (power_w, hosts), tables, samples = np.mean(samples, axis=0), int(done * _TABLES), []
        over_cap_w = (site_of @ power_w - relaxation.spare_w).clip(-power_w.sum(axis=0).max())
        power = (dual_prices.power + _POWER_STEP * size * tariff * power_direction(over_cap_w)).clip(0)
        over_limit = (hosts - relaxation.host_limit) * np.sign(relaxation.prices.host)
        host_share = (dual_prices.host_share + _HOST_STEP * size * host_direction(over_limit)).clip(0, 1)
        if (power != dual_prices.power).any() or (host_share != dual_prices.host_share).any():
            dual_prices = DualPrices(dual_prices.capacity_price, power, host_share)
            if not relaxation.retabulate(dual_prices, _ROUGH_PACES, climb):
                break
    if relaxation.retabulate(best, MOST_PACES, stop):
        report(relaxation.bound(best.capacity_price))
    return best


def unit_cost(problem: Problem, pools: Pools, table: Table) -> float:
    """What a unit of capacity costs in a slot, at a middling clock and tariff."""
    curves = table.curves[table.offers["curve"]]
    gpu_w = problem.points["gpu_w"][(curves["first_point"] + curves["end_point"] - 1) // 2] - curves["gpu_idle_w"]
    node_w = np.abs(curves["gpus"] * gpu_w + curves["host_w"] * curves["host_share"])
    unit_w = (node_w * problem.modes["width"]).sum() / pools.units.sum()
    return max(float(np.abs(problem.tariff).mean() * unit_w), 1e-300)
