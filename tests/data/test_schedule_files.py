import re

import pandas as pd
import pytest

import pulseplan as pp
from pulseplan.data.schedules import read_schedule
from pulseplan.data.tables import write_table
from pulseplan.models.errors import InputError

from plain_campaign import job, plain_campaign
from support import SHARED, needs_shared

PULSES = {
    "job": ["007", "=x"],
    "nodes": ["gpu[1-2]", "gpu1,gpu3"],
    "start_s": [0, 3600],
    "end_s": [3600, 7200],
    "clock_mhz": [1110, 705],
}


@pytest.mark.parametrize("name", ["schedule.csv", "schedule.parquet"])
def test_a_written_schedule_reads_back_without_its_extra_columns(tmp_path, name):
    write_table(pd.DataFrame(PULSES).assign(peak_c=[70.5, None]), tmp_path / name)
    assert read_schedule(tmp_path / name).to_frame().to_dict("list") == PULSES


def test_a_schedule_saved_by_a_spreadsheet(tmp_path):
    text = (
        "Plan;;;;\nJob;Nodes;Start_s;End_s;Clock_MHz\n007;gpu[1-2];0;3.600;1110,0\n;;;;\n=x;gpu1,gpu3;3600;7.200;705\n"
    )
    (tmp_path / "schedule.csv").write_text(text, encoding="utf-8-sig")
    assert read_schedule(tmp_path / "schedule.csv").to_frame().to_dict("list") == PULSES


def test_a_schedule_without_pulses_is_left_to_replay(tmp_path):
    (tmp_path / "schedule.csv").write_text(",".join(PULSES))
    assert read_schedule(tmp_path / "schedule.csv").pulses.empty


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (",gpu1,0,60,705", "line 4, column job: the cell is empty"),
        ("b,gpu[1-,0,60,705", "line 4, column nodes: host list 'gpu[1-'"),
        ("b,gpu1,gpu2,0,60,705", "line 4: 6 cells under 5 headers"),
        ("b,gpu1,0,nan,705", "line 4, column end_s: 'nan' is not a number"),
        ("b,gpu1,0,60,", "line 4, column clock_mhz: the cell is empty"),
    ],
)
def test_errors_name_the_file_and_line(tmp_path, row, message):
    (tmp_path / "schedule.csv").write_text(f"{','.join(PULSES)}\na,gpu1,0,60,705\n\n{row}\n")
    with pytest.raises(InputError, match=re.escape(f"schedule.csv, {message}")):
        read_schedule(tmp_path / "schedule.csv")


@needs_shared
def test_reference_schedules_match_a_plain_reading():
    paths = sorted(SHARED.glob("campaigns/*/best-known-schedule.csv"))
    assert len(paths) == 8
    for path in paths:
        assert read_schedule(path).to_frame().to_dict("list") == pd.read_csv(path).to_dict("list")


@pytest.mark.usefixtures("_compiled")
@pytest.mark.parametrize("solver", ["auto", "milp"])
def test_columns_named_as_the_levers_mean_nothing_to_a_campaign_without_them(solver, tmp_path):
    path = tmp_path / "schedule.csv"
    path.write_text(
        "job,nodes,start_s,end_s,clock_mhz,variant,segment\na,n1,0,3600,700,mine,x\na,n1,3600,7200,700,,y\n"
    )
    campaign, schedule = plain_campaign([job("a", 3600)]), pp.read_schedule(path)
    result = pp.plan(campaign, solver, start_from=schedule, iterations=2, checkpoint=tmp_path / "saved")
    assert pp.replay(campaign, schedule).value == result.value == pytest.approx(0.2)
