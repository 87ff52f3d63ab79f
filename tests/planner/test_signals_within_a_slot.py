"""Signals that change inside a slot: the lowest cap, the warmest supply and the mean of the others count."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pulseplan as pp
from pulseplan.data.campaigns.writing import write_campaign

from plain_campaign import HOUR_S, START, job, plain_campaign, schedule_of, starts_h


def rows(minutes, **columns):
    return pd.DataFrame({"time": START + pd.to_timedelta(minutes, unit="min")} | columns)


def campaign_with(signals, **settings):
    return pp.vary(plain_campaign([job("a", HOUR_S)], slots=4, **settings), signals={"hall": signals})


def by_slot(campaign, name):
    return getattr(campaign.cluster.sites[0], name).at(campaign.slot_starts_s).tolist()


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("power_cap_w", [np.inf, 50, 900, 700], [50, 900, 700, 700]),
        ("supply_c", [20, 30, 25, 22], [30, 25, 25, 22]),
        ("price_per_kwh", [1, -3, 5, 9], [1, 5, 7, 9]),
        ("carbon_g_per_kwh", [100, 500, 300, 0], [300, 300, 150, 0]),
        ("cop", [2, 6, 4, np.inf], [4, 4, np.inf, np.inf]),
    ],
)
def test_the_value_of_each_slot(name, values, expected):
    campaign = campaign_with(rows([-10, 20, 40, 150], **{name: values}))
    assert by_slot(campaign, name) == pytest.approx(expected)


def test_a_row_on_a_boundary_stays_out_of_the_slot_before_despite_rounding():
    campaign = campaign_with(rows([0, 0.3 / 60], power_cap_w=[900, 50]), slot_s=0.1)
    assert by_slot(campaign, "power_cap_w") == [900, 900, 900, 50]


def test_the_rows_outlive_the_slots(tmp_path):
    campaign = campaign_with(rows([0, 75, 90, 240], power_cap_w=[900, 50, 900, 900]))
    written = pp.load(write_campaign(campaign, tmp_path))
    assert by_slot(written, "power_cap_w") == [900, 50, 900, 900]
    assert by_slot(replace(written, slot_s=900), "power_cap_w") == [900] * 5 + [50] + [900] * 10


def test_replay_finds_a_cap_that_begins_inside_a_slot_and_pays_the_mean_price():
    signals = rows([0, 15, 45], power_cap_w=[900, 200, 900], price_per_kwh=[1, 3, 5])
    campaign = pp.vary(campaign_with(signals), objective="cost")
    replayed = pp.replay(campaign, schedule_of(("a", "n1", 0, HOUR_S, 1400)))
    assert [(each.rule, each.excess) for each in replayed.violations] == [("power_cap", 100)]
    assert replayed.value == pytest.approx(0.3 * 3)


@pytest.mark.usefixtures("_compiled")
@pytest.mark.parametrize("solver", ["auto", "easy", "ga", "milp"])
def test_a_plan_waits_for_the_slot_after_a_short_cap(solver):
    campaign = campaign_with(rows([0, 15, 45], power_cap_w=[900, 50, 900]), objective="makespan")
    assert starts_h(pp.plan(campaign, solver, iterations=2).replay) == {"a": 1}


@pytest.mark.usefixtures("_compiled")
def test_a_replan_keeps_a_short_cap_that_is_new():
    campaign = plain_campaign([job("a", HOUR_S)], objective="makespan")
    schedule = schedule_of(("a", "n1", HOUR_S, 2 * HOUR_S, 1400))
    news = rows([75, 90], power_cap_w=[50, 900])
    new = pp.replan(campaign, schedule, 0.9 * HOUR_S, signals=news, iterations=2)
    assert new.result.replay.pulses["start"].min() == START + pd.Timedelta(hours=2)
