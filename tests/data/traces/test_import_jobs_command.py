import json
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from pulseplan.cli.import_jobs import import_jobs
from pulseplan.data.campaigns import load
from pulseplan.models.errors import InputError

TRACE = "JobID|Submit|Elapsed|NCPUS\n1|1700000000|01:00|8\n1.0|1700000000|01:00|8\n2|1700000030|02:00|1\n"


def run(*arguments):
    app = typer.Typer()
    app.command()(import_jobs)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_writes_the_table_and_says_when_it_starts(write, tmp_path):
    output = run(write(TRACE), "--out", tmp_path / "jobs.csv", "--slack", 2, "--app", "compute")
    assert (tmp_path / "jobs.csv").read_text().splitlines() == [
        "id,app,nodes,gpus_per_node,runtime_s,release_s,deadline_s",
        "1,compute,2,4,60,0,120",
        "2,compute,1,1,120,30,270",
    ]
    assert "skipped 1: step" in output
    assert "start = 2023-11-14T22:13:20Z" in output


def test_json(write, tmp_path):
    output = run(write(TRACE), "--out", tmp_path / "jobs.parquet", "--json", "--max-nodes", 1)
    skipped = {"step": 1, "too_wide": 1}
    assert json.loads(output) == {"read": 3, "kept": 1, "skipped": skipped, "start": "2023-11-14T22:13:50Z"}


def test_keeping_no_job_writes_nothing(write, tmp_path):
    with pytest.raises(InputError, match="1 step, 2 too_short; lower --min-runtime"):
        run(write(TRACE), "--out", tmp_path / "jobs.csv", "--min-runtime", "1h")
    assert not (tmp_path / "jobs.csv").exists()


@pytest.mark.parametrize("out", ["trace", "link", "absent/../trace"])
def test_the_trace_is_never_overwritten(write, tmp_path, out):
    trace = write(TRACE)
    (tmp_path / "link").symlink_to(trace)
    with pytest.raises(InputError, match="this is an input"):
        run(trace, "--out", tmp_path / out)
    assert trace.read_text() == TRACE


def test_help_does_not_wait_for_pandas():
    code = "import sys, pulseplan.cli.import_jobs; print('pandas' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


CAMPAIGN = """
format = 1
start = 2023-11-14T22:13:20Z
slot_s = 60
objective = "energy"
jobs = "jobs.csv"
node_types.a100.profile = "a100"

[sites.hall]
supply_c = 20
racks = [{ name = "r1", type = "a100", nodes = "n[1-4]" }]
"""


def test_the_table_loads_into_a_campaign(write, tmp_path):
    trace = write('id,submit,runtime,gpus\n=1+1,0,0.5,8\n"a, b",5,60,1\n007,9,60,\n007,9,60,16\n')
    run(trace, "--out", tmp_path / "jobs.csv", "--slack", 3, "--app", "compute,mixed,memory")
    (tmp_path / "campaign.toml").write_text(CAMPAIGN)
    jobs = load(tmp_path / "campaign.toml").jobs
    assert jobs.ids == ("=1+1", "a,_b", "007", "007-2")
    assert jobs.nodes.tolist() == [2, 1, 1, 4]
    assert jobs.deadline_s.tolist() == [1.5, 185, 189, 189]


def test_it_takes_several_scripts_and_folders_and_never_replaces_a_script(tmp_path):
    text, out = "#!/bin/sh\n#SBATCH -t 1 -G 1 -a 1-2\n", tmp_path / "jobs.csv"
    (tmp_path / "more").mkdir()
    for name in ("a.sh", "more/b.sh"):
        (tmp_path / name).write_text(text)
    run(tmp_path / "a.sh", tmp_path / "more", "--out", out)
    assert [line.split(",")[0] for line in out.read_text().splitlines()] == ["id", "a_1", "a_2", "b_1", "b_2"]
    with pytest.raises(InputError, match="is an input"):
        run(tmp_path / "more", "--out", tmp_path / "more/b.sh", "--overwrite")
    assert (tmp_path / "more/b.sh").read_text() == text
    with pytest.raises(InputError, match="no batch script"):
        run(tmp_path / "more", out, "--out", tmp_path / "both.csv")
