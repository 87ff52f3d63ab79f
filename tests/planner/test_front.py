from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pulseplan as pp
from pulseplan.data.outputs.record import RECORD
from pulseplan.solvers.kernels.moves.decoder import GENES
from pulseplan.solvers.population.fronts.balance import Balancer
from pulseplan.solvers.problem.schedules import to_schedule
from pulseplan.solvers.search.genome_decoder import GenomeDecoder

from plain_campaign import HOUR_S, crowded_campaign, job, plain_campaign
from random_campaigns import random_campaign
from small_campaign import write_campaign

pytestmark = pytest.mark.usefixtures("_compiled")


def test_energy_against_makespan_by_hand():
    # Each hour of the two that is done slowly takes an hour longer and saves 0.1 kWh.
    table = pp.front(plain_campaign([job("a", 2 * HOUR_S)]), iterations=10).to_frame()
    found = {(round(energy, 6), end_s / HOUR_S) for energy, end_s in table[["energy_kwh", "makespan_s"]].to_numpy()}
    assert {(0.4, 4), (0.5, 3), (0.6, 2)} <= found
    assert all(energy == pytest.approx(0.8 - 0.1 * end_h) for energy, end_h in found)


def test_cost_against_carbon_by_hand():
    signals = {"price_per_kwh": [1, 2, 5, 6], "carbon_g_per_kwh": [900, 300, 100, 400]}
    one_clock = {"node_type": {"clocks_mhz": [1400]}, "curve": {"speed": [1], "gpu_w": [500]}}
    campaign = plain_campaign([job("a", HOUR_S)], slots=4, signals=signals, **one_clock)
    table = pp.front(campaign, ["cost", "carbon"], iterations=3).to_frame()
    np.testing.assert_allclose(table[["cost", "carbon_kg"]], [[0.5, 0.45], [1, 0.15], [2.5, 0.05]])


def test_points_are_valid_undominated_and_the_same_on_any_threads():
    campaign = crowded_campaign(30)
    front, again = (pp.front(campaign, ("cost", "carbon"), points=8, iterations=4, threads=count) for count in (1, 3))
    table = front.to_frame()
    assert table.equals(again.to_frame())
    assert 4 <= len(table) <= 8
    assert (table["cost"].diff()[1:] > 0).all()
    assert (table["carbon_kg"].diff()[1:] < 0).all()
    for schedule, carbon_kg in zip(front.schedules, table["carbon_kg"], strict=True):
        replay = pp.replay(replace(campaign, objective="carbon"), schedule)
        assert (replay.valid, replay.late_jobs, replay.value) == (True, 0, pytest.approx(carbon_kg))


@pytest.mark.parametrize("seed", range(40))
def test_the_search_values_a_schedule_as_replay_does(seed):
    balancer = Balancer(replace(random_campaign(seed), deadlines="soft"), ("energy", "makespan"))
    instance, cpu = balancer.instance, GenomeDecoder(balancer.instance, 1)
    solution = cpu.solution_of(np.random.default_rng(seed).random((len(instance.problem.segments), GENES), np.float32))
    energy_kwh, slots = balancer.values_of(cpu.workspaces[0].profile, solution.placed)
    replay = pp.replay(instance.campaign, to_schedule(instance, solution.placed))
    assert energy_kwh == pytest.approx(replay.value, rel=1e-5, abs=1e-12)
    assert solution.score.unplaced or slots * instance.campaign.slot_s == pytest.approx(replay.makespan_s)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"objectives": "energy"}, "two different"),
        ({"objectives": ["energy", "energy"]}, "two different"),
        ({"objectives": ["energy", "makespn"]}, "makespan"),
        ({"objectives": ["energy", "carbon"]}, "needs carbon_g_per_kwh"),
        ({"points": 1}, "at least 2"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(pp.InputError, match=message):
        pp.front(plain_campaign([job("a", HOUR_S)]), **arguments)


def test_an_impossible_campaign_has_an_empty_front_and_a_reason():
    front = pp.front(plain_campaign([job("a", 20 * HOUR_S)]), iterations=1)
    assert front.to_frame().empty
    assert "job a" in front.explanation


def test_the_command_writes_schedules_that_replay_and_clears_an_earlier_front(run, tmp_path):
    write_campaign(tmp_path)
    (tmp_path / "front").mkdir()
    for name in ("point-099.csv", "notes.csv"):
        (tmp_path / "front" / name).write_text("")
    found = run("front", "campaign.toml", "--out", "front", "--objectives", "Makespan, energy", "--iterations", 2)
    assert found.status == 0
    table = pd.read_csv(tmp_path / "front/front.csv")
    assert list(table)[:3] == ["point", "makespan_s", "energy_kwh"]
    assert {path.name for path in (tmp_path / "front").iterdir()} == {
        RECORD,
        "front.csv",
        "notes.csv",
        *table["schedule"],
    }
    assert all(run("replay", "campaign.toml", f"front/{name}").status == 0 for name in table["schedule"][:3])
