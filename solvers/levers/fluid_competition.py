"""A Lagrangian bound for fluid jobs that compete for nodes and for power.

A *fluid* job may stop and resume at will. Three constraints get dual prices: each pool's nodes in each slot, each
site's power cap in each slot, and that a job gets all its work done. The last is the job's *pace*. At those prices a
job decides slot by slot whether to run, and with which *option*: a mode at one operating point.

A *cell* is one slot in which one job may run at one site. A *run* is a set of cells that must do the job's work. A job
takes its cheapest run, and has one for each site, or only one if it is divisible between sites.
"""

import math
from typing import NamedTuple

import numpy as np

from pulseplan.models import physics
from pulseplan.models.arrays import Floats, Ints
from pulseplan.models.campaign import Campaign
from pulseplan.models.limits import TOLERANCE
from pulseplan.solvers.bounds.ascent import Direction, StepSizes, most_steps
from pulseplan.solvers.bounds.conditions import is_monotone
from pulseplan.solvers.bounds.params import ASCENT
from pulseplan.solvers.levers.fluid import Fluid, Options
from pulseplan.solvers.runtime.interface import Stop

_MOST_OPTIONS = 3_000_000  # over all cells; more could not be priced in time


class _Prices(NamedTuple):
    """The dual prices, or a figure for each of them."""

    node: Floats  # [pool, slot]
    watt: Floats  # [site, slot]
    pace: Floats  # [run]


def least_value_together(campaign: Campaign, fluid: Fluid, jobs: list[int], stop: Stop) -> float:
    """Return a lower bound on what these jobs add to the objective, or -inf if time is up or they are too many."""
    if not jobs or stop():
        return -math.inf
    most_options = max(sum(len(mode.points.speed) for mode in campaign.modes[job]) for job in jobs)
    if not 0 < most_options * sum(len(fluid.slots_of(job)[0]) for job in jobs) <= _MOST_OPTIONS:
        return -math.inf
    dual = _DualFunction(campaign, fluid, jobs)
    step_sizes = StepSizes(most_steps(stop), ASCENT.first_step, ASCENT.last_step)
    prices = _Prices(np.zeros_like(dual.node_limit), np.zeros_like(dual.watt_limit), dual.scales.pace)
    directions = [Direction(ASCENT.momentum) for _ in prices]
    best = -math.inf
    for step in range(step_sizes.steps):
        bound, excess = dual(prices)
        best = max(best, bound)
        if stop():
            break
        size = step_sizes.at(step_sizes.progress(step, stop))
        moves = (
            size * scale * direction(own) for scale, direction, own in zip(dual.scales, directions, excess, strict=True)
        )
        prices = _Prices(*((own + move).clip(0) for own, move in zip(prices, moves, strict=True)))
    return best


class _DualFunction:
    """The bound at given dual prices. `scales` has a typical size for each of those."""

    def __init__(self, campaign: Campaign, fluid: Fluid, jobs: list[int]) -> None:
        places = [(job, site) for job in jobs for site in sorted({mode.site for mode in campaign.modes[job]})]
        runs = [(job, 0 if campaign.jobs.extras_of(job).is_divisible else site) for job, site in places]
        distinct_runs, run_of_place = np.unique(runs, axis=0, return_inverse=True)
        self._job_of_run: Ints = distinct_runs[:, 0]
        self._work = np.array([fluid.least_work(job) for job in self._job_of_run.tolist()])

        slots, slot_shares = zip(*(fluid.slots_of(job) for job, _ in places), strict=True)
        place = np.repeat(np.arange(len(places)), [len(own) for own in slots])  # [cell], like the next three
        site, slot = np.array(places)[place, 1], np.concatenate(slots)
        self._run, self._slot_share = run_of_place[place], np.concatenate(slot_shares)
        by_place = _side_by_side([fluid.options(*each) for each in places])
        self._options = options = Options(*(figure[place] for figure in by_place))  # each [cell, option]
        tariff = fluid.tariff[site, slot, None]
        self._costs = tariff * np.where(tariff >= 0, options.least_w, options.most_w)
        # These are positions in the flattened prices.
        self._site_slot = site * campaign.slots + slot
        self._pool_slot = options.pool.astype(np.int64) * campaign.slots + slot[:, None]

        self.node_limit = np.outer([len(own) for own in campaign.cluster.pools.values()], np.ones(campaign.slots))
        # A cap is priced only where there is one, and only if no other job can make room under it.
        spare_w = np.array([physics.empty_headroom_w(campaign, index) for index in range(len(fluid.tariff))])
        is_capped = np.isfinite(spare_w) & is_monotone(campaign)
        self.watt_limit = np.where(is_capped, spare_w + 2 * TOLERANCE, 0.0)
        mean_tariff = np.abs(fluid.tariff).mean()
        node_w = np.abs(by_place.least_w).sum() / max(by_place.nodes.sum(), 1.0)
        run_w_slots = np.zeros(len(self._work))
        run_w_slots[run_of_place] = (np.abs(by_place.least_w) / by_place.progress).min(axis=1)
        self.scales = _Prices(mean_tariff * node_w, mean_tariff * is_capped, mean_tariff * run_w_slots)

    def __call__(self, prices: _Prices) -> tuple[float, _Prices]:
        """Return the bound, and by how much the jobs' choices break the constraint of each price."""
        options, run = self._options, self._run
        net = self._costs + prices.node.take(self._pool_slot) * options.nodes
        net += prices.watt.take(self._site_slot)[:, None] * options.least_w
        net -= prices.pace[run, None] * options.progress
        best = np.arange(len(net)), net.argmin(axis=1)
        running = self._slot_share * (net[best] < 0)  # [cell]: the share of the slot in which the job runs
        values = prices.pace * self._work + np.bincount(run, running * net[best], len(self._work))
        undone = self._work - np.bincount(run, running * options.progress[best], len(self._work))

        by_value = np.lexsort((values, self._job_of_run))
        is_taken = np.zeros(len(values), bool)
        is_taken[by_value[np.diff(self._job_of_run, prepend=-1) > 0]] = True  # each job's first, and so cheapest, run
        running *= is_taken[run]
        nodes = np.bincount(self._pool_slot[best], running * options.nodes[best], prices.node.size)
        watts = np.bincount(self._site_slot, running * options.least_w[best], prices.watt.size)
        limits = (prices.node * self.node_limit).sum() + (prices.watt * self.watt_limit).sum()
        over_nodes = nodes.reshape(prices.node.shape) - self.node_limit
        over_watts = watts.reshape(prices.watt.shape).astype(np.float64) - self.watt_limit
        return float(values[is_taken].sum() - limits), _Prices(over_nodes, over_watts, undone)


def _side_by_side(options: list[Options]) -> Options:
    """Stack sets of options into arrays by [set, option]. A set with fewer options repeats some."""
    count = max(len(own.progress) for own in options)
    return Options(*(np.array([np.resize(own, count) for own in figure]) for figure in zip(*options, strict=True)))
