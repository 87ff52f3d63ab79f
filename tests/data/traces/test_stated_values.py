"""Units that a trace states, numbers that stand for none, and times that need their neighbours."""

import pytest

from pulseplan.models.errors import InputError


@pytest.mark.parametrize(
    ("header", "cell"),
    [
        ("runtimeMinutes", "90"),
        ("Run time in hours", "1.5"),
        ("elapsed-min", "90"),
        ("Duration [msec]", "5400000"),
        ("duration_milliseconds", "5400000"),
        ("Elapsed (µs)", "5400000000"),
        ("Elapsed (hh:mm)", "01:30"),
        ("Elapsed (mm:ss)", "90:00"),
        ("runtime", "5400000 msec"),
    ],
)
def test_a_run_time_is_in_the_unit_that_is_stated(rows, header, cell):
    assert rows(f"id,{header}\na,{cell}\n") == [("a", 1, 1, 5400, 0)]


@pytest.mark.parametrize(
    ("header", "cell"),
    [("hours", "1.5"), ("minutes_used", "90"), ("wall_h_mean", "1.5"), ("timelimit_raw", "90"), ("min_wall", "5400")],
)
def test_a_mapped_column_keeps_its_unit(rows, header, cell):
    assert rows(f"id,{header}\na,{cell}\n", map={"runtime": header}) == [("a", 1, 1, 5400, 0)]


def test_sacct_gives_its_raw_limit_in_minutes(rows):
    text = "JobID|ElapsedRaw|TimelimitRaw\n1|0|45\n2|0|UNLIMITED\n"
    assert rows(text, map="runtime=TimelimitRaw") == [("1", 1, 1, 2700, 0)]


def test_a_unit_that_contradicts_the_header_is_refused(rows):
    assert rows("id,wall_min\na,2\n", map="runtime=wall_min:m") == [("a", 1, 1, 120, 0)]
    with pytest.raises(InputError, match="'wall_min' is in min by its name, and --map says h"):
        rows("id,wall_min\na,2\n", map="runtime=wall_min:h")


def test_counts_may_name_what_they_count(rows):
    assert rows("id,runtime,gpus,nodes\na,5,6 gpus,2 nodes\nb,5,1 GPU,1 node\n") == [
        ("a", 2, 3, 5, 0),
        ("b", 1, 1, 5, 0),
    ]
    assert rows("id,runtime,millicores\na,5,3000\n", map="processors=millicores") == [("a", 1, 3, 5, 0)]


def test_a_header_that_says_utc_overrules_the_clusters_zone(imported):
    result = imported("id,Submit (UTC),runtime\na,2024-07-01 10:00,5\n", timezone="Europe/Oslo")
    assert result.start.isoformat() == "2024-07-01T10:00:00+00:00"


@pytest.mark.parametrize("none", ["4294967294", "4294967295", "18446744073709551614", "18446744073709551615"])
@pytest.mark.parametrize(
    "header", ["JobID|Submit|Start|End|ElapsedRaw|NNodes|AllocCPUS|TimelimitRaw", "id|submit|a|b|runtime|nodes|cpus|c"]
)
def test_slurms_no_value_is_unknown_in_any_field(imported, header, none):
    lines = [
        header,
        "1|1700000000|1700000000|1700000060|60|1|2|0",
        "2|?|?|?|30|?|?|?",
        "3|1700000000|1700000000|?|?|1|1|0",
    ]
    result = imported("\n".join(lines).replace("?", none))
    assert result.jobs.drop(columns="app").to_numpy().tolist() == [["2", 1, 1, 30, 0], ["1", 1, 2, 60, 0]]
    assert result.skipped == {"no_runtime": 1}


def test_no_value_is_unknown_when_sacct_has_formatted_it(imported):
    result = imported(
        "JobID|Start|End|Elapsed|Timelimit|NNodes|AllocTRES\n"
        "1|2024-03-01T08:00:00|2024-03-01T08:01:00|49710-06:28:14|2982616-04:14:00|4G|gres/gpu=4294967294\n"
        "2|2024-03-01T08:00:00|2106-02-07T07:28:14|INVALID|INFINITE|1|\n"
    )
    assert result.jobs.drop(columns="app").to_numpy().tolist() == [["1", 1, 1, 60, 0]]


@pytest.mark.parametrize("header", ["JobID|Submit|Start|End", "job_id|submit_time|start_time|end_time"])
def test_the_order_of_a_jobs_times_settles_the_repeated_hour(imported, notes, header):
    day = "2023-11-05T"
    text = f"{header}\n1|{day}00:10:00|{day}01:45:00|{day}01:15:00\n2|{day}01:40:00|{day}01:05:00|{day}03:00:00\n"
    assert imported(text, timezone="America/Chicago").jobs["runtime_s"].tolist() == [1800, 6900]
    assert "an hour off" not in notes()


@pytest.mark.parametrize("time", ["08:00:00", "Ystday 08:00", "Tue 08:00", "25 Apr 08:00", "6 Jun 2022", "04/25 08:00"])
def test_a_time_that_slurm_shortened_is_refused_with_the_cause(imported, time):
    with pytest.raises(InputError, match=r"line 2, column Submit.*SLURM_TIME_FORMAT unset"):
        imported(f"JobID|Submit|Elapsed\n1|{time}|01:00\n")


def test_relative_times_in_fixed_columns_are_refused_with_the_cause(imported):
    text = f"{'JobID':<12} {'Submit':>19} {'Elapsed':>10}\n{'-' * 12} {'-' * 19} {'-' * 10}\n"
    with pytest.raises(InputError, match="SLURM_TIME_FORMAT unset"):
        imported(text + f"{'1':<12} {'Ystday 08:00':>19} {'01:00':>10}\n")
