from dataclasses import replace
from html import escape

import pandas as pd
import pytest
from matplotlib.figure import Figure

from pulseplan.models.backtest import ModelError
from pulseplan.models.errors import PulseplanWarning
from pulseplan.reports.backtests import sentences
from pulseplan.reports.backtests.inputs import describe_inputs
from pulseplan.reports.backtests.plots import draw_use
from pulseplan.reports.backtests.tables import count_delays, largest_groups
from pulseplan.reports.page.backtest import render_backtest

from plain_campaign import HOUR_S, START, job, plain_campaign
from support import page_text

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def with_row(figures, name, **changes):
    return replace(figures, rows=figures.rows | {name: replace(figures.rows[name], **changes)})


def test_the_page_leads_with_the_whole_bill_and_breaks_the_saving_down(backtested):
    columns = ["varied", "allowed_delay_s", "opt_in", "opted_in_jobs", "saving", "late_jobs", "mean_delay_s"]
    runs = [("max_delay_s", 4 * HOUR_S, 1, 2, 550, 0, 300), ("max_delay_s", 600, 1, 2, 50, 1, 30)]
    sweep = pd.DataFrame([*runs, ("opt_in", 2 * HOUR_S, 0.5, 1, 250, 0, 600)], columns=columns).assign(max_delay_s=900)
    figures = backtested(sweep=sweep, model_error=ModelError(1, 80, 100, 0.3), assumptions=("The app is a guess.",))
    text = page_text(render_backtest(figures))
    for expected in (
        "In 8 h, pulseplan would have saved 500 USD",
        "from 2025-01-05 20:00 CST to 2025-01-06 04:00 CST",
        "fallen from 5,000 to 4,500 USD. That is 10.0% of the whole, and 25.0% of what the jobs add",
        "finished 1.5 h later on average, and 2 h later at worst. No job would have passed the allowed delay of 2 h",
        "Energy saved 5,000 kWh 10.0% of 50,000 kWh Carbon saved 1,500 kg",
        "700 MHz would have saved 400 USD, with 1 late job. pulseplan would have done 100 USD better, with no late job",
        "keeps 80.0% of",
        "Best fixed clock 4,600 46,000 13,800 400 8.0% 10 min 3 h 1 pulseplan online 4,500 45,000 13,500 500 10.0%",
        "Hindsight's bound 4,350 650 13.0%",
        "less energy. 600 Timing",
        "10 min 50 1.0% 30 s 15 min 1 2 h 500 10.0% 1.5 h 2 h 0 4 h 550 11.0% 5 min 15 min 0",
        "50% 1 250 5.0% 10 min 15 min 0 100% all 500",
        "2024-12-30 2 500 600 -100 25.0% 1.5 h 2 h 0",  # it is Monday in UTC, but still Sunday at the site
        "bo 1 250 300 -50 25.0% 2 h 2 h 0",
        "for 1 of 2 jobs: 80 kWh . The model gives 100 kWh for the same, which is 25.0% too high",
        "The app is a guess.",
        "A kWh costs 0.1 USD. A kWh emits 300 g of CO₂. App sim on box, at MHz 700 1400 Speed 50% 100%",
    ):
        assert expected in text
    assert "By account" not in text


def test_a_page_with_one_job_and_nothing_else_claims_nothing_that_it_lacks(backtested):
    figures = backtested([""], saving=1e-9, objective="energy", currency=None)
    rows = {name: row for name, row in figures.rows.items() if name != "hindsight"}
    text = page_text(render_backtest(replace(figures, rows=rows)))
    assert "would have saved nothing" in text
    assert "stayed at 5,000 kWh. The job would have finished 1 h later, within the allowed delay" in text
    assert "Money unknown no prices were given Energy saved 0 kWh" in text
    assert "No valid plan was found with hindsight" in text
    assert not [word for word in ("nan", "n/a", "By user", "bound", "patience", "meters") if f" {word} " in text]


def test_a_loss_is_called_one_and_users_text_stays_text(backtested):
    name = "</script><b>&"
    figures = backtested(["a", "b", name], saving=-100, currency="<i>", history_name=name, assumptions=(name,))
    page = render_backtest(figures)
    assert (page.count("</script>"), page.count("<b>&"), page.count("<i>")) == (2, 0, 0)
    assert page.count(escape(name)) == 5  # title, period, late job, user and assumption
    text = page_text(page)
    assert "would have cost 100 <i> more" in text
    assert "risen from 5,000 to 5,100 <i>. That is 2.0% of the whole" in text
    assert "Extra cost 100 <i>" in text
    assert "pulseplan would have done 500 <i> worse" in text
    assert f"j2 {name} 2025-01-05 21:00:00 2025-01-06 00:00:00 1 h" in text


def test_the_sentences_hold_at_the_edges(backtested):
    figures = backtested(currency=None)
    assert sentences.headline(figures).endswith("cut the electricity bill by 10.0%")
    assert sentences.headline(backtested(objective="energy")).endswith("saved 500 kWh of energy")
    paid_to_run = with_row(with_row(figures, "as_run", facility_value=-100), "online", facility_value=-600)
    assert sentences.describe_bill(paid_to_run).endswith("fallen from -100 to -600.")
    assert sentences.headline(paid_to_run).endswith("cut the electricity bill by 500")
    earlier = with_row(figures, "online", mean_delay_s=-600, max_delay_s=1e-9)
    assert sentences.describe_delay(earlier).endswith("no later than it did, and on average 10 min earlier.")
    assert sentences.describe_fixed_clock(with_row(figures, "fixed_clock", value=2000)).startswith("No single clock")
    assert "saves more than the best plan" in sentences.describe_hindsight(with_row(figures, "hindsight", value=1600))
    assert sentences.describe_hindsight(with_row(figures, "hindsight", value=2100)).endswith("saves nothing.")


def test_prices_that_end_early_are_pointed_out_whatever_the_objective():
    signals = {"time": pd.date_range(START, periods=6, freq="h"), "price_per_kwh": [1, 2] * 3}
    with pytest.warns(PulseplanWarning, match="before the horizon"):
        campaign = plain_campaign([job("a", HOUR_S)], signals=signals, objective="energy")
    assert "A kWh costs 1 to 2, but 25.0% of the period has no figure" in describe_inputs(campaign)["Site hall"]


def test_many_users_are_summed_up_but_a_large_loss_is_not_hidden(backtested):
    figures = backtested([f"u{index}" for index in range(14)] + [""])
    figures.jobs["saving"] = [*range(1, 15), -50]
    table = largest_groups(figures, "user")
    assert table["label"].tolist() == [*(f"u{index}" for index in range(13, 3, -1)), "no user given", "4 others"]
    others = table[["jobs", "saving", "late_jobs", "mean_delay_s", "max_delay_s"]].iloc[-1]
    assert others.tolist() == [4, 1 + 2 + 3 + 4, 2, 2.5 * HOUR_S, 4 * HOUR_S]


def test_delays_are_counted_in_ranges_that_end_at_the_allowed_one(backtested):
    figures = backtested("abcdefg", max_delay_s=1200)
    figures.jobs["delay_s"] = [-5, 0.01, 60, 61, 900, 1200, 1201]
    figures.jobs["late"] = figures.jobs["delay_s"] > 1200
    assert count_delays(figures) == {
        "None, or earlier": 2,
        "Up to 1 min": 1,
        "1 min to 15 min": 2,
        "15 min to 20 min": 1,
    }


def test_the_gpus_in_use_are_drawn_as_they_ran_and_online(backtested):
    draw_use(backtested(), ax := Figure().add_subplot())
    as_run, online = ([(time_s / HOUR_S, gpus) for time_s, gpus in line.get_xydata()] for line in ax.lines)
    assert (as_run, online) == ([(0, 2), (1, 0), (8, 0)], [(0, 1), (1, 2), (2, 1), (3, 0), (8, 0)])
