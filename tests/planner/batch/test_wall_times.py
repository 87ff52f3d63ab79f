"""An export's wall times, worked out by hand. The job's hour of work is planned at half speed."""

import json
from datetime import UTC, datetime

import pandas as pd
import pytest

import pulseplan as pp

from plain_campaign import HOUR_S, job, plain_campaign, schedule_of

SLOW = schedule_of(("a", "n1", 0, 2 * HOUR_S, 700))


def campaign_of(columns=None, **settings):
    jobs = [job("a", HOUR_S, command="true") | (columns or {})]
    return plain_campaign(jobs, start=datetime(2100, 1, 1, tzinfo=UTC), **settings)


def minutes(folder, campaign, schedule=SLOW, **terms):
    pp.export(campaign, schedule, "slurm", folder / "out", **terms)
    [entry] = json.loads((folder / "out/plan.json").read_text())["jobs"]
    return entry["walltime_s"] / 60


@pytest.mark.parametrize(
    ("columns", "terms", "expected"),
    [
        ({}, {}, 2 * 120 + 2),
        ({"time_limit_s": 3 * HOUR_S}, {}, 2 * 180 + 2),
        ({"time_limit_s": 1.1 * HOUR_S}, {}, 2 * 66 + 2),
        ({"time_limit_s": 600}, {}, 120 + 2),  # the estimate is never cut short
        ({}, {"margin": 0.25}, 150 + 2),
        ({}, {"margin": 0, "margin_s": 0}, 120),
        ({}, {"margin_s": 600}, 2 * 120 + 10),
        ({"time_limit_s": 3 * HOUR_S}, {"margin": 0.25}, 2 * 180 + 2),
    ],
)
@pytest.mark.parametrize("controller", [None, "follow"])
def test_it_covers_the_users_limit_at_the_planned_speed(tmp_path, columns, terms, expected, controller):
    assert minutes(tmp_path, campaign_of(columns), controller=controller, **terms) == expected


def test_a_scripts_own_limit_is_covered(tmp_path):
    (tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH --time=03:00:00\ntrue\n")
    assert minutes(tmp_path, campaign_of({"command": "", "script": str(tmp_path / "job.sh")})) == 2 * 180 + 2


def test_flat_tables_have_the_same_wall_time(tmp_path):
    pp.export(campaign_of({"time_limit_s": 3 * HOUR_S}), SLOW, "csv", tmp_path)
    assert pd.read_csv(tmp_path / "jobs.csv")["walltime_s"].tolist() == [60 * (2 * 180 + 2)]


def test_it_covers_the_slowdown_that_a_cap_may_impose(tmp_path):
    """At the top clock the job is planned to end before the cap falls, but twice its work would not."""
    campaign = plain_campaign([job("a", HOUR_S, command="true")], signals={"power_cap_w": [300] + [100] * 7})
    with pytest.warns(pp.PulseplanWarning, match="in the past"):
        assert minutes(tmp_path, campaign, schedule_of(("a", "n1", 0, HOUR_S, 1400))) == 2 * 120 + 2


@pytest.mark.parametrize("limit_s", [3 * HOUR_S, 3 * HOUR_S + 59])
def test_it_never_passes_the_sites_limit(tmp_path, limit_s):
    assert minutes(tmp_path, campaign_of(site={"max_walltime_s": limit_s})) == 180


def test_it_ends_before_a_downtime_that_the_job_would_clear_at_the_top_clock(tmp_path):
    """Its limit of 1.5 h would become 3 h. The planned 2 h and the margin leave 28 minutes, of which it gets half."""
    (tmp_path / "down.csv").write_text("nodes,start_s,end_s\nn1,9000,18000\n")
    site = {"downtime": str(tmp_path / "down.csv")}
    assert minutes(tmp_path, campaign_of({"time_limit_s": 1.5 * HOUR_S}, site=site, slot_s=1800)) == 122 + 14
