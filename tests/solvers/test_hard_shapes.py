"""The benchmark of hard shapes: its generator, and its CP-SAT model."""

from dataclasses import replace

import pytest
import window_cpsat
from hard_cases import SHAPES, draw

import pulseplan as pp

from plain_campaign import HOUR_S, job, plain_campaign


@pytest.mark.parametrize("name", SHAPES)
def test_a_witness_is_valid_and_late_only_in_the_overload(name):
    replay = pp.replay(*draw(replace(SHAPES[name], jobs=48), 1))
    assert replay.valid
    assert (replay.late_jobs > 0) == (name == "j-overload")


@pytest.mark.parametrize(("deadline_h", "late", "value"), [(3, 0, 0.3 * 1 + 0.1 * (2 + 3)), (1, 1, 0.3 * (5 + 1))])
def test_the_cpsat_model_finds_the_hand_worked_optimum(deadline_h, late, value):
    # With three hours, one job runs fast in the cheapest and the other slowly in the rest. With one, both must hurry.
    jobs = [job(name, HOUR_S, deadline_s=deadline_h * HOUR_S) for name in "ab"]
    prices = [1, 2, 3, 9] if deadline_h == 3 else [5, 1, 0, 0]
    campaign = plain_campaign(jobs, slots=4, objective="cost", signals={"price_per_kwh": prices})
    replay = pp.replay(campaign, window_cpsat.solve(campaign, bool(late), 60, 0, 1).schedule)
    assert (replay.valid, replay.late_jobs, replay.value) == (True, late, pytest.approx(value))
