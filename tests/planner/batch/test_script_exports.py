"""What an export and its replans make of scripts: arrays, parents that may fail, and scripts with levers."""

import json
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pytest

import pulseplan as pp
from pulseplan.data.traces import import_jobs
from pulseplan.onsite.patterns import fill_pattern

from plain_campaign import HOUR_S, job, plain_campaign, schedule_of
from stand_ins import program

pytestmark = [pytest.mark.usefixtures("_compiled"), pytest.mark.filterwarnings("ignore::pulseplan.PulseplanWarning")]
H = HOUR_S
LATER = datetime(2100, 1, 1, tzinfo=UTC)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def entries(folder):
    return {entry["job"]: entry for entry in json.loads(Path(folder, "plan.json").read_text())["jobs"]}


def script(*lines):
    return str(program(Path("job.sh").absolute(), "\n".join(["#!/bin/bash", *lines, ""])))


@pytest.mark.parametrize(
    ("pattern", "filled"),
    [("%x-%A_%3a.%j", "5%%A-%A_007.%j"), ("%%a%%%a", "%%a%%7"), ("%99a", "0000000007"), ("a\\%a", "a\\%a")],
)
def test_only_the_given_symbols_of_a_file_name_are_filled_in(pattern, filled):
    assert fill_pattern(pattern, {"a": 7, "x": "5%A"}) == filled


def test_a_pbs_task_gets_its_index_and_its_arrays_id():
    path = script(
        "#PBS -l walltime=60,ngpus=1", "#PBS -J 2-3 -o out.^array_index^", "echo $PBS_ARRAY_INDEX $PBS_ARRAY_ID"
    )
    campaign = plain_campaign(import_jobs(path, app="sim").jobs.to_dict("records"), pulses=False, start=LATER)
    schedule = schedule_of(("job_2", "n1", 0, H, 1400), ("job_3", "n1", H, 2 * H, 1400))
    pp.export(campaign, schedule, "pbs", "out", controller="follow")
    entry = entries("out")["job_3"]
    assert "out.3" in entry["options"]
    assert "-J" not in entry["options"]
    Path("out/common", f"array-id.{entry['array']}").write_text("81.server")
    done = subprocess.run([f"out/jobs/{entry['name']}.sh", Path("out").absolute(), "."], capture_output=True, text=True)
    assert done.stdout == "3 81[].server\n"


def test_a_parent_that_may_fail_orders_the_plan_and_takes_no_job_with_it():
    jobs = [job("first", H, release_s=H), job("needs", H, after="first"), job("follows", H, after_any="first")]
    campaign = plain_campaign([each | {"command": "true"} for each in jobs], nodes="n[1-3]", start=LATER)
    result = pp.plan(campaign, iterations=1)
    times = result.replay.jobs.set_index("job")
    assert times["start_s"]["follows"] >= times["finish_s"]["first"]
    pp.export(campaign, result.schedule, "slurm", "out")
    assert (entries("out")["needs"]["after_ok"], entries("out")["follows"]["after_ok"]) == (["first"], [])
    assert "first" in entries("out")["follows"]["after_any"]
    assert pp.load("out/source").jobs.after_any == {2: {0}}

    status = pd.DataFrame({"job": ["first", "needs", "follows"], "state": ["cancelled", "waiting", "waiting"]})
    new_jobs = pd.DataFrame([job("a", H, after_any="follows"), job("b", H, after="a", after_any="first follows")])
    rest = pp.replan(campaign, result.schedule, 0, status=status, new_jobs=new_jobs, iterations=1).result.campaign.jobs
    assert rest.ids == ("follows", "a", "b")
    assert rest.dependency_columns() == {"after": ["", "", "a"], "after_any": ["", "follows", "follows"]}


def test_after_a_replan_a_later_segment_at_another_width_keeps_its_scripts_options():
    path = script("#SBATCH -N 1 --account=lab", "echo begun")
    jobs = [job("a", 3 * H, script=path, widths="2=2", restart_s=0, restart_command="echo resumed")]
    campaign = plain_campaign(jobs, nodes="n[1-2]", start=LATER)
    pulses = [("a", "n1", 0, H, 1400, 1), ("a", "n[1-2]", 2 * H, 3 * H, 1400, 2)]
    columns = ["job", "nodes", "start_s", "end_s", "clock_mhz", "segment"]
    schedule = pp.Schedule.from_frame(pd.DataFrame(pulses, columns=columns))
    pp.replan(campaign, schedule, 1.5 * H, iterations=1).write("rest")
    pp.export(pp.load("rest"), pp.read_schedule("rest/schedule.csv"), "slurm", "out")
    entry = entries("out")["a.2"]
    assert {"--account=lab", "--nodes=2"} <= set(entry["options"])
    assert "echo resumed" in Path("out/jobs", f"{entry['name']}.payload").read_text()


def test_a_task_waits_for_its_like_in_an_array_outside_the_plan():
    path = script("#SBATCH -t 60 -G 1 -a 3 -d aftercorr:12,afterany:13")
    campaign = plain_campaign(import_jobs(path, app="sim").jobs.to_dict("records"), start=LATER)
    pp.export(campaign, schedule_of(("job_3", "n1", 0, H, 1400)), "slurm", "out")
    assert entries("out")["job_3"]["dependency"] == "afterok:12_3,afterany:13"
