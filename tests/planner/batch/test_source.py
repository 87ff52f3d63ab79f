"""An export's copy of its campaign and schedule, and the refusal of any other schedule. Slurm is a stand-in."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest

import pulseplan as pp
from pulseplan.data.campaigns.writing import write_campaign
from pulseplan.data.examples import write_example
from pulseplan.data.examples.levers import LEVER_KINDS

from lever_campaigns import lever_campaign
from plain_campaign import HOUR_S, job, plain_campaign, schedule_of
from stand_ins import program

pytestmark = [pytest.mark.usefixtures("_compiled"), pytest.mark.filterwarnings("ignore:the plan's first job")]
A, B = ("a", "n1", 0, 2 * HOUR_S, 700), ("b", "n2", 2 * HOUR_S, 3 * HOUR_S, 1400)
STATUS = pd.DataFrame({"job": ["a"], "state": ["finished"], "start_s": [0], "end_s": [2 * HOUR_S]})


@pytest.fixture(autouse=True)
def _with_stand_ins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program(tmp_path / "bin/sbatch", f"#!/bin/sh\necho >>{tmp_path}/calls\nwc -l <{tmp_path}/calls\n")
    for name in ("scontrol", "squeue", "scancel", "sinfo"):
        program(tmp_path / "bin" / name, "#!/bin/sh\n")
    program(tmp_path / "bin/sacct", "#!/bin/sh\necho 'JobID|JobName|NodeList|Start|End|State'\n")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PULSEPLAN_PYTHON", sys.executable)


@pytest.fixture
def campaign():
    """Submitted from the folder `batch`."""
    jobs = [job("a", HOUR_S, command="true"), job("b", 600, command="true")]
    campaign = plain_campaign(jobs, nodes="n[1-2]", start=datetime.now(UTC).replace(microsecond=0) + timedelta(days=1))
    pp.export(campaign, schedule_of(A, B), "slurm", "batch")
    subprocess.run(["batch/submit.sh"], check=True)
    return campaign


@pytest.mark.parametrize(
    ("rows", "difference"),
    [
        ([A, ("b", "n2", 0, HOUR_S, 1400)], "job 'b' was planned to start at 7,200 s"),
        ([A, ("b", "n1", *B[2:])], "job 'b' was planned to run on n2"),
        ([("a", "n1", 0, HOUR_S, 700), ("a", "n1", HOUR_S, 2 * HOUR_S, 1400), B], "'a' was planned with other clocks"),
        ([A], "job 'b' was planned to start"),
    ],
)
@pytest.mark.parametrize(
    "use",
    [
        lambda *plan: pp.audit(*plan, STATUS, submitted="batch"),
        lambda *plan: pp.replan(*plan, 60, submitted="batch", iterations=1),
        lambda *plan: pp.watch(*plan, "batch", iterations=1),
    ],
    ids=["audit", "replan", "watch"],
)
def test_another_schedule_is_refused(campaign, use, rows, difference):
    with pytest.raises(pp.InputError, match=f"not the schedule that was submitted.*{difference}.*source.schedule.csv"):
        use(campaign, schedule_of(*rows))


@pytest.mark.filterwarnings("ignore:the schedule's slots after")
def test_the_same_schedule_passes_however_its_rows_are_cut(campaign):
    rows = [(*B[:3], 4 * HOUR_S, 1400), ("a", "n1", HOUR_S, 2 * HOUR_S, 700), ("a", "n[1]", 0, HOUR_S, 700)]
    for plan in (
        (campaign, schedule_of(*rows)),
        (pp.load("batch/source"), pp.read_schedule("batch/source/schedule.csv")),
    ):
        found = pp.audit(*plan, STATUS, submitted="batch").jobs.iloc[0]
        assert (found["start_delay_s"], found["runtime_error"]) == pytest.approx((0, 0))


def test_a_folder_without_the_copy_still_tells_its_schedule(campaign):
    shutil.rmtree("batch/source")
    assert pp.audit(campaign, schedule_of(A, B), STATUS, submitted="batch").jobs["start_delay_s"][0] == 0
    with pytest.raises(pp.InputError, match="give the campaign and schedule from which it was exported"):
        pp.audit(campaign, schedule_of(A, ("b", "n1", *B[2:])), STATUS, submitted="batch")


def test_a_replan_of_a_running_job_knows_its_own_schedule(campaign):
    running = pd.DataFrame({"job": ["a"], "state": ["running"], "start_s": [0]})
    new = pp.replan(campaign, schedule_of(A, B), 600, status=running, submitted="batch", iterations=1)
    new.write("day2")
    new.write("day2")
    Path("day2/batch/submitted.json").write_text('{"format": 1, "is_begun": true, "jobs": {}}')
    done = pd.DataFrame({"job": ["b"], "state": ["running"], "start_s": [0]})
    for folder in ("day2", "day2/batch/source"):
        plan = pp.load(folder), pp.read_schedule(f"{folder}/schedule.csv")
        assert pp.audit(*plan, done, submitted="day2/batch").jobs["job"].tolist() == ["a", "b"]
    with pytest.raises(pp.InputError, match="was submitted"):
        new.write("day2", overwrite=True)


def test_watch_replaces_its_proposal_but_keeps_one_that_was_edited(campaign):
    def propose():  # the stand-in's queue has lost the jobs, and one has failed
        return pp.watch(campaign, schedule_of(A, B), "batch", iterations=1).folder

    [payload] = Path("batch/jobs").glob("a.*.payload")
    Path("batch/status", payload.stem).write_text("1\n")
    folder = propose()
    assert (propose(), [path.name for path in folder.parent.glob("0*")]) == (folder, ["0001"])
    (folder / "jobs.csv").write_text("mine")
    with pytest.warns(pp.PulseplanWarning, match="0001-edited-1"):
        assert propose() == folder
    assert (folder.with_name("0001-edited-1") / "jobs.csv").read_text() == "mine"


@pytest.mark.parametrize("kind", LEVER_KINDS)
def test_the_copy_replays_like_the_original_once_that_is_gone(kind):
    result = pp.plan(pp.load(write_example("in", kind)), iterations=1)
    for _ in range(2):
        script, *_ = pp.export(result.campaign, result.schedule, "slurm", "out", command="true")
    shutil.rmtree("in")
    copy = pp.load(script.with_name("source"))
    replayed = pp.replay(copy, pp.read_schedule(script.with_name("source") / "schedule.csv"))
    assert (copy.levers, copy.wear, replayed.valid) == (result.campaign.levers, result.campaign.wear, True)
    assert replayed.value == pytest.approx(result.value)


@pytest.mark.parametrize("seed", range(20))
def test_a_written_campaign_keeps_its_levers(seed):
    campaign = lever_campaign(seed)
    copy = pp.load(write_campaign(campaign, Path("copy")))

    def levers(each):
        sites = [(site.supply_range, site.storage_gb, site.max_walltime_s) for site in each.cluster.sites]
        return each.levers, each.weights, each.wear, each.cluster.links, each.jobs.extras, sites

    assert levers(copy) == levers(campaign)
    for own, original in zip(copy.cluster.node_types, campaign.cluster.node_types, strict=True):
        assert repr(replace(own, fans=())) == repr(replace(original, fans=()))
        assert sum(own.fans, ()) == pytest.approx(sum(original.fans, ()))
    assert repr(copy.apps) == repr(campaign.apps)
