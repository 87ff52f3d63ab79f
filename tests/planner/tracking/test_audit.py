import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pulseplan as pp
from pulseplan.data.campaigns.writing import write_campaign

from plain_campaign import HOUR_S, START, job, plain_campaign

ZERO = int(START.timestamp())
CAMPAIGN = plain_campaign(
    [job("a", 1.5 * HOUR_S, deadline_s=2 * HOUR_S), job("b b", HOUR_S), job("c", HOUR_S)],
    nodes="n[1-2]",
    node_type={"host_w": 50},
)
PULSES = [
    ("a", "n1", 0, 3600, 700),
    ("a", "n1", 3600, 7200, 1400),
    ("b b", "n2", 0, 3600, 1400),
    ("c", "n2", 3600, 7200, 1400),
]
SCHEDULE = pp.Schedule.from_frame(pd.DataFrame(PULSES, columns=["job", "nodes", "start_s", "end_s", "clock_mhz"]))
# `a` starts half an hour late and needs its 1.5 h of work. `b b` needs 10% more than was said.
SACCT = f"""\
JobID|JobName|NodeList|Start|End|State|ConsumedEnergyRaw
5|a.0a1b2c|n1|{ZERO}|{ZERO + 5}|REQUEUED|
5|a.0a1b2c|n1|{ZERO + 1800}|{ZERO + 8100}|COMPLETED|1800000
5.batch|batch|n1|{ZERO + 1800}|{ZERO + 8100}|COMPLETED|
6|b_b.0a1b2c|n2|{ZERO}|{ZERO + 3960}|COMPLETED|0
7|c.0a1b2c|None assigned|{ZERO + 9}|{ZERO + 9}|CANCELLED by 0|
8|other|n9|Unknown|Unknown|PENDING|
"""
LOCAL = """\
JobID           JobName NodeList               Start                 End      State
------------ ---------- -------- ------------------- ------------------- ----------
5              a.0a1b2c       n1 2025-01-01T01:30:00 2025-01-01T03:15:00  COMPLETED
6            b_b.0a1b2c       n2 2025-01-01T01:00:00 2025-01-01T02:06:00  COMPLETED
7              c.0a1b2c       n2                None                None CANCELLED+
"""
STATUS = "As run\nJob;State;Start_s;End_s\na;Done;1800;8100\n;;;\nb b;finished;0;3960,0\nc;canceled;;\n"


@pytest.mark.parametrize("records", [SACCT, SACCT.replace("|", ",").replace("\n", "\r\n"), LOCAL, STATUS])
def test_delays_run_times_and_deadlines(tmp_path, records):
    (tmp_path / "records").write_text(records)
    found = pp.audit(CAMPAIGN, SCHEDULE, tmp_path / "records", timezone="Europe/Oslo")
    assert found.jobs["state"].tolist() == ["finished", "finished", "cancelled"]
    columns = ["start_delay_s", "runtime_error", "lateness_s"]
    np.testing.assert_allclose(found.jobs[columns], [[1800, 0, 900], [0, 0.1, 0], [np.nan] * 3], atol=1e-12)
    assert found.summary()["missed_deadlines"] == ["a"]
    assert found.summary()["apps"]["sim"]["mean_error"] == pytest.approx(0.05)


def test_temperature_and_energy_are_set_beside_the_prediction(run):
    write_campaign(CAMPAIGN, Path())
    SCHEDULE.to_frame().to_csv("schedule.csv", index=False)
    Path("sacct.txt").write_text(SACCT)
    Path("logs").mkdir()
    times_s = np.arange(5, 9000, 10)
    power_w = np.select([times_s < 1800, times_s < 3600, times_s < 8100], [0, 110, 330], 0)
    pd.DataFrame({"time": ZERO + times_s, "power": power_w, "temp": 20 + power_w / 10}).to_csv(
        "logs/n1.csv", index=False
    )
    command = ("audit", ".", "schedule.csv", "sacct.txt", "--telemetry", "logs")
    summary = json.loads(run(*command, "--json").out)
    assert summary["peak_c"] == pytest.approx({"jobs": 1, "predicted": 50, "measured": 53})
    assert summary["gpu_kwh"] == pytest.approx({"jobs": 1, "predicted": 0.425, "measured": 0.4675}, rel=1e-3)
    assert summary["node_kwh"] == pytest.approx({"jobs": 1, "predicted": 0.5125, "measured": 0.5})
    assert "3.0 K hotter than predicted" in run(*command).out


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        ("job,state\nx,done\n", "is not a job of the campaign"),
        ("job,state\na,finnished\n", "did you mean 'finished'"),
        ("job,progress,end_s\na,1,60\n", "no column 'state'"),
        ("job,progress\na,40\n", "write 0.4 or 40%"),
        ("job,state,nodes,start_s,end_s\na,done,n[1-2],0,9\n", "differ in number"),
        ("JobID|JobName|Elapsed\n5|a|00:01:00\n", "needs State, Start"),
        ("JobID|JobName|Start|State\n5|other|Unknown|PENDING\n", "no job of the plan"),
    ],
)
@pytest.mark.filterwarnings("ignore::pulseplan.PulseplanWarning")
def test_records_that_do_not_fit_are_refused(tmp_path, records, cause):
    (tmp_path / "records").write_text(records)
    with pytest.raises(pp.InputError, match=cause.replace("[", r"\[")):
        pp.audit(CAMPAIGN, SCHEDULE, tmp_path / "records")
