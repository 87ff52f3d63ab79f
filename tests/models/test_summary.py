from dataclasses import astuple, replace

import pytest

from pulseplan.models.replay import replay
from pulseplan.models.replay.result import campaign_of
from pulseplan.models.summary import Baseline, saving

PRICE = 3600.0  # makes a kilojoule cost 1: the job adds 320, and in its 200 s the empty cluster takes 480


def against(plan, value):
    """The saving against a baseline that takes as long as the plan, and has this value."""
    return saving(plan, replace(Baseline.of(campaign_of(plan), plan, 2000), value=value))


@pytest.fixture
def planned(make_campaign, make_schedule):
    def plan(objective="cost", price=PRICE, end_s=200):
        signals = {site: {"price_per_kwh": price} for site in ("hall", "annex")}
        campaign = make_campaign({"id": "x"}, objective=objective, signals=signals)
        return replay(campaign, make_schedule(("x", "c1", 0, end_s, 2000)))

    return plan


def test_a_saving_has_both_bases(planned):
    assert astuple(against(planned(), 400)) == pytest.approx((80, 80 / 400, 80 / 880, 0, 0))


@pytest.mark.parametrize(("price", "value", "amount"), [(-PRICE, -200, 120), (-PRICE, 200, 520), (PRICE, -200, -520)])
def test_there_are_no_shares_unless_both_values_are_positive(planned, price, value, amount):
    assert astuple(against(planned(price=price), value)) == pytest.approx((amount, None, None, 0, 0))


def test_nothing_is_a_share_of_zero(planned):
    assert astuple(against(planned(price=0.0), 0)) == (0, None, None, 0, 0)


def test_makespan_has_no_facility_basis(planned):
    assert astuple(against(planned("makespan"), 160)) == (-40, -0.25, None, 0, 0)


def test_there_is_no_saving_without_a_baseline_or_a_valid_plan(planned):
    assert saving(planned(), Baseline()) is None
    assert against(planned(end_s=100), 400) is None
