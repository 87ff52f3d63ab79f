"""How a bound is shown, whoever proved it."""

import json
from dataclasses import replace

import pytest

import pulseplan as pp
from pulseplan.cli.summaries import describe_result

from plain_campaign import HOUR_S, job, plain_campaign, schedule_of

pytestmark = pytest.mark.usefixtures("_compiled")


def with_bound(lower_bound, **columns):
    """A plan of 0.3 kWh."""
    result = pp.plan(plain_campaign([job("a", HOUR_S, **columns)]), "easy")
    return replace(result, lower_bound=result.value if lower_bound == "value" else lower_bound)


@pytest.mark.parametrize(
    ("lower_bound", "columns", "gap", "shown"),
    [
        (0.2, {}, 1 / 3, "lower bound 0.2 kWh gap 33.34%: no plan is better by more"),
        (0.27, {}, 0.1, "gap 10.00%"),
        (0.3 - 1e-15, {}, 0, "gap 0.01%"),
        ("value", {}, 0, "gap 0%: no plan is better late jobs"),
        (None, {}, None, "cluster gap none: no bound was proved"),
        (0.2, {"deadline_s": 60}, 1 / 3, "no later than this one gap 33.34%: no plan saves more than this without"),
        ("value", {"deadline_s": 60}, 0, "gap 0%: no plan saves more without being later"),
    ],
)
def test_the_terminal_never_understates_the_gap(lower_bound, columns, gap, shown):
    result = with_bound(lower_bound, **columns)
    assert result.gap == pytest.approx(gap)
    assert shown in " ".join(describe_result(result).split())


def test_the_page_does_not_let_a_late_plan_pass_for_the_best(tmp_path):
    with_bound("value", deadline_s=60).write(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "no plan saves more without being later" in page
    assert "no plan is better" not in page


def test_the_files_give_the_bound_and_the_gap(tmp_path):
    with_bound(0.24).write(tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["lower_bound"], summary["gap"]) == pytest.approx((0.24, 0.2))
    page = (tmp_path / "report.html").read_text()
    assert "<dt>Lower bound</dt><dd><b>0.24</b>" in page
    assert "<dt>Gap</dt><dd><b>20.00%</b>" in page


@pytest.mark.parametrize("levers", [{}, {"widths": "2=1.5"}, {"restart_s": 60}], ids=["plain", "widths", "checkpoints"])
def test_a_late_plan_has_the_bound_for_plans_that_are_no_later(levers):
    # In time, the job must run in the dear first hour. Late, it can run slowly at a tenth of the price.
    jobs = [job("a", HOUR_S, deadline_s=HOUR_S, **levers)]
    campaign = plain_campaign(jobs, nodes="n[1-2]", signals={"price_per_kwh": [1] + [0.1] * 7}, objective="cost")
    result = pp.plan(campaign, lambda *_: schedule_of(("a", "n1", HOUR_S, 2 * HOUR_S, 1400)), iterations=5)
    assert result.late_jobs == 1
    assert (result.value, result.summary()["lower_bound"], result.gap) == pytest.approx((0.03, 0.02, 1 / 3), 1e-4)
    assert result.on_time_bound > 0.29


def test_the_lateness_counts_too_once_no_plan_has_fewer_late_jobs():
    # One of the two is late by an hour. Were it later still, it could take the cheap hours at the end.
    jobs = [job(name, HOUR_S, deadline_s=HOUR_S) for name in "ab"]
    campaign = plain_campaign(jobs, signals={"price_per_kwh": [1] * 7 + [0.1]}, objective="cost")
    result = pp.plan(campaign, "ga", iterations=20)
    assert (result.late_jobs, result.findings.least_late_jobs, result.value) == (1, 1, pytest.approx(0.6))
    assert 0.3 + 0.03 < result.lower_bound <= result.value
