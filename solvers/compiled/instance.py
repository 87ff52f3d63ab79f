"""A compiled campaign, and the way between its placements and schedules."""

from bisect import bisect_right
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Ints
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError
from pulseplan.models.limits import MAX_NODE_SLOTS, TOLERANCE
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.compiled import memory, schedules
from pulseplan.solvers.compiled.layout import Array, Placements, Problem, ResourceProfile
from pulseplan.solvers.compiled.machines import compile_machines
from pulseplan.solvers.compiled.work import compile_work
from pulseplan.solvers.kernels.bits import bit_of
from pulseplan.solvers.kernels.heat import settle_node

_DAY_S = 86_400
_LOOKAHEAD_SLOTS = (256, 2048)  # two days, but within these


class Score(NamedTuple):
    """Less is better, field by field. Lateness and a makespan are in slots."""

    unplaced: float
    late: float
    lateness: float
    value: float

    @classmethod
    def of(cls, record: Array) -> "Score":
        unplaced, late, lateness, value = record.item()
        return cls(unplaced, late, round(lateness, 9), value)  # rounding noise in lateness must not outrank value


class Solution(NamedTuple):
    """A schedule in compiled form."""

    score: Score
    placed: Placements


def is_plannable(campaign: Campaign) -> bool:
    return len(campaign.cluster.nodes) * campaign.slots <= MAX_NODE_SLOTS


class Instance:
    def __init__(self, campaign: Campaign) -> None:
        if not is_plannable(campaign):
            raise InputError(
                f"{len(campaign.cluster.nodes):,} nodes in {campaign.slots:,} slots are more than the "
                f"{MAX_NODE_SLOTS:,} node-slots that can be planned; lengthen slot_s or shorten horizon_s"
            )
        self.campaign = campaign
        self.reference = memory.no_reference()
        epsilon = 0.9 * TOLERANCE / campaign.slot_s
        self.machines = machines = compile_machines(campaign)
        work = compile_work(campaign, machines, epsilon)
        if (job_slots := work.segments["most_slots"].sum(dtype=np.int64)) > MAX_NODE_SLOTS:
            raise InputError(
                f"at their slowest clocks the jobs last {job_slots:,} slots in all, more than the "
                f"{MAX_NODE_SLOTS:,} that can be planned; lengthen slot_s"
            )
        self.job_order = work.job_order
        listed = {name for app in set(campaign.jobs.app) for name in campaign.apps[app]}
        types = [campaign.cluster.node_types[index] for _, index in campaign.cluster.pools]
        self.clocks_mhz: list[float] = sorted(
            {mhz for each in types if each.name in listed for mhz in each.clocks_mhz.tolist()}
        )
        self.problem = Problem(
            segments=work.segments,
            relatives=work.relatives,
            modes=work.modes,
            points=work.points,
            needs=work.needs,
            claims=work.claims,
            pools=machines.pools,
            nodes=machines.nodes,
            racks=machines.racks,
            rack_rows=machines.rack_rows,
            rack_members=machines.rack_members,
            warming_k_per_w=machines.warming_k_per_w,
            tariff=machines.tariff,
            slots=campaign.slots,
            memory_slots=machines.memory_slots,
            lookahead_slots=min(int(np.clip(2 * _DAY_S / campaign.slot_s, *_LOOKAHEAD_SLOTS)), campaign.slots),
            epsilon=epsilon,
            by_finish=campaign.objective == "makespan",
            can_sprint=bool(machines.nodes["decay"].max() > 0.01),
            has_choices=not campaign.is_plain and len(work.modes) > len(work.segments),
            spreads=any(site.supply_range and site.recirculation_k_per_w.any() for site in campaign.cluster.sites),
        )

    def new_placements(self) -> Placements:
        return memory.new_placements(self.problem)

    def new_profile(self) -> ResourceProfile:
        """The cluster with nothing booked: its downtime, background load and initial heat."""
        problem, cluster = self.problem, self.campaign.cluster
        stocks = [site.storage_gb for site in cluster.sites] + [1.0] * len(cluster.links) if len(problem.claims) else []
        profile = memory.new_profile(problem, self.machines, np.array(stocks))
        heat_k = self.campaign.cluster.nodes.initial_heat_k[self.machines.node_order]
        for node in np.flatnonzero(heat_k).tolist():
            profile.cells["sink_k"][node, 0] = heat_k[node]
            last = problem.memory_slots
            settle_node(profile.cells, profile.air, problem.nodes, problem.racks, problem.rack_members, node, 0, last)
        for node, first, end in self.down_spans:
            pool = problem.pools[self.pool_of(node)]
            index = int(node - pool.first_node)
            profile.fits[:, first:end, pool.first_word + (index >> 6)] &= ~bit_of(index)
        return profile

    @cached_property
    def down_spans(self) -> list[tuple[int, int, int]]:
        """Node, first slot and end slot."""
        return [(self.number_of_node[node], *span) for node, own in self.campaign.down_slots.items() for span in own]

    @cached_property
    def nodes_up(self) -> Ints:
        """[pool, slot]"""
        pools = self.problem.pools
        changes = np.zeros((len(pools), self.problem.slots + 1), np.int64)
        changes[:, 0] = pools["end_node"] - pools["first_node"]
        for node, first, end in self.down_spans:
            changes[self.pool_of(node), [first, end]] += [-1, 1]
        return changes.cumsum(axis=1)[:, :-1]

    def to_schedule(self, placed: Placements) -> Schedule:
        """One row for each run of slots at one operating point, in the order of the jobs table."""
        return schedules.to_schedule(self, placed)

    def from_schedule(self, schedule: Schedule) -> Placements:
        """The placements of a schedule in which every job that has rows keeps the rules on its own pulses and nodes."""
        return schedules.from_schedule(self, schedule)

    @cached_property
    def number_of_node(self) -> list[int]:
        return list(map(int, np.argsort(self.machines.node_order)))

    @cached_property
    def _pool_ends(self) -> list[int]:
        return list(map(int, self.problem.pools["end_node"]))

    def pool_of(self, node: int) -> int:
        return bisect_right(self._pool_ends, node)
