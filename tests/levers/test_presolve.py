"""A lever that cannot bind, or a weighted objective with one term, changes nothing."""

import math
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

import pulseplan as pp
from pulseplan.solvers.levers.presolve import presolve

from lever_campaigns import lever_campaign
from plain_campaign import HOUR_S, job, plain_campaign, schedule_of
from support import some

pytestmark = pytest.mark.usefixtures("_compiled")
CURVE = {"speed": [0.5, 1.0], "gpu_w": [100, 300]}
METERED = CURVE | {"bandwidth_gb_per_s": [10, 20]}
FANS = [{"power_w": 20, "r_k_per_w": 0.05}]
IDLE_LEVERS = {
    "wall time": {"site": {"max_walltime_s": 100 * HOUR_S}},
    "widths": {"columns": {"widths": "9=4"}},
    "checkpoints": {"columns": {"restart_s": 1000 * HOUR_S}},
    "variants": {"curve": METERED | {"variants": {"same": METERED, "worse": METERED | {"gpu_w": [120, 310]}}}},
    "bandwidth": {"node_type": {"bandwidth_gb_per_s": 100}, "curve": METERED},
    "fans": {"node_type": {"fans": FANS}},
    "supply": {"site": {"supply_range_c": [15, 25]}},
    "data": {"columns": {"data_gb.hall": 10, "divisible": True}},
    "site": {"columns": {"fixed_site": "hall"}},
    "cores": {"node_type": {"cores": 8}, "columns": {"cores": 4}},
    "one term": {"objective": "weighted", "weights": {"cost": 1}},
}


def overloaded(columns=None, **changes):
    """Twelve jobs on two nodes, of which at least one must be late."""
    rng = np.random.default_rng(0)
    jobs = [job(f"rush{index}", 2 * HOUR_S, deadline_s=3 * HOUR_S) for index in range(3)]
    jobs += [job(f"j{index}", rng.uniform(0.5, 2) * HOUR_S, release_s=index * HOUR_S) for index in range(9)]
    settings = {
        "slots": 24,
        "nodes": "n[1-2]",
        "objective": "cost",
        "signals": {"price_per_kwh": rng.uniform(1, 3, 24)},
    }
    return plain_campaign([each | (columns or {}) for each in jobs], **settings | changes)


def planned(campaign):
    return pp.plan(campaign, "ga", iterations=6)


def comparable(result):
    summary = result.summary()
    return {name: summary[name] for name in summary if name not in ("runtime_s", "objective", "terms")}


@pytest.fixture(scope="module")
def plain():
    return planned(overloaded())


@pytest.mark.parametrize("lever", [*IDLE_LEVERS, "all"])
def test_the_plan_and_the_findings_are_those_of_the_plain_campaign(lever, plain):
    changes = {}
    for name, own in IDLE_LEVERS.items():
        if lever == name or (lever == "all" and name != "data"):  # a divisible job cannot checkpoint
            changes |= {key: changes[key] | value if key in changes else value for key, value in own.items()}
    campaign = overloaded(**changes)
    result = planned(campaign)
    assert campaign.levers
    assert plain.findings.why_late
    assert any(worth.method == "replan" for worth in plain.findings.worth)
    assert result.schedule.pulses.equals(plain.schedule.pulses)
    assert comparable(result) == comparable(plain)
    assert result.campaign is campaign


def test_the_weight_of_a_single_term_scales_every_value(plain):
    values = []
    campaign = overloaded(objective="weighted", weights={"cost": 2.5})
    result = pp.plan(campaign, "ga", iterations=6, progress=lambda report: values.append(report.value))
    assert result.schedule.pulses.equals(plain.schedule.pulses)
    assert result.replay.terms == {"cost": plain.value}
    assert [value for value in values if value][-1] == pytest.approx(result.value, rel=0.2)

    def figures(each):
        worth = [one.value for one in each.findings.worth]
        return np.array([each.value, each.lower_bound, *worth, *(one.value for one in each.baselines.values())])

    np.testing.assert_allclose(figures(result), 2.5 * figures(plain))
    assert pp.lower_bound(campaign) == pytest.approx(2.5 * pp.lower_bound(plain.campaign), rel=1e-3)
    assert [asdict(late) for late in result.findings.why_late] == [asdict(late) for late in plain.findings.why_late]


def test_what_refuses_levers_takes_those_that_cannot_bind(tmp_path):
    jobs = [job("a", HOUR_S)]
    campaigns = plain_campaign(jobs), plain_campaign(jobs, site={"max_walltime_s": 9 * HOUR_S})
    for number, campaign in enumerate(campaigns):
        pp.write_model(campaign, tmp_path / f"{number}.lp")
    assert (tmp_path / "0.lp").read_text() == (tmp_path / "1.lp").read_text()
    assert (
        pp.Decoder(campaigns[1]).score(np.zeros((1, 1, 5))).equals(pp.Decoder(campaigns[0]).score(np.zeros((1, 1, 5))))
    )


@pytest.mark.parametrize(
    "changes",
    [
        {"site": {"max_walltime_s": 7.9 * HOUR_S}},  # slowly, a job takes 4 h, and its wall time is twice that
        {"columns": {"widths": "2=1.5"}},
        {"columns": {"restart_s": HOUR_S}},
        {"curve": CURVE | {"variants": {"other": CURVE | {"gpu_w": [90, 310]}}}},
        {"node_type": {"gpus": 2, "bandwidth_gb_per_s": 39}, "curve": METERED},
        {"node_type": {"fans": FANS, "limit_c": 49}},
        {"node_type": {"fans": FANS}, "signals": {"price_per_kwh": -1.0}},
        {"node_type": {"fans": FANS}, "objective": "weighted", "weights": {"peak_temperature_c": 1}},
        {"node_type": {"limit_c": 49}, "site": {"supply_range_c": [15, 25]}},
        {"node_type": {"gpus": 2, "cores": 7}, "columns": {"cores": 4}},
        {"node_type": {"cores": 8, "cpu_w": 50}, "columns": {"cores": 4}},
        {"objective": "weighted", "weights": {"cost": 1, "energy_kwh": 1}},
    ],
)
def test_a_lever_that_can_just_bind_is_kept(changes):
    campaign = overloaded(**changes)
    assert campaign.levers
    assert presolve(campaign).campaign is campaign


def test_a_start_may_use_a_lever_that_cannot_bind():
    campaign = plain_campaign([job("a", HOUR_S)], node_type={"fans": FANS})
    fans = pd.DataFrame([{"nodes": "n1", "start_s": 0, "end_s": HOUR_S, "level": 1}])
    result = pp.plan(campaign, start_from=schedule_of(("a", "n1", 0, HOUR_S, 1400), fans=fans), iterations=2)
    assert result.value == pytest.approx(0.2)  # and with no warning that the start is invalid


@pytest.mark.parametrize("seed", some(range(60), 30))
def test_a_plan_of_the_presolved_campaign_replays_alike_on_the_original(seed):
    campaign = lever_campaign(seed)
    simplest, scale = presolve(campaign)
    result = pp.plan(simplest, "easy")
    replay = pp.replay(campaign, result.schedule)
    assert replay.valid == result.valid
    assert math.isnan(replay.value) or replay.value == pytest.approx(scale * result.replay.value)
