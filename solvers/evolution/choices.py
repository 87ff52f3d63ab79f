"""The heuristic information of the ant colony: the options of each decision, and how attractive each one is.

For every segment an ant makes four decisions: its order, pace, time window and place. An option's greedy term says how
good it would be if the segment had the cluster to itself. Its knowledge term accounts for the rest: the segment's
slack, heat, storage, and the lower bound's dual prices for crowded slots.
"""

from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Floats, Ints
from pulseplan.solvers.bounds.pools import pools_of
from pulseplan.solvers.compiled import population
from pulseplan.solvers.compiled.instance import Instance
from pulseplan.solvers.compiled.layout import Array
from pulseplan.solvers.compiled.population import GENES, OPTIONS, UNSET
from pulseplan.solvers.evolution.genetic import share_before
from pulseplan.solvers.placing.windows import point_at_pace, watts_per_speed

_LEVELS = np.arange(OPTIONS)
_EXPLICIT_OPTIONS = OPTIONS - 1  # options that name a band of starts, or a place; the last leaves it to the decoder
_PACES = _LEVELS / (OPTIONS - 1)
_TOLERATED_SHARE = 0.02  # of a segment's cost: an option that costs this much more weighs 1/e
_UNLIKELY = 1e-3  # the least weight of a term, so that no option is ruled out
_NAMED_PLACE = 0.01  # the weight of a given place, against 1 for the decoder's own choice
_URGENCY_WEIGHT = 2.0  # against 1 for size
_CROWDED_SHARE = 0.03  # the cluster counts as crowded once dual prices reach this share of the cost
_TYPICAL_LOAD = 0.4  # the share of the hall's full power that temperature estimates assume
_STORAGE_WEIGHT = 3.0  # a place weighs exp(-3) if the data would fill the site's storage
_GOLDEN = 0.6180339887  # multiples of the golden ratio spread evenly over the unit interval


class Choices(NamedTuple):
    """The genes that each option writes, and its greedy and knowledge terms."""

    genes: Array  # [segment, option, gene]
    greedy: Floats  # [segment, decision, option]
    knowledge: Floats


class _Terms(NamedTuple):
    greedy: Floats  # [segment, option]
    knowledge: Floats


def choices_of(instance: Instance, capacity_price: Floats | None) -> Choices:
    """Compute the options of every segment. `capacity_price` is the bound's dual price by [pool, slot], if known."""
    table = _OptionTable(instance, capacity_price)
    terms = [table.order(), table.pace(), table.window(), table.place()]
    greedy, knowledge = (np.stack(each, axis=1).clip(_UNLIKELY) for each in zip(*terms, strict=True))
    return Choices(table.genes, greedy, knowledge)


class _OptionTable:
    """Builds the options. Each public method fills in the genes of one decision, and returns that decision's terms.

    Estimates are for each segment's fastest mode.
    """

    def __init__(self, instance: Instance, capacity_price: Floats | None) -> None:
        self.problem = problem = instance.problem
        self.segments, self.modes = problem.segments, problem.modes[problem.segments["first_mode"]]
        self.genes = np.zeros((len(self.segments), OPTIONS, GENES), np.float32)
        self.slack = (self.segments["due"] - self.segments["least_length"] - self.segments["earliest"]).clip(0)
        self.storages_gb = [site.storage_gb for site in instance.campaign.cluster.sites]
        pools = pools_of(problem)
        self.units, self.capacity = pools.units, pools.capacity
        self.capacity_price = (
            np.zeros((len(problem.pools), problem.slots)) if capacity_price is None else capacity_price
        )
        self.tariff = problem.tariff[problem.pools["site"]]  # [pool, slot]
        nodes, machines = problem.nodes, instance.machines
        air_c = machines.inlet_c.mean(axis=0) + _TYPICAL_LOAD * machines.full_rise_k
        k_per_w = (nodes["r_k_per_w"] + nodes["r_fast_k_per_w"]).clip(1e-12)
        self.allowed_w = nodes["gpu_idle_w"] + (nodes["idle_ceiling_c"] - air_c[nodes["rack"]]) / k_per_w
        self.points = self._points_by_pace()  # [mode, option]
        self.lengths, self.power_w = self._lengths_and_power()  # likewise
        self.least_energy = (self.lengths * self.power_w).argmin(axis=1)  # [mode]: the option with the least energy

    def order(self) -> _Terms:
        """Offer eight priority classes, within which segments go by latest start.

        The greedy term puts large segments first, and the knowledge term urgent ones.
        """
        latest_start = ((self.segments["earliest"] + self.slack) / (self.problem.slots + 1)).clip(0, 1)
        self.genes[..., population.PRIORITY] = (_LEVELS + latest_start[:, None]) / OPTIONS
        size = self.modes["work"] * self.modes["width"] * self.modes["gpus"]
        by_size, by_urgency = (
            np.abs(_LEVELS + 0.5 - OPTIONS * share_before(keys)[:, None])
            for keys in (-size, self.slack / np.sqrt(size))
        )
        return _Terms(np.exp(-by_size), np.exp(-_URGENCY_WEIGHT * self._crowding() * by_urgency))

    def _crowding(self) -> float:
        """Rate the competition for capacity from 0 to 1, by the ratio of its dual price to the cost of running.

        It is 1 if some segment needs more than half of a pool. The rating scales the weight of urgency, which would
        only spoil the order by size if there were room for all.
        """
        first, pool = self.segments["first_mode"], self.modes["pool"]
        lengths = self.segments["least_length"]
        window = (pool, self.segments["earliest"], lengths + self.slack)
        capacity_price = (lengths * self.units[first] * _mean(self.capacity_price, *window)).sum()
        cost = (lengths * self.power_w[first, -1] * _mean(np.abs(self.tariff), *window)).sum()
        has_wide_jobs = (2 * self.units[first] > self.capacity[pool]).any()
        return 1.0 if has_wide_jobs else float(min(capacity_price / max(_CROWDED_SHARE * cost, 1e-300), 1))

    def pace(self) -> _Terms:
        """Offer eight paces, from slowest to fastest. Those that look too hot or too slow are less attractive."""
        self.genes[..., population.PACE] = _PACES
        first, segments = self.segments["first_mode"], self.segments
        lengths, pool = self.lengths[first], self.modes["pool"]
        if self.problem.minimises_makespan:
            return _Terms(np.ones(lengths.shape), np.ones(lengths.shape))  # the decoder runs flat out
        window = (pool, segments["earliest"], np.maximum(segments["due"] - segments["earliest"], 1))
        costs = lengths * self.power_w[first] * _mean(np.abs(self.tariff), *window)[:, None]
        capacity_prices = lengths * (self.units[first] * _mean(self.capacity_price, *window))[:, None]
        coolest_w = self.allowed_w[self.problem.pools["first_node"][pool] + self.modes["width"] - 1]
        is_too_hot = self.problem.points["load_w"][self.points[first]] > coolest_w[:, None]
        is_too_slow = lengths > (segments["least_length"] + self.slack)[:, None] + 1
        terms = _priced(costs, capacity_prices, costs.min(axis=1))
        return terms._replace(knowledge=terms.knowledge * np.where(is_too_hot | is_too_slow, 0.3, 1))

    def window(self) -> _Terms:
        """Offer seven bands of start times across the segment's slack, and an option that lets the decoder choose."""
        bands = np.arange(_EXPLICIT_OPTIONS) / _EXPLICIT_OPTIONS
        self.genes[:, :_EXPLICIT_OPTIONS, population.OPENING] = UNSET + (1 - UNSET) * bands
        patience = np.maximum(self.slack / self.problem.lookahead_slots, 1) / _EXPLICIT_OPTIONS
        self.genes[:, :_EXPLICIT_OPTIONS, population.PATIENCE] = patience.clip(max=1)[:, None]
        self.genes[:, _EXPLICIT_OPTIONS, population.PATIENCE] = 1
        if self.problem.minimises_makespan:
            soonest = np.tile(np.append(np.zeros(_EXPLICIT_OPTIONS), 1), (len(self.segments), 1))
            return _Terms(soonest, np.ones(soonest.shape))
        first = self.segments["first_mode"]
        power_w = self.power_w[first, self.least_energy[first]][:, None]
        longest = self.segments["least_length"] + self.slack
        length = np.minimum(self.lengths[first, self.least_energy[first]], longest)[:, None]
        starts = self.segments["earliest"][:, None] + (bands + 0.5 / _EXPLICIT_OPTIONS) * self.slack[:, None]
        run = (self.modes["pool"][:, None], starts, length)
        costs = _mean(self.tariff, *run) * length * power_w
        capacity_prices = _mean(self.capacity_price, *run) * length * self.units[first][:, None]
        cheapest = costs.argmin(axis=1, keepdims=True)  # where the decoder would go by itself
        costs, capacity_prices = (
            np.hstack([each, np.take_along_axis(each, cheapest, axis=1)]) for each in (costs, capacity_prices)
        )
        return _priced(costs, capacity_prices, np.abs(costs).mean(axis=1))

    def place(self) -> _Terms:
        """Offer seven places across the segment's pools and racks, and an option that lets the decoder choose.

        The places differ from segment to segment.
        """
        problem, segments = self.problem, self.segments
        positions = (
            np.arange(_EXPLICIT_OPTIONS) + (np.arange(1, len(segments) + 1) * _GOLDEN % 1)[:, None]
        ) / _EXPLICIT_OPTIONS
        self.genes[:, :_EXPLICIT_OPTIONS, population.PLACE] = UNSET + (1 - UNSET) * positions
        along = positions * (segments["end_mode"] - segments["first_mode"])[:, None]
        mode = segments["first_mode"][:, None] + along.astype(int)
        pool, option = problem.modes["pool"][mode], self.least_energy[mode]
        pools, length = problem.pools[pool], self.lengths[mode, option]
        node = pools["first_node"] + (along % 1 * (pools["end_node"] - pools["first_node"])).astype(int)
        costs = length * self.power_w[mode, option] * np.abs(self.tariff).mean(axis=1)[pool]
        costs = length if problem.minimises_makespan else costs
        greedy, knowledge = _priced(
            costs, length * self.units[mode] * self.capacity_price.mean(axis=1)[pool], costs.min(axis=1)
        )
        has_headroom = self.allowed_w[node] >= problem.points["load_w"][self.points[mode, option]]
        named = (_NAMED_PLACE * greedy, knowledge * np.where(has_headroom, 1, 0.1) * self._data_term(mode, length))
        return _Terms(*(np.hstack([term, np.ones((len(segments), 1))]) for term in named))

    def _data_term(self, mode: Ints, length: Floats) -> Floats:
        """Return a weight that falls with the share of a site's storage that the data takes.

        It is almost 0 if the data would arrive too late.
        """
        claims, modes = self.problem.claims, self.problem.modes
        taken = np.zeros(len(modes))  # the share of the site's storage
        wait = np.zeros(len(modes))  # the slots of the longest transfer
        if len(claims):
            for number, (first, end) in enumerate(modes[["first_claim", "end_claim"]].tolist()):
                for amount, row, slots, _ in claims[first:end].tolist():
                    if not slots:  # a claim on storage, not a transfer
                        taken[number] += amount / self.storages_gb[row - len(self.storages_gb)]
                    wait[number] = max(wait[number], slots)
        is_late = (wait[mode] > 0) & (wait[mode] + length > (self.segments["least_length"] + self.slack)[:, None])
        return np.asarray(np.exp(-_STORAGE_WEIGHT * taken[mode]) * np.where(is_late, _UNLIKELY, 1))

    def _points_by_pace(self) -> Ints:
        """Return the operating point that each pace gives each mode, by [mode, option]."""
        points, modes = self.problem.points, self.problem.modes
        _, examples, curve_of = np.unique(modes["first_point"], return_index=True, return_inverse=True)
        by_curve = [
            [
                point_at_pace(points, mode.first_point, mode.end_point, 1.0, watts_per_speed(points, mode, pace))
                for pace in _PACES
            ]
            for mode in modes[examples]
        ]
        return np.array(by_curve)[curve_of]

    def _lengths_and_power(self) -> tuple[Floats, Floats]:
        """Return the length in slots and the watts above idle of each mode at each pace, by [mode, option]."""
        modes, points = self.problem.modes[:, None], self.problem.points
        pools = self.problem.pools[modes["pool"]]
        node_w = modes["gpus"] * (points["load_w"][self.points] - pools["gpu_idle_w"]) + pools["host_extra_w"].clip(0)
        return modes["work"] / points["speed"][self.points], modes["width"] * node_w


def _mean(series: Floats, row: Ints, start: Array, length: Array) -> Floats:
    """Return the mean of `series[row]` over the slots that a run from `start` of this length touches."""
    before = np.pad(series.cumsum(axis=1), ((0, 0), (1, 0)))
    first = start.astype(int).clip(0, series.shape[1] - 1)
    end = np.clip(np.ceil(start + length).astype(int), first + 1, series.shape[1])
    return np.asarray((before[row, end] - before[row, first]) / (end - first))


def _priced(costs: Floats, capacity_prices: Floats, scale: Floats) -> _Terms:
    """Turn costs into terms. The greedy term favours a low cost, and both terms together a low cost plus dual price.

    `scale` is each segment's typical cost.
    """
    tolerated = (_TOLERATED_SHARE * scale[:, None]).clip(1e-300)
    greedy, both = (
        np.exp(-((each - each.min(axis=1, keepdims=True)) / tolerated).clip(max=-np.log(_UNLIKELY)))
        for each in (costs, costs + capacity_prices)
    )
    return _Terms(greedy, both / greedy)
