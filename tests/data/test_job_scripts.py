"""Each line of a job's script is honoured, or the job is refused by name when the campaign is loaded."""

import math

import pandas as pd
import pytest

import pulseplan as pp

from plain_campaign import job, plain_campaign


def loaded(folder, *lines, **columns):
    """The job takes one of the two GPUs on two of three nodes."""
    (folder / "job.sh").write_text("\n".join(["#!/bin/bash", *lines, "true", "#SBATCH --array=1-9", ""]))
    jobs = [job("train", 60, nodes=2, script=str(folder / "job.sh")) | columns]
    return plain_campaign(jobs, nodes="n[1-3]", node_type={"gpus": 2})


@pytest.mark.parametrize(
    ("line", "limit_s"),
    [
        ("#SBATCH --time=90", 5400),
        ("#SBATCH -t 5:30", 360),  # Slurm rounds up to minutes
        ("#SBATCH -t03:00:00 # a comment", 10_800),
        ("#SBATCH --time 2-12", 216_000),
        ("#SBATCH --time=1-0:30", 88_200),
        ("#SBATCH --time=1-01:02:00", 90_120),
        ("#SBATCH --time=0", math.inf),
        ("#SBATCH --time=unlimited", math.inf),
        ("#PBS -l walltime=01:30:00", 5400),
        ("#PBS -l select=2:ngpus=1,walltime=90", 90),
        ("##SBATCH --time=90", math.nan),
    ],
)
def test_every_spelling_of_a_time_limit(tmp_path, line, limit_s):
    assert loaded(tmp_path, line).jobs.time_limit_s[0] == pytest.approx(limit_s, nan_ok=True)


@pytest.mark.parametrize(("column_s", "limit_s"), [(100, 600), (900, 900)])
def test_the_longer_of_the_scripts_limit_and_the_tables_counts(tmp_path, column_s, limit_s):
    assert loaded(tmp_path, "#SBATCH -t 10", time_limit_s=column_s).jobs.time_limit_s[0] == limit_s


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("#SBATCH --array=0-3", "not one job"),
        ("#SBATCH -x n2", "may put the job on n2"),
        ("#SBATCH --exclu=n2", "short for several options"),
        ("#SBATCH --nodelist=n[1-2]", "chooses the nodes"),
        ("#SBATCH -N 3", "makes nodes 3"),
        ("#SBATCH --ntasks=1", "makes nodes 1"),
        ("#SBATCH --gres=gpu:a100:2", "makes gpus_per_node 2"),
        ("#SBATCH --gpus=4", "makes gpus_per_node 2"),
        ("#SBATCH --ntasks-per-node=2 --gpus-per-task=1", "makes gpus_per_node 2"),
        ("#SBATCH --exclusive", "only part of a node"),
        ("#SBATCH --begin=now+1hour", "column release"),
        ("#SBATCH --dependency=singleton", "column after"),
        ("#SBATCH --dependency=afterok:prepare", "column after"),
        ("#SBATCH --dependency=afterok:1?afterok:2", "column after"),
        ("#SBATCH --gpu-freq=high", "chooses the clock"),
        ("#SBATCH --signal=B:TERM@60", "USR1"),
        ("#SBATCH --time=soon", "no time limit"),
        ("#SBATCH hetjob", "outside the plan"),
        ("#SBATCH -J two words", "is no option"),
        ("#PBS -J 1-4", "not one job"),
        ("#PBS -l select=1:ngpus=1:host=n1+1:ngpus=1", "chunks differ"),
        ("#PBS -l select=2:ngpus=2", "makes gpus_per_node 2"),
    ],
)
def test_a_line_that_no_plan_can_honour_is_refused_at_load(tmp_path, line, cause):
    with pytest.raises(pp.InputError, match=f"job 'train', .*job.sh: .*{cause}"):
        loaded(tmp_path, line)


@pytest.mark.parametrize(
    "line",
    [
        "#SBATCH --exclude=login[1-2]",
        "#SBATCH --nodes=1-4",
        "#SBATCH --ntasks=2 --gpus-per-task=1",
        "#SBATCH -G 2",
        "#SBATCH --dependency=afterok:12:13,afterany:14_2",
    ],
)
def test_a_line_that_every_plan_keeps_is_taken(tmp_path, line):
    assert loaded(tmp_path, line, "#SBATCH -t 1").jobs.time_limit_s[0] == 60


def test_a_type_of_gpu_is_refused_where_the_plan_may_choose_another(tmp_path):
    (tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH --gres=gpu:a100:4\ntrue\n")
    racks = [{"name": name, "type": name, "nodes": f"{name}-1"} for name in ("a100", "v100")]
    settings = {"format": 1, "start": "2030-01-01T00:00Z", "slot_s": 900, "objective": "energy"}
    settings["node_types"] = {name: {"profile": name} for name in ("a100", "v100")}
    jobs = pd.DataFrame([job("train", 60, app="compute", gpus_per_node=4, script=str(tmp_path / "job.sh"))])
    assert len(pp.build_campaign(settings | {"sites": {"hall": {"supply_c": 20, "racks": racks[:1]}}}, jobs=jobs).jobs)
    with pytest.raises(pp.InputError, match=r"job 'train'.*nodes of type v100"):
        pp.build_campaign(settings | {"sites": {"hall": {"supply_c": 20, "racks": racks}}}, jobs=jobs)
