"""From placements to a schedule's tables, and back."""

import math
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pulseplan.models import hostlist
from pulseplan.models.jobs import DEFAULT_VARIANT
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.schedule import PULSE_COLUMNS, TABLE_COLUMNS, Schedule
from pulseplan.solvers.compiled.layout import NONE, Placements, Record
from pulseplan.solvers.compiled.modes import transfer_slots

if TYPE_CHECKING:
    from pulseplan.solvers.compiled.instance import Instance


def to_schedule(instance: "Instance", placed: Placements) -> Schedule:
    campaign, problem, rows, transfers = instance.campaign, instance.problem, [], list[tuple[object, ...]]()
    names, slot_s, has_variants = campaign.cluster.nodes.names, campaign.slot_s, "variants" in campaign.levers
    points, modes = problem.points[["clock_mhz", "variant"]].tolist(), problem.modes[["width", "pool"]].tolist()
    spots = placed.spots[["mode", "start", "end", "sent"]].tolist()
    offsets = problem.segments[["nodes_at", "pulses_at"]].tolist()
    for job, number in enumerate(np.argsort(instance.job_order).tolist()):
        (mode, start, end, sent), (nodes_at, pulses_at) = spots[number], offsets[number]
        if mode == NONE:
            continue
        width, pool = modes[mode]
        nodes = np.sort(instance.machines.node_order[placed.nodes[nodes_at : nodes_at + width]])
        hosts, variants = hostlist.fold(names[node] for node in nodes.tolist()), [DEFAULT_VARIANT]
        if not campaign.is_plain:
            variants = _variants(instance, job, pool)
            transfers += _transfers(instance, job, problem.pools[pool].site, sent)
        for point, run in groupby(placed.points[pulses_at : pulses_at + end - start].tolist()):
            (clock_mhz, variant), pulse_end = points[point], start + sum(1 for _ in run)
            rows.append(
                (campaign.jobs.ids[job], hosts, start * slot_s, pulse_end * slot_s, clock_mhz, variants[variant])
            )
            start = pulse_end
    pulses = pd.DataFrame(rows, columns=[*PULSE_COLUMNS, "variant"])
    sent_table = pd.DataFrame(transfers, columns=list(TABLE_COLUMNS["transfers"])) if transfers else None
    return Schedule.from_frame(pulses if has_variants else pulses.drop(columns="variant"), transfers=sent_table)


def _variants(instance: "Instance", job: int, pool: int) -> list[str]:
    campaign = instance.campaign
    node = instance.machines.node_order[instance.problem.pools[pool].first_node]
    node_type = campaign.cluster.node_types[campaign.cluster.nodes.type[node]]
    return list(campaign.apps[campaign.jobs.app[job]][node_type.name].strategies)


def _transfers(instance: "Instance", job: int, site: int, sent: int) -> Iterator[tuple[object, ...]]:
    campaign, cluster, extras = instance.campaign, instance.campaign.cluster, instance.campaign.jobs.extras_of(job)
    for source, size_gb in enumerate(() if extras.is_resumed else extras.data_gb):
        if size_gb and source != site:
            _, slots = transfer_slots(
                size_gb, cluster.links[cluster.link_of[source, site]].bandwidth_gb_per_s, campaign
            )
            sites = cluster.sites[source].name, cluster.sites[site].name
            yield campaign.jobs.ids[job], *sites, (sent - slots) * campaign.slot_s, sent * campaign.slot_s, size_gb


def from_schedule(instance: "Instance", schedule: Schedule) -> Placements:
    """A job is left out if the campaign lacks it, or if none of its modes has its width and operating points."""
    campaign, problem, placed = instance.campaign, instance.problem, instance.new_placements()
    number_of, index_of, table = np.argsort(instance.job_order), campaign.cluster.nodes.index_of, schedule.pulses
    if "variant" not in table or campaign.is_plain:
        table = table.assign(variant="")
    sent_s = (
        schedule.tables["transfers"].groupby("job")["end_s"].max().to_dict() if "transfers" in schedule.tables else {}
    )
    rows = table.sort_values(["job", "start_s"])[[*PULSE_COLUMNS, "variant"]].to_numpy().tolist()
    for job_id, group in groupby(rows, key=itemgetter(0)):
        if (job := campaign.jobs.index_of.get(job_id)) is None:
            continue
        pulses, segment, spot = list(group), problem.segments[number_of[job]], placed.spots[number_of[job]]
        nodes = [instance.number_of_node[index_of[name]] for name in hostlist.expand(pulses[0][1])]
        if found := _mode_with(instance, job, segment, instance.pool_of(nodes[0]), len(nodes), pulses):
            spot.mode, spot.start = found[0], round(pulses[0][2] / campaign.slot_s)
            spot.sent = math.ceil((sent_s.get(job_id, pulses[0][2]) - TOLERANCE) / campaign.slot_s)
            placed.nodes[segment.nodes_at : segment.nodes_at + len(nodes)] = nodes
            _run(
                instance,
                placed,
                segment,
                spot,
                [round((row[3] - row[2]) / campaign.slot_s) for row in pulses],
                found[1],
            )
    return placed


def _mode_with(
    instance: "Instance", job: int, segment: Record, pool: int, width: int, pulses: list[list[Any]]
) -> tuple[int, list[int]] | None:
    """The first that has them all, and the point of each pulse."""
    problem = instance.problem
    variants = {name: index for index, name in enumerate(_variants(instance, job, pool))} | {"": 0}
    for number in range(segment.first_mode, segment.end_mode):
        if (mode := problem.modes[number]).pool != pool or mode.width != width:
            continue
        listed = problem.points[["clock_mhz", "variant"]][mode.first_point : mode.end_point].tolist()
        points = [
            mode.first_point + at
            for *_, clock_mhz, name in pulses
            for at, (listed_mhz, variant) in enumerate(listed)
            if abs(listed_mhz - clock_mhz) <= TOLERANCE and variant == variants.get(name)
        ]
        if len(points) == len(pulses):
            return number, points
    return None


def _run(
    instance: "Instance", placed: Placements, segment: Record, spot: Record, lengths: list[int], points: list[int]
) -> None:
    problem, instant = instance.problem, TOLERANCE / instance.campaign.slot_s
    mode, slot, variant = problem.modes[spot.mode], spot.start, problem.points[points[0]].variant
    work_left = mode.work
    for length, point in zip(lengths, points, strict=True):
        own = problem.points[point]
        work_left, variant = work_left + mode.switch * (own.variant != variant), own.variant
        needed = work_left / own.speed
        slots = min(length, max(math.ceil(needed - instant), 1))
        if slot + slots > min(spot.start + segment.most_slots, problem.slots):
            break
        at = segment.pulses_at + slot - spot.start
        placed.points[at : at + slots] = point
        spot.finish, spot.end = slot + (slots if mode.stops_on_grid else min(needed, slots)), slot + slots
        if needed <= slots + instant:
            return
        work_left -= slots * own.speed
        slot += slots
    spot.mode = NONE
