"""A search with levers goes on from a plan or a checkpoint, and a front takes them too."""

import numpy as np
import pytest

import pulseplan as pp
from pulseplan import checkpointer
from pulseplan.data.checkpoints import read_checkpoint
from pulseplan.data.examples.levers import LEVER_KINDS
from pulseplan.solvers.levers.inference import lower_plan
from pulseplan.solvers.levers.lowering import lowered_defaults
from pulseplan.solvers.search.evaluated import Evaluated

from lever_campaigns import lever_campaign
from plain_campaign import HOUR_S, job, plain_campaign
from support import some

pytestmark = pytest.mark.usefixtures("_compiled")


def assert_lowers_to_its_own_pieces(campaign, result):
    """The pieces must be valid jobs of the lowered campaign, and lifting them must give the jobs their times back."""
    lowered, at_plan = lower_plan(lowered_defaults(campaign)[0], Evaluated.of(campaign, result.schedule))
    rules = {violation.rule for violation in pp.replay(lowered.campaign, at_plan.lowered_schedule).violations}
    assert rules <= {"die_temperature", "inlet_temperature", "power_cap"}  # the plant is modelled on the safe side
    lifted = pp.replay(campaign, lowered.lift(at_plan.lowered_schedule)).jobs
    np.testing.assert_allclose(lifted["start_s"], result.replay.jobs["start_s"])
    assert (lifted["finish_s"] <= result.replay.jobs["finish_s"] + 1e-3).all()


@pytest.mark.filterwarnings("ignore::pulseplan.PulseplanWarning")
@pytest.mark.parametrize("seed", some(range(40), 12))
def test_the_settings_of_a_plan_can_be_read_off_it(seed):
    campaign = lever_campaign(seed)
    assert_lowers_to_its_own_pieces(campaign, pp.plan(campaign, "aco", iterations=1))


@pytest.mark.parametrize("kind", LEVER_KINDS)
def test_a_checkpoint_holds_the_whole_plan_and_the_population(kind, example, tmp_path):
    campaign, path = example(kind), tmp_path / "search.checkpoint"
    first = pp.plan(campaign, "ga", iterations=3, gap=0, checkpoint=path)
    saved = read_checkpoint(path)
    assert pp.replay(campaign, saved.schedule).value == first.value
    assert saved.schedule.tables.keys() == first.schedule.tables.keys()
    assert_lowers_to_its_own_pieces(campaign, first)
    again = pp.plan(campaign, "ga", iterations=1, gap=0, checkpoint=path, seeding=False, local_search=False)
    assert again.value <= first.value
    assert read_checkpoint(path).header.generation > saved.header.generation > 0


def test_a_search_that_dies_keeps_what_its_levers_had_gained(example, tmp_path, monkeypatch):
    campaign, path = example("cooling"), tmp_path / "search.checkpoint"
    baseline = pp.plan(campaign, "easy").value

    def die(progress):
        if progress.stage == "levers" and progress.value and progress.value < 0.9 * baseline:
            raise SystemExit

    monkeypatch.setattr(checkpointer, "_EVERY_S", 0)
    monkeypatch.setattr(checkpointer, "_MOST_SHARE", np.inf)
    with pytest.raises(SystemExit):
        pp.plan(campaign, "ga", iterations=3, checkpoint=path, progress=die)
    assert pp.replay(campaign, read_checkpoint(path).schedule).value < 0.9 * baseline


def test_a_front_of_widths_by_hand():
    # On two nodes the job is 1.6 times as quick, for a quarter more energy.
    one_clock = {"node_type": {"clocks_mhz": [1400]}, "curve": {"speed": [1], "gpu_w": [500]}}
    campaign = plain_campaign([job("a", 4 * HOUR_S, widths="2=1.6")], nodes="n[1-2]", **one_clock)
    table = pp.front(campaign, iterations=4).to_frame()
    np.testing.assert_allclose(table[["energy_kwh", "makespan_s"]], [[2.0, 4 * HOUR_S], [2.5, 2.5 * HOUR_S]])


def test_a_front_raises_fans_only_at_its_quick_end():
    node_type = {"fans": [{"power_w": 50, "r_k_per_w": 0.02}], "limit_c": 45}
    front = pp.front(plain_campaign([job("a", 2 * HOUR_S)], node_type=node_type), iterations=10)
    table = front.to_frame()
    np.testing.assert_allclose(
        table[["energy_kwh", "makespan_s"]], [[0.4, 4 * HOUR_S], [0.55, 3 * HOUR_S], [0.7, 2 * HOUR_S]]
    )
    assert ["fans" in schedule.tables for schedule in front.schedules] == [False, True, True]


def test_a_front_is_written_with_its_tables(example, tmp_path):
    campaign = example("cooling")
    front = pp.front(campaign, iterations=2)
    for _ in range(2):  # the second time in place of the first
        _, *paths = front.write(tmp_path / "front")
    for path, replay in zip(paths, front.replays, strict=True):
        assert pp.replay(campaign, pp.read_schedule(path)).value == pytest.approx(replay.value)
