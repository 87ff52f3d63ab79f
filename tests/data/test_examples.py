import re
import tomllib
import warnings

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import pulseplan as pp
from pulseplan.cli.example import example
from pulseplan.data.campaigns import load
from pulseplan.data.examples import KINDS, write_example
from pulseplan.data.profiles import read_profile
from pulseplan.models.errors import InputError


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def cosmology(tmp_path_factory):
    return load(write_example(tmp_path_factory.mktemp("cosmology")))


@pytest.mark.parametrize("kind", KINDS)
def test_example_loads_without_a_warning_and_says_it_is_synthetic(kind, tmp_path):
    path = write_example(tmp_path / "new" / "folder", kind)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        load(path)
    assert "synthetic" in path.read_text().splitlines()[0].lower()


def test_cosmology_has_chains_wide_jobs_and_shared_nodes(cosmology):
    jobs = cosmology.jobs
    assert (len(jobs), len(cosmology.cluster.nodes)) == (60, 16)
    assert jobs.after[jobs.index_of["mhd-cluster-part2"]] == (jobs.index_of["mhd-cluster-part1"],)
    assert set(jobs.gpus_per_node) == {1, 2, 4}
    assert jobs.nodes.max() == 8
    assert (jobs.deadline_s <= cosmology.horizon_s).all()


def test_heat_and_the_evening_cap_bind_at_the_top_clock(cosmology):
    nodes, (site,) = cosmology.cluster.nodes, cosmology.cluster.sites
    gpu_w = cosmology.apps["compute"]["a100"].gpu_w[-1]
    node_w = nodes.host_w + nodes.gpus * gpu_w
    warming_k = site.recirculation_k_per_w @ np.bincount(nodes.rack, node_w)
    inlet_c = site.supply_c.values[0] + warming_k[nodes.rack] + nodes.inlet_offset_c
    too_hot = inlet_c + (nodes.r_k_per_w + nodes.r_fast_k_per_w) * gpu_w > nodes.limit_c
    assert 2 <= too_hot.sum() <= 6
    assert inlet_c.max() < site.inlet_limit_c
    assert site.power_cap_w.values.min() < node_w.sum() < site.power_cap_w.values.max()


@pytest.mark.usefixtures("_compiled")
def test_the_temperature_limit_shapes_the_plan(cosmology):
    unlimited = pp.vary(cosmology, limit_c=200)
    plan, blind = (pp.plan(each, iterations=5, threads=1) for each in (cosmology, unlimited))
    assert (plan.valid, plan.late_jobs) == (True, 0)
    assert 75 < plan.replay.peak_temperature_c <= 80
    # How hot the blind plan gets depends on which of the equally cheap nodes its search happens to take.
    assert {each.rule for each in pp.replay(cosmology, blind.schedule).violations} == {"die_temperature"}
    assert pp.plan(unlimited, "easy").replay.peak_temperature_c > 90


def test_figures_quoted_in_the_template_are_the_profiles(tmp_path):
    node_type = write_example(tmp_path).read_text().partition("[node_types.a100]")[2].partition("\n\n")[0]
    quoted = tomllib.loads("\n".join(re.findall(r"^# (\w+ = .*)", node_type, re.MULTILINE)))
    profile = read_profile("a100", tmp_path)
    assert quoted == {key: figure for key, figure in profile.items() if key not in ("apps", "limit_c")}


def test_writing_again_gives_the_same_files(tmp_path):
    write_example(tmp_path)
    first = contents(tmp_path)
    write_example(tmp_path)
    assert contents(tmp_path) == first
    assert set(first) == {"campaign.toml", "jobs.csv", "signals.csv"}


def test_nothing_is_written_if_one_file_differs(tmp_path):
    (tmp_path / "signals.csv").write_text("mine")
    with pytest.raises(InputError, match=r"signals\.csv: the file exists"):
        write_example(tmp_path)
    assert contents(tmp_path) == {"signals.csv": b"mine"}


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(InputError, match="cannot be written"):
        write_example(tmp_path / "taken")


def test_unknown_kind_gets_a_suggestion(tmp_path):
    with pytest.raises(InputError, match="did you mean 'cosmology'"):
        write_example(tmp_path, "cosmo")


def test_command_says_it_is_synthetic_and_what_to_run_next(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = typer.Typer()
    app.command()(example)
    result = CliRunner().invoke(app, ["my demo"])
    assert result.exit_code == 0
    assert "synthetic" in result.stdout
    assert "pulseplan plan 'my demo/campaign.toml' --out 'my demo/plan'" in result.stdout
    assert (tmp_path / "my demo" / "campaign.toml").is_file()
