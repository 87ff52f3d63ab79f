import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import pulseplan as pp
from pulseplan import checkpointer
from pulseplan.data.checkpoints import read_checkpoint

from plain_campaign import HOUR_S, crowded_campaign, job, plain_campaign, starts_h

pytestmark = pytest.mark.usefixtures("_compiled")
PURE = {"seeding": False, "local_search": False}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "search.checkpoint"


@pytest.mark.parametrize("solver", ["ga", "ga-serial", "aco"])
def test_two_short_runs_equal_one_long_one(solver, path, tmp_path):
    campaign = crowded_campaign(60)
    pp.plan(campaign, solver, iterations=41, checkpoint=tmp_path / "whole", **PURE)
    for iterations in (20, 21):  # with fewer, the bound that guides the ants would differ
        pp.plan(campaign, solver, iterations=iterations, checkpoint=path, **PURE)
    whole, resumed = read_checkpoint(tmp_path / "whole"), read_checkpoint(path)
    assert resumed.header == whole.header
    np.testing.assert_array_equal(resumed.genomes, whole.genomes)
    np.testing.assert_array_equal(resumed.pheromone, whole.pheromone)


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
        (lambda path: write_format_1(path, format=2), "upgrade pulseplan"),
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
