import json
import os
import signal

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
    assert row["history"][-1][1] == pytest.approx(direct.value)
    assert pp.lower_bound(campaign) <= direct.value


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


def test_a_saved_run_without_waits_is_not_made_again(tmp_path):
    first = pp.compare(crowded_campaign(10), "easy", out=tmp_path)
    [path] = (tmp_path / "runs").iterdir()
    path.write_text(json.dumps({key: each for key, each in json.loads(path.read_text()).items() if "wait" not in key}))
    again = pp.compare(crowded_campaign(10), "easy", out=tmp_path)
    assert (again["runtime_s"][0], again["mean_wait_s"].isna().all()) == (first["runtime_s"][0], True)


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
    for genome, score in zip(genomes, decoder.score(genomes).itertuples(), strict=True):
        replay = pp.replay(campaign, decoder.schedule(genome))
        assert (replay.valid, replay.late_jobs, replay.value) == (True, score.late_jobs, pytest.approx(score.value))
    roomy = pp.Decoder(plain_campaign([job(name, 2 * HOUR_S) for name in "cab"], nodes="n[1-3]"))
    pulses = roomy.schedule([[0, pace, 0, 0, 0] for pace in (1, 0, 0)]).to_frame()
    assert dict(zip(pulses["job"], pulses["clock_mhz"], strict=True)) == {"c": 1400, "a": 700, "b": 700}
    for bad in (genomes[:, 1:], genomes + 1, genomes * np.nan):
        with pytest.raises(pp.InputError, match="gene"):
            decoder.score(bad)


def test_paired_intervals_are_scipys():
    base, other = np.array([10.0, 20, 30, 40]), np.array([9.0, 19, 30, 35])
    table = pd.DataFrame({"campaign": "c", "seed": [*range(4)] * 2, "solver": [*"aaaabbbb"], "value": [*base, *other]})
    row = pp.paired(table.assign(late_jobs=[0] * 7 + [1])).loc["b"]
    assert row[["low", "high"]].tolist() == pytest.approx(stats.ttest_1samp(other / base - 1, 0).confidence_interval())
    assert row[["pairs", "wins", "losses"]].tolist() == [4, 2, 1]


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
