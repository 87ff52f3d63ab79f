import math
import signal
import subprocess
import sys

import pandas as pd
import pytest

import pulseplan as pp

from plain_campaign import HOUR_S, crowded_campaign, job, plain_campaign

pytestmark = pytest.mark.usefixtures("_compiled")


@pytest.fixture
def campaign():
    return plain_campaign([job("a", HOUR_S), job("b", HOUR_S, after="a")])


def pulses(*rows):
    frame = pd.DataFrame(rows, columns=["job", "start_s", "end_s", "clock_mhz"]).assign(nodes="n1")
    return frame.assign(start_s=frame["start_s"] * HOUR_S, end_s=frame["end_s"] * HOUR_S)


def test_every_public_name_exists_and_importing_the_package_loads_none():
    assert all(getattr(pp, name).__name__.removeprefix("pulseplan.") == name for name in pp.__all__)
    probe = "import sys, pulseplan.cli.main; assert not {'numba', 'pandas', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-P", "-c", probe], check=True)


def test_a_function_is_a_solver_and_is_replayed_like_any_other(campaign):
    seen = []

    def in_order(campaign, rng, stop, progress):
        progress(pp.Progress("mine", value=rng.random()))
        assert not stop(6)
        assert stop(7)
        return pp.Schedule.from_frame(pulses(("a", 0, 1, 1400), ("b", 1, 3, 700)))

    result = pp.plan(campaign, in_order, iterations=7, progress=seen.append)
    assert (result.solver, result.valid, result.value) == ("in_order", True, pytest.approx(0.5))
    assert result.baselines["best_fixed_clock"].value == pytest.approx(0.4)
    assert "mine" in [report.stage for report in seen]


def test_a_function_that_breaks_a_rule_is_told_which(campaign):
    result = pp.plan(campaign, lambda *_: pulses(("b", 0, 1, 1400), ("a", 1, 2, 1400)))
    assert [violation.rule for violation in result.replay.violations] == ["precedence"]
    assert result.explanation == result.replay.violations[0].message
    assert result.summary()["value"] is None


def test_a_function_cannot_change_the_campaign_that_checks_it(campaign):
    with pytest.raises(ValueError, match="read-only"):
        pp.plan(campaign, lambda campaign, *_: campaign.jobs.runtime_s.fill(1))


def test_ctrl_c_returns_the_best_so_far_and_restores_the_handler():
    handler = signal.getsignal(signal.SIGINT)

    def interrupt_the_search(report):
        if report.stage == "genetic search":
            signal.raise_signal(signal.SIGINT)

    result = pp.plan(crowded_campaign(), "ga", time_limit=3600, progress=interrupt_the_search)
    assert result.interrupted
    assert result.late_jobs == 0
    assert result.value < result.baselines["top_clock"].value  # the first population's best is not lost
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_limit_too_short_to_search_still_gives_a_plan(campaign):
    assert pp.plan(campaign, time_limit=1e-3).value == pytest.approx(0.4)


@pytest.mark.parametrize(
    "rows",
    [
        [("a", 0, 1, 1400)],
        [("a", 0, 1, 1400), ("b", 0, 1, 1400)],
        [("a", 0, 1, 999), ("b", 1.5, 2.5, 1400)],
        [("a", 7, 9, 700), ("b", 1, 2, 700)],
    ],
)
def test_a_broken_start_is_mended(campaign, rows):
    with pytest.warns(pp.PulseplanWarning, match="start from is not valid"):
        result = pp.plan(campaign, start_from=pp.Schedule.from_frame(pulses(*rows)), iterations=2)
    assert result.value == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"solver": "eazy"}, "no solver 'eazy'; did you mean 'easy'"),
        ({"solver": lambda *_: None}, "returned NoneType"),
        ({"time_limit": 0}, "time limit is 0"),
        ({"time_limit": float("nan")}, "time limit is nan"),
        ({"iterations": 1.5}, "iterations is 1.5"),
        ({"seed": -1}, "seed is -1"),
        ({"seed": None}, "seed is None"),
        ({"device": "tpu"}, "use auto, cpu or gpu"),
        ({"solver": "ga", "population": 1}, "at least 2"),
        ({"solver": "ga", "population": 10**6}, "at most 65,536"),
        ({"solver": "ga", "mutation_rate": 5}, "a share from 0 to 1"),
        ({"solver": "aco", "evaporation_rate": float("nan")}, "a share from 0 to 1"),
        ({"solver": "aco", "mutation_rate": 0.1}, "use solver ga or ga-serial"),
        ({"solver": "ga", "seeding": "no"}, "give True or False"),
        ({"local_search": False}, "solver auto does not take"),
        ({"solver": "ga-serial", "scheduler": "tcp://127.0.0.1:1"}, "use solver aco or ga"),
        ({"threads": 0}, "threads is 0"),
        ({"clock_mhz": 700}, "solver auto does not take a fixed clock; leave it out, or use solver easy"),
        ({"solver": "easy", "clock_mhz": 800}, "use one of 700, 1400"),
        ({"start_from": "schedule.csv"}, "start_from is str"),
    ],
)
def test_bad_arguments_are_named(campaign, arguments, expected):
    with pytest.raises(pp.InputError, match=expected):
        pp.plan(campaign, **arguments)


def test_a_campaign_too_large_to_plan_is_refused():
    with pytest.raises(pp.InputError, match="250,000,000 node-slots"):
        pp.plan(plain_campaign([job("a", 60)], nodes="n[1-20000]", slots=20000))


def test_a_stage_of_a_search_without_a_time_limit_has_none_either():
    assert pp.Stop(iterations=5).stage(0.5, reserve_s=math.inf).remaining_s == math.inf
