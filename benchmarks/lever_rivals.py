"""The rules that the levers' benchmarks compare with, written without the solvers."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

import pulseplan as pp
from pulseplan.models.signal import Signal


def best_fit_decreasing(campaign: pp.Campaign) -> pp.Schedule:
    """Machines by start and then by falling demand, each to the host whose power rises least, the fullest of those."""
    jobs, nodes, slot_s = campaign.jobs, campaign.cluster.nodes, campaign.slot_s
    types = [campaign.cluster.node_types[index] for index in nodes.type]
    cores, w_per_mips = np.array([[each.cores, each.cpu_w / each.cores / each.mips] for each in types]).T
    taken, rows = np.zeros((campaign.slots, len(nodes))), []
    for job, own in sorted(
        jobs.extras.items(), key=lambda each: (each[1].fixed_start_s, -each[1].cores * each[1].mips)
    ):
        first = round(own.fixed_start_s / slot_s)
        end = first + math.ceil(jobs.runtime_s[job] / slot_s)
        left = cores - taken[first:end].max(axis=0) - own.cores
        rise_w = own.cores * own.mips * w_per_mips + (taken[first] == 0) * (nodes.host_w - nodes.host_idle_w)
        node = np.lexsort((left, rise_w, left < 0))[0]
        taken[first:end, node] += own.cores
        rows.append((jobs.ids[job], nodes.names[node], first * slot_s, end * slot_s, types[node].clocks_mhz[0]))
    return pp.Schedule.from_frame(pd.DataFrame(rows, columns=["job", "nodes", "start_s", "end_s", "clock_mhz"]))


def evenly_placed(campaign: pp.Campaign, schedule: pp.Schedule) -> pp.Schedule:
    """The same starts and clocks, with each job on the least used nodes of the emptiest racks. For whole nodes."""
    nodes, pulses, hosts = campaign.cluster.nodes, schedule.pulses, {}
    free_from_s, used_s = np.zeros((2, len(nodes)))
    spans = pulses.groupby("job").agg({"start_s": "min", "end_s": "max"}).sort_values("start_s")
    for job, start_s, end_s in spans.itertuples():
        for _ in range(campaign.jobs.nodes[campaign.jobs.index_of[job]]):
            is_busy = free_from_s > start_s
            node = np.lexsort((used_s, np.bincount(nodes.rack, is_busy)[nodes.rack], is_busy))[0]
            free_from_s[node], used_s[node] = end_s, used_s[node] + end_s - start_s
            hosts.setdefault(job, []).append(nodes.names[node])
    return pp.Schedule.from_frame(pulses.assign(nodes=pulses["job"].map(hosts)))


def at_warmest_fixed_supply(campaign: pp.Campaign, schedule: pp.Schedule) -> pp.Replay:
    def replayed(supply_c: float) -> pp.Replay:
        sites = tuple(replace(site, supply_c=Signal.constant(supply_c)) for site in campaign.cluster.sites)
        return pp.replay(
            replace(campaign, cluster=replace(campaign.cluster, sites=sites)), pp.Schedule(schedule.pulses)
        )

    safe_c, unsafe_c = 0.0, 32.0
    while unsafe_c - safe_c > 0.02:
        middle_c = (safe_c + unsafe_c) / 2
        safe_c, unsafe_c = (middle_c, unsafe_c) if replayed(middle_c).valid else (safe_c, middle_c)
    return replayed(safe_c)
