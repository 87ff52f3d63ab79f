"""Numbers and times in their many spellings."""

import numpy as np
import pandas as pd
import pytest

from pulseplan.data.tables import table_from_text
from pulseplan.models.errors import InputError


def column(cells, separator=";", beside="x", labels=()):
    rows = [f'"{cell}"{separator}"{beside}"' for cell in cells]
    return table_from_text("\n".join([f"cell{separator}beside", *rows]), "t.csv", labels=labels)


def utc(cells, zone=None, **options):
    return column(cells).timestamps("cell", zone, **options).strftime("%m-%d %H:%M").tolist()


@pytest.mark.parametrize(
    ("cells", "separator", "beside", "numbers"),
    [
        (["1,5", "-0,125", "1,5E+03"], ";", "x", [1.5, -0.125, 1500]),
        (["1.234,5", "2.000"], ";", "x", [1234.5, 2000]),
        (["1,234.5", "2,000"], ",", "x", [1234.5, 2000]),
        (["1.234.567", "2.000"], ";", "x", [1234567, 2000]),
        (["1 234,5", "1\u202f000", "\u22122"], ";", "x", [1234.5, 1000, -2]),
        (["1'234.5", "+.5", "5."], ";", "x", [1234.5, 0.5, 5]),
        (["0.125", "1.234"], ";", "x", [0.125, 1.234]),
        (["1.234"], ",", "x", [1.234]),
        (["1.234"], ";", "0,5", [1234]),
        (["1.234"], ";", "0.5", [1.234]),
        (["1,234"], ";", "0,5", [1.234]),
        (["1,234"], ",", "0.5", [1234]),
    ],
)
def test_numbers(cells, separator, beside, numbers):
    assert column(cells, separator, beside).numbers("cell").tolist() == numbers


@pytest.mark.parametrize(("cell", "separator"), [("1.234", ";"), ("1,234", ";"), ("1.234", "\t"), ("1,234", ",")])
def test_a_mark_that_nothing_settles_is_refused(cell, separator):
    with pytest.raises(InputError, match=r"line 3, .* a decimal mark or a thousands mark"):
        column(["7", cell], separator).numbers("cell")


def test_ids_are_no_evidence_of_the_decimal_mark():
    with pytest.raises(InputError, match="does not settle"):
        column(["14.655"], beside="12.0", labels=["beside"]).numbers("cell")


@pytest.mark.parametrize("beside", ["12.4", "0,1"])
def test_a_column_that_is_not_read_is_no_evidence_of_the_decimal_mark(beside):
    text = f"cell;beside\n3.600;{beside}\n"
    with pytest.raises(InputError, match="does not settle"):
        table_from_text(text, "t.csv", expected=["cell"]).numbers("cell")
    number = table_from_text(text, "t.csv", expected=["cell", "beside"]).numbers("cell")[0]
    assert number == (3.6 if "." in beside else 3600)


def test_rows_left_out_of_a_selection_are_still_evidence():
    assert column(["1.234", "0,5"]).select(np.array([True, False])).numbers("cell").tolist() == [1234]


@pytest.mark.parametrize(
    "cell", ["NaN", "inf", "1e999", "TRUE", "5 s", "0x10", "1_000", "1,23,4", "(5)", "-", "", "2,5"]
)
def test_bad_numbers(cell):
    with pytest.raises(InputError, match="line 4, column cell"):
        column(["0.5", "1.5", cell]).numbers("cell")


def test_blanks_marks_and_infinity_on_request():
    numbers = column(["", "-", "Inf"]).numbers("cell", blank=7, missing=["-"], allow_inf=True)
    assert numbers.tolist() == [7, 7, np.inf]


def test_whole_numbers():
    assert column(["4", "4,0"]).whole_numbers("cell").tolist() == [4, 4]
    for cell, message in (("4,5", "not a whole number"), ("1e30", "too large")):
        with pytest.raises(InputError, match=message):
            column([cell]).whole_numbers("cell")


@pytest.mark.parametrize(
    "cell",
    [
        "2024-02-13T13:05:00Z",
        "2024-02-13 08:05:00.000-05:00",
        "2024-02-13T18:35+0530",
        "2024-02-13 13:05:00 UTC",
        "20240213T130500Z",
        "2024/2/13 14:05",
        "13.02.2024 14:05",
        "13/02/2024 14:05:00",
        "2/13/2024 2:05 PM",
        "13-Feb-2024 14:05",
        "February 13, 2024, 2:05 pm",
    ],
)
def test_spellings_of_one_instant(cell):
    assert column([cell]).timestamps("cell", "Europe/Berlin")[0] == pd.Timestamp("2024-02-13T13:05Z")


def test_midnight_and_noon():
    cells = ["2024-01-31 24:00", "01.02.2024", "2024-02-01 12:00 AM", "2024-02-01 12:00 PM"]
    assert utc(cells, "UTC") == ["02-01 00:00"] * 3 + ["02-01 12:00"]


def test_the_file_settles_the_order_of_day_and_month():
    assert utc(["01/02/2024", "13/02/2024"], "UTC")[0] == "02-01 00:00"
    assert column(["01/02/2024"], beside="01/13/2024").timestamps("cell", "UTC")[0].month == 1


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024"], "day/month or month/day"),
        (["13/02/2024", "02/14/2024"], "day/month or month/day"),
        (["01.02.24"], "no four-digit year"),
        (["2023-02-29"], "not a date in the calendar"),
        (["2024-13-01"], "not a date in the calendar"),
        (["2024-01-01 25:00"], "not a time of day"),
        (["0024-01-01"], "1900 to 2200"),
        (["45474.5"], "not a date and time"),
        (["2024-01-01 10:00 EST"], "not a date and time"),
        ([""], "is empty"),
        (["2024-03-31 02:30"], "the clocks skip it"),
        (["2024-10-27 02:30"], "comes twice"),
    ],
)
def test_bad_times(cells, message):
    with pytest.raises(InputError, match=f"line 2, .*{message}"):
        utc(cells, "Europe/Berlin")


@pytest.mark.parametrize("spelling", ["%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%m-%d-%Y %H:%M"])
@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
def test_even_steps_through_midnight_settle_the_order_of_day_and_month(spelling, step):
    instants = pd.date_range("2025-03-07 21:00", periods=30, freq="h", tz="UTC")[::step]
    assert (column(instants.strftime(spelling)).timestamps("cell", "UTC", series=True) == instants).all()


@pytest.mark.parametrize(
    "cells",
    [
        ["01/01/2025", "02/01/2025", "03/01/2025"],
        ["07/03/2025 22:00", "07/03/2025 23:00", "07/03/2025 24:00"],
        ["07/03/2025 06:00", "07/03/2025 22:00", "08/03/2025 06:00"],
    ],
    ids=["days or months", "one day", "a list of changes"],
)
def test_a_series_that_fits_both_orders_is_refused(cells):
    with pytest.raises(InputError, match="day/month or month/day"):
        utc(cells, "UTC", series=True)


def test_local_times_need_a_known_zone():
    with pytest.raises(InputError, match=r"has no UTC offset; .* or pass --timezone"):
        utc(["2024-01-01 10:00"], zone_fix="pass --timezone")
    with pytest.raises(InputError, match="did you mean 'Europe/Berlin'"):
        utc(["2024-01-01 10:00"], "Europe/Berln")


@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/Dublin", "America/New_York"])
def test_row_order_resolves_the_repeated_hour(zone, step):
    instants = pd.date_range("2024-10-26", "2024-11-04", freq="30min", tz="UTC")[::step]
    table = column(instants.tz_convert(zone).strftime("%d.%m.%Y %H:%M"))
    assert (table.timestamps("cell", zone, series=True) == instants).all()


def test_shuffled_rows_cannot_resolve_the_repeated_hour():
    with pytest.raises(InputError, match="comes twice"):
        utc([f"2024-10-27 0{hour}:00" for hour in (3, 2, 0, 2, 4)], "Europe/Berlin", series=True)
