"""What each part of planning is worth on the hard campaigns: timing, a clock for each job, pulses and the heat model.

    uv run python benchmarks/parts.py [CAMPAIGN ...] [--iterations N] [--threads N] [--seed N]

Each gain is a share of the value of backfilling at the top clock. Where late jobs remain, their number before and after
follows. A plan may cost more to have fewer of them, so a gain can be negative.

- Timing: starts and nodes are planned, and each job keeps the clock at which it mostly ran under backfilling.
- One clock a job: each job's clock is planned too.
- Pulses: a job may change its clock as it runs.
- Knowing the heat: against keeping to the clocks that are safe on every node of a full site, in the warmest air.
- The last column is the peak temperature of a plan that ignores the heat, beside the limit.

A freer search goes on from the more restricted plan. It is measured against as long a search that stays restricted, so
that more search does not pass for a gain.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import pulseplan as pp
from pulseplan.models import hostlist
from pulseplan.models.cluster import NodeType
from pulseplan.models.jobs import AppCurve

from public_sets import print_header, print_row
from reference_campaigns import CAMPAIGNS

HARD = CAMPAIGNS / "hard"
NO_LIMIT_C = 1000
# From a job's index, its curve and the node type: the level that it really gets when it asks for each of the type's.
Levels = Callable[[int, AppCurve, NodeType], np.ndarray]


class Restricted(NamedTuple):
    """A campaign in which some clocks stand for others."""

    campaign: pp.Campaign
    real_levels: dict[tuple[str, str], np.ndarray]  # by job and node type

    def real_schedule(self, schedule: pp.Schedule) -> pp.Schedule:
        """The same schedule for the campaign without the restriction."""
        clocks_mhz = []
        for pulse in schedule.pulses.itertuples():
            node_type, level = type_and_level(self.campaign, pulse.nodes, pulse.clock_mhz)
            clocks_mhz.append(node_type.clocks_mhz[self.real_levels[pulse.job, node_type.name][level]])
        return pp.Schedule.from_frame(schedule.pulses.assign(clock_mhz=clocks_mhz))


def type_and_level(campaign: pp.Campaign, hosts: str, clock_mhz: float) -> tuple[NodeType, int]:
    nodes = campaign.cluster.nodes
    node_type = campaign.cluster.node_types[nodes.type[nodes.index_of[hostlist.expand(hosts)[0]]]]
    return node_type, node_type.clocks_mhz.tolist().index(clock_mhz)


def restricted(campaign: pp.Campaign, levels: Levels) -> Restricted:
    """Give the jobs apps whose figures at each clock are those of the clock that they really get."""
    types = {each.name: each for each in campaign.cluster.node_types}
    apps, names, real_levels = {}, [], {}
    for job, (job_id, app) in enumerate(zip(campaign.jobs.ids, campaign.jobs.app, strict=True)):
        curves = campaign.apps[app]
        own = {name: levels(job, curve, types[name]) for name, curve in curves.items()}
        names.append(f"{app} {own}")
        apps[names[-1]] = {name: AppCurve(curves[name].speed[at], curves[name].gpu_w[at]) for name, at in own.items()}
        real_levels |= {(job_id, name): at for name, at in own.items()}
    return Restricted(replace(campaign, apps=apps, jobs=replace(campaign.jobs, app=tuple(names))), real_levels)


def at_backfilled_clocks(campaign: pp.Campaign, backfilled: pp.Schedule) -> Restricted:
    """On any node type, a job runs as many clocks below the top as it mostly did under backfilling."""
    pulses = backfilled.pulses.assign(length_s=lambda table: table["end_s"] - table["start_s"])
    lengths_s = pulses.groupby(["job", "nodes", "clock_mhz"])["length_s"].sum().sort_values()
    below_top = {}
    for job_id, hosts, clock_mhz in lengths_s.index:  # each job's longest comes last
        node_type, level = type_and_level(campaign, hosts, clock_mhz)
        below_top[job_id] = int((node_type.clocks_mhz > node_type.clocks_mhz[level]).sum())

    def levels(job: int, _: AppCurve, node_type: NodeType) -> np.ndarray:
        highest_first = np.argsort(-node_type.clocks_mhz)
        steps = min(below_top.get(campaign.jobs.ids[job], 0), len(highest_first) - 1)
        return np.full(len(highest_first), highest_first[steps])

    return restricted(campaign, levels)


def always_safe_w(campaign: pp.Campaign) -> float:
    """The most that all GPUs can draw for ever in the warmest supply air, with no die above its limit."""
    nodes, safe_w = campaign.cluster.nodes, []
    for index, site in enumerate(campaign.cluster.sites):
        here = campaign.cluster.nodes_in(index)
        warming = site.recirculation_k_per_w[np.ix_(nodes.rack[here], nodes.rack[here])].clip(0)
        air_c = (
            site.supply_c.at(campaign.slot_starts_s).max() + nodes.inlet_offset_c[here] + warming @ nodes.host_w[here]
        )
        k_per_w = nodes.r_k_per_w[here] + nodes.r_fast_k_per_w[here] + warming @ nodes.gpus[here]
        safe_w.append(((nodes.limit_c[here] - air_c) / k_per_w).min())
    return min(safe_w)


def at_safe_clocks(campaign: pp.Campaign) -> Restricted:
    """A clock that is not always safe becomes the fastest that is, or else the coolest."""
    safe_w = always_safe_w(campaign)

    def levels(_: int, curve: AppCurve, __: NodeType) -> np.ndarray:
        is_safe = curve.gpu_w <= max(safe_w, curve.gpu_w.min())
        return np.where(is_safe, np.arange(len(is_safe)), np.argmax(curve.speed * is_safe))

    return restricted(campaign, levels)


def row_of(campaign: pp.Campaign, **budget: int) -> list[str]:
    def plan(each: pp.Campaign, start: pp.Schedule | None = None) -> pp.Result:
        return pp.plan(each, start_from=start, **budget)

    def freed(limited: Restricted, free: pp.Campaign) -> tuple[pp.Result, pp.Result]:
        start = plan(limited.campaign).schedule
        return plan(limited.campaign, start), plan(free, limited.real_schedule(start))

    backfilled = pp.plan(campaign, "easy", **budget)
    top = backfilled.baselines["top_clock"]

    def gain(before, after: pp.Result) -> str:
        if not np.isfinite(share := (before.value - after.value) / abs(top.value)):
            return "no valid plan"
        late = f" ({before.late_jobs} to {after.late_jobs} late)" if before.late_jobs or after.late_jobs else ""
        return f"{share:z.1%}{late}"

    steady = pp.vary(campaign, pulses=False)
    timed, clocked = freed(at_backfilled_clocks(steady, backfilled.schedule), steady)
    gains = [gain(top, timed), gain(timed, clocked)]
    gains.append(gain(plan(steady, clocked.schedule), plan(campaign, clocked.schedule)))
    gains.append(gain(*freed(at_safe_clocks(campaign), campaign)))
    blind = plan(pp.vary(campaign, limit_c=NO_LIMIT_C)).replay
    return [
        f"{top.value:.5g}",
        *gains,
        f"{blind.peak_temperature_c:.0f} of {campaign.cluster.nodes.limit_c.max():.0f} C",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("campaigns", nargs="*", metavar="CAMPAIGN", help="default: all the hard ones")
    parser.add_argument("--iterations", type=int, default=100, metavar="N", help="for each of a row's nine plans")
    parser.add_argument("--threads", type=int, metavar="N")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    budget = vars(parser.parse_args())
    if not HARD.is_dir():
        print(f"Skipped: {HARD} is absent; set PULSEPLAN_SHARED.")
        return
    names = budget.pop("campaigns") or sorted(path.parent.name for path in HARD.glob("*/campaign.toml"))
    print_header("Shape", "Top clock", "Timing", "One clock a job", "Pulses", "Knowing the heat", "Peak without heat")
    for name in names:
        print_row(name, *row_of(pp.load(HARD / name), **budget))


if __name__ == "__main__":
    main()
