"""Plan campaigns in ten hard shapes with `auto`, beside CP-SAT with the same time and threads.

    uv run python benchmarks/hard_shapes.py [SHAPE ...] [--draws N ...] [--seeds N] [--time-limit S]

Draw 0 of a shape is the reference campaign in PULSEPLAN_SHARED (default: ../shared), and any other is generated. Run it
on an otherwise idle machine. The exit status is 1 if a plan is invalid, or has a late job that the witness avoids.

Figures are medians of the seeds, except for "Most late". The gap of `g-spiky`, whose value is near zero, is a share of
the top clock's value. CP-SAT's plans are replayed, and count even if they break a limit. "Found" is when CP-SAT found
its last plan. "Reached" is when `auto` first reported one as good, or with as few late jobs if CP-SAT's has any.
"""

import argparse
import math
import sys
from statistics import median
from typing import NamedTuple

import window_cpsat
from hard_cases import SHAPES, draw

import pulseplan as pp
from pulseplan.solvers.runtime import clock

from public_sets import print_header, print_row
from reference_campaigns import CAMPAIGNS

COLUMNS = ("Shape", "Draw", "Value", "Bound", "Gap", "Late", "Most late", "Lateness")
RIVAL_COLUMNS = ("CP-SAT", "Late", "Lateness", "Valid", "Found", "Reached", "Ratio")


class Report(NamedTuple):
    time_s: float
    late_jobs: int
    value: float


class Run(NamedTuple):
    """What `auto` did. Without a valid plan, all but the bound are inf."""

    value: float
    lower_bound: float
    gap: float
    late_jobs: float
    lateness_s: float


class RivalRun(NamedTuple):
    """What CP-SAT did. The defaults stand for no plan."""

    value: float = math.inf
    late_jobs: float = math.inf
    lateness_s: float = math.inf
    is_valid: bool = False
    found_s: float = math.inf
    reached_s: float = math.inf
    ratio: float = math.inf


def run_auto(name: str, campaign: pp.Campaign, seed: int, options: argparse.Namespace) -> tuple[Run, list[Report]]:
    reports, began_s = [], clock.now_s()

    def note(progress: pp.Progress) -> None:
        if progress.value is not None:
            reports.append(Report(clock.now_s() - began_s, progress.late_jobs, progress.value))

    result = pp.plan(campaign, time_limit=options.time_limit, seed=seed, threads=options.threads, progress=note)
    summary = result.summary()
    bound = -math.inf if result.lower_bound is None else result.lower_bound
    if not summary["valid"]:
        return Run(math.inf, bound, math.inf, math.inf, math.inf), []
    reports.append(Report(clock.now_s() - began_s, result.late_jobs, result.value))
    scale = summary["baselines"]["top_clock"]["value"] if SHAPES[name].is_spiky else result.value
    gap = (result.value - bound) / abs(scale)
    return Run(result.value, bound, gap, result.late_jobs, summary["total_lateness_s"]), reports


def run_rival(name: str, campaign: pp.Campaign, seed: int, options: argparse.Namespace, ours: list[Report]) -> RivalRun:
    outcome = window_cpsat.solve(campaign, SHAPES[name].is_overloaded, options.time_limit, seed, options.threads)
    if outcome is None:
        return RivalRun()
    replay = pp.replay(campaign, outcome.schedule)
    target = (replay.late_jobs, math.inf if replay.late_jobs else replay.value)
    reached_s = min((each.time_s for each in ours if (each.late_jobs, each.value) <= target), default=math.inf)
    figures = (replay.value, replay.late_jobs, replay.total_lateness_s, replay.valid)
    return RivalRun(*figures, outcome.found_s, reached_s, reached_s / outcome.found_s)


def shown(figure: float, form: str, unit: str = "") -> str:
    return format(figure, form) + unit if math.isfinite(figure) else "-"


def run_case(name: str, number: int, options: argparse.Namespace) -> bool:
    """Print the row of one draw, and return whether every plan was valid and had no avoidable late job."""
    campaign = draw(SHAPES[name], number).campaign if number else pp.load(CAMPAIGNS / "hard" / name)
    runs, rivals = [], []
    for seed in range(options.seeds):
        run, reports = run_auto(name, campaign, seed, options)
        runs.append(run)
        if not options.no_cpsat:
            rivals.append(run_rival(name, campaign, seed, options, reports))
    ours, most_late = Run(*map(median, zip(*runs, strict=True))), max(run.late_jobs for run in runs)
    cells = [shown(ours.value, ".2f"), shown(ours.lower_bound, ".2f"), shown(ours.gap, ".2%")]
    cells += [shown(ours.late_jobs, "g"), shown(most_late, "g"), shown(ours.lateness_s / 3600, ".0f", " h")]
    if rivals:
        rival = RivalRun(*map(median, zip(*rivals, strict=True)))
        cells += [shown(rival.value, ".2f"), shown(rival.late_jobs, "g"), shown(rival.lateness_s / 3600, ".0f", " h")]
        cells += [f"{sum(each.is_valid for each in rivals)} of {len(rivals)}", shown(rival.found_s, ".1f", " s")]
        cells += [shown(rival.reached_s, ".1f", " s"), shown(rival.ratio, ".3f")]
    print_row(name, number, *cells)
    return most_late < math.inf if SHAPES[name].is_overloaded else most_late == 0


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=f"any of {', '.join(SHAPES)} (default: all)")
    parser.add_argument("--draws", nargs="+", type=int, default=[0], metavar="N", help="default: 0")
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="default: 3")
    parser.add_argument("--time-limit", type=float, default=60, metavar="S", help="default: 60")
    parser.add_argument("--threads", type=int, default=2, metavar="N", help="default: 2")
    parser.add_argument("--no-cpsat", action="store_true", help="leave out CP-SAT")
    options = parser.parse_args()
    if unknown := set(options.shapes) - set(SHAPES):
        parser.error(f"there is no shape {unknown.pop()}; choose from {', '.join(SHAPES)}")
    if min(options.seeds, options.threads) < 1 or min(options.draws) < 0:
        parser.error("--seeds and --threads must be at least 1, and --draws at least 0")
    return options


def main() -> None:
    options = parse_options()
    if 0 in options.draws and not CAMPAIGNS.is_dir():
        print(f"Skipped draw 0: {CAMPAIGNS} is absent; set PULSEPLAN_SHARED, or give other --draws.")
        options.draws = [number for number in options.draws if number]
    if not options.draws:
        return
    pp.plan(draw(SHAPES["b-hot"], 1).campaign, iterations=1)  # fills the cache of compiled code
    print_header(*COLUMNS, *(() if options.no_cpsat else RIVAL_COLUMNS))
    met = [run_case(name, number, options) for name in options.shapes or SHAPES for number in options.draws]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
