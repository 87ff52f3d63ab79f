"""Job weights: the ranking is least weight of late jobs, then least weighted lateness, then least value."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest

import pulseplan as pp
from pulseplan.data.campaigns.writing import write_campaign

from plain_campaign import HOUR_S, job, plain_campaign, schedule_of, starts_h
from support import some

pytestmark = pytest.mark.usefixtures("_compiled")
ONE_CLOCK = {"node_type": {"clocks_mhz": [1400]}, "curve": {"speed": [1], "gpu_w": [500]}}


def one_against_two(weight, **settings):
    """Either `big` is on time, or both of the others are."""
    jobs = [job(name, HOUR_S, deadline_s=2 * HOUR_S) for name in "ab"]
    return plain_campaign([*jobs, job("big", 2 * HOUR_S, deadline_s=2 * HOUR_S, weight=weight)], **ONE_CLOCK | settings)


def single_machine(seed, count=5, **settings):
    rng = np.random.default_rng(seed)
    hours, due_h = rng.integers(1, 4, count), rng.integers(1, 8, count)
    weights = rng.choice([0.5, 1, 2, 7], count)
    jobs = [
        job(f"j{index}", hours[index] * HOUR_S, deadline_s=due_h[index] * HOUR_S, weight=weights[index])
        for index in range(count)
    ]
    best = math.inf, math.inf
    for order in map(list, itertools.permutations(range(count))):  # waiting never helps on one machine
        lateness_h = (hours[order].cumsum() - due_h[order]).clip(0)
        best = min(best, (weights[order] @ (lateness_h > 0), weights[order] @ lateness_h * HOUR_S))
    return plain_campaign(jobs, slots=int(hours.sum()), **ONE_CLOCK | settings), best


@pytest.mark.parametrize("solver", ["auto", "ga", "aco", "ga-serial", "milp", "milp with levers"])
@pytest.mark.parametrize("seed", some(range(12), 3))
def test_the_searches_reach_the_enumerated_optimum(seed, solver):
    levers = {"objective": "weighted", "weights": {"energy_kwh": 1, "makespan_s": 1e-6}} if "levers" in solver else {}
    campaign, best = single_machine(seed, **levers)
    replay = pp.plan(campaign, solver.split()[0], iterations=30).replay
    assert (replay.late_weight, replay.weighted_lateness_s) == pytest.approx(best)


@pytest.mark.parametrize("solver", ["ga", "aco", "ga-serial"])
@pytest.mark.parametrize(("weight", "late"), [(1.5, {"big"}), (2.5, {"a", "b"})])
def test_a_population_alone_follows_the_weights(solver, weight, late):
    reports = []
    options = {"local_search": False, "seeding": False, "progress": reports.append}
    result = pp.plan(one_against_two(weight), solver, iterations=30, **options)
    assert set(result.replay.jobs.query("lateness_s > 0")["job"]) == late
    assert [report.late_jobs for report in reports if report.late_jobs][-1] == len(late)  # a count, not a weight


def test_replay_the_summary_and_the_report_show_the_weights(tmp_path):
    result = pp.plan(one_against_two(2.5), "ga", iterations=5)
    summary = result.summary()
    assert [summary[name] for name in ("late_jobs", "late_weight", "weighted_lateness_s")] == [2, 2, 3 * HOUR_S]
    assert (summary["baselines"]["top_clock"]["late_jobs"], summary["baselines"]["top_clock"]["late_weight"]) == (
        1,
        2.5,
    )
    [node] = (worth for worth in result.findings.worth if worth.resource == "node")
    assert (node.late_jobs, node.lateness_s) == (2, 3 * HOUR_S)
    result.write(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert all(text in page for text in ("<td>2 (weight 2)</td>", "<td>1 (weight 2.5)</td>", "<th>Weight</th>"))


def test_fronts_replans_decoders_and_comparisons_follow_the_weights():
    campaign = one_against_two(2.5)
    assert {replay.late_weight for replay in pp.front(campaign, iterations=3).replays} == {2}
    rows = [("a", 0, 1), ("b", 1, 2), ("big", 2, 4)]
    fcfs = schedule_of(*((name, "n1", start * HOUR_S, end * HOUR_S, 1400) for name, start, end in rows))
    assert starts_h(pp.replan(campaign, fcfs, 0, iterations=10).result.replay)["big"] == 0
    assert pp.Decoder(campaign).score(np.zeros((1, 3, 5))).loc[0].tolist()[:3] == [0, 2.5, 5 * HOUR_S]
    paired = pp.paired(pp.compare(campaign, ["easy", "ga"], iterations=5))
    assert paired.loc["ga", ["more_late_jobs", "wins", "losses"]].tolist() == [1, 1, 0]


def test_weights_are_written_and_read_back(tmp_path):
    assert pp.load(write_campaign(one_against_two(2.5), tmp_path)).jobs.weight.tolist() == [1, 1, 2.5]


@pytest.mark.parametrize("weight", [0, -1, 1e7, "1O", math.inf])
def test_a_weight_that_cannot_be_is_refused(weight):
    with pytest.raises(pp.InputError, match="weight"):
        one_against_two(weight)


def test_a_column_of_words_is_still_a_note():
    with pytest.warns(pp.PulseplanWarning, match="carried through"):
        jobs = one_against_two("heavy").jobs
    assert not jobs.has_weights
    assert pd.Series(jobs.to_frame()["weight"]).tolist()[-1] == "heavy"
