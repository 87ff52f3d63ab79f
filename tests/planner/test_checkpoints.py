import io
import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pulseplan as pp
from pulseplan import checkpointer
from pulseplan.data.checkpoints import read_checkpoint

from plain_campaign import HOUR_S, crowded_campaign, job, plain_campaign, starts_h

pytestmark = pytest.mark.usefixtures("_compiled")
PURE = {"seeding": False, "local_search": False}
PACKED = {"packings": np.array([[[0, -1, 0, 2], [0, -1, 5, 7]]])}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "search.checkpoint"


@pytest.mark.parametrize("solver", ["ga", "ga-serial", "aco"])
def test_two_short_runs_equal_one_long_one(solver, path, tmp_path):
    campaign = crowded_campaign(60, node_type={"limit_c": 55}, site={"recirculation_k_per_w": [[0.006]]})
    pp.plan(campaign, solver, iterations=41, checkpoint=tmp_path / "whole", **PURE)
    for iterations in (20, 21):  # with fewer, the bound that guides the ants would differ
        pp.plan(campaign, solver, iterations=iterations, checkpoint=path, **PURE)
    whole, resumed = read_checkpoint(tmp_path / "whole"), read_checkpoint(path)
    assert resumed.header == whole.header
    assert solver == "ga-serial" or len(whole.failures) > 0
    for name in ("packings", "failures", "pheromone", "genomes"):
        np.testing.assert_array_equal(getattr(resumed, name), getattr(whole, name))


def test_a_search_that_dies_goes_on_from_its_last_plan(path, monkeypatch):
    values = []

    def die(progress):
        if progress.stage == "local search":
            values.append((progress.late_jobs, progress.value))
            if progress.iteration == 3:
                raise SystemExit

    monkeypatch.setattr(checkpointer, "_EVERY_S", 0)
    monkeypatch.setattr(checkpointer, "_MOST_SHARE", np.inf)
    with pytest.raises(SystemExit):
        pp.plan(crowded_campaign(), "ga", iterations=10, checkpoint=path, progress=die)
    resumed = pp.plan(crowded_campaign(), "aco", iterations=1, checkpoint=path, **PURE)
    assert (resumed.late_jobs, resumed.value) == pytest.approx(values[-1])


def test_a_checkpoint_survives_a_change_of_objective(path):
    pp.plan(crowded_campaign(), "ga", iterations=2, checkpoint=path)
    greener = pp.plan(replace(crowded_campaign(), objective="carbon"), iterations=2, checkpoint=path)
    assert read_checkpoint(path).schedule.pulses.equals(greener.schedule.pulses)


def write_format_1(path, arrays=None, **header):
    """As the manual describes it, without the product's writer."""
    header = {"format": 1, "jobs": ["b", "a"], "method": "ga", "seed": 1, "generation": 7, "improved_at": 3} | header
    genomes = np.array([[[0, 1, 0, 0, 0], [1, 1, 0, 0, 0]]], np.float32)
    with path.open("wb") as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays or {"genomes": genomes})


@pytest.fixture
def two_jobs():
    return plain_campaign([job("a", HOUR_S), job("b", HOUR_S)])


def test_format_1_opens_whole(path, two_jobs):
    write_format_1(path)
    still = {"iterations": 1, "crossover_rate": 0, "mutation_rate": 0} | PURE
    assert starts_h(pp.plan(two_jobs, "ga", checkpoint=path, **still).replay) == {"b": 0, "a": 1}
    assert read_checkpoint(path).header.generation == 8
    write_format_1(path, pulses=[["a", "n1", 0, 7200, 700], ["b", "n1", 14400, 21600, 700]])
    assert starts_h(pp.plan(two_jobs, "ga", checkpoint=path, **still).replay) == {"a": 0, "b": 4}


@pytest.mark.parametrize(("written_by", "solver"), [("ga", "ga"), ("ga", "ga-serial"), ("aco", "aco")])
def test_a_checkpoint_of_the_first_release_resumes(written_by, solver, path):
    # That release wrote these files for `crowded_campaign(12)`, in 15 generations of 8 without seeding or local search.
    shutil.copy(Path(__file__).parent / f"stored/{written_by}-format-1.npz", path)
    campaign, stored = crowded_campaign(12), read_checkpoint(path)
    result = pp.plan(campaign, solver, iterations=2, gap=0, checkpoint=path, **PURE)
    assert result.value <= pp.replay(campaign, stored.schedule).value
    resumed = read_checkpoint(path).header
    assert (resumed.format, resumed.seed, resumed.generation) == (3, stored.header.seed, 17)


def test_format_2_opens_whole(path, two_jobs):
    write_format_1(path, PACKED, format=2)
    still = {"iterations": 1, "crossover_rate": 0, "mutation_rate": 0} | PURE
    assert starts_h(pp.plan(two_jobs, "ga", checkpoint=path, **still).replay) == {"b": 0, "a": 5}


@pytest.mark.parametrize("solver", ["ga", "aco"])
@pytest.mark.parametrize("seed", range(5))
def test_packings_that_no_longer_fit_the_campaign_are_mended(solver, seed, path):
    campaign, rng = crowded_campaign(12, node_type={"gpus": 2}), np.random.default_rng(seed)
    packings = np.stack([rng.integers(-1, most, (3, 12)) for most in (2, 9, 20, 40)], axis=-1)
    failures = np.stack([rng.integers(0, most, 30) for most in (12, 2, 60, 60)], axis=-1)
    write_format_1(path, {"packings": packings, "failures": failures}, format=2, jobs=campaign.jobs.ids, method=solver)
    result = pp.plan(campaign, solver, iterations=4, checkpoint=path, **PURE)
    assert (result.valid, result.late_jobs) == (True, 0)


def pickled(path):
    content = io.BytesIO()
    np.save(content, np.array([{}]), allow_pickle=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.npy", content.getvalue())


def cut_short(path):
    write_format_1(path)
    path.write_bytes(path.read_bytes()[:-30])


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_text("id,app\n"), "not a checkpoint"),
        (cut_short, "damaged"),
        (pickled, "not a checkpoint"),
        (lambda path: write_format_1(path, {"genomes": np.zeros((1, 3, 5))}), "damaged"),
        (lambda path: write_format_1(path, {"genomes": np.full((1, 2, 5), np.nan)}), "damaged"),
        (lambda path: write_format_1(path, {"packings": np.zeros((1, 2, 4))}, format=2), "damaged"),
        (lambda path: write_format_1(path, PACKED | {"failures": np.array([[2, 0, 0, 1]])}, format=2), "damaged"),
        (lambda path: write_format_1(path, PACKED | {"pheromone": np.zeros((2, 2, 16))}, format=2), "damaged"),
        (lambda path: write_format_1(path, format=4), "upgrade pulseplan"),
        (lambda path: write_format_1(path, jobs=["a", "c"]), "of other jobs"),
    ],
)
def test_a_file_that_cannot_be_resumed_is_refused_and_kept(write, message, path, two_jobs):
    write(path)
    before = path.read_bytes()
    with pytest.raises(pp.InputError, match=message):
        pp.plan(two_jobs, checkpoint=path, iterations=1)
    assert path.read_bytes() == before


def test_a_flipped_bit_anywhere_is_refused_or_changes_nothing(path):
    write_format_1(path)
    whole, content, refusals = read_checkpoint(path), path.read_bytes(), set()
    for position in range(len(content)):
        for bit in (0x01, 0x08, 0x80):
            path.write_bytes(content[:position] + bytes([content[position] ^ bit]) + content[position + 1 :])
            try:
                read = read_checkpoint(path)
            except pp.InputError as error:
                refusals.add(str(error).removeprefix(f"{path}: ").partition(";")[0])
            else:
                assert read.header == whole.header
                np.testing.assert_array_equal(read.genomes, whole.genomes)
    assert refusals == {"not a checkpoint, or a damaged one"}
