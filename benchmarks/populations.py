"""The genetic algorithm and the ant colony on the CPU: against their peers, their ablations and their targets.

    uv run python benchmarks/populations.py [PART ...] [--campaigns NAME ...] [--time-limit S] [--seed N]

PULSEPLAN_SHARED names the folder of the reference data (default: ../shared). Run it on an otherwise idle machine.
"""

import argparse
import json
import math
import subprocess
import sys
import time
from statistics import median

import numpy as np
from pymoo.algorithms.soo.nonconvex.ga import GA
from pymoo.core.problem import Problem
from pymoo.optimize import minimize
from pymoo.termination.max_time import TimeBasedTermination

import pulseplan as pp
from pulseplan.solvers.baselines import Backfiller
from pulseplan.solvers.compiled.instance import Instance, Score
from pulseplan.solvers.devices.cpu import Cpu
from pulseplan.solvers.evolution.config import POPULATION
from pulseplan.solvers.evolution.genetic import Genetic, initial_population
from pulseplan.solvers.evolution.search import State
from pulseplan.solvers.evolution.serial import Serial
from pulseplan.solvers.heuristics.local_search import anneal
from pulseplan.solvers.options import Options
from pulseplan.solvers.portfolio import SHARE_BEFORE_LOCAL

from parts import run_parts
from public_sets import print_header, print_row
from reference_campaigns import CAMPAIGNS, plan

THREADS = 2
History = list[tuple[float, Score]]  # seconds, and the best score by then


class ForPymoo(Problem):
    """The same decoder on the same threads. Jobs that are late or left out are its constraint."""

    def __init__(self, instance: Instance, shape: tuple[int, ...]) -> None:
        super().__init__(n_var=math.prod(shape), n_obj=1, n_ieq_constr=1, xl=0, xu=1)
        self.cpu, self.shape, self.history, self.began_s = Cpu(instance, THREADS), shape, [], time.monotonic()

    def _evaluate(self, x, out, *_, **__):
        scores = self.cpu.evaluate(x.reshape(-1, *self.shape)).scores
        out["F"] = scores["value"]
        out["G"] = 1e6 * scores["unplaced"] + scores["late"] + scores["lateness"] / (1 + scores["lateness"])
        self.history.append((time.monotonic() - self.began_s, min(map(Score.of, scores))))


def history_of(search, time_limit_s: float, target: Score | None = None) -> History:
    began_s, stop = time.monotonic(), pp.Stop(time_limit_s)
    search.begin(stop)
    history = [(time.monotonic() - began_s, search.best)]
    while not stop() and not (target and search.best <= target):
        search.advance(stop)
        history.append((time.monotonic() - began_s, search.best))
    return history


def describe(score: Score) -> str:
    return f"{score.value:.6g} ({score.late:.0f})"


def time_to(history: History, target: Score) -> str:
    return next((f"{at_s:.1f} s" for at_s, score in history if score <= target), "never")


def peers(options: argparse.Namespace) -> None:
    """All start from the same genomes. Only the last column has local search, and it gets a tenth of the time."""
    against = ("pymoo (late)", "`ga` gets there", "`ga-serial` (late)", "`ga` gets there")
    print_header("Campaign", *against, "Generations a second, to `ga-serial`'s", "With local search (late)")
    for name in options.campaigns:
        instance = Instance(pp.load(CAMPAIGNS / name))
        backfiller = Backfiller(instance)
        backfiller.best_fixed_clock(THREADS, pp.Stop())
        genomes = initial_population(
            instance.problem, backfiller.solutions, POPULATION, np.random.default_rng(options.seed)
        )
        state, problem = State(options.seed, genomes), ForPymoo(instance, genomes.shape[1:])
        algorithm = GA(pop_size=POPULATION, sampling=genomes.reshape(POPULATION, -1).astype(float))
        minimize(problem, algorithm, TimeBasedTermination(options.time_limit), seed=options.seed)
        serial = history_of(Serial(instance, state, POPULATION, Options()), options.time_limit)
        targets = [min(score for _, score in history) for history in (problem.history, serial)]
        ours = history_of(
            Genetic(Cpu(instance, THREADS), state, POPULATION, Options()), options.time_limit, min(targets)
        )
        cells = [cell for target in targets for cell in (describe(target), time_to(ours, target))]
        ratio = (len(ours) / ours[-1][0]) / (len(serial) / serial[-1][0])
        print_row(name, *cells, f"{ratio:.1f}", describe(with_local_search(instance, state, options.time_limit / 10)))


def with_local_search(instance: Instance, state: State, time_limit_s: float) -> Score:
    """With the time divided as the solver `ga` divides it."""
    stop, cpu = pp.Stop(time_limit_s), Cpu(instance, THREADS)
    history_of(search := Genetic(cpu, state, POPULATION, Options()), SHARE_BEFORE_LOCAL * time_limit_s)
    start = cpu.solution_of(search.leaders(1)[0]).placed
    return anneal(instance, [start], THREADS, np.random.default_rng(state.seed), stop.stage(), lambda _: None).score


def quality(options: argparse.Namespace) -> None:
    print_header("Campaign", "`ga` (late)", "To best known", "`aco` (late)", "To best known")
    for name in options.campaigns:
        best_known, cells = json.loads((CAMPAIGNS / name / "figures.json").read_text())["best_known"], []
        for solver in ("ga", "aco"):
            run = plan(CAMPAIGNS / name, "--solver", solver, "--time-limit", options.time_limit, "--seed", options.seed)
            cells += [f"{run.value:.6g} ({run.late_jobs})", f"{run.value / best_known - 1:+.2%}"]
        print_row(name, *cells)


def ablation(options: argparse.Namespace) -> None:
    """The colony without seeding or local search, for 40 generations."""
    variants = {
        "Colony (late)": {},
        "Without knowledge": {"knowledge": False},
        "Without learning": {"evaporation_rate": 0},
        "Without either": {"knowledge": False, "evaporation_rate": 0},
    }
    print_header("Campaign", *variants)
    for name in options.campaigns:
        settings = {"iterations": 40, "seed": options.seed, "seeding": False, "local_search": False}
        results = [pp.plan(pp.load(CAMPAIGNS / name), "aco", **settings, **variant) for variant in variants.values()]
        print_row(name, *(f"{result.value:.6g} ({result.late_jobs})" for result in results))


def decodes_per_s(cpu: Cpu, genomes: np.ndarray) -> float:
    """Over some seconds, since a short burst measures the machine's other load."""
    began_s, decodes = time.monotonic(), 0
    while (elapsed_s := time.monotonic() - began_s) < 3:
        cpu.evaluate(genomes)
        decodes += len(genomes)
    return decodes / elapsed_s


def scaling(options: argparse.Namespace) -> None:
    """The first population's genomes, as the median of three rounds."""
    print_header("Campaign", "Decodes a second, 1 core", "2 cores", "Ratio")
    single = {}
    for name in dict.fromkeys([*options.campaigns, "kth-1000", "kth-10000"]):
        instance = Instance(pp.load(CAMPAIGNS / name))
        count = 16 if len(instance.problem.segments) > 5000 else 64
        genomes = initial_population(instance.problem, {}, count, np.random.default_rng(options.seed))
        devices = [Cpu(instance, threads) for threads in (1, 2)]
        rounds = [[decodes_per_s(cpu, genomes) for cpu in devices] for _ in range(3)]
        single[name], double = map(median, zip(*rounds, strict=True))
        print_row(name, f"{single[name]:.3g}", f"{double:.3g}", f"{double / single[name]:.2f}")
    print(f"\nA decode of kth-10000 takes {single['kth-1000'] / single['kth-10000']:.1f} times one of kth-1000.")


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


PARTS = {"peers": peers, "quality": quality, "ablation": ablation, "scaling": scaling, "start-up": start_up}


if __name__ == "__main__":
    run_parts(__doc__, PARTS, ["kth-200", "kth-1000", "alibaba-2000"], time_limit_s=60)
