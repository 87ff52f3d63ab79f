"""The nodes, fans, power and heat of one site in the lever MILP: what the freed jobs add to the fixed ones.

All jobs in a slot run at its first instant, so limits on GPUs, cores, bandwidth, power and inlets are exact. For the
sinks, the strict model counts a job's last slot in full. The relaxed one counts it only to check the die a few time
constants into it, if the job runs that long.
"""

import math
from collections.abc import Callable
from functools import partial
from operator import mul

import numpy as np

from pulseplan.models import physics
from pulseplan.models.arrays import Floats, Ints
from pulseplan.models.campaign import Campaign
from pulseplan.models.modes import Mode
from pulseplan.models.replay import Replay
from pulseplan.models.replay.result import loads_of
from pulseplan.solvers.levers.plant.fans import fan_tables, highest_level
from pulseplan.solvers.levers.plant.peaks import peaks_of
from pulseplan.solvers.milp.algebra import Expression, Variable, total
from pulseplan.solvers.milp.levers.runs import Numbered, Run
from pulseplan.solvers.milp.levers.scope import Scope

_BIG_M_K = 1e3
_SETTLED_TAUS = 6  # a sink is then within 0.25% of its steady state


def _chips_w(gpus: int, mode: Mode) -> Floats:
    return np.asarray(gpus * mode.points.gpu_w + mode.points.cpu_w)


class SiteConstraints:
    """The variables and constraints of one site, which are added to `algebra` on construction.

    `others` is the replay of the fixed jobs, and `levels` holds their fan levels by [slot, node]. `others_w` is their
    peak power in each slot.
    """

    def __init__(
        self,
        algebra: Numbered,
        campaign: Campaign,
        scope: Scope,
        site: int,
        runs: list[Run],
        others: Replay,
        levels: Ints,
        *,
        strict: bool,
    ) -> None:
        self._algebra = algebra
        self._campaign = campaign
        self._site = site
        self._runs = runs
        self._strict = strict
        self._load, self._slots, self._levels = loads_of(others)[site], scope.slots, levels
        self._peaks, self._first = peaks_of(campaign, self._load), self._load.nodes.start
        self._nodes = [node for own in scope.nodes for node in own if campaign.cluster.nodes.site[node] == site]
        self._fans_w, self._fan_shares = fan_tables(campaign, highest_level(campaign))
        own_w = others.series["node_power_w"][others.series["site"] == self._load.site.name].to_numpy()
        self.others_w = np.maximum.reduceat(own_w, np.searchsorted(self._load.slot, np.arange(campaign.slots)))
        self.fans: dict[tuple[int, int], list[Variable]] = {}  # by slot and node: one for each raised level
        self.mean_w: dict[int, Expression] = {}  # added, over each slot
        self.first_w: dict[int, Expression] = {}  # added, at its first instant
        self.dies_c: list[Expression] = []
        node_w: dict[int, dict[int, Expression]] = {}
        for slot in self._slots:
            added = [self._add_node(slot, node) for node in self._nodes]
            node_w[slot] = {node: first_w for node, (first_w, _) in zip(self._nodes, added, strict=True)}
            choices = [(run, each) for run in runs for each in run.choices.get(slot, ()) if each.mode.site == site]
            chips = [
                (each.mode.width * _chips_w(self._gpus(run), each.mode)[each.point], each) for run, each in choices
            ]
            self.first_w[slot] = total(node_w[slot].values()) + total(watts * each.is_taken for watts, each in chips)
            self.mean_w[slot] = total(mean_w for _, mean_w in added) + total(
                watts * each.share for watts, each in chips
            )
            if (cap_w := self._load.site.power_cap_w.at(campaign.slot_starts_s[[slot]])[0]) < math.inf:
                algebra.require("cap", self.first_w[slot] <= max(cap_w - self.others_w[slot], 0))
        self.has_heat = bool(campaign.weights.peak_temperature_c) or self._heat_can_bind()
        if self.has_heat:
            self._add_heat_limits(node_w)

    def _gpus(self, run: Run) -> int:
        return self._campaign.jobs.gpus_per_node.item(run.job)

    def _runs_on(self, slot: int, node: int) -> list[Run]:
        """Return the runs that may use the node in the slot."""
        return [run for run in self._runs if node in run.seats.get(slot, ())]

    def _at_node(
        self, run: Run, slot: int, node: int, figure: Callable[[Mode], Floats], unless: Expression = 0
    ) -> Variable:
        """Return a variable that is at least the figure of the run's point, if it is on the node and `unless` is 0."""
        (amount, most), own = run.amount(slot, figure), self._algebra.new("at_node")
        self._algebra.require("at_node", own >= amount - most * (1 - run.seats[slot][node] + unless))
        return own

    def _add_node(self, slot: int, node: int) -> tuple[Expression, Expression]:
        """Add a node's constraints for one slot: GPUs, cores, host, bandwidth and fans.

        Returns the watts that it adds apart from the jobs' chips: at the slot's start, and as a mean over the slot.
        """
        algebra = self._algebra
        nodes = self._campaign.cluster.nodes
        slot_s = self._campaign.slot_s
        stays = self._load.stays
        node_type, runs = self._campaign.cluster.node_types[nodes.type[node]], self._runs_on(slot, node)
        here = (stays.node == node) & (stays.start_s <= slot * slot_s) & (stays.end_s > slot * slot_s)
        was_on = min(stays.end_s[here].max(initial=slot * slot_s) / slot_s - slot, 1.0)
        is_on, host_on = algebra.new("is_on", float(here.any()), 1), algebra.new("host_on", was_on, 1)
        seats, own = [run.seats[slot][node] for run in runs], [run.stays[slot][node] for run in runs]
        for has, taken, needs in (
            (node_type.gpus, stays.gpus, [self._gpus(run) for run in runs]),
            (node_type.cores, stays.cores, [run.extras.cores for run in runs]),
        ):
            if any(needs):
                algebra.require("capacity", total(map(mul, needs, seats)) <= has * is_on - int(taken[here].sum()))
                algebra.require("host", total(map(mul, needs, own)) <= has * host_on)
        for seat, stay in zip(seats, own, strict=True):
            algebra.require("host", seat <= is_on)
            algebra.require("host", stay <= host_on)
        algebra.require("host", host_on <= was_on + total(own))
        if len(runs) + here.sum() > 1 and node_type.bandwidth_gb_per_s < math.inf:
            asked = total(self._at_node(run, slot, node, lambda mode: mode.points.bandwidth_gb_per_s) for run in runs)
            algebra.require(
                "bandwidth", asked <= max(node_type.bandwidth_gb_per_s - stays.bandwidth_gb_per_s[here].sum(), 0)
            )
        self.fans[slot, node] = fans = [algebra.flag("fan") for _ in node_type.fans[1:]]
        algebra.require("fan", total(fans) <= 1)
        fans_w = total(fan.power_w * flag for fan, flag in zip(node_type.fans[1:], fans, strict=True))
        host_w, idle_w = float(nodes.host_extra_w[node]), float(nodes.gpu_idle_w[node])
        first_w, mean_w = (
            fans_w + host_w * on - total(self._gpus(run) * idle_w * each for run, each in zip(runs, there, strict=True))
            for on, there in ((is_on - float(here.any()), seats), (host_on - was_on, own))
        )
        return first_w, mean_w

    def _heat_can_bind(self) -> bool:
        nodes, here, site = self._campaign.cluster.nodes, self._load.nodes, self._load.site
        modes = [mode for run in self._runs for mode in run.modes]
        gpu_w = max(self._peaks.hottest_w.max(), *(mode.points.gpu_w.max() for mode in modes))
        cpu_w = max(mode.points.cpu_w.max() for mode in modes) * len(self._runs)
        node_w = nodes.host_w + nodes.gpus * gpu_w + cpu_w + self._fans_w[-1]
        _, warming_k = physics.warming_range_k(self._campaign.cluster, self._site, np.zeros(len(nodes)), node_w)
        inlet_c = self._peaks.inlet_c.max(axis=0) + warming_k[nodes.rack[here]]
        die_c = inlet_c + physics.die_rise_k(nodes, gpu_w)[here] + nodes.initial_heat_k[here]
        return bool((inlet_c > site.inlet_limit_c).any() or (die_c > nodes.limit_c[here]).any())

    def _add_heat_limits(self, node_w: dict[int, dict[int, Expression]]) -> None:
        """Add the inlet and die limits, including those of the nodes outside the scope."""
        nodes, here, peaks = self._campaign.cluster.nodes, self._load.nodes, self._peaks
        racks, is_fixed = nodes.rack[here], ~np.isin(np.arange(here.start, here.stop), self._nodes)
        sinks_c: dict[int, Expression] = {node: self._sink_before_c(node) for node in self._nodes}
        for slot in self._slots:
            rises_k = self._rises_k(slot, node_w[slot])
            headroom_k = self._load.site.inlet_limit_c - peaks.inlet_c[slot]
            dies_k = nodes.limit_c[here] - peaks.die_c[slot : slot + 2].max(axis=0)
            headroom_k = np.where(is_fixed, np.minimum(headroom_k, dies_k), headroom_k)
            for rack, rise_k in enumerate(rises_k):
                if (least_k := headroom_k[racks == rack].min()) < math.inf:
                    self._algebra.require("inlet", rise_k <= max(least_k, 0))
            for node in self._nodes:
                sinks_c[node] = self._add_die_limit(slot, node, sinks_c[node], rises_k[nodes.rack[node]])

    def _rises_k(self, slot: int, node_w: dict[int, Expression]) -> list[Expression]:
        """Return how much the added power warms each rack's inlet in the slot."""
        warming, rack_of = self._load.site.recirculation_k_per_w, self._campaign.cluster.nodes.rack
        if not warming.any():
            return [0.0] * len(warming)
        whole_w = {
            node: own_w
            + total(
                self._at_node(run, slot, node, partial(_chips_w, self._gpus(run))) for run in self._runs_on(slot, node)
            )
            for node, own_w in node_w.items()
        }
        return [total(float(row[rack_of[node]]) * own_w for node, own_w in whole_w.items()) for row in warming]

    def _sink_before_c(self, node: int) -> float:
        """Return the node's sink temperature at the start of the scope's first slot."""
        nodes, column = self._campaign.cluster.nodes, node - self._first
        peaks, earlier = self._peaks, slice(self._slots.start)
        r_k_per_w = nodes.r_k_per_w[node] * self._fan_shares[self._levels[earlier, node], node]
        steady_c = peaks.inlet_c[earlier, column] + r_k_per_w * peaks.hottest_w[earlier, column]
        decay = physics.sink_decay(self._campaign.slot_s, nodes.tau_s[node])
        return float(physics.sink_series_c(peaks.first_sink_c[column], steady_c, decay)[-1])

    def _add_die_limit(self, slot: int, node: int, sink_c: Expression, rise_k: Expression) -> Expression:
        """Add a node's die limit for one slot, and return its sink temperature at the slot's end."""
        nodes, runs = self._campaign.cluster.nodes, [run for run in self._runs if slot in run.slots]
        heat_w = self._heat_w(slot, node, {})
        self._keep_limit(node, sink_c, heat_w)
        if self._strict:
            return self._sink_after(1.0, slot, node, sink_c, rise_k, heat_w)
        early = min(_SETTLED_TAUS * nodes.tau_s.max() / self._campaign.slot_s, 0.5)
        for share, stops in (
            (early, {run: run.stops_within(slot, early) for run in runs}),
            (1.0, {run: run.ends[slot] for run in runs}),
        ):
            lasting_k = self._algebra.new("lasting")  # where any job stops early, no exhaust is counted
            self._algebra.require("lasting", lasting_k >= rise_k - _BIG_M_K * total(stops.values()))
            next_c = self._sink_after(share, slot, node, sink_c, lasting_k, self._heat_w(slot, node, stops))
        return next_c

    def _heat_w(self, slot: int, node: int, stops: dict[Run, Expression]) -> Variable:
        """Return a variable for at least the watts of the hottest GPU. A run counts only if its `stops` is 0."""
        heat_w = self._algebra.new("heat", self._peaks.hottest_w[slot, node - self._first])
        for run in self._runs_on(slot, node):
            own_w = self._at_node(run, slot, node, lambda mode: mode.points.gpu_w, stops.get(run, 0))
            self._algebra.require("heat", heat_w >= own_w)
        return heat_w

    def _sink_after(
        self, share: float, slot: int, node: int, sink_c: Expression, rise_k: Expression, heat_w: Variable
    ) -> Variable:
        """Return the sink temperature after `share` of the slot, and add the die limit at that instant."""
        nodes, next_c, fans = self._campaign.cluster.nodes, self._algebra.new("sink", None), self.fans[slot, node]
        decay = float(physics.sink_decay(share * self._campaign.slot_s, nodes.tau_s[node]))
        if decay <= 1e-9:  # HiGHS refuses such small factors
            decay = 0.0
        inlet_c = self._peaks.inlet_c[slot, node - self._first] + rise_k
        for level in range(len(fans) + 1):
            steady_c = inlet_c + float(nodes.r_k_per_w[node] * self._fan_shares[level, node]) * heat_w
            self._algebra.require(
                "sink", next_c >= decay * sink_c + (1 - decay) * steady_c - _BIG_M_K * total(fans[level:])
            )
        self._keep_limit(node, next_c, heat_w)
        return next_c

    def _keep_limit(self, node: int, sink_c: Expression, heat_w: Variable) -> None:
        nodes = self._campaign.cluster.nodes
        self.dies_c.append(sink_c + float(nodes.r_fast_k_per_w[node]) * heat_w)
        self._algebra.require("die", self.dies_c[-1] <= float(nodes.limit_c[node]) + 1e-7)
