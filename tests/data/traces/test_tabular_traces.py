from datetime import UTC, datetime

import pandas as pd
import pytest

from pulseplan.data.traces import import_jobs
from pulseplan.models.errors import InputError

JOBS = [("a", 1, 2, 5400, 0), ("b", 2, 4, 90, 1800)]


@pytest.mark.parametrize(
    "text",
    [
        "job_id,submit_time,run_time,num_gpus\na,100,5400.0,2\nb,1900,90,8\n",
        "Runs of March\n\nID;Submitted;Duration (min);GPUs\na;01.03.2024 08:00;90;2\n;;;\nb;01.03.2024 08:30;1,5;8\n",
        "name,arrival_ms,elapsed,gpu_num\na,1700000000000,1:30:00,2\nb,1700001800000,0 days 00:01:30,8\n",
        "id,submit,start,end,gpus_req,gpus_alloc\na,0,10,5410,1,2\nb,1800,1800,1890,1,8\n",
        "id,nodes,gpus_per_node,runtime_s,release_s\na,1,2,5400,0\nb,2,4,90,1800\n",
        "id,submit,runtime,AllocTRES\na,2024-03-01T09:00+01:00,1.5h,gres/gpu=2\nb,2024-03-01T08:30Z,1m30s,gres/gpu=8\n",
    ],
)
def test_common_headers_need_no_mapping(rows, notes, text):
    assert rows(text) == JOBS
    assert "took the columns id=" in notes()


def test_a_mapping_names_columns_and_units_and_turns_fields_off(rows):
    text = "Ref,In,Wall,Cards,duration,nodes\na,0,1.5,2,1,x\nb,30,0.025,8,1,y\n"
    assert rows(text, map=["id=Ref,submit=in:min", "runtime=Wall:h", "gpus=Cards", "nodes="]) == JOBS


def test_a_table_without_a_header(rows):
    assert rows("a;0;5400;2\nb;1800;90;8\n", columns="id,submit,runtime,gpus") == JOBS


def test_parquet_with_its_own_types(tmp_path):
    submitted = pd.to_datetime(["2024-03-01 09:00", "2024-03-01 09:30"]).tz_localize("Europe/Oslo")
    frame = pd.DataFrame({"job_id": [7, 8], "submit_time": submitted, "run_time": pd.to_timedelta(["26h", "90s"])})
    frame.to_parquet(tmp_path / "trace.parquet")
    result = import_jobs(tmp_path / "trace.parquet")
    assert result.jobs[["id", "runtime_s", "release_s"]].to_numpy().tolist() == [["7", 93_600, 0], ["8", 90, 1800]]
    assert result.start == datetime(2024, 3, 1, 8, tzinfo=UTC)


def test_no_ids_or_submit_times_give_row_numbers_and_release_zero(rows, notes):
    assert rows("runtime\n10\n0\n30\n") == [("1", 1, 1, 10, 0), ("3", 1, 1, 30, 0)]
    assert "2 job(s) have no id" in notes()
    assert "2 job(s) have no submit time" in notes()


def test_equal_rows_are_different_jobs(rows):
    ids = [row[0] for row in rows("id,runtime\nx,5\nx,5\nx-2,5\nmy job,5\nmy_job,5\n")]
    assert ids == ["x", "x-3", "x-2", "my_job", "my_job-2"]


def test_slurm_steps_in_a_table_are_not_jobs(imported):
    result = imported("job_id,runtime\n5,60\n5.batch,60\n5.0,50\n6.0,70\n")
    assert (result.jobs["id"].tolist(), result.skipped) == (["5", "6.0"], {"step": 2})


def test_a_row_of_totals_is_not_a_job(imported, notes):
    result = imported("id,runtime\na,60\nb,30\nTotal,90\n")
    assert (result.kept, result.skipped) == (2, {"not_a_job": 1})
    assert "for totals" in notes()


def test_headers_that_only_resemble_known_ones_are_left_alone(rows):
    text = "id,submit_hour,submit,runtime,gpu_hours,TotalCPU\na,9,0,60,50,70\nb,8,30,60,50,70\n"
    assert rows(text) == [("a", 1, 1, 60, 0), ("b", 1, 1, 60, 30)]


def test_a_resource_list_gives_nodes_and_processors_too(rows):
    text = "Job ID;Elapsed;Alloc TRES\n1;60;cpu=8,gres/gpu=4,node=2\n2;60;cpu=3,node=1\n"
    assert rows(text) == [("1", 2, 2, 60, 0), ("2", 1, 3, 60, 0)]


def test_local_times_follow_daylight_saving(rows, notes):
    text = "id,submit,runtime\na,2024-10-27 01:00,5\nb,2024-10-27 02:30,5\nc,2024-10-27 04:00,5\n"
    assert [row[4] for row in rows(text, timezone="Europe/Oslo")] == [0, 5400, 14_400]
    assert "may be an hour off" in notes()
    assert [row[4] for row in rows(text)] == [0, 5400, 10_800]
    assert "read as UTC" in notes()


def test_zero_among_unix_times_means_never(imported):
    result = imported("id,start,end\na,1700000000,1700000060\nb,0,1700000060\n")
    assert (result.jobs["runtime_s"].tolist(), result.skipped) == ([60], {"no_runtime": 1})


def test_alibaba_pods(rows, notes):
    text = (
        "name,cpu_milli,num_gpu,gpu_milli,creation_time,deletion_time,scheduled_time\n"
        "p1,4000,1,300,50,400,100\np2,2500,0,0,60,90,60\np3,8000,8,1000,70,80,70\np4,1000,1,1000,80,90,\n"
    )
    assert rows(text) == [("p1", 1, 1, 300, 0), ("p2", 1, 3, 30, 10), ("p3", 2, 4, 10, 20)]
    assert "1 job(s) in the trace use part of a GPU" in notes()


def test_alibaba_tasks(rows):
    columns = "job_name,task_name,inst_num,status,start_time,end_time,plan_cpu,plan_mem,plan_gpu,gpu_type"
    text = "j,worker,8.0,Terminated,100.0,160.0,400.0,2.0,50.0,T4\nj,ps,1.0,Terminated,110.0,160.0,200.0,2.0,,\n"
    assert rows(text, columns=columns) == [("j-worker", 2, 4, 60, 0), ("j-ps", 1, 2, 50, 10)]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "the file is empty"),
        ("id,walltime\na,5\n", {}, "--map runtime=COLUMN"),
        ("id,walltime\na,5\n", {"map": "runtime=waltime"}, "did you mean 'walltime'"),
        ("id,runtime\na,5\nb,6\nc,soon\n", {}, "line 4, column runtime: 'soon' is not a number"),
        ("id,runtime\na,10:30\n", {}, "hours:minutes or minutes:seconds"),
        ("id,submit,runtime\na,1700000000000,5\n", {}, "too large for a time in seconds"),
        ("id,submit,runtime\na,45352.33,5\n", {}, "spreadsheet's day number"),
        ("id,submit,runtime\na,20240301,5\n", {}, "may be a date"),
        ("id,submit,runtime\na,01/02/2024 10:00,5\n", {}, "day/month or month/day"),
        ("id,start,end\na,5,2024-03-01\n", {}, "column end holds dates"),
        ("id,runtime,deadline\na,5,2024-03-01\n", {}, "deadlines are dates but no submit time is"),
        ("sn,cpu_milli,gpu\nn1,64000,2\n", {}, "nodes, not its jobs"),
        ("name,cpu_milli,num_gpu\np,1000,1\n", {}, "no column creation_time"),
    ],
)
def test_bad_input_is_explained(imported, text, options, message):
    with pytest.raises(InputError, match=message):
        imported(text, **options)


@pytest.mark.parametrize(
    ("text", "header"),
    [
        ("id,runtime,gpus,after\na,60,1,\nb,60,1,{}\n", "after"),
        ("id,runtime,gpus,depends_on\na,60,1,-\nb,60,1,{}\n", "depends_on"),
        ("JobID|Elapsed|NNodes|Dependency\n7|01:00:00|1|(null)\n8|01:00:00|1|{}\n", "Dependency"),
    ],
)
def test_dependencies_are_not_dropped_in_silence(imported, notes, text, header):
    imported(text.format(""))
    assert "carried over" not in notes()
    assert imported(text.format("afterok:7")).kept == 2
    assert f"1 row(s) in column {header!r} are not carried over" in notes()


SWF_JOB = "{} 0 0 60 4 -1 -1 4 60 -1 1 1 1 1 1 1 {} -1\n"
PBS_RECORD = "05/01/2023 10:00:00;{};8.pbs;ctime=100 start=100 end=160 Resource_List.ncpus=4 {}\n"
BATSIM = '{"profiles": {"p": {"delay": 60}}, "jobs": [{"id": 8, "subtime": 0, "res": 4, "profile": "p", "deps": %s}]}'
SACCT_JSON = '{"jobs": [{"job_id": 8, "time": {"elapsed": 60}, "allocation_nodes": 1, "dependency": "%s"}]}'


@pytest.mark.parametrize(
    ("free", "dependent", "place"),
    [
        (SWF_JOB.format(7, -1) + SWF_JOB.format(8, 0), SWF_JOB.format(8, 7), "field 'preceding_job'"),
        (
            PBS_RECORD.format("E", "jobname=depend=after"),
            PBS_RECORD.format("Q", "depend=afterok:7.pbs") * 2 + PBS_RECORD.format("E", ""),
            "attribute 'depend'",
        ),
        (BATSIM % "[]", BATSIM % "[7]", "key 'deps'"),
        (SACCT_JSON % "", SACCT_JSON % "afterok:7", "key 'dependency'"),
    ],
    ids=["swf", "pbs", "batsim", "sacct-json"],
)
def test_formats_with_fixed_fields_warn_of_dependencies_too(records, notes, free, dependent, place):
    records(free)
    assert "carried over" not in notes()
    records(dependent)
    assert f"1 row(s) in {place} are not carried over" in notes()
