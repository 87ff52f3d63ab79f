"""`milp` as a user runs it: on time, repeatable, and better than its start at any size."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from enumeration import enumerated

import pulseplan as pp
from pulseplan.solvers.exact import background
from pulseplan.solvers.exact.protocol import SolveRequest
from pulseplan.solvers.milp import solver
from pulseplan.solvers.milp.full_solve import solve_full_model
from pulseplan.solvers.milp.incumbent import MilpIncumbent
from pulseplan.solvers.milp.program import HighsProgram
from pulseplan.solvers.milp.search import search
from pulseplan.solvers.milp.size import is_full_model_small

from plain_campaign import HOUR_S, job, plain_campaign
from pooled_campaigns import enumerated_optimum, pooled_campaign, random_problem
from random_campaigns import OBJECTIVES, random_campaign
from support import SHARED, needs_shared, some

pytestmark = pytest.mark.usefixtures("_compiled")


def long_campaign(objective):
    rng = np.random.default_rng(0)
    jobs = [
        job(f"j{index}", rng.uniform(0.5, 2) * HOUR_S, nodes=int(rng.integers(1, 4)), after="j0" * (index % 9 == 1))
        for index in range(40)
    ]
    return plain_campaign(
        jobs,
        slots=60,
        nodes="n[1-6]",
        node_type={"gpus": 2, "host_w": 100, "limit_c": 55},
        site={"recirculation_k_per_w": [[0.004]], "power_cap_w": 2500},
        signals={"price_per_kwh": rng.uniform(-0.05, 0.4, 60), "carbon_g_per_kwh": rng.uniform(50, 600, 60)},
        objective=objective,
    )


@pytest.mark.parametrize("seed", some(range(8), 4))
def test_it_proves_the_optimum_on_several_node_types(seed):
    campaign = pooled_campaign(seed, OBJECTIVES[seed % 4])
    findings = []
    search(SolveRequest(campaign, None, -math.inf, 1e-9, math.inf, None, 1, seed=0), findings.append)
    optimum = enumerated_optimum(campaign)
    assert max(finding.lower_bound for finding in findings) == pytest.approx(optimum, rel=1e-6)


def test_the_plan_in_hand_is_the_start_of_the_full_model(monkeypatch):
    campaign, best, _ = enumerated(16)
    solve, first_values = HighsProgram.minimise, []

    def without_search(program, objective, limits, **options):
        if "fixed_at_zero" not in options:
            first_values.append(solve(program, objective, replace(limits, nodes=0), start=options["start"]).solution)
        return solve(program, objective, limits, **options)

    monkeypatch.setattr(HighsProgram, "minimise", without_search)
    incumbent = MilpIncumbent(SolveRequest(campaign, None, -math.inf, 1e-6, math.inf, None, 1, seed=0), lambda _: None)
    incumbent.update(pp.Schedule.from_frame(best.pulses))
    assert solve_full_model(incumbent)
    assert first_values[0] is not None


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_neighbourhoods_improve_a_campaign_that_is_too_large(objective):
    campaign = long_campaign(objective)
    assert not is_full_model_small(campaign)
    start = pp.plan(campaign, "easy", iterations=1)
    iterations = 100 if objective == "makespan" else 20  # only the last jobs count, and the start packs them tightly
    findings = []
    search(SolveRequest(campaign, start.schedule, -math.inf, 0.0, math.inf, iterations, 1, seed=0), findings.append)
    assert all(finding.lower_bound == -math.inf for finding in findings)  # their model is stricter than replay
    plan = pp.replay(campaign, findings[-1].schedule)
    assert plan.valid
    assert plan.value < start.value


@pytest.mark.parametrize(
    "campaign", [long_campaign("cost"), random_campaign(9)], ids=["fix and optimise", "full model"]
)
def test_a_seed_and_iterations_give_one_schedule(campaign):
    first, second = (pp.plan(campaign, "milp", iterations=4, seed=5, threads=threads) for threads in (1, 3))
    assert first.value < first.baselines["best_fixed_clock"].value
    assert first.schedule.to_frame().equals(second.schedule.to_frame())
    assert first.lower_bound == second.lower_bound


@pytest.mark.parametrize("kind", ["flow", "assignment"])
def test_it_works_after_a_pooled_search_in_the_same_process(kind):
    """HiGHS keeps the number of threads that it first had, so the pooled search has to come first."""
    while background._idle_workers:
        background._idle_workers.pop().process.kill()
    pp.plan(random_problem(kind, jobs=40).campaign(), iterations=2)
    assert background._idle_workers
    result = pp.plan(random_campaign(9), "milp", iterations=4, seed=5)
    assert result.value < result.baselines["best_fixed_clock"].value


@pytest.mark.parametrize("search_name", [solver.SEARCH, "pooled_searches:never_returns"])
def test_it_stops_on_time_whether_or_not_the_search_does(search_name, monkeypatch):
    monkeypatch.setattr(solver, "SEARCH", search_name)
    result = pp.plan(random_campaign(8), "milp", time_limit=2, threads=1)
    assert 1 < result.runtime_s < 3
    assert result.valid
    assert result.gap > 0


@needs_shared
def test_it_proves_a_tiny_campaign_optimal():
    folder = SHARED / "campaigns" / "tiny-3"
    result = pp.plan(pp.load(folder), "milp", iterations=100, gap=0.005, threads=1)
    assert result.gap <= 0.005
    assert result.lower_bound <= json.loads((folder / "figures.json").read_text())["best_known"]
