"""Every command that writes keeps the user's files, and replaces its own."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

import pulseplan as pp
from pulseplan.data.outputs.record import RECORD

from simulated_logs import simulated
from small_campaign import JOBS, SETTINGS, edited, write_campaign

SCHEDULE = "job,nodes,start_s,end_s,clock_mhz\n007,n[1-3],0,1200,1400\nNA,n1,1200,1800,1400\n"
INPUTS = {
    "mine.csv": SCHEDULE,
    "status.csv": "job,state,start_s,end_s\n007,finished,0,950\n",
    "trace.txt": "JobID|Submit|Elapsed|NCPUS\n1|1700000000|01:00|8\n",
    "prices.csv": "time,price_per_kwh\n2025-03-01T00:00:00Z,0.1\n2025-03-01T01:00:00Z,0.2\n",
    "nodes.txt": "NodeName=g1 Gres=gpu:a100:4 State=IDLE\n\nNodeName=g2 Gres=gpu:a100:4 State=DOWN\n",
}
# Each with a file that it writes.
COMMANDS = {
    "plan . --solver easy --out out": "out/schedule.csv",
    "plan . --solver easy --out plan --write-model out/model.lp": "out/model.lp",
    "report . mine.csv --time-limit 1 --out out/page.html": "out/page.html",
    "simulate . mine.csv --runs 2 --out out": "out/simulation-runs.csv",
    "compare . --solver easy --iterations 1 --out out": "out/comparison.csv",
    "front . --iterations 1 --out out": "out/point-000.csv",
    "export . mine.csv --to csv --out out": "out/jobs.csv",
    "export . mine.csv --to parquet --out out/flat.parquet": "out/flat.parquet",
    "export . mine.csv --to slurm --command true --out out": "out/submit.sh",
    "audit . mine.csv status.csv --out out": "out/audit-jobs.csv",
    "replan . mine.csv --now 100 --iterations 1 --out out": "out/jobs.csv",
    "calibrate thermal log.csv --out out/gpu.toml": "out/gpu.png",
    "import jobs trace.txt --out out/jobs.csv": "out/jobs.csv",
    "import signals prices.csv --as price_per_kwh --out out/signals.csv": "out/signals.csv",
    "import cluster nodes.txt --out out/campaign.toml": "out/downtime.csv",
    "example out --kind fans": "out/campaign.toml",
}


@pytest.fixture(autouse=True)
def _with_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(write_campaign(tmp_path))
    monkeypatch.setattr(
        "pulseplan.reports.page.rendering.render_report", lambda *_: "<!DOCTYPE html><title>pulseplan: "
    )
    for name, text in INPUTS.items():
        Path(name).write_text(text)
    simulated().to_csv("log.csv", index=False)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refused(run, command, cause):
    before, outcome = contents(), run(*command.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert cause in outcome.err
    assert contents() == before


def forget_records():
    for record in list(Path().rglob(RECORD)):
        record.unlink()


@pytest.mark.parametrize(("command", "name"), COMMANDS.items())
def test_a_command_runs_again_but_keeps_a_file_that_was_edited(run, command, name):
    assert [run(*command.split()).status for _ in range(2)] == [0, 0]
    by_hand = Path(name).read_bytes() + b"mine\n"
    Path(name).write_bytes(by_hand)
    refused(run, command, f"{name}: the file ")
    assert run(*command.split(), "--overwrite").status == 0
    assert Path(name).read_bytes() != by_hand


@pytest.mark.parametrize(("command", "name"), COMMANDS.items())
def test_a_users_file_is_refused_before_the_work(run, command, name, monkeypatch):
    for each in pp.__all__:  # a module that is imported later would keep the stand-in
        getattr(pp, each)
    planners = ("planning.plan", "research.trials.plan", "resilience.reporting.plan")
    for work in ("plan", "simulate", "audit", "replan", "fronts.front", *planners):
        monkeypatch.setattr(f"pulseplan.{work}", lambda *_, **__: pytest.fail("the work began"))
    Path("out").mkdir()
    Path(name).write_text("id,walltime_s,peak_temperature_c\nmine,60,70\n")
    refused(run, command, Path(name).name)


@pytest.mark.parametrize("command", [command for command in COMMANDS if "cluster" not in command])
def test_outputs_without_a_record_are_told_by_their_form(run, command):
    run(*command.split())
    forget_records()
    shutil.rmtree("out/source", ignore_errors=True)
    assert run(*command.split()).status == 0


@pytest.mark.parametrize(
    ("command", "name"), [each for each in COMMANDS.items() if each[0].startswith(("replan", "front", "export"))]
)
def test_a_later_edit_shows_without_a_record(run, command, name):
    run(*command.split())
    forget_records()
    shutil.rmtree("out/source", ignore_errors=True)
    os.utime(name, (later_s := Path(name).stat().st_mtime + 600, later_s))
    refused(run, command, f"{name}: the file exists")


def test_an_edited_schedule_shows_against_its_parquet_twin(run):
    run("plan", ".", "--solver", "easy", "--out", "out")
    forget_records()
    Path("out/schedule.csv").write_text(edited(Path("out/schedule.csv").read_text(), "1400", "700"))
    os.utime("out/schedule.csv", (0, 0))
    refused(run, "plan . --solver easy --out out", "schedule.csv: the file exists")


@pytest.mark.parametrize("is_recorded", [True, False])
def test_plan_and_replan_keep_each_others_files(run, is_recorded):
    plan, replan = "plan . --solver easy --out ", "replan . mine.csv --now 100 --iterations 1 --out "
    assert [run(*command.split()).status for command in (plan + "a", replan + "b")] == [0, 0]
    if not is_recorded:
        forget_records()
    refused(run, plan + "b", "b/schedule.csv: the file exists")
    refused(run, replan + "a", "a/schedule.csv: the file exists")


@pytest.mark.parametrize(
    ("first", "command"),
    [
        ("", "export . mine.csv --to csv --out ."),
        ("", "export . mine.csv --to csv --out signals.csv"),
        ("", "export . mine.csv --to csv --out mine.csv"),
        ("", "import signals prices.csv --as price_per_kwh --out prices.csv"),
        ("", "import signals prices.csv --as price_per_kwh --out prices.csv --merge"),
        ("", "import cluster nodes.txt --out nodes.txt"),
        ("", "plan . --solver ga --out out --checkpoint out/summary.json"),
        ("plan . --solver easy --out out", "plan . --out out --start-from out/schedule.parquet"),
        ("plan . --solver easy --out out", "replan . out/schedule.csv --now 100 --out out"),
        ("audit . mine.csv status.csv --out out", "audit . mine.csv out/audit-jobs.csv --out out"),
        (
            "export . mine.csv --to slurm --command true --out out",
            "export out/source mine.csv --to slurm --command true --out out",
        ),
    ],
)
def test_an_input_is_kept_even_with_overwrite(run, first, command):
    assert not first or run(*first.split()).status == 0
    refused(run, command + " --overwrite", "is an input of")


def test_a_campaign_knows_every_file_that_it_refers_to(tmp_path):
    settings = edited(SETTINGS, "supply_c = 20", 'supply_c = 20\ndowntime = "down.csv"')
    Path("down.csv").write_text("nodes,start_s,end_s\nn3,6000,6600\n")
    Path("gpu.toml").write_text("format = 1\n")
    Path("model.lp").write_text("#!/bin/sh\ntrue\n")
    jobs = JOBS.replace("after\n", "after,script\n").replace("5000,\n", "5000,,model.lp\n").replace(",007", ",007,")
    campaign = pp.load(write_campaign(Path(), edited(settings, "gpus = 2", 'gpus = 2\nprofile = "gpu.toml"'), jobs))
    names = ("campaign.toml", "jobs.csv", "signals.csv", "down.csv", "gpu.toml", "model.lp")
    assert campaign.files == tuple(tmp_path / name for name in names)
    with pytest.raises(pp.InputError, match="is an input"):
        pp.write_model(pp.vary(campaign, supply_c=21), "model.lp", overwrite=True)


@pytest.mark.usefixtures("_compiled")
def test_python_writers_keep_the_same_rule():
    campaign, schedule = pp.load("."), pp.read_schedule("mine.csv")
    writers = {
        "summary.json": pp.plan(campaign, "easy"),
        "front.csv": pp.front(campaign, iterations=1),
        "simulation.json": pp.simulate(campaign, schedule, runs=2),
        "audit.json": pp.audit(campaign, schedule, pd.read_csv("status.csv", dtype={"job": str})),
        "past.csv": pp.replan(campaign, schedule, 100, iterations=1),
    }
    Path("out").mkdir()
    for name, writer in writers.items():
        Path("out", name).write_text("mine")
        with pytest.raises(pp.InputError, match="--overwrite"):
            writer.write("out")
        assert Path("out", name).read_text() == "mine"
        assert Path("out", name) in writer.write("out", overwrite=True)


def test_training_is_refused_before_it_begins():
    Path("policy.npz").write_text("mine")
    with pytest.raises(pp.InputError, match=r"policy\.npz: the file exists"):
        pp.train(".")


def test_an_import_with_other_options_replaces_its_own_table_but_not_another_signal(run):
    jobs, signals = "import jobs trace.txt --out new.csv --slack ", "import signals prices.csv --out s.csv --as "
    assert [run(*command.split()).status for command in (jobs + "2", jobs + "3", signals + "price_per_kwh")] == [0] * 3
    assert pd.read_csv("new.csv")["deadline_s"].tolist() == [180]
    Path("prices.csv").write_text("time,cop\n2025-03-01T00:00:00Z,3\n2025-03-01T01:00:00Z,4\n")
    refused(run, signals + "cop", "add --merge")
    assert run(*signals.split(), "cop", "--merge").status == 0
    refused(run, signals + "cop", "add --merge")


def test_import_busy_keeps_a_table_that_the_campaign_does_not_name(run):
    Path("nodes.txt").write_text("NodeName=n3 Gres=gpu:2 State=DOWN\n")
    Path("downtime.csv").write_text("room,day\nhall,Monday\n")
    command = "import busy nodes.txt --campaign campaign.toml"
    refused(run, command, "downtime.csv: the file exists")
    assert [run(*command.split(), *flags).status for flags in (["--overwrite"], [])] == [0, 0]
    assert pd.read_csv("downtime.csv")["nodes"].tolist() == ["n3"]


def test_an_earlier_plan_is_not_moved_onto_the_users_work(run):
    plan = ("plan", ".", "--solver", "easy", "--out", "out")
    run(*plan)
    earlier = Path("out/schedule.csv").read_text()
    Path("out/previous").mkdir()
    Path("out/previous/schedule.csv").write_text(SCHEDULE)
    write_campaign(Path(), settings=edited(SETTINGS, "limit_c = 80", "limit_c = 33"))
    assert run(*plan).status == 1
    assert [Path("out", name, "schedule.csv").read_text() for name in ("previous", "previous-2")] == [SCHEDULE, earlier]


@pytest.mark.parametrize("name", ["notes.txt", "logs/notes.txt", "jobs/mine.sh", "source/notes.txt", "onsite/notes"])
def test_an_export_never_removes_a_file_that_was_put_into_it(run, name):
    command = "export . mine.csv --to slurm --command true --out out"
    run(*command.split())
    Path("out", name).write_text("mine")
    refused(run, command + " --overwrite", f"other files than an export's, such as {name}")


def test_a_replan_never_goes_into_the_campaigns_own_folder(run):
    refused(run, "replan . mine.csv --now 100 --out . --overwrite", "the campaign's own folder")
