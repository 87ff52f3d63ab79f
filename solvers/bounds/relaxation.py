"""The Lagrangian relaxation: each job takes one window, and pays for the limits that it shares with the others.

Those are a pool's GPUs, a site's power cap, and the rule that a host is on while anything runs on it. Whatever is
charged for them, the cheapest windows less the charges for the limits themselves cost no more than any valid schedule.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from pulseplan.models.arrays import Floats, Ints
from pulseplan.models.limits import TOLERANCE
from pulseplan.solvers.bounds.ceilings import Ceilings, provable_ceilings
from pulseplan.solvers.bounds.pools import Pools, pools_of
from pulseplan.solvers.bounds.table import MOST_ENTRIES, fill, new_table
from pulseplan.solvers.compiled.instance import Instance
from pulseplan.solvers.compiled.layout import NONE, Array, Problem
from pulseplan.solvers.interface import Stop
from pulseplan.solvers.runtime.threads import run_together
from pulseplan.solvers.windows.layout import PICK, Prices, Table
from pulseplan.solvers.windows.pricing import ONWARD, Choices, Usage, choose, measure

_THREAD_ENTRIES = 2_000_000  # fewer are not worth a thread
_PARTS = 16  # of a large table, whatever the threads, so that sums round alike


@dataclass(frozen=True, eq=False)
class DualPrices:
    capacity_price: Floats  # [pool, slot] for a unit of capacity
    power: Floats  # [site, slot] for a watt under the cap
    host_share: Floats  # [pool, slot], 0 to 1: how much of a shared host's cost falls on its jobs


def prices_for(problem: Problem, pools: Pools, dual_prices: DualPrices) -> Prices:
    tariff = (problem.tariff + dual_prices.power)[problem.pools["site"]]
    host = (tariff * pools.host_w[:, :, None]).min(axis=0)
    return Prices(tariff, (tariff * pools.gpu_idle_w[:, :, None]).max(axis=0), host, host * dual_prices.host_share)


class Relaxation:
    def __init__(
        self, instance: Instance, threads: int, most_entries: int = MOST_ENTRIES, ceilings: Ceilings | None = None
    ) -> None:
        self.problem = problem = instance.problem
        self.pools = pools = pools_of(problem)
        self.table = table = new_table(instance, pools, ceilings or provable_ceilings(instance), most_entries)
        self.threads = int(np.clip(len(table.costs) // _THREAD_ENTRIES, 1, threads))
        self.capacity = instance.nodes_up * pools.seats[:, None]  # [pool, slot]
        self.spare_w = instance.machines.spare_w + 2 * TOLERANCE
        self.rules_out_on_time = bool((table.ranges["due"] > problem.segments["due"] + table.slack).any())
        self.busy_hosts = _busy_hosts(problem, pools, table)
        self._choices = Choices(
            capacity_price_before=np.zeros((len(problem.pools), problem.slots + 1)),
            onward=np.zeros(table.ranges["starts"].sum(), ONWARD),
            picks=np.zeros(len(problem.segments), PICK),
        )
        lane = table.ranges["starts"].max() + table.offers["lengths"].max()
        parts = _split_forest(table.ranges, _PARTS if len(table.costs) > 2 * _THREAD_ENTRIES else 1)
        self._tasks = [partial(self._choose, part, np.zeros((2, lane))) for part in parts]

    def free_of_charge(self) -> DualPrices:
        shape = (len(self.problem.pools), self.problem.slots)
        return DualPrices(np.zeros(shape), np.zeros(self.problem.tariff.shape), np.ones(shape))

    def retabulate(self, dual_prices: DualPrices, paces: int, stop: Stop) -> bool:
        """Take over the charges for power and hosts. False if `stop` came first; `bound` must not be called then."""
        self.prices = prices = prices_for(self.problem, self.pools, dual_prices)
        self.host_limit = np.where(prices.host >= 0, self.busy_hosts, self.pools.sizes[:, None])
        capped = dual_prices.power > 0
        self._constant = float(((prices.host - prices.shared_host) * self.host_limit).sum())
        self._constant -= float((dual_prices.power[capped] * self.spare_w[capped]).sum())
        return fill(self.problem, self.table, prices, paces, self.threads, stop)

    def bound(self, capacity_price: Floats) -> float:
        np.cumsum(capacity_price, axis=1, out=self._choices.capacity_price_before[:, 1:])
        if self.threads > 1:
            outcomes = run_together(self._tasks, self.threads, lambda: False)
        else:
            outcomes = [task(np.zeros(0)) for task in self._tasks]
        costs, hopeless = zip(*filter(None, outcomes), strict=True)
        self.rules_out_on_time |= any(hopeless)
        return math.fsum(costs) + self._constant - float((capacity_price * self.capacity).sum())

    @property
    def picks(self) -> Array:
        """The windows of the last bound."""
        return self._choices.picks

    def usage(self, with_power: bool) -> Usage:
        """What the windows of the last bound take."""
        usage = Usage(*np.zeros((3, len(self.problem.pools), self.problem.slots)))
        measure(self.problem, self.table, self.prices, self.picks, usage, with_power)
        return usage

    def _choose(self, trees: Ints, lanes: Floats, halt: Array) -> tuple[float, int]:
        return choose(self.problem, self.table, self._choices, trees, lanes)


def _split_forest(ranges: Array, parts: int) -> list[Ints]:
    root = np.where(ranges["parent"] == NONE, np.arange(len(ranges)), ranges["parent"])
    while (root != root[root]).any():
        root = root[root]
    part = root * parts // len(ranges)
    return [np.flatnonzero(part == number) for number in range(parts)]


def _busy_hosts(problem: Problem, pools: Pools, table: Table) -> Floats:
    """[pool, slot]: the shared hosts that are on throughout, for segments that run then whenever they start."""
    segments, modes = problem.segments, problem.modes[problem.segments["first_mode"]]
    first = np.floor(table.ranges["due"] - segments["least_length"] + table.slack).astype(np.int64)
    end = (
        np.floor(segments["earliest"] + segments["least_length"] + table.slack).clip(max=problem.slots).astype(np.int64)
    )
    sure = modes["shares"] & (segments["end_mode"] - segments["first_mode"] == 1) & (first >= 0) & (first < end)
    changes = np.zeros((len(problem.pools), problem.slots + 1))
    for boundary, sign in ((first, 1), (end, -1)):
        np.add.at(changes, (modes["pool"][sure], boundary[sure]), sign * (modes["width"] * modes["gpus"])[sure])
    return np.asarray(np.ceil(changes.cumsum(axis=1)[:, :-1] / pools.seats[:, None]) * (1 - 2 * table.slack))
