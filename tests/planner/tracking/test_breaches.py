"""`audit` reports each limit that the records show to have been passed."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pulseplan as pp
from pulseplan.data.campaigns.writing import write_campaign

from plain_campaign import HOUR_S, START, job, plain_campaign, schedule_of

SCHEDULE = schedule_of(("a", "n1", 0, HOUR_S, 1400), ("b", "n2", 0, HOUR_S, 1400))
JOBS = [job("a", HOUR_S), job("b", HOUR_S)]


def ended(a_s, b_s):
    return pd.DataFrame({"job": ["a", "b"], "state": "finished", "start_s": 0, "end_s": [a_s, b_s]})


def breaches(campaign, records, **more):
    found = pp.audit(campaign, SCHEDULE, records, **more).summary()["breaches"]
    return [tuple(each.values()) for each in found]


def test_jobs_that_overrun_into_a_lower_cap(run):
    campaign = plain_campaign(JOBS, nodes="n[1-2]", signals={"power_cap_w": [600] + [250] * 7})
    assert breaches(campaign, ended(HOUR_S, HOUR_S)) == []
    assert breaches(campaign, ended(3700, 3900)) == [("power_cap", "hall", "modelled", 3600, 300, 600, 250)]
    write_campaign(campaign, Path())
    SCHEDULE.to_frame().to_csv("schedule.csv", index=False)
    ended(3700, 3900).to_csv("status.csv", index=False)
    assert "up to 600 W against 250 W" in run("audit", ".", "schedule.csv", "status.csv", "--out", "audit").out
    assert pd.read_csv("audit/audit-breaches.csv")["duration_s"].tolist() == [300]


def test_a_job_that_overruns_into_a_downtime(tmp_path):
    (tmp_path / "down.csv").write_text("nodes,start_s,end_s\nn2,3600,7200\n")
    site = {"downtime": str(tmp_path / "down.csv")}
    [found] = breaches(plain_campaign(JOBS, nodes="n[1-2]", site=site), ended(3700, 3900))
    assert found[:5] == ("downtime", "n2", "measured", 3600, 300)


def test_a_job_that_overruns_until_the_model_is_too_hot():
    """The sink heads for 21 K above the air with a time constant of an hour, and the die is 9 K above it."""
    campaign = plain_campaign(JOBS, nodes="n[1-2]", node_type={"tau_s": HOUR_S, "limit_c": 45})
    [found] = breaches(campaign, ended(2 * HOUR_S, HOUR_S))
    assert found[:3] == ("die_temperature", "n1", "modelled")
    assert found[5:] == pytest.approx((29 + 21 * (1 - np.exp(-2)), 45))


def test_logs_show_breaches_that_the_model_does_not(tmp_path):
    campaign = plain_campaign(JOBS, nodes="n[1-2]", site={"power_cap_w": 620})
    times_s = np.arange(0, 3600, 10)
    is_hot = (times_s >= 600) & (times_s < 900)
    log = {"time": START.timestamp() + times_s, "power": 300 + 50 * is_hot, "temp": 50 + 33 * is_hot}
    pd.DataFrame(log).to_csv(tmp_path / "n1.csv", index=False)
    assert set(breaches(campaign, ended(HOUR_S, HOUR_S), telemetry=tmp_path / "n1.csv")) == {
        ("power_cap", "hall", "measured", 600, 300, 650, 620),
        ("die_temperature", "n1", "measured", 600, 300, 83, 80),
    }
