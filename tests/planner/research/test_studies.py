import numpy as np
import pytest

import pulseplan as pp

from plain_campaign import HOUR_S, job, plain_campaign
from small_campaign import write_campaign

pytestmark = pytest.mark.usefixtures("_compiled")


def test_a_seed_gives_one_campaign_with_the_load_and_slack_asked_for():
    jobs, again, other = (pp.generate(2000, 50, load=0.7, slack=3, seed=seed).jobs.to_frame() for seed in (1, 1, 2))
    assert jobs.equals(again)
    assert not jobs.equals(other)
    assert jobs["nodes"] @ jobs["runtime_s"] / 50 / jobs["release_s"].max() == pytest.approx(0.7, rel=0.1)
    assert ((jobs["deadline_s"] - jobs["release_s"]) / jobs["runtime_s"] - 1).mean() == pytest.approx(3, rel=0.15)


def test_heat_decides_whether_the_top_clock_is_safe():
    cool, hot = (pp.plan(pp.generate(20, 8, heat=heat, apps="compute"), "easy").schedule.pulses for heat in (0, 1))
    assert cool["clock_mhz"].nunique() == 1
    assert hot["clock_mhz"].mean() < 0.9 * cool["clock_mhz"].max()


@pytest.mark.parametrize(
    ("change", "kwh", "late_jobs"),
    [
        ({}, 0.3, 0),
        ({"slack_factor": 2}, 0.2, 0),
        ({"limit_c": 40}, 0.2, 1),
        ({"supply_c": 60}, 0.2, 1),
        ({"power_cap_w": 200}, 0.2, 1),
    ],
)
def test_a_varied_campaign_has_the_plan_worked_out_by_hand(change, kwh, late_jobs):
    campaign = plain_campaign([job("a", HOUR_S, deadline_s=1.5 * HOUR_S)], pulses=False)
    result = pp.plan(pp.vary(campaign, **change), iterations=2)
    assert (result.value, result.late_jobs) == (pytest.approx(kwh), late_jobs)
    assert campaign.jobs.deadline_s.tolist() == [1.5 * HOUR_S]


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"limit_c": np.nan}, "limit_c"), ({"limit_c": 10}, "empty"), ({"objective": "cost"}, "signal")],
)
def test_a_change_that_makes_no_sense_is_refused(change, cause):
    with pytest.raises(pp.InputError, match=cause):
        pp.vary(plain_campaign([job("a", 60)]), **change)


def test_the_jobs_table_goes_out_and_comes_back_unchanged(tmp_path):
    campaign = pp.load(write_campaign(tmp_path))
    assert pp.vary(campaign, jobs=campaign.jobs.to_frame()).jobs.to_frame().equals(campaign.jobs.to_frame())


def test_names_stay_text_in_a_notebooks_tables():
    result = pp.plan(plain_campaign([job("<script>", 60)]), "easy")
    for shown in (result.campaign, result.schedule, result.replay):
        assert "&lt;script&gt;" in shown._repr_html_()
        assert "<script>" not in shown._repr_html_()
