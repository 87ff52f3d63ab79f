import json
import os
import re
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pulseplan as pp
from pulseplan.models.control.policy import Policy

from plain_campaign import HOUR_S, crowded_campaign, job, plain_campaign

pytestmark = pytest.mark.usefixtures("_compiled")
CALLS = []


def blind_search(campaign, rng, stop, progress):
    decoder, best = pp.Decoder(campaign, threads=1), None
    while not stop(decoder.evaluations):
        genomes = decoder.random(rng, 8)
        scores = decoder.score(genomes)
        score, index = min(zip(scores.itertuples(index=False), range(8), strict=True))
        if best is None or score < best[0]:
            best = score, genomes[index]
            progress(pp.Progress("blind", decoder.evaluations, score.value, score.late_jobs))
    CALLS.append(decoder.evaluations)
    return decoder.schedule(best[1])


def broken(campaign, rng, stop, progress):
    raise RuntimeError("no luck")


def test_rows_are_those_of_plan_and_a_failing_solver_loses_nothing():
    campaign, solvers = crowded_campaign(20), ["easy", broken, ("ga", {"population": 8}), blind_search]
    with pytest.warns(pp.PulseplanWarning, match="2 run.* of broken.*no luck"):
        table = pp.compare({"c": campaign}, solvers, seeds=[3, 4], iterations=2)
    assert table["solver"].tolist() == ["easy", "broken", "ga population=8", "blind_search"] * 2
    assert table["valid"].tolist() == [True, False, True, True] * 2
    direct, row = pp.plan(campaign, "ga", population=8, iterations=2, seed=4), table.iloc[6]
    assert row[["value", "gap", "late_jobs"]].tolist() == [direct.value, direct.gap, direct.late_jobs]
    assert 0 < row["time_to_first_s"] <= row["time_to_best_s"] <= row["runtime_s"]
    assert row["total_lateness_s"] == direct.replay.total_lateness_s
    assert row["history"][-1][1] == pytest.approx(direct.value)
    assert pp.lower_bound(campaign) <= direct.value


def test_cpu_time_counts_work_in_threads_and_processes_but_not_waiting():
    campaign = plain_campaign([job(name, HOUR_S, deadline_s=HOUR_S / 2) for name in "ab"])

    def solver(spend):
        return lambda campaign, *_: (spend(), pp.plan(campaign, "easy").schedule)[1]

    busy = "import time\nwhile time.process_time() < 1: pass"
    spenders = {"waits": partial(time.sleep, 1), "works": partial(subprocess.run, [sys.executable, "-c", busy])}
    table = pp.compare(campaign, {name: solver(spend) for name, spend in spenders.items()}, iterations=1)
    assert table["total_lateness_s"].tolist() == [2 * HOUR_S] * 2
    assert table["cpu_time_s"][0] < 0.95 < table["cpu_time_s"][1]


def test_local_search_alone_is_a_solver_that_beats_its_start():
    campaign, stages = crowded_campaign(30), set()
    result = pp.plan(campaign, "local", iterations=3, progress=lambda report: stages.add(report.stage))
    assert (result.late_jobs, result.solver) == (0, "local")
    assert result.value < 0.9 * result.baselines["top_clock"].value
    assert "local search" in stages
    assert "packing" not in stages


def test_an_interrupted_comparison_resumes_and_other_settings_run_afresh(tmp_path):
    campaign, calls = crowded_campaign(10), iter(range(99))

    def interrupting(campaign, rng, stop, progress):
        if next(calls) == 1:
            os.kill(os.getpid(), signal.SIGINT)
        return blind_search(campaign, rng, stop and pp.Stop(iterations=1), progress)

    CALLS.clear()
    with pytest.raises(KeyboardInterrupt):
        pp.compare(campaign, [blind_search, interrupting], seeds=3, evaluations=16, out=tmp_path)
    assert CALLS == [16, 8, 16, 8]
    table = pp.compare(crowded_campaign(10), [blind_search, interrupting], seeds=3, evaluations=16, out=tmp_path)
    assert CALLS[4:] == [8, 16, 8]
    assert pd.read_csv(tmp_path / "comparison.csv")["value"].to_numpy() == pytest.approx(table["value"])
    pp.compare(campaign, blind_search, evaluations=24, out=tmp_path)
    pp.compare(crowded_campaign(10, seed=1), blind_search, evaluations=24, out=tmp_path)
    assert CALLS[7:] == [24, 24]


def test_a_policy_that_was_trained_again_into_the_same_file_runs_afresh(tmp_path):
    campaign, path, shipped = pp.generate(10, 4, seed=5), tmp_path / "policy.npz", Policy.read().weights
    values = []
    for scale in (1, 0):
        np.savez(path, format=1, **{name: scale * each for name, each in shipped.items()})
        values.append(pp.compare(campaign, [("rl", {"weights": str(path)})], out=tmp_path / "out")["value"][0])
    assert values[1] == pp.plan(campaign, "rl", weights=path).value != values[0]


def test_a_saved_run_that_lacks_figures_is_made_again(tmp_path):
    first = pp.compare(crowded_campaign(10), "easy", out=tmp_path)
    [path] = (tmp_path / "runs").iterdir()
    saved = json.loads(path.read_text())
    path.write_text(json.dumps({key: saved[key] for key in saved if not re.search("wait|lateness|cpu", key)}))
    again = pp.compare(crowded_campaign(10), "easy", out=tmp_path)
    assert again["mean_wait_s"].tolist() == first["mean_wait_s"].tolist()
    assert json.loads(path.read_text()).keys() == saved.keys()


def test_a_budget_of_evaluations_counts_decoded_genomes(monkeypatch):
    from pulseplan.solvers.search import genome_decoder as decoding

    campaign, decodes, real = crowded_campaign(60), [], decoding.decode
    pp.compare(campaign, "easy")  # the warm-up decodes too
    monkeypatch.setattr(decoding, "decode", lambda *arguments: decodes.append(real(*arguments)))
    pp.compare(campaign, "ga-serial", evaluations=128)
    assert 96 <= len(decodes) - 1 <= 128  # the best is decoded once more, for its schedule


@pytest.mark.parametrize("solver", ["ga", "aco"])
def test_a_budget_of_evaluations_counts_children_and_ants(solver, monkeypatch):
    from pulseplan.solvers.population.search import Search

    campaign, made, real = crowded_campaign(60), [], Search.advance
    pp.compare(campaign, "easy")
    monkeypatch.setattr(Search, "advance", lambda search, stop: (made.append(search.size), real(search, stop)))
    pp.compare(campaign, solver, evaluations=128)
    assert 120 <= sum(made) <= 128


def test_the_decoders_scores_are_replays_and_genes_follow_the_jobs_table():
    campaign = crowded_campaign(15)
    campaign = pp.vary(campaign, jobs=campaign.jobs.to_frame()[::-1])
    decoder = pp.Decoder(campaign)
    genomes = decoder.random(np.random.default_rng(0), 3)
    scores, finishes_s = decoder.score(genomes, finishes=True)
    assert scores.equals(decoder.score(genomes))
    for genome, score in zip(genomes, scores.itertuples(), strict=True):
        replay = pp.replay(campaign, decoder.schedule(genome))
        assert (replay.valid, replay.late_jobs, replay.value) == (True, score.late_jobs, pytest.approx(score.value))
        assert finishes_s.loc[score.Index].to_dict() == pytest.approx(dict(replay.jobs[["job", "finish_s"]].values))
    roomy = pp.Decoder(plain_campaign([job(name, 2 * HOUR_S) for name in "cab"], nodes="n[1-3]"))
    pulses = roomy.schedule([[0, pace, 0, 0, 0] for pace in (1, 0, 0)]).to_frame()
    assert dict(zip(pulses["job"], pulses["clock_mhz"], strict=True)) == {"c": 1400, "a": 700, "b": 700}
    for bad in (genomes[:, 1:], genomes + 1, genomes * np.nan):
        with pytest.raises(pp.InputError, match="gene"):
            decoder.score(bad)


def test_the_decoder_names_the_jobs_that_it_leaves_out():
    jobs = [job("child", HOUR_S, after="b"), job("a", 2 * HOUR_S), job("b", 2 * HOUR_S)]
    decoder, genome = pp.Decoder(plain_campaign(jobs, slots=3)), [[order, 1, 0, 0, 0] for order in (0, 0, 1)]
    scores, finishes_s = decoder.score([genome], finishes=True)
    assert (scores["left_out"][0], finishes_s.loc[0].dropna().to_dict()) == (2, {"a": 2 * HOUR_S})
    with pytest.raises(pp.InputError, match=r"2 job.*child.*b"):
        decoder.schedule(genome)
    assert set(decoder.schedule(genome, allow_left_out=True).pulses["job"]) == {"a"}


def test_paired_intervals_are_scipys():
    base, other = np.array([10.0, 20, 30, 40]), np.array([9.0, 19, 30, 35])
    table = pd.DataFrame({"campaign": "c", "seed": [*range(4)] * 2, "solver": [*"aaaabbbb"], "value": [*base, *other]})
    row = pp.paired(table.assign(late_jobs=[0] * 7 + [1])).loc["b"]
    assert row[["low", "high"]].tolist() == pytest.approx(stats.ttest_1samp(other / base - 1, 0).confidence_interval())
    assert row[["pairs", "wins", "losses"]].tolist() == [4, 2, 1]
    late = table.assign(late_jobs=1, weighted_lateness_s=[5] * 4 + [6] * 4)  # lateness ranks before the value
    assert pp.paired(late).loc["b", ["wins", "losses"]].tolist() == [0, 4]
    assert pp.paired(late.assign(lateness_cost=1)).loc["b", ["wins", "losses"]].tolist() == [3, 0]


@pytest.mark.parametrize(
    ("solvers", "settings", "cause"),
    [
        (["gaa"], {}, "did you mean 'ga'"),
        (["ga", "ga"], {}, "more than one solver"),
        ([("ga", {"populaton": 4})], {}, "did you mean 'population'"),
        ([("easy", {"population": 4})], {}, "does not take a population"),
        (["auto"], {"evaluations": 100}, "does not work by evaluations"),
        (["ga"], {"seeds": 0}, "seeds"),
    ],
)
def test_a_slip_is_refused_before_any_run(solvers, settings, cause):
    with pytest.raises(pp.InputError, match=cause):
        pp.compare(crowded_campaign(5), solvers, **settings)


def test_the_command_compares_and_saves(run, tmp_path):
    run("example", "demo", "--kind", "memory")
    flags = ("compare", "demo", "--solver", "easy,ga:population=4:seeding=false", "--iterations", 1, "--seeds", 2)
    assert "Value against easy" in run(*flags, "--out", "c").out
    assert len(json.loads(run(*flags, "--out", "c", "--json").out)) == len(list((tmp_path / "c/runs").iterdir())) == 4
