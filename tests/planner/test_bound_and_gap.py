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
        (0.2, {"deadline_s": 60}, None, "0.2 kWh, for a plan without late jobs gap none"),
        ("value", {"deadline_s": 60}, None, "0.3 kWh, for a plan without late jobs; it does not show this one"),
    ],
)
def test_the_terminal_never_understates_the_gap(lower_bound, columns, gap, shown):
    result = with_bound(lower_bound, **columns)
    assert result.gap == pytest.approx(gap)
    assert shown in " ".join(describe_result(result).split())


def test_the_page_does_not_let_a_late_plan_pass_for_the_best(tmp_path):
    with_bound("value", deadline_s=60).write(tmp_path)
    assert "does not show this one to be best" in (tmp_path / "report.html").read_text()


def test_the_files_give_the_bound_and_the_gap(tmp_path):
    with_bound(0.24).write(tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["lower_bound"], summary["gap"]) == pytest.approx((0.24, 0.2))
    page = (tmp_path / "report.html").read_text()
    assert "<dt>Lower bound</dt><dd><b>0.24</b>" in page
    assert "<dt>Gap</dt><dd><b>20.00%</b>" in page


def test_a_late_plan_has_the_true_bound_even_above_its_value():
    # In time, the job must run in the dear first hour. The given plan is late, and ten times cheaper.
    campaign = plain_campaign(
        [job("a", HOUR_S, deadline_s=HOUR_S)], signals={"price_per_kwh": [1] + [0.1] * 7}, objective="cost"
    )
    result = pp.plan(campaign, lambda *_: schedule_of(("a", "n1", HOUR_S, 2 * HOUR_S, 1400)))
    assert (result.late_jobs, result.gap) == (1, None)
    assert (result.value, result.summary()["lower_bound"]) == pytest.approx((0.03, 0.3))
