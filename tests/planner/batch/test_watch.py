"""`watch` on real Slurm, with the tracker in the agents."""

import json
import os
import signal
import sys
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pytest

import pulseplan as pp
from pulseplan.data.campaigns.writing import write_campaign
from pulseplan.onsite.records import Record, locked
from pulseplan.onsite.submission import succession
from pulseplan.watching.polling import supplies_c

from plain_campaign import job, plain_campaign, schedule_of
from stand_ins import ClockLog, program, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:the plan's first job")
WATCH = (sys.executable, "-m", "pulseplan", "watch", "first", "schedule.csv", "--submitted", "batch", "--iterations", 2)


@pytest.mark.usefixtures("_compiled")
def test_watch_replans_on_drift_survives_kills_and_never_acts_twice(slurm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log, whole = ClockLog(tmp_path), {"gpus_per_node": 2}
    jobs = [
        job("long", 600, nodes=2, deadline_s=600, command="sleep 600", **whole),
        job("flaky", 10, command="test -e mended", **whole),
        job("later", 100, release_s=400, deadline_s=700, command="true", **whole),
    ]
    for node in ("n1", "n2"):
        Path(node).write_text("40\n")
    site = {"batch": log.commands | {"read_temperature": f"cat {tmp_path}/{{node}}"}}
    box = {"gpus": 2, "tau_s": 3}
    campaign = plain_campaign(
        jobs,
        slot_s=10,
        slots=150,
        nodes="n[1-4]",
        node_type=box,
        site=site,
        signals={"price_per_kwh": [1] * 150},
        objective="cost",
    )
    schedule = schedule_of(
        ("long", "n[1-2]", 0, 600, 1400), ("flaky", "n3", 0, 20, 700), ("later", "n4", 400, 600, 700)
    )
    write_campaign(replace(campaign, start=datetime.fromtimestamp(int(time.time()) + 2, UTC)), Path("first"))
    schedule.to_frame().to_csv("schedule.csv", index=False)
    pp.export(pp.load("first"), schedule, "slurm", "batch", controller="tracker")
    slurm("env", f"PULSEPLAN_PYTHON={sys.executable}", "batch/submit.sh")
    first_ids = {name: entry.batch_id for name, entry in Record.read(Path("batch")).jobs.items()}

    # One hot node slows both, and they speed up again once it has cooled.
    for die_c, clock in ((40, "1400"), (81, "700"), (55, "1400")):
        Path("n2").write_text(f"{die_c}\n")
        wait_until(lambda clock=clock: all(log.clocks("long", node)[-1:] == [clock] for node in ("n1", "n2")))
    wait_until(lambda: first_ids["flaky"] not in slurm.queue())
    Path("mended").touch()
    slurm("scontrol", "update", "NodeName=n4", "State=DRAIN", "Reason=test")

    def watch(*flags, killed_at=None, status=0):
        """`killed_at` is a command of Slurm's, right after whose first real call the watch is killed."""
        path = os.environ["PATH"]
        if killed_at:
            name, _, pattern = killed_at.partition(" ")
            real = slurm("which", name).strip()
            program(
                tmp_path / name / name, f'#!/bin/bash\n{real} "$@" || exit\n[[ $* != *{pattern}* ]] || kill -9 $PPID\n'
            )
            path, status = f"{tmp_path / name}:{path}", -signal.SIGKILL
        return slurm(
            "env",
            f"PATH={path}",
            f"PULSEPLAN_PYTHON={sys.executable}",
            *WATCH,
            "--max-delay",
            60,
            *flags,
            status=status,
        )

    Path("batch/replans").mkdir()
    with locked(Path("batch/replans")):
        assert "Another watch is at work" in watch("--apply")
    watch("--apply", killed_at="sbatch --hold")
    assert len(succession(Path("batch"))) == 1
    watch("--apply", killed_at="scancel --quiet")  # as it undoes the first
    assert "0001/batch/submit.sh" in watch()  # finishes the undoing, which releases jobs too
    watch("--apply", killed_at="scontrol release")
    printed = watch("--apply", "--take-in", "1h")
    assert all(text in printed for text in ("Nothing to replan", "No job that has opted in"))
    [_, second] = succession(Path("batch"))
    entries = Record.read(second).jobs
    wait_until(lambda: entries["flaky"].status() == "0" and len(slurm.queue()) == 2)
    assert {key: cells[1] for key, cells in slurm.queue().items()} == {
        first_ids["long"]: "RUNNING",
        entries["later"].batch_id: "PENDING",
    }
    assert entries["later"].batch_id == first_ids["later"]  # it is not pinned, so its new node needs no new batch job
    assert "n4" not in set(pd.read_csv(second.parent / "schedule.csv")["nodes"])
    assert "Held" not in slurm("squeue", "--format=%r")
    assert json.loads((second / "plan.json").read_text())["control"]["controller"] == "tracker"

    Path("sacct.txt").write_text(slurm("sacct", "-c", "-P", "-o", "JobID,JobName,NodeList,Start,End,State"))
    audited = pp.audit(pp.load("first"), schedule, "sacct.txt", submitted="batch").jobs
    assert audited[["state", "attempts"]].to_numpy().tolist() == [["running", 1], ["finished", 2], ["waiting", 0]]

    # New prices and warm air only give a proposal, without --apply.
    pd.DataFrame({"time": [datetime.now(UTC).isoformat()], "price_per_kwh": 2}).to_csv("prices.csv", index=False)
    printed = watch("--signals", "prices.csv", "--room-command", "printf 'Supply_C\\n24\\n26\\n900\\n'")
    assert all(
        text in printed for text in ("prices of hall have changed", "5.0 K off", "0002/batch/submit.sh", "absurd")
    )
    assert set(pp.load("batch/replans/0002").cluster.sites[0].supply_c.values) == {25}
    assert len(succession(Path("batch"))) == 2
    slurm("batch/cancel.sh")
    assert "has ended" in watch("--every", 1)


def test_a_dead_room_sensor_is_left_out_and_a_site_may_be_in_capitals(tmp_path):
    (tmp_path / "room.csv").write_text("Site;Supply_C\nHALL;24,5\nhall;NaN\nhall;N/A\nHall;25,5\n")
    with pytest.warns(pp.PulseplanWarning, match="2 blank or absurd"):
        assert supplies_c(plain_campaign([job("a", 60)]), tmp_path / "room.csv", None) == {0: 25}
