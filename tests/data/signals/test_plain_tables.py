"""Tables of no known publisher: times, units and holes."""

import pandas as pd
import pytest

from pulseplan.data.signals import import_signals
from pulseplan.models.errors import InputError, PulseplanWarning


def hourly(*cells):
    return "time,price_per_kwh\n" + "".join(f"2023-05-01T{hour:02}:00Z,{cell}\n" for hour, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("headers", "cells", "options"),
    [
        ("when", "2023-05-13T12:00+02:00", {}),
        ("when", "2023-05-13 06:00", {"timezone": "America/New_York"}),
        ("when", "2023-05-13 11:00", {"timezone": "UTC+1"}),
        ("when", "2023-05-13 15:30", {"timezone": "+05:30"}),
        ("time_utc", "5/13/2023 10:00 AM", {}),
        ("Date (GMT+1)", "13/05/2023 11:00", {}),
        ("timestamp", "1683972000", {}),
        ("timestamp", "1683972000000", {}),
        ("day,end,start", "2023-05-13,11:00,10:00", {"timezone": "UTC"}),
        ("day,period", "2023-05-13,10:00 - 11:00", {"timezone": "UTC"}),
        ("from - to", "2023-05-13T10:00Z - 2023-05-13T11:00Z", {}),
        ("valid_to,valid_from", "2023-05-13T11:00Z,2023-05-13T10:00Z", {}),
        ("local,UTC", "2023-05-13 12:00,2023-05-13 10:00", {}),
        ("updated (UTC),time", "2023-05-12 08:00,2023-05-13T10:00Z", {}),
        ("traded,delivered", "2023-05-12T08:00Z,2023-05-13T10:00Z", {"time_column": "deliver"}),
    ],
)
def test_ways_to_write_a_time(imported, headers, cells, options):
    assert imported(f"{headers},price_per_kwh\n{cells},0.25\n", **options) == {"2023-05-13 10:00": 0.25}


def test_times_that_end_a_period_are_moved_to_its_start(imported):
    text = "UTC Time at End of Hour,price_per_kwh\n2023-05-01 01:00,1\n2023-05-01 02:00,2\n"
    with pytest.warns(PulseplanWarning, match="60 minutes earlier"):
        assert imported(text) == {"2023-05-01 00:00": 1, "2023-05-01 01:00": 2}


@pytest.mark.parametrize(
    ("signal", "header", "unit", "expected"),
    [
        ("price_per_kwh", "price_eur_mwh", None, 0.05),
        ("price_per_kwh", "LBMP ($/MWHr)", None, 0.05),
        ("price_per_kwh", "Zone C EUR/MWh", None, 0.05),
        ("price_per_kwh", "Preis in ct/kWh", None, 0.5),
        ("price_per_kwh", "Prix (c€/kWh)", None, 0.5),
        ("price_per_kwh", "Price (cent EUR/kWh)", None, 0.5),
        ("price_per_kwh", "Pris [øre/kWh]", None, 0.5),
        ("price_per_kwh", "Rate (p/kWh)", None, 0.5),
        ("price_per_kwh", "value", "INR/kWh", 50),
        ("price_per_kwh", "tariff_c", "MWh", 0.05),
        ("carbon_g_per_kwh", "CO2 (kg/MWh)", None, 50),
        ("carbon_g_per_kwh", "kgCO2e/kWh", None, 50_000),
        ("carbon_g_per_kwh", "moer", "lbs/MWh", 22.6796185),
        ("supply_c", "supply_c", None, 50),
        ("supply_c", "Air [°F]", None, 10),
        ("supply_c", "Room F", "C", 50),
        ("power_cap_w", "cap_kw", None, 50_000),
        ("power_cap_w", "allowed", "MW", 50e6),
        ("cop", "chiller", None, 50),
    ],
)
def test_units(imported, signal, header, unit, expected):
    assert imported(f"time,{header}\n2023-05-01T00:00Z,50\n", signal, unit=unit) == {"2023-05-01 00:00": expected}


@pytest.mark.parametrize("header", ["price", "Price (EUR)", "Load [MWh]", "Price (C$/MWh)", "Price (k€/MWh)"])
def test_an_uncertain_unit_is_asked_for(imported, header):
    with pytest.raises(InputError, match="--unit: EUR/MWh"):
        imported(f"time,{header}\n2023-05-01T00:00Z,50\n")


def test_blank_rows_are_left_out_and_reported(imported):
    with pytest.warns(PulseplanWarning) as caught:
        prices = imported(hourly("-", 1, "", "n/e", 2, "-", "-", "-"))
    assert prices == {"2023-05-01 01:00": 1, "2023-05-01 04:00": 2}
    assert [str(warning.message).partition("no value in ")[2] for warning in caught] == [
        "1 row at the start; the series begins at 2023-05-01T01:00:00Z",
        "2 rows, first at 2023-05-01T02:00:00Z; the value before holds there",
        "3 rows at the end; the last one is for 2023-05-01T04:00:00Z",
    ]


@pytest.mark.parametrize("hours", [(0, 1, 2, 5, 6), (0, 1, 2, 5, 8, 9), (0, 1, 2, 5), (1, 2, 5, 6)])
def test_absent_rows_are_reported(imported, hours):
    text = "time,price_per_kwh\n" + "".join(f"2023-05-01T0{hour}:00Z,1\n" for hour in hours)
    with pytest.warns(PulseplanWarning, match="between 2023-05-01T02:00:00Z and 2023-05-01T05:00:00Z"):
        assert len(imported(text)) == len(hours)


@pytest.mark.parametrize(
    "times",
    [
        ["01T00:00", "01T01:00", "01T02:00", "01T02:15", "01T02:30", "01T02:45"],
        ["01T00:00", "01T17:00", "01T21:00", "02T17:00", "02T21:00"],
        ["01T00:00", "02T00:00", "03T00:00", "04T00:00"],
    ],
)
def test_a_change_of_resolution_or_a_list_of_changes_has_no_holes(imported, times):
    assert len(imported("time,price_per_kwh\n" + "".join(f"2023-05-{time}Z,1\n" for time in times))) == len(times)


def test_a_copied_row_is_kept_once(imported):
    with pytest.warns(PulseplanWarning, match="1 row repeated an earlier one, first at line 4"):
        assert list(imported(hourly(1, 2) + "2023-05-01T00:00Z,1\n").values()) == [1, 2]


def test_parquet(tmp_path):
    times = pd.date_range("2023-05-01", periods=2, freq="h", tz="Europe/Oslo")
    pd.DataFrame({"start": times, "NOK/MWh": [500.0, 1.234]}).to_parquet(tmp_path / "prices.parquet")
    frame = import_signals(tmp_path / "prices.parquet", signal="price_per_kwh")
    assert list(frame["time"]) == list(times)
    assert list(frame["price_per_kwh"]) == [0.5, 0.001234]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (hourly(), {}, "no rows below the header"),
        (hourly("-", "-"), {}, "no column of numbers"),
        (hourly(1, "cheap"), {}, "line 3, column price_per_kwh: 'cheap' is not a number"),
        (hourly(1, "inf"), {}, "line 3.*not a finite number"),
        (hourly(1, 2) + "2023-05-01T01:00Z,3\n", {}, "line 4.*same time"),
        (hourly(1) + "noon,3\n", {}, "line 3.*not a date and time"),
        (hourly(1) + ",3\n", {}, "line 3.*is empty"),
        (hourly(1).replace("Z", ""), {}, "line 2.*--timezone"),
        (hourly(1).replace("Z", "").replace("time", "time (CET)"), {}, "--timezone"),
        (hourly(1, 2).partition("\n")[2], {"unit": "EUR/kWh"}, "add a header"),
        ("hour,price_per_kwh\n1,0.2\n", {}, "no column of dates.*--time-column"),
        ("a,b,price_per_kwh\n2023-05-01T00:00Z,2023-05-02T00:00Z,1\n", {}, "--time-column: 'a', 'b'"),
        ("time,price_per_kwh\n01/02/2023 00:00,1\n", {"timezone": "UTC"}, "day/month or month/day"),
        (hourly(1), {"timezone": "Europe/Berln"}, "Europe/Berlin"),
        (hourly(1), {"unit": "kg/MWh"}, "not a unit for price_per_kwh"),
        (hourly(1), {"signal": "price"}, "did you mean 'price_per_kwh'"),
        (hourly(1), {"signal": "supply_c"}, "check --as"),
        (hourly(1), {"offset": 3}, "apply to supply_c"),
        (hourly(1), {"signal": "cop", "markup": 1}, "apply to price_per_kwh"),
        (hourly(1), {"signal": "supply_c", "floor": 30, "ceiling": 20}, "swap"),
        (hourly(1), {"signal": "supply_c", "offset": float("nan")}, "finite"),
        ("time,supply_c\n2023-05-01T00:00Z,-999\n", {"signal": "supply_c"}, "line 2.*not a temperature"),
        ("time,cop\n2023-05-01T00:00Z,0\n", {"signal": "cop"}, "line 2.*not above 0"),
        ("time,cap_w\n2023-05-01T00:00Z,-1\n", {"signal": "power_cap_w"}, "line 2.*negative"),
    ],
)
def test_bad_input_names_its_cause(imported, text, options, message):
    with pytest.raises(InputError, match=message):
        imported(text, **options)


def test_a_forecast_begins_one_usual_step_after_a_stray_last_row(tmp_path):
    path = tmp_path / "download.csv"
    path.write_text(hourly(*[1] * 24) + "2023-05-02T12:00Z,0.1\n")
    with pytest.warns(PulseplanWarning):
        frame = import_signals(path, signal="price_per_kwh", forecast_until="1d")
    assert frame.attrs["forecast_from"] == pd.Timestamp("2023-05-02T13:00Z")


@pytest.mark.parametrize(
    ("text", "signal"),
    [
        (hourly(1, "", "", "", 2), "price_per_kwh"),
        (hourly(*[""] * 5, 1, 2, *[""] * 5), "price_per_kwh"),
        (hourly(1, *[""] * 11, 2).replace(":00Z", "Z").replace("T", "T00:"), "price_per_kwh"),
        (hourly(1, *[""] * 11, 2).replace("price_per_kwh", "power_cap_w"), "power_cap_w"),
    ],
    ids=["few rows", "at the ends", "few minutes", "no rate"],
)
def test_other_runs_of_blanks_are_only_reported(imported, text, signal):
    with pytest.warns(PulseplanWarning, match="no value in"):
        assert list(imported(text, signal).values()) == [1, 2]


@pytest.mark.parametrize("header", ["price_per_kwh", "price (EUR/MWh)", "price (ct/kWh)", "price (HUF/MWh)"])
@pytest.mark.parametrize("mark", ["-9999", "-9999.9", "-99999", "99999999", "9.969209968386869e36", "-3.4e38"])
def test_a_mark_for_no_value_is_not_a_price(imported, header, mark):
    with pytest.raises(InputError, match=r"line 3.*is not a price.*empty the cell"):
        imported(hourly(1, mark, 2).replace("price_per_kwh", header))


def test_the_range_of_prices_depends_on_the_currency(imported):
    with pytest.raises(InputError, match="is not a price"):
        imported(hourly(1, 9999).replace("price_per_kwh", "price (EUR/kWh)"))
    for unit, cells in {"AUD/MWh": (-1000, -999.99, 9999, 20_300), "HUF/MWh": (-200_000, 99_999)}.items():
        assert len(imported(hourly(*cells).replace("price_per_kwh", f"price ({unit})"))) == len(cells)
    assert list(imported(hourly(-4000, 9999, 300_000)).values()) == [-4000, 9999, 300_000]


@pytest.mark.parametrize("units", [",ct/kWh", "UTC,[EUR/MWh]"])
@pytest.mark.parametrize("options", [{}, {"unit": "EUR/MWh"}])
def test_a_row_of_units_is_named(imported, units, options):
    with pytest.raises(InputError, match=r"line 2, column spot: .* is in a row of units; remove the row"):
        imported(hourly(1, 2).replace("price_per_kwh", f"spot\n{units}"), **options)
