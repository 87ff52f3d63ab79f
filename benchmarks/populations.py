"""The genetic algorithm and the ant colony on the CPU: against `auto` and their peers, and without each of their parts.

    uv run python benchmarks/populations.py [PART ...] [--campaigns NAME ...] [--time-limit S] [--seed N]

PULSEPLAN_SHARED names the folder of the reference data (default: ../shared). Run it on an otherwise idle machine.

The settings of both methods were tuned on the reference campaigns. The part `peers` runs pymoo's GA on the public
`Decoder`, from the first population of `ga-serial`. The part `ablation` takes 20 generations and three seeds.
"""

import argparse
import subprocess
import sys
import time
from statistics import mean, median

import numpy as np
from command_line import run_parts
from pymoo.algorithms.soo.nonconvex.ga import GA
from pymoo.core.problem import Problem
from pymoo.optimize import minimize
from pymoo.termination.max_time import TimeBasedTermination

import pulseplan as pp
from pulseplan.solvers.population.devices.cpu import Cpu
from pulseplan.solvers.population.params import SERIAL
from pulseplan.solvers.population.random_keys.seeding import initial_population
from pulseplan.solvers.problem.instance import Instance
from pulseplan.solvers.search.baselines import Backfiller

from public_sets import print_header, print_row
from reference_campaigns import CAMPAIGNS, plan
from throughput import insertions_per_s

ALONE = {"device": "cpu", "threads": 2, "local_search": False}
ABLATION_SEEDS, ABLATION_GENERATIONS = range(3), 20


def describe(result: pp.Result) -> str:
    return f"{result.value:.6g} ({result.late_jobs})"


def quality(options: argparse.Namespace) -> None:
    """Each without local search, against `auto`. The aim is no late job, and 1% (2% from 10,000 jobs)."""
    print_header("Campaign", "`auto` (late)", "`ga` (late)", "To `auto`", "`aco` (late)", "To `auto`")
    for name in options.campaigns:
        campaign, budget = pp.load(CAMPAIGNS / name), {"time_limit": options.time_limit, "seed": options.seed}
        auto = pp.plan(campaign, device="cpu", threads=2, **budget)
        results = [pp.plan(campaign, solver, **budget, **ALONE) for solver in ("ga", "aco")]
        cells = (cell for each in results for cell in (describe(each), f"{each.value / auto.value - 1:+.2%}"))
        print_row(name, describe(auto), *cells)


class ForPymoo(Problem):
    """The public decoder on two threads. Jobs that are late or left out are its constraint."""

    def __init__(self, campaign: pp.Campaign) -> None:
        self.decoder, self.best = pp.Decoder(campaign, threads=2), (np.inf,)
        self.shape = (len(campaign.jobs), len(self.decoder.genes))
        super().__init__(n_var=np.prod(self.shape), n_obj=1, n_ieq_constr=1, xl=0, xu=1)

    def _evaluate(self, x, out, *_, **__):
        scores = self.decoder.score(x.reshape(-1, *self.shape))
        lateness = scores["lateness_s"] / (1 + scores["lateness_s"])
        out["F"], out["G"] = (
            scores["value"].to_numpy(),
            (1e6 * scores["left_out"] + scores["late_jobs"] + lateness).to_numpy(),
        )
        self.best = min(self.best, *scores.itertuples(index=False, name=None))


def pymoo_result(campaign: pp.Campaign, time_limit_s: float, seed: int) -> tuple[int, float]:
    """The late jobs and the value that pymoo's GA reaches from the first population of `ga-serial`."""
    instance = Instance(campaign)
    backfiller = Backfiller(instance)
    backfiller.best_fixed_clock(2, pp.Stop())
    genomes = initial_population(instance.problem, backfiller.solutions, SERIAL.population, np.random.default_rng(seed))
    sampling = genomes[:, np.argsort(instance.job_order)].reshape(len(genomes), -1).astype(float)
    problem = ForPymoo(campaign)
    minimize(problem, GA(pop_size=len(genomes), sampling=sampling), TimeBasedTermination(time_limit_s), seed=seed)
    return problem.best[1], problem.best[3]


def peers(options: argparse.Namespace) -> None:
    """`ga` gets a fiftieth of pymoo's time, for the whole of `plan`: baselines, bound, search and replay."""
    print_header("Campaign", "pymoo (late)", "`ga` in a fiftieth (late)", "It took", "No worse")
    for name in options.campaigns:
        campaign = pp.load(CAMPAIGNS / name)
        late, value = pymoo_result(campaign, options.time_limit, options.seed)
        ours = pp.plan(campaign, "ga", time_limit=options.time_limit / 50, seed=options.seed, **ALONE)
        verdict = "yes" if (ours.late_jobs, ours.value) <= (late, value) else "no"
        print_row(name, f"{value:.6g} ({late})", describe(ours), f"{ours.runtime_s:.2f} s", verdict)


def ablation(options: argparse.Namespace) -> None:
    """Means over seeds, without seeding or local search. Late jobs are in brackets."""
    variants = {
        "`ga`": ("ga", {}),
        "No crossover": ("ga", {"crossover_rate": 0}),
        "No mutation": ("ga", {"mutation_rate": 0}),
        "`aco`": ("aco", {}),
        "No pheromone": ("aco", {"evaporation_rate": 0}),
        "No knowledge": ("aco", {"knowledge": False}),
    }
    print_header("Campaign", *variants)
    for name in options.campaigns:
        campaign, cells = pp.load(CAMPAIGNS / name), []
        for solver, changed in variants.values():
            settings = {"iterations": ABLATION_GENERATIONS, "seeding": False, "gap": 0} | ALONE | changed
            results = [pp.plan(campaign, solver, seed=seed, **settings) for seed in ABLATION_SEEDS]
            cells.append(f"{mean(each.value for each in results):.6g} ({mean(each.late_jobs for each in results):.2g})")
        print_row(name, *cells)


def scaling(options: argparse.Namespace) -> None:
    """A step is one insertion. The aim is that one on kth-10000 costs at most twice one on kth-1000."""
    print_header("Campaign", "Insertions a second, 1 core", "2 cores", "Ratio")
    single = {}
    for name in dict.fromkeys([*options.campaigns, "kth-1000", "kth-10000"]):
        devices = [lambda model: Cpu(model, 1), lambda model: Cpu(model, 2)]
        single[name], double = insertions_per_s(pp.load(CAMPAIGNS / name), devices)
        print_row(name, f"{single[name]:,.0f}", f"{double:,.0f}", f"{double / single[name]:.2f}")
    print(f"\nA step on kth-10000 takes {single['kth-1000'] / single['kth-10000']:.2f} times one on kth-1000.")


def start_up(_: argparse.Namespace) -> None:
    """Medians of five."""
    times_s = []
    for _ in range(5):
        began_s = time.monotonic()
        subprocess.run([sys.executable, "-m", "pulseplan", "--help"], check=True, capture_output=True)
        times_s.append(time.monotonic() - began_s)
    print_header("Command", "Time")
    print_row("`--help`", f"{median(times_s):.2f} s")
    for flags in ((), ("--iterations", 1)):
        wall_s = median(plan(CAMPAIGNS / "tiny-1", *flags).wall_s for _ in range(5))
        print_row(f"`{' '.join(map(str, ('plan tiny-1', *flags)))}`", f"{wall_s:.2f} s")


PARTS = {"quality": quality, "peers": peers, "ablation": ablation, "scaling": scaling, "start-up": start_up}


if __name__ == "__main__":
    run_parts(__doc__, PARTS, ["kth-200", "kth-1000", "alibaba-2000"], time_limit_s=60)
