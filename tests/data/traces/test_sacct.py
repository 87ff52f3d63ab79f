import pandas as pd
import pytest

from pulseplan.data.traces import import_jobs
from pulseplan.models.errors import InputError

FIELDS = "JobID,JobName,Submit,Elapsed,NodeList,AllocTRES,State"
CELLS = [
    ["41", "train", "2024-03-01T08:00:00", "1-02:00:00", "g[1,3]", "cpu=16,gres/gpu=8,node=2", "COMPLETED"],
    ["41.batch", "batch", "2024-03-01T08:00:05", "1-02:00:00", "g1", "cpu=8,gres/gpu=4,node=1", "COMPLETED"],
    ["42_7", "", "2024-03-01T08:10:00", "05:30", "g2", "cpu=2,node=1", "CANCELLED by 0"],
    ["43+1", "het", "2024-03-01T08:20:00", "00:00:09", "g2", "gres/gpu:a100=1,gres/gpu=1", "FAILED"],
    ["44_[1-999999999]", "wait", "2024-03-01T08:30:00", "00:00:00", "None assigned", "", "PENDING"],
]
JOBS = [("41", 2, 4, 93_600, 0), ("42_7", 1, 2, 330, 600), ("43+1", 1, 1, 9, 1200)]


def delimited(delimiter, end="", header=True):
    return "".join(delimiter.join(cells) + end + "\n" for cells in [FIELDS.split(",")] * header + CELLS)


def fixed(widths, *lines):
    """As sacct prints it: text is cut with a plus, while numbers and durations overflow."""
    names = list(widths)

    def cell(name, text):
        width = widths[name]
        if len(text) > width and name not in ("Elapsed", "AllocCPUS"):
            text = text[: width - 1] + "+"
        padding = " " * (width - len(text.encode()))
        return text + padding if name == "JobID" else padding + text

    rule = ["-" * width for width in widths.values()]
    return "".join(" ".join(map(cell, names, cells)) + " \n" for cells in [names, rule, *lines])


@pytest.mark.parametrize("delimiter", ["|", ",", ";", "\t", "|#", "§", "@@"])
@pytest.mark.parametrize("trailing", [False, True])
@pytest.mark.parametrize("header", [True, False])
def test_any_delimiter_with_or_without_header(rows, delimiter, trailing, header):
    text = delimited(delimiter, delimiter * trailing, header)
    assert rows(text, columns=None if header else FIELDS) == JOBS


def test_steps_have_their_own_reason(imported):
    assert imported(delimited("|")).skipped == {"step": 1, "no_runtime": 1}


def test_a_prompt_a_notice_and_a_repeated_header_are_not_rows(imported):
    result = imported("$ sacct -P\nsacct: warning: old data\n" + delimited("|") + delimited("|"))
    assert (result.read, result.kept, result.skipped["duplicate"]) == (10, 3, 3)


def test_saved_by_a_spreadsheet_or_as_parquet(rows, tmp_path):
    frame = pd.DataFrame(CELLS, columns=FIELDS.split(","))
    assert rows(frame.to_csv(index=False)) == JOBS
    assert rows(frame.to_csv()) == JOBS
    frame.to_parquet(tmp_path / "sacct.parquet")
    assert import_jobs(tmp_path / "sacct.parquet").skipped == {"step": 1, "no_runtime": 1}


def test_fixed_width_with_cut_overflowing_and_empty_cells(rows):
    text = fixed(
        {"JobID": 12, "JobName": 10, "Partition": 10, "Elapsed": 10, "State": 10, "NNodes": 8, "AllocCPUS": 10},
        ["7", "a long name here", "gpu", "12-03:00:00", "CANCELLED by 1234", "2", "6"],
        ["7.extern", "extern", "", "12-03:00:00", "COMPLETED", "2", "6"],
        ["8", "été 2", "gpu", "00:10:00", "TIMEOUT", "1K", "4096"],
        ["1234567890_11", "x", "gpu", "00:00:05", "COMPLETED", "1", "1"],
        ["1234567890_11.0", "x", "", "00:00:05", "COMPLETED", "1", "1"],
        ["1234567890_12", "x", "gpu", "00:00:05", "COMPLETED", "1", "1"],
    )
    tasks = [("1234567890_", 1, 1, 5, 0), ("1234567890_-2", 1, 1, 5, 0)]
    assert rows(text) == [("7", 2, 3, 1_047_600, 0), ("8", 1024, 4, 600, 0), *tasks]


def test_fixed_width_without_header(rows):
    text = "5          gpu   00:01:00 CANCELLED by 9 \n5.batch          00:01:00      CANCELLED \n"
    assert rows(text, columns="JobID%10,Partition,Elapsed,State%14") == [("5", 1, 1, 60, 0)]


def test_a_cut_resource_list_is_not_trusted(rows, notes):
    text = fixed({"JobID": 12, "Elapsed": 10, "AllocTRES": 17}, ["5", "00:01:00", "cpu=2,gres/gpu=16,node=4"])
    assert rows(text) == [("5", 1, 2, 60, 0)]
    assert "1 job(s) may have GPUs in a cell that is cut off" in notes()


@pytest.mark.parametrize("name", ["a|b", "a\nb", "a|\n\nb", '"', "1|2|3"])
@pytest.mark.parametrize("layout", ["JobID|JobName|Elapsed|NCPUS", "JobID|Elapsed|NCPUS|JobName"])
def test_names_may_hold_the_delimiter_or_a_line_break(rows, name, layout):
    line = layout.replace("JobName", name).replace("Elapsed", "00:01:00").replace("NCPUS", "3")
    text = f"{layout}\n{line.replace('JobID', '1')}\n{line.replace('JobID', '2')}\n"
    assert rows(text) == [("1", 1, 3, 60, 0), ("2", 1, 3, 60, 0)]


@pytest.mark.parametrize(
    ("columns", "cells", "gpus"),
    [
        ("AllocTRES", "cpu=9,gres/gpu:a100=2,gres/gpu:v100=1", 3),
        ("AllocTRES", "gres/gpumem=40G,gres/gpuutil=90,gres/gpu=2", 2),
        ("AllocTRES|ReqTRES", "gres/gpu=4|gres/gpu=1", 4),
        ("AllocTRES|ReqTRES", "|gres/gpu=1", 1),
        ("AllocGRES", "gpu:2", 2),
        ("AllocGRES", "tmp:50,gpu:2080ti:3(IDX:0-2)", 3),
        ("AllocGRES", "7696487:4", 4),
        ("NNodes|ReqGRES", "3|gpu:k80:2", 6),
    ],
)
def test_gpus(records, columns, cells, gpus):
    assert records(f"JobID|Elapsed|{columns}\n1|00:01|{cells}\n")["gpus"].tolist() == [gpus]


def test_epoch_times_and_unknown_marks(rows):
    text = (
        "JobID|Submit|Start|End|Timelimit\n"
        "1|1700000050|1700000060|1700000090|UNLIMITED\n"
        "2|1700000000|1700000010|Unknown|Partition_Limit\n"
        "3|1700000020|None|1700000030|01:00\n"
    )
    assert rows(text) == [("1", 1, 1, 30, 0)]


def test_a_requeued_job_keeps_both_runs_and_a_run_seen_twice_its_longer_record(imported):
    result = imported("JobID|Start|ElapsedRaw\n9|1700000000|5\n9|1700000100|20\n9|1700000100|70\n")
    assert result.jobs[["id", "runtime_s"]].to_numpy().tolist() == [["9", 5], ["9-2", 70]]
    assert result.skipped == {"duplicate": 1}


def test_huge_ranges_are_not_expanded(imported, notes):
    result = imported("JobID|Elapsed|NodeList\n1_[1-999999999]|01:00|n1\n2|01:00|n[1-999999999999]\n")
    assert (result.kept, result.skipped) == (1, {"too_wide": 1})
    assert "range of array tasks" in notes()


def test_waiting_jobs_can_be_planned_by_their_limit(rows):
    text = "JobID|Elapsed|Timelimit|ReqTRES\n1|00:00:00|02:00:00|gres/gpu=2\n2|00:00:00|UNLIMITED|\n"
    assert rows(text, map={"runtime": "timelimit"}) == [("1", 1, 2, 7200, 0)]


def test_headerless_rows_may_lack_or_add_fields_at_the_end(rows, notes):
    text = "1|01:00|gpu\n2|02:00\n"
    assert rows(text, columns="JobID,Elapsed,Partition") == [("1", 1, 1, 60, 0), ("2", 1, 1, 120, 0)]
    assert rows(text, columns="JobID,Elapsed") == [("1", 1, 1, 60, 0), ("2", 1, 1, 120, 0)]
    assert "ignored the last fields of 1 row(s)" in notes()


DEFAULT_LAYOUT = fixed(
    {"JobID": 12, "JobName": 10, "Partition": 10, "Account": 10, "AllocCPUS": 10, "State": 10, "ExitCode": 8},
    ["5", "x", "gpu", "lab", "4", "COMPLETED", "0:0"],
)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (DEFAULT_LAYOUT, {}, "no column gives a run time; add Elapsed"),
        (delimited("|", header=False), {}, "--columns"),
        (delimited("|", header=False), {"columns": "JobID,Elapsed,Submit"}, "line 1: 7 fields for 3 columns"),
        ("1|x|01:00\n", {"columns": "JobID,Elapsed,JobName"}, "field 2 is 'x', which is no Elapsed"),
        ("JobID|JobName|NCPUS|Comment|Elapsed\n1|a|2|3|b|01:00\n", {}, "line 2: 6 fields for 5 columns"),
        ("JobID|Elapsed|NCPUS\n1|01:00|2\n2|01:0", {}, "line 3: 2 fields for 3 columns"),
        ("JobID|Elapsed\n1|01:00\n2|soon\n", {}, "line 3, column Elapsed: 'soon' is not a duration"),
        ("JobID|Submit|Elapsed\n1|Ystday 12:00|01:00\n", {}, "line 2, column Submit"),
        (fixed({"JobID": 12, "Elapsed": 10}, ["1234567890_12", "01:00"]), {}, "may be a job or a step"),
        ("JobID|Elapsed\n1|10-00:00:+\n", {}, "is cut off"),
        ("JobID|Elapsed\n1.0|01:00\n2|00:00\n", {}, "no job is left after skipping 1 step, 1 no_runtime"),
        ("JobID|Elapsed|Submit|AllocTRES\n", {}, "lists no job"),
    ],
)
def test_bad_input_is_explained(imported, text, options, message):
    with pytest.raises(InputError, match=message):
        imported(text, **options)


@pytest.mark.parametrize("delimiter", ["|", ","])
def test_a_stray_byte_matters_only_in_a_cell_that_is_read(rows, delimiter):
    text = delimited(delimiter).encode().replace(b"train", b"caf\xe9")
    assert rows(text) == JOBS
    with pytest.raises(InputError, match=r"the app 'caf.' is not UTF-8"):
        rows(text, app_column="JobName")


def test_a_name_cut_inside_a_character_leaves_the_fixed_columns_in_place(rows):
    widths = {"JobID": 12, "JobName": 10, "Submit": 19, "Elapsed": 10}
    text = fixed(widths, ["5", "a name XX+", "2024-03-01T08:00:00", "00:01:00"])
    assert rows(text.encode().replace(b"XX", "€".encode()[:2])) == [("5", 1, 1, 60, 0)]


def test_utf_16_is_refused_as_such(rows):
    with pytest.raises(InputError, match="not UTF-8"):
        rows(delimited("|").encode("utf-16"))


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("SubmitLine|Timelimit|User|WorkDir", "sbatch --wrap=cat a | sort|04:00:00|ada|/work/ada"),
        ("SubmitLine|User|WorkDir", "sbatch --wrap=cat a | sort | uniq|ada|/work/ada"),
        ("JobName|State|User|SubmitLine", "a|b|COMPLETED|ada|sbatch --wrap=true || false"),
        ("Constraints|TimelimitRaw|User|Comment|ExitCode|SubmitLine", "a100|h100|240|ada|x|y|0:0|srun ls | wc"),
    ],
)
def test_the_other_cells_tell_which_texts_hold_the_delimiter(records, columns, cells):
    record = records(f"JobID|{columns}|Elapsed\n1|{cells}|01:00:00\n").loc[0]
    assert record[["user", "runtime_s"]].tolist() == ["ada", 3600]


def test_a_row_that_splits_in_two_ways_names_the_cause(imported):
    with pytest.raises(InputError, match=r"line 2: .* some text holds '\|'.*--delimiter"):
        imported("JobID|Elapsed|JobName|User|Comment\n1|01:00|a|bob|ada|c\n")
