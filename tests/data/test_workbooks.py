"""Tables saved as Excel workbooks."""

import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pandas as pd
import pytest

from pulseplan.data.campaigns import load
from pulseplan.data.schedules import read_schedule
from pulseplan.data.signals import import_signals
from pulseplan.data.tables import read_table, workbook, write_table
from pulseplan.models.errors import InputError, PulseplanWarning

from small_campaign import SETTINGS, write_campaign

pytestmark = pytest.mark.filterwarnings("error")

JOBS = [
    ["March jobs"],
    [],
    [None, "ID", "app", "nodes", "gpus_per_node", "runtime_s", "release_s", "deadline_s", "after"],
    [None, "007", "sim", 3, 2, 900.5, 0, 5000],
    [],
    [None, "NA", " sim ", 1, 1, 600, 30, None, "007"],
]
SIGNALS = [
    ["time", "price_per_kwh"],
    [date(2025, 3, 1), 0.25],
    [datetime(2025, 3, 1, 0, 59, 59, 997_000), -0.05],
    ["2025-03-01T02:00:00Z", 0.5],
]


def saved(path, change=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if change:
        change(book)
    book.save(path)
    return path


def test_jobs_and_signals_on_two_sheets_give_the_same_campaign(tmp_path):
    plain = load(write_campaign(tmp_path))
    saved(tmp_path / "all.xlsx", notes=[["ask Kim", "time"]], jobs=JOBS, prices=SIGNALS, empty=[])
    settings = 'timezone = "UTC"\n' + SETTINGS.replace("jobs.csv", "all.xlsx").replace("signals.csv", "all.xlsx")
    loaded = load(write_campaign(tmp_path, settings))
    pd.testing.assert_frame_equal(loaded.jobs.to_frame(), plain.jobs.to_frame())
    assert repr(loaded.cluster) == repr(plain.cluster)


def test_a_schedule_with_numbers_for_ids(tmp_path):
    rows = [["job", "nodes", "start_s", "end_s", "clock_mhz"], [12, "n[1-2]", 0, 600.0, 700], ["b", "n3", 0, 600, 700]]
    pulses = read_schedule(saved(tmp_path / "schedule.xlsx", plan=rows)).pulses
    assert pulses.to_numpy().tolist() == [["12", "n[1-2]", 0, 600, 700], ["b", "n3", 0, 600, 700]]


def test_a_download_with_dates_and_times_of_day_on_a_named_sheet(tmp_path):
    rows = [["Prices in EUR/MWh"], ["Date", "Hour ending", "Price"]]
    rows += [[datetime(2025, 3, 1), time(23), 1.234], [datetime(2025, 3, 1), timedelta(hours=24), 50]]
    path = saved(tmp_path / "prices.xlsx", about=[["Source", "a market"]], hub=rows)
    with pytest.raises(InputError, match=r"sheets 'about', 'hub'.*--table"):
        import_signals(path, signal="price_per_kwh")
    frame = import_signals(path, signal="price_per_kwh", table="hub", timezone="UTC", period_end=True)
    assert frame["time"].dt.hour.tolist() == [22, 23]
    assert frame["price_per_kwh"].tolist() == [0.001234, 0.05]


def test_two_sheets_of_jobs_are_refused_unless_one_is_hidden(tmp_path):
    sheets = {"march": JOBS, "april": [["id", "app"], ["x", "sim"]]}
    with pytest.raises(InputError, match="any of the sheets 'march', 'april'"):
        read_table(saved(tmp_path / "t.xlsx", **sheets), expected=["id", "app", "nodes"])
    path = saved(tmp_path / "t.xlsx", lambda book: setattr(book["april"], "sheet_state", "hidden"), **sheets)
    assert read_table(path, expected=["id", "app", "nodes"]).text("id") == ["007", "NA"]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("#REF!", "sheet one, row 3, column watts: '#REF!' is not a number"),
        (time(2), "'02:00:00' is not a number"),
        (date(2025, 5, 1), "'2025-05-01' is not a number"),
        (True, "'True' is not a number"),
        ("7.200", "a decimal mark or a thousands mark"),
        ("=B2*2", "cell B3: the formula has no stored result"),
    ],
)
def test_a_cell_that_is_no_plain_number_does_not_pass_for_one_or_for_a_blank(tmp_path, cell, message):
    path = saved(tmp_path / "t.xlsx", one=[["id", "watts"], ["a", 5], ["b", cell]])
    with pytest.raises(InputError, match=message):
        read_table(path).numbers("watts", blank=0)


def test_a_formula_counts_as_its_stored_result(tmp_path):
    path = saved(tmp_path / "draft.xlsx", one=[["id", "watts"], ["a", "=2*60"], ["b", '=""']])
    with zipfile.ZipFile(path) as draft, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as calculated:
        for name in draft.namelist():
            content = draft.read(name).replace(b"<v/>", b"<v />").replace(b"<v></v>", b"<v />")
            content = content.replace(b"2*60</f><v />", b"2*60</f><v>120</v>").replace(b'r="B3"', b'r="B3" t="str"')
            calculated.writestr(name, content)
    assert read_table(tmp_path / "t.xlsx").numbers("watts", blank=-1).tolist() == [120, -1]


def test_a_cell_merged_over_rows_holds_for_each(tmp_path):
    rows = [["id", "deadline_s"], ["a", 900], ["b"], ["c"]]
    path = saved(tmp_path / "t.xlsx", lambda book: book["one"].merge_cells("B2:B3"), one=rows)
    assert read_table(path).numbers("deadline_s", blank=-1).tolist() == [900, 900, -1]


def test_limits(tmp_path, monkeypatch):
    far = saved(tmp_path / "far.xlsx", lambda book: book["one"].cell(1_000_000, 9_000, "x"), one=JOBS)
    with pytest.raises(InputError, match="past the limit of 5,000,000 cells"):
        read_table(far)
    path = saved(tmp_path / "t.xlsx", one=JOBS)
    with pytest.raises(InputError, match="limit of 1 rows"):
        read_table(path, max_rows=1)
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 1_000)
    with pytest.raises(InputError, match="limit of 1,000 bytes for an unpacked workbook"):
        read_table(path)


def test_an_unread_column_is_named_with_its_sheet(tmp_path):
    saved(tmp_path / "jobs.xlsx", todo=[[*JOBS[2], "owner"], JOBS[3]])
    with pytest.warns(PulseplanWarning, match=r"jobs\.xlsx, sheet todo: .* not used: 'owner'"):
        load(write_campaign(tmp_path, SETTINGS.replace("jobs.csv", "jobs.xlsx")))


def test_a_workbook_is_never_replaced_by_text(tmp_path):
    before = saved(tmp_path / "t.xlsx", one=SIGNALS).read_bytes()
    with pytest.raises(InputError, match="workbooks are not written"):
        write_table(pd.DataFrame({"id": ["a"]}), tmp_path / "t.xlsx")
    assert (tmp_path / "t.xlsx").read_bytes() == before
