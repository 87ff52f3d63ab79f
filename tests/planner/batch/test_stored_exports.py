"""Folders that the first release exported, opened by today's code."""

import json
import subprocess
import sys
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pytest

import pulseplan as pp
from pulseplan.data.campaigns.writing import write_campaign
from pulseplan.onsite.records import Record

from plain_campaign import job, plain_campaign, schedule_of
from released import first_release
from stand_ins import ClockLog, wait_until


@pytest.fixture
def export_as_released(tmp_path, tmp_path_factory, monkeypatch):
    """`long` runs slowly from now on, and `later` is planned after it."""
    released, log = first_release(tmp_path_factory.mktemp("release")), ClockLog(tmp_path)
    monkeypatch.chdir(tmp_path)

    def export(*options):
        Path("die").write_text("40\n")
        jobs = [job("long", 600, command="sleep 600"), job("later", 300, release_s=1200, command="true")]
        site = {"batch": log.commands | {"read_temperature": "cat die"}}
        settings = {"slot_s": 5, "slots": 720, "objective": "cost", "signals": {"price_per_kwh": 1}, "site": site}
        campaign = plain_campaign(jobs, nodes="n[1-2]", node_type={"gpus": 2}, **settings)
        write_campaign(replace(campaign, start=datetime.fromtimestamp(int(time.time()), UTC)), Path("first"))
        schedule = schedule_of(("long", "n1", 0, 1200, 700), ("later", "n2", 1200, 1800, 700))
        schedule.to_frame().to_csv("schedule.csv", index=False)
        released("export", "first", "schedule.csv", "--to", "slurm", "--out", "batch", *options)
        assert not Path("batch/series.json").exists()  # or today's code wrote it
        return log

    return export


@pytest.mark.usefixtures("_compiled")
def test_a_replan_takes_over_its_running_job_and_gives_the_waiting_one_todays_defaults(slurm, export_as_released):
    log = export_as_released()
    slurm("batch/submit.sh", "--shift", 0)
    wait_until(lambda: log.clocks("long") == ["700"])
    before = Record.read(Path("batch")).jobs
    assert before["later"].walltime_s == 14 * 60

    status = pd.DataFrame({"job": ["long"], "state": "running"})
    campaign, schedule = pp.load("first"), pp.read_schedule("schedule.csv")
    times = pd.to_datetime([time.time() + 600, time.time() + 1190, time.time() + 3000], unit="s", utc=True)
    news = {"status": status, "signals": pd.DataFrame({"time": times, "price_per_kwh": [50, 1, 1]})}
    pp.replan(campaign, schedule, datetime.now(UTC), submitted="batch", iterations=3, **news).write("second")
    slurm("second/batch/submit.sh")
    after = Record.read(Path("second/batch")).jobs
    assert (after["long"].batch_id, after["later"].walltime_s) == (before["long"].batch_id, 22 * 60)
    assert json.loads(Path("second/batch/plan.json").read_text())["control"]["controller"] == "tracker"
    wait_until(lambda: log.clocks("long") == ["700", "1400"])  # the old agent reads the new timetable
    slurm("batch/cancel.sh")
    wait_until(lambda: not slurm.queue())


def test_its_controller_still_runs_under_todays_agent_command(export_as_released):
    log = export_as_released("--controller", "thermostat")
    [timetable] = Path("batch/timetables").glob("long.*.json")
    subprocess.run([sys.executable, "-m", "pulseplan", "agent", timetable, "--gpus=0", "--", "true"], check=True)
    assert log.clocks() == ["1400", "reset"]  # the thermostat's choice, and not the plan's
