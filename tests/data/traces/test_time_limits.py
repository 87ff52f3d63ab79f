"""The limit that a user asked for becomes `time_limit_s`."""

import json

import numpy as np
import pytest

from pulseplan.models.errors import InputError

# The first job stays within its hour, the second is stopped a little after it, and the third has no limit.
RUNTIMES_S = (600, 3620, 600)


def table(header, limits):
    return header + "\n" + "".join(f"{job}|{RUNTIMES_S[job]}|{limit}\n" for job, limit in enumerate(limits))


def swf(limits):
    return "".join(f"{job} 0 0 {RUNTIMES_S[job]} 1 -1 -1 1 {limit}{' -1' * 9}\n" for job, limit in enumerate(limits))


def pbs(limits):
    return "".join(
        f"11/14/2023 22:20:00;E;{job};resources_used.walltime={RUNTIMES_S[job]} Resource_List.walltime={limit}\n"
        for job, limit in enumerate(limits)
    )


def sacct_json(limits):
    return json.dumps(
        {"jobs": [{"time": {"elapsed": RUNTIMES_S[job], "limit": each}} for job, each in enumerate(limits)]}
    )


def batsim(limits):
    jobs = [{"id": job, "subtime": 0, "profile": str(job), "walltime": limit} for job, limit in enumerate(limits)]
    return json.dumps({"jobs": jobs, "profiles": {job: {"delay": each} for job, each in enumerate(RUNTIMES_S)}})


@pytest.mark.parametrize(
    "text",
    [
        table("JobID|ElapsedRaw|Timelimit", ["01:00:00", "60:00", "UNLIMITED"]),
        table("JobID|ElapsedRaw|Timelimit", ["01:00:00", "01:00:00", "365-00:00+"]),
        table("JobID|ElapsedRaw|TimelimitRaw", [60, 60, "Partition_Limit"]),
        table("JobID|ElapsedRaw|TimelimitRaw", [60, 60, 525_600]),
        table("id|runtime|Time limit (h)", [1, 1, 0]),
        table("id|runtime|requested_time", ["1h", "60m", ""]),
        swf([3600, 3600, -1]),
        pbs(["01:00:00", "01:00:00", ""]),
        sacct_json([60, {"set": True, "number": 60}, {"set": False, "infinite": True, "number": 0}]),
        sacct_json([60, 60, 2**32 - 1]),
        batsim([3600, 3600, -1]),
    ],
)
def test_every_format_gives_the_limit_and_never_less_than_the_run_time(imported, text):
    np.testing.assert_array_equal(imported(text).jobs["time_limit_s"], [3600, 3620, np.nan])


def test_plain_numbers_need_their_unit(imported, notes):
    text = table("id|runtime|time_limit", [60, 60, 60])
    assert "time_limit_s" not in imported(text).jobs
    assert "--map time_limit=time_limit:m" in notes()
    assert imported(text, map="time_limit=time_limit:m").jobs["time_limit_s"].tolist() == [3600, 3620, 3600]


def test_limits_that_cannot_be_read_stop_only_an_import_that_names_them(imported, notes):
    text = table("id|runtime|time_limit", ["short", "long", "long"])
    assert "time_limit_s" not in imported(text).jobs
    assert "the time limits are left out" in notes()
    with pytest.raises(InputError, match="'short' is not a duration"):
        imported(text, map="time_limit=time_limit")


def test_the_limits_can_be_turned_off(imported):
    assert "time_limit_s" not in imported(table("JobID|ElapsedRaw|TimelimitRaw", [60] * 3), map="time_limit=").jobs
