"""Each lever against the same campaign without it, or against its named rival.

    uv run python benchmarks/levers.py [PART ...] [--campaigns NAME ...] [--time-limit S] [--seed N]

PULSEPLAN_SHARED names the folder of the reference data (default: ../shared). Run it on an otherwise idle machine.

savings  `auto` with and without one lever. Fans save next to nothing, since the clocks of least energy are cool anyway,
         but under a tight limit they rescue late jobs.
cooling  The same starts and clocks in all rows, with inlets of up to 27 C. *Even* placement takes the least used nodes
         of the emptiest racks, and a fixed supply is the warmest that replay accepts. The gain over even placement
         varies widely, and is not from recirculation alone: a fast job on a poorly cooled node forces cold air for the
         whole campaign. The steady part is what a free supply saves over a fixed one.
rules    The temperatures, makespan and value of `easy`, `index` and `pulse`.
sites    300 generated jobs on four sites of 16 nodes, for the least makespan. The ants' figures are means of 5 seeds.
split    20, 200 and 1,000 generated jobs, divided between such sites by `split` and by a linear programme.
vms      The KTH trace as 500, 2,000 and 10,000 virtual machines with fixed starts, against best-fit decreasing.
"""

import argparse
import time
from functools import partial

import numpy as np
import pandas as pd
from command_line import run_parts

import pulseplan as pp
from pulseplan.solvers.levers.dividing.programme import solve_split
from pulseplan.solvers.levers.dividing.splits import balanced_splits, local_splits
from pulseplan.solvers.levers.lowering import lower
from pulseplan.solvers.levers.settings import LeverSettings
from pulseplan.solvers.problem.instance import Instance
from pulseplan.solvers.search.baselines import Backfiller

import lever_cases as cases
from lever_rivals import at_warmest_fixed_supply, best_fit_decreasing, evenly_placed
from public_sets import print_header, print_row
from reference_campaigns import CAMPAIGNS

HOUR_S, SEEDS = 3600, range(5)


def shown(replay: pp.Replay) -> str:
    return f"{replay.value:.5g} ({replay.late_jobs})" if replay.valid else "invalid"


def backfilled(campaign: pp.Campaign, settings: LeverSettings) -> pp.Replay:
    lowered = lower(campaign, settings)
    schedule = Backfiller(Instance(lowered.campaign), compile_here=True).top_clock().schedule
    return pp.replay(campaign, lowered.lift(schedule))


def rules(options: argparse.Namespace) -> None:
    print_header("Campaign", "Solver", "Peak", "Spread of means", "Spread of peaks", "Makespan", "Value (late)")
    for name in options.campaigns:
        campaign = pp.load(CAMPAIGNS / name)
        for solver in ("easy", "index", "pulse"):
            replay = pp.plan(campaign, solver).replay
            spreads = (f"{replay.health()[key]:.1f} K" for key in ("spread_k", "peak_spread_k"))
            peak, makespan = f"{replay.peak_temperature_c:.2f} C", f"{replay.makespan_s / HOUR_S:.1f} h"
            print_row(name, f"`{solver}`", peak, *spreads, makespan, shown(replay))


def savings(options: argparse.Namespace) -> None:
    levers = {"Width and checkpoints": cases.width, "Memory strategy": cases.memory}
    levers |= {f"Fans, limit {limit_c} C": partial(cases.fans, limit_c=limit_c) for limit_c in (80, 62)}
    print_header("Campaign", "Lever", "Without (late)", "With (late)", "Saving", "Proved gap")
    for name in options.campaigns:
        for title, lever in levers.items():
            pair = lever(cases.from_folder(CAMPAIGNS / name))
            alone, turned = (pp.plan(case.build(), time_limit=options.time_limit, seed=options.seed) for case in pair)
            gap = "none" if turned.gap is None else f"{turned.gap:.1%}"
            print_row(
                name, title, shown(alone.replay), shown(turned.replay), f"{1 - turned.value / alone.value:.1%}", gap
            )


def cooling(options: argparse.Namespace) -> None:
    print_header("Campaign", "Plan", "Mean supply", "Cooling", "Less by", "Busy GPU-hours a kWh", "For a unit of cost")
    for name in options.campaigns:
        fixed, free = (case.build() for case in cases.cooling(cases.from_folder(CAMPAIGNS / name)))
        planned = pp.plan(free, time_limit=options.time_limit, seed=options.seed)
        even = at_warmest_fixed_supply(fixed, evenly_placed(fixed, planned.schedule))
        plans = {"Even, fixed supply": even, "Planned, fixed supply": at_warmest_fixed_supply(fixed, planned.schedule)}
        for title, replay in (plans | {"Planned, free supply": planned.replay}).items():
            assert replay.valid
            series, health = replay.series, replay.health()
            supply_c = np.average(series["supply_c"], weights=series["end_s"] - series["start_s"])
            kwh, even_kwh = (each.totals["energy_kwh"]["cooling"] for each in (replay, even))
            uses = (
                f"{health[key]:.4g}" if health[key] else "" for key in ("busy_hours_per_kwh", "busy_hours_per_cost")
            )
            print_row(name, title, f"{supply_c:.1f} C", f"{kwh:,.0f} kWh", f"{1 - kwh / even_kwh:.1%}", *uses)


def sites(_: argparse.Namespace) -> None:
    campaign = cases.sites(cases.generated(300, sites=4, objective="makespan", gap_s=60))[1].build()
    ants = partial(pp.plan, campaign, "aco", iterations=40, seeding=False, local_search=False)
    plans = {
        "Beside the data": [pp.plan(campaign, "easy").replay],
        "Greedy: the earliest start anywhere": [backfilled(campaign, LeverSettings(has_modes=True))],
        "`aco` without local search": [ants(seed=seed).replay for seed in SEEDS],
        "`aco` by default, 10 s": [pp.plan(campaign, "aco", seed=seed, time_limit=10).replay for seed in SEEDS],
    }
    print_header("Rule", "Makespan", "Range over seeds", "Mean finish", "Utilisation", "Late jobs")
    for title, replays in plans.items():
        spans_h = np.array([replay.makespan_s / HOUR_S for replay in replays])
        mean_h = np.mean([replay.jobs["finish_s"].mean() / HOUR_S for replay in replays])
        busy = np.mean([each.health()["utilisation"] * each.horizon_s / each.makespan_s for each in replays])
        spread = f"{spans_h.min():.2f} to {spans_h.max():.2f} h" if len(replays) > 1 else ""
        late = f"{np.mean([replay.late_jobs for replay in replays]):g}"
        print_row(title, f"{spans_h.mean():.2f} h", spread, f"{mean_h:.2f} h", f"{busy:.1%}", late)


def split(_: argparse.Namespace) -> None:
    print_header("Jobs, sites", "Split", "Found in", "As a fluid", "To the programme", "Scheduled", "To the programme")
    for jobs, count in ((20, 3), (200, 3), (1000, 5)):
        case = cases.generated(jobs, sites=count, objective="makespan", gap_s=0)
        case = case._replace(jobs=case.jobs.assign(runtime_s=2 * case.jobs["runtime_s"]).drop(columns="deadline_s"))
        case.settings["horizon_s"] = HOUR_S * (72 + jobs)
        campaign, best = cases.sites(case._replace(signals={}), divisible=True)[1].build(), None
        finders = {"Linear programme": lambda each: solve_split(each, np.inf).splits}
        for title, find in (finders | {"`split`": balanced_splits, "Beside the data": local_splits}).items():
            began_s, splits = time.monotonic(), find(campaign)
            took_s, replay = (
                time.monotonic() - began_s,
                backfilled(campaign, LeverSettings(splits=splits, shortest_first=True)),
            )
            assert replay.valid
            hours = np.array([solve_split(campaign, np.inf, fixed=splits).finish_s, replay.makespan_s]) / HOUR_S
            best = hours if best is None else best
            cells = (
                cell
                for own, least in zip(hours, best, strict=True)
                for cell in (f"{own:.1f} h", f"{own / least - 1:+.1%}")
            )
            print_row(f"{jobs}, {count}", title, f"{took_s:.2f} s", *cells)


def vms(options: argparse.Namespace) -> None:
    trace = pd.read_csv(CAMPAIGNS.parent / "data/traces/swf/KTH-SP2-1996.swf", sep=r"\s+", comment=";", header=None)
    trace = trace[(trace[3] > 0) & (trace[4] > 0)].iloc[5000:]  # past the machine's first weeks
    tasks = trace.loc[trace.index.repeat(trace[4])]  # one for each processor
    print_header("Tasks", "Best-fit decreasing", "`ga`", "`ga-serial`", "`ga` without local search", "Bound")
    for count in (500, 2000, 10_000):
        kinds, submitted_s, runtimes_s = (tasks[column].to_numpy()[:count] for column in (0, 1, 3))
        campaign = cases.machines(submitted_s - submitted_s.min(), runtimes_s, kinds).build()
        rival, plan = (
            pp.replay(campaign, best_fit_decreasing(campaign)),
            partial(pp.plan, campaign, time_limit=options.time_limit, seed=options.seed),
        )
        assert rival.valid
        results = [plan("ga"), plan("ga-serial"), plan("ga", local_search=False)]
        values = [*(result.value for result in results), results[0].lower_bound]
        print_row(f"{count:,}", f"{rival.value:.1f} kWh", *(f"{value / rival.value - 1:+.1%}" for value in values))


PARTS = {part.__name__: part for part in (rules, savings, cooling, sites, split, vms)}


if __name__ == "__main__":
    run_parts(__doc__, PARTS, ["kth-200", "kth-1000"], time_limit_s=30)
