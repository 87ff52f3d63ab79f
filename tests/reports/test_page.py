import re
from html import escape

import pytest

from pulseplan.models.lateness import Lateness
from pulseplan.models.replay import replay
from pulseplan.models.replay.footprint import Footprint
from pulseplan.models.schedule import Schedule
from pulseplan.models.summary import Baseline
from pulseplan.reports.page.charts import as_chart, new_panels
from pulseplan.reports.page.rendering import render_report

from random_campaigns import random_campaign, random_schedule
from support import page_text

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

TOP_CLOCK = Baseline(
    500,
    Lateness(2, 80, 2, 80),
    2000,
    True,
    mean_wait_s=20,
    max_wait_s=60,
    makespan_s=200,
    footprint=Footprint(200, 0, (), ()),
)
BASELINES = {"top_clock": TOP_CLOCK, "best_fixed_clock": Baseline()}


def test_the_page_gives_savings_on_both_bases_and_late_jobs(replayed):
    text = page_text(render_report(*replayed(), BASELINES, "ga"))
    # A kilojoule costs 1. The jobs add 258.5 kJ to an empty cluster's 160 kJ, and cooling adds a quarter to both.
    assert "This plan 323.1 1 16.67 s 50 s Top clock (2000 MHz) 500 2 20 s 60 s 176.9 35.4% 25.3%" in text
    assert "Best fixed clock could not be built" in text
    times = "2024-07-01 00:00:00 2024-07-01 00:01:10 2024-07-01 00:01:40"
    assert f"1 late job Job Start Deadline Finish Late by late {times} 30 s" in text
    assert text.count("UTC") == 1


def test_an_invalid_plan_shows_its_violations_and_claims_no_saving(replayed):
    text = page_text(render_report(*replayed(late_end_s=50), BASELINES, "ga"))
    assert "An invalid plan" in text
    assert "unfinished_work 2024-07-01 00:00:50 job late stops at 50 s" in text
    assert "none claimed for an invalid plan" in text


def test_names_stay_text_and_the_page_needs_no_other_file(replayed):
    name = r"<b>$\x$&"
    page = render_report(*replayed(name, nodes=(r"$\y$", "節点")), {}, "<script>")
    assert escape(name) in page
    assert page.count("<script") == 2  # the timeline's data and code
    assert "<b>$" not in page
    assert set(re.findall(r'(?:src|href)="([^,"]*)', page)) == {"data:image/png;base64", "#job"}


@pytest.mark.parametrize("seed", range(4))
def test_every_objective_and_site_is_drawn(seed):
    campaign = random_campaign(seed)
    page = render_report(campaign, replay(campaign, random_schedule(campaign, seed)), BASELINES, "ga")
    assert page.count("<img") == 3 + 2 * len(campaign.cluster.sites)
    assert "nan" not in page_text(page).split()


def test_a_schedule_whose_jobs_do_not_all_fit_the_page_is_not_zoomed(replayed, monkeypatch):
    monkeypatch.setattr("pulseplan.reports.page.timeline._MOST_CHARACTERS", 200)
    page = render_report(*replayed(), {}, "ga")
    assert "There are too many jobs to zoom. Only the first 2 jobs can be looked up" in page_text(page)
    assert '"charts":[]' in page


def test_a_line_with_too_many_steps_keeps_its_extremes(monkeypatch):
    monkeypatch.setattr("pulseplan.reports.page.charts._MOST_STEPS", 30)
    figure, [ax] = new_panels(1)
    values = [4 + step % 2 for step in range(1000)]
    values[333], values[777] = 9, 1
    ax.plot(values, drawstyle="steps-post")
    ax.set(xlim=(0, 1000), ylim=(0, 10))
    [line] = as_chart(figure).panels[0]["lines"]
    assert len(line["heights"]) <= 30
    assert set(line["heights"]) == {100, 400, 500, 900}


def test_an_empty_schedule_has_a_page(replayed):
    campaign, result = replayed()
    page = render_report(campaign, replay(campaign, Schedule.from_frame(result.pulses[:0])), {}, "ga")
    assert "3 violations" in page
