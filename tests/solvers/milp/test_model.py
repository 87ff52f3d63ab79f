"""The full model against replay, and HiGHS's use of a start."""

import numpy as np
import pytest
from enumeration import enumerated

import pulseplan as pp
from pulseplan.solvers.milp.full_model.allocations import allocations_of
from pulseplan.solvers.milp.full_model.breakpoints import Breakpoints
from pulseplan.solvers.milp.full_model.model import FullModel
from pulseplan.solvers.milp.highs import Program, SolveLimits
from pulseplan.solvers.milp.inputs.assignments import to_assignments, to_schedule
from pulseplan.solvers.milp.inputs.modes import modes_of
from pulseplan.solvers.milp.inputs.sites import site_models_of
from pulseplan.solvers.milp.size import has_at_most

from plain_campaign import job, plain_campaign
from public_cases import TimeOfUse
from random_campaigns import random_campaign

pytestmark = pytest.mark.usefixtures("_compiled")


def built(campaign, *, strict=False):
    site_models = site_models_of(campaign)
    modes = modes_of(campaign, site_models)
    allocations = allocations_of(campaign, site_models, modes, campaign.jobs.deadline_s)
    model = FullModel(campaign, site_models, allocations, Breakpoints(campaign, site_models), strict=strict)
    return model, Program(model.builder), modes


def replayed(campaign, model, program, solution):
    return pp.replay(campaign, to_schedule(campaign, model.assignments(program.reader(solution))))


@pytest.mark.parametrize("seed", [1, 5, 6, 7, 9, 10, 11, 15, 17, 19, 20, 28, 30, 34, 35, 44])
def test_a_valid_plan_is_a_solution_of_the_relaxed_model_with_the_same_value(seed):
    campaign = random_campaign(seed)
    assert has_at_most(2000, campaign, campaign.jobs.deadline_s)
    plan = pp.plan(campaign, "ga", iterations=3, threads=1)
    assert plan.valid
    assert not plan.late_jobs
    model, program, modes = built(campaign)
    assignments = to_assignments(campaign, modes, plan.schedule)
    value = pp.replay(campaign, to_schedule(campaign, assignments)).value
    assert value <= plan.value + 1e-12 * abs(plan.value)
    assert program.solve(SolveLimits(), fixed_at_zero=model.ruled_out_by(assignments)).bound == pytest.approx(
        value, rel=1e-5
    )


@pytest.mark.parametrize(("runtime_s", "sprints"), [(80, [True, False]), (90, [False, False])])
def test_only_the_relaxed_form_allows_a_sprint_that_ends_just_in_time(runtime_s, sprints):
    # At the fast clock the die reaches 45 C after 86 s. Going slowly takes two slots, of which the second is dear.
    settings = {"slot_s": 120, "slots": 2, "objective": "cost", "signals": {"price_per_kwh": [1, 9]}}
    campaign = plain_campaign([job("a", runtime_s)], node_type={"limit_c": 45}, **settings)
    for strict, does_sprint in zip((False, True), sprints, strict=True):
        model, program, _ = built(campaign, strict=strict)
        plan = replayed(campaign, model, program, program.solve(SolveLimits()).solution)
        assert plan.valid
        assert (plan.makespan_s < 120) == does_sprint


@pytest.mark.parametrize("seed", [16, 1, 14, 27], ids=["cost", "energy", "carbon", "makespan"])
def test_the_first_solution_that_highs_holds_is_the_start(seed):
    campaign, best, _ = enumerated(seed)
    model, program, modes = built(campaign)
    assignments = to_assignments(campaign, modes, pp.Schedule.from_frame(best.pulses))
    start = program.solve(SolveLimits(), fixed_at_zero=model.ruled_out_by(assignments)).solution
    assert program.solve(SolveLimits(nodes=0)).solution is None
    warm = program.solve(SolveLimits(nodes=0), start=start).solution
    assert replayed(campaign, model, program, warm).value == pytest.approx(best.value)


def test_equal_jobs_on_equal_nodes_are_counted():
    campaign = TimeOfUse(np.ones(40, np.int64), np.ones(30, np.int64), np.array([5, 1, 2, 9]), deadline=4).campaign()
    model, program, _ = built(campaign)
    assert len(program.solve(SolveLimits()).solution) < 20
    plan = replayed(campaign, model, program, program.solve(SolveLimits()).solution)
    assert (plan.valid, plan.value) == (True, pytest.approx(30 * 1 + 10 * 2))
