"""A compiled campaign, and the way between its placements and schedules."""

import math
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pandas as pd

from pulseplan.models import hostlist
from pulseplan.models.arrays import Ints
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError
from pulseplan.models.limits import MAX_NODE_SLOTS, TOLERANCE
from pulseplan.models.schedule import PULSE_COLUMNS, Schedule
from pulseplan.solvers.compiled import memory
from pulseplan.solvers.compiled.layout import NONE, Array, Ledger, Placements, Problem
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


class Draft(NamedTuple):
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
        self.home = memory.no_home()
        epsilon = 0.9 * TOLERANCE / campaign.slot_s
        self.machines = machines = compile_machines(campaign)
        work = compile_work(campaign, epsilon)
        if (job_slots := work.segments["most_slots"].sum(dtype=np.int64)) > MAX_NODE_SLOTS:
            raise InputError(
                f"at their slowest clocks the jobs last {job_slots:,} slots in all, more than the "
                f"{MAX_NODE_SLOTS:,} that can be planned; lengthen slot_s"
            )
        self.job_order = work.job_order
        self.clocks_mhz: list[float] = np.unique(work.points["clock_mhz"]).tolist()
        self.problem = Problem(
            segments=work.segments,
            relatives=work.relatives,
            modes=work.modes,
            points=work.points,
            needs=work.needs,
            pools=machines.pools,
            nodes=machines.nodes,
            racks=machines.racks,
            rack_rows=machines.rack_rows,
            rack_members=machines.rack_members,
            warming_k_per_w=machines.warming_k_per_w,
            tariff=machines.tariff,
            slots=campaign.slots,
            memory_slots=machines.memory_slots,
            pulse_slots=campaign.pulse_slots,
            lookahead_slots=min(int(np.clip(2 * _DAY_S / campaign.slot_s, *_LOOKAHEAD_SLOTS)), campaign.slots),
            epsilon=epsilon,
            by_finish=campaign.objective == "makespan",
            can_sprint=bool(machines.nodes["decay"].max() > 0.01),
        )

    def new_placements(self) -> Placements:
        return memory.new_placements(self.problem)

    def new_ledger(self) -> Ledger:
        """The cluster with nothing booked: its downtime, background load and initial heat."""
        problem, ledger = self.problem, memory.new_ledger(self.problem, self.machines)
        heat_k = self.campaign.cluster.nodes.initial_heat_k[self.machines.node_order]
        for node in np.flatnonzero(heat_k).tolist():
            ledger.cells["sink_k"][node, 0] = heat_k[node]
            last = problem.memory_slots
            settle_node(ledger.cells, ledger.air, problem.nodes, problem.racks, problem.rack_members, node, 0, last)
        for node, first, end in self.down_spans:
            pool = problem.pools[self._pool_of(node)]
            index = int(node - pool.first_node)
            ledger.fits[:, first:end, pool.first_word + (index >> 6)] &= ~bit_of(index)
        return ledger

    @cached_property
    def down_spans(self) -> list[tuple[int, int, int]]:
        """Node, first slot and end slot."""
        return [(self._number_of_node[node], *span) for node, own in self.campaign.down_slots.items() for span in own]

    @cached_property
    def nodes_up(self) -> Ints:
        """[pool, slot]"""
        pools = self.problem.pools
        changes = np.zeros((len(pools), self.problem.slots + 1), np.int64)
        changes[:, 0] = pools["end_node"] - pools["first_node"]
        for node, first, end in self.down_spans:
            changes[self._pool_of(node), [first, end]] += [-1, 1]
        return changes.cumsum(axis=1)[:, :-1]

    def to_schedule(self, placed: Placements) -> Schedule:
        """One row for each run of slots at one clock, in the order of the jobs table."""
        campaign, problem, rows = self.campaign, self.problem, []
        names = campaign.cluster.nodes.names
        clocks_mhz, widths = problem.points["clock_mhz"], problem.modes["width"].tolist()
        spots = placed.spots[["mode", "start", "end"]].tolist()
        offsets = problem.segments[["nodes_at", "pulses_at"]].tolist()
        for job, number in enumerate(np.argsort(self.job_order).tolist()):
            (mode, start, end), (nodes_at, pulses_at) = spots[number], offsets[number]
            if mode == NONE:
                continue
            nodes = np.sort(self.machines.node_order[placed.nodes[nodes_at : nodes_at + widths[mode]]])
            hosts = hostlist.fold(names[node] for node in nodes.tolist())
            for clock_mhz, run in groupby(clocks_mhz[placed.points[pulses_at : pulses_at + end - start]].tolist()):
                pulse_end = start + sum(1 for _ in run)
                rows.append(
                    (campaign.jobs.ids[job], hosts, start * campaign.slot_s, pulse_end * campaign.slot_s, clock_mhz)
                )
                start = pulse_end
        return Schedule.from_frame(pd.DataFrame(rows, columns=list(PULSE_COLUMNS)))

    def from_schedule(self, schedule: Schedule) -> Placements:
        """The placements of a schedule in which every job that has rows keeps the rules on its own pulses and nodes."""
        problem, slot_s, placed = self.problem, self.campaign.slot_s, self.new_placements()
        number_of = np.argsort(self.job_order)
        rows = schedule.pulses.sort_values(["job", "start_s"])[list(PULSE_COLUMNS)].to_numpy().tolist()
        for job_id, group in groupby(rows, key=itemgetter(0)):
            pulses = list(group)
            number = number_of[self.campaign.jobs.index_of[job_id]]
            segment, spot = problem.segments[number], placed.spots[number]
            nodes = self._node_numbers(hostlist.expand(pulses[0][1]))
            modes = problem.modes[segment.first_mode : segment.end_mode]
            spot.mode = segment.first_mode + np.argmax(modes["pool"] == self._pool_of(nodes[0]))
            mode = problem.modes[spot.mode]
            placed.nodes[segment.nodes_at : segment.nodes_at + len(nodes)] = nodes
            spot.start = slot = round(pulses[0][2] / slot_s)
            work_left, clocks_mhz = mode.work, problem.points["clock_mhz"][mode.first_point : mode.end_point]
            for _, _, start_s, end_s, clock_mhz in pulses:
                point = mode.first_point + np.argmin(np.abs(clocks_mhz - clock_mhz))
                needed = work_left / problem.points[point].speed
                slots = min(round((end_s - start_s) / slot_s), max(math.ceil(needed - TOLERANCE / slot_s), 1))
                at = segment.pulses_at + slot - spot.start
                placed.points[at : at + slots] = point
                spot.finish, spot.end = slot + min(needed, slots), slot + slots
                if needed <= slots + TOLERANCE / slot_s:
                    break
                work_left -= slots * problem.points[point].speed
                slot += slots
        return placed

    @cached_property
    def _number_of_node(self) -> list[int]:
        return list(map(int, np.argsort(self.machines.node_order)))

    def _node_numbers(self, names: list[str]) -> list[int]:
        return [self._number_of_node[self.campaign.cluster.nodes.index_of[name]] for name in names]

    def _pool_of(self, node: int) -> int:
        return int(np.searchsorted(self.problem.pools["end_node"], node, side="right"))
