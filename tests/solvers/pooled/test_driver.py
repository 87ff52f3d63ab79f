"""The pooled search as `auto` runs it: repeatable, stoppable, and safe when the exact search is not."""

import math
import signal

import numpy as np
import pytest

import pulseplan as pp
from pulseplan.models.errors import PulseplanWarning
from pulseplan.solvers.exact.protocol import SolveRequest
from pulseplan.solvers.pooled import driver
from pulseplan.solvers.pooled.search import search

from pooled_campaigns import random_problem
from pooled_searches import searched
from public_cases import TimeOfUse

pytestmark = pytest.mark.usefixtures("_compiled")
KINDS = ["flow", "assignment", "intervals"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_seed_and_iterations_give_the_same_plans_and_bound_on_any_threads(kind):
    campaign = random_problem(kind, jobs=40).campaign()
    (alone, bound), (together, other_bound) = (searched(campaign, iterations=2, threads=count) for count in (1, 3))
    assert len(alone) > 1
    assert all(one.pulses.equals(other.pulses) for one, other in zip(alone, together, strict=True))
    assert bound == other_bound


def test_auto_gives_one_schedule_on_any_threads():
    campaign = random_problem("intervals", jobs=40).campaign()
    frames = []
    for threads in (1, 3):
        reports = []
        frames.append(pp.plan(campaign, iterations=2, seed=5, threads=threads, progress=reports.append).schedule.pulses)
        assert "exact search" in {report.stage for report in reports}
    assert frames[0].equals(frames[1])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("threads", [1, 2])
def test_each_model_ends_by_itself_when_its_time_is_up(kind, threads):
    """With a negative gap nothing else would end it, short of a search of the whole tree."""
    campaign, findings = random_problem(kind, jobs=200).campaign(), []
    search(SolveRequest(campaign, None, -math.inf, -1.0, 0.3, None, threads, seed=0), findings.append)
    assert all(finding.lower_bound < math.inf for finding in findings)  # running out of time proves nothing


def test_the_time_limit_ends_a_search_that_never_returns(monkeypatch):
    monkeypatch.setattr(driver, "_SEARCH", "pooled_searches:never_returns")
    result = pp.plan(random_problem("assignment", jobs=60).campaign(), time_limit=1.5)
    assert (result.valid, result.interrupted) == (True, False)
    assert result.gap > 0


def test_ctrl_c_keeps_the_best_plan_of_the_exact_search(monkeypatch):
    campaign = random_problem("flow", jobs=40).campaign()
    best = searched(campaign)[0][-1]
    assert pp.plan(campaign, "ga", iterations=1).value > best.value + 0.5
    monkeypatch.setattr(driver, "_SEARCH", "pooled_searches:finds_the_best_and_never_returns")
    pressed = []

    def press_at_the_best(report):
        if report.stage == "exact search" and report.value == pytest.approx(best.value) and not pressed:
            pressed.append(report)
            signal.raise_signal(signal.SIGINT)

    result = pp.plan(campaign, iterations=1, time_limit=120, progress=press_at_the_best)
    assert (result.interrupted, result.valid) == (True, True)
    assert result.value == pytest.approx(best.value)


def test_a_failed_search_leaves_a_plan_and_a_warning(monkeypatch):
    monkeypatch.setattr(driver, "_SEARCH", "pooled_searches:fails")
    with pytest.warns(PulseplanWarning, match="the exact search failed: MemoryError"):
        assert pp.plan(random_problem("assignment", jobs=60).campaign(), iterations=1).valid


def test_where_a_job_must_be_late_the_general_search_makes_it_only_one():
    """Three jobs of two slots fit two nodes by area, but not by the third slot's end."""
    problem = TimeOfUse(np.array([2, 2, 2]), np.array([1, 1]), np.ones(6, np.int64), deadline=3)
    result = pp.plan(problem.campaign(), iterations=5)
    assert (result.valid, result.late_jobs, result.replay.total_lateness_s) == (True, 1, 3600)
