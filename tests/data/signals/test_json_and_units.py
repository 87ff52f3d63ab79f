"""JSON in its usual shapes, and units that a file states outside a header."""

import json

import pandas as pd
import pytest

from pulseplan.models.errors import InputError, PulseplanWarning

TIMES = ["2025-02-03T10:00:00Z", "2025-02-03T11:00:00Z"]
UNIX = [1738576800, 1738580400]
PRICES = {"2025-02-03 10:00": 0.08, "2025-02-03 11:00": 0.06}
SERIES = pd.Series([80, 60], pd.to_datetime(TIMES), name="price")


def records(**cells):
    return [{"at": time, "price": price} | cells for time, price in zip(TIMES, (80, 60), strict=True)]


@pytest.mark.parametrize(
    "document",
    [
        {"count": 2, "rates": records(), "links": [{"rel": "next"}]},
        {"response": {"body": {"items": records()}}},
        {"latitude": 48.1, "hours": records()},
        {"data": records(), "outlook": records(price=1)},
        {"data": [{"area": "north", "total": 140, "points": records()}]},
        {"days": [{"name": "Mon", "hours": records()[:1]}, {"name": "Tue", "hours": records()[1:]}]},
        [
            {"span": {"from": each["at"]}, "cost": {"net": each["price"], "band": "low"}, "tags": []}
            for each in records()
        ],
        {"rates": [*records(mix=[{"fuel": "gas", "share": 3}, {"fuel": "wind", "share": 9}]), None]},
        {"unix_seconds": UNIX, "price": [80, 60], "deprecated": False},
        {"series": [[1000 * UNIX[0], 80], [1000 * UNIX[1], 60]]},
        {"fields": [{"name": "when"}, {"name": "price"}], "data": [[TIMES[0], 80], [TIMES[1], 60]]},
        {"result": dict(zip(TIMES, (80, 60), strict=True))},
        *(json.loads(SERIES.to_json(orient=orient, date_format="iso")) for orient in ("index", "split", "table")),
        *(json.loads(SERIES.to_frame().to_json(orient=orient, date_format="iso")) for orient in ("columns", "split")),
        json.loads(SERIES.reset_index().to_json(date_format="iso")),
    ],
)
def test_shapes_of_json(imported, document):
    assert imported(json.dumps(document), unit="EUR/MWh") == PRICES


def test_several_lists_are_not_guessed_among(imported):
    text = json.dumps({"prices": {"today": records(price=1), "tomorrow": records()}})
    with pytest.raises(InputError, match=r"--table: 'prices\.today', 'prices\.tomorrow'"):
        imported(text, unit="EUR/MWh")
    assert imported(text, unit="EUR/MWh", table="tomorrow") == PRICES


def test_daily_totals_are_not_taken_for_the_hours_within_them(imported):
    hours = [{"hour": 10, "price": 80}, {"hour": 11, "price": 60}]
    text = json.dumps({"data": [{"date": "2025-02-03", "mean": 70, "hours": hours}]})
    with pytest.raises(InputError, match=r"--table: 'data', 'data\.hours'"):
        imported(text, unit="EUR/MWh")
    assert imported(text, unit="EUR/MWh", table="hours", timezone="UTC", period_end=False) == PRICES


def test_another_array_is_not_taken_for_one_that_is_cut_short(imported):
    with pytest.raises(InputError, match="equally long arrays"):
        imported(json.dumps({"time": TIMES, "price": [80], "load": [5, 6]}), unit="EUR/MWh")


def test_a_record_on_each_line(imported):
    assert imported("".join(f"{json.dumps(each)}\n" for each in records()), name="a.jsonl", unit="EUR/MWh") == PRICES


def test_lists_of_several_areas_are_not_mixed(imported):
    text = json.dumps([{"market": "a", "points": records(price=1)}, {"market": "b", "points": records()}])
    with pytest.raises(InputError, match="--where 'market=a'"):
        imported(text, unit="EUR/MWh")
    assert imported(text, unit="EUR/MWh", where={"market": "b"}) == PRICES


def test_a_nested_value_is_chosen_by_its_own_name(imported):
    text = json.dumps([{"at": each["at"], "price": {"net": each["price"], "gross": 99}} for each in records()])
    with pytest.raises(InputError, match=r"--column.*'price\.net', 'price\.gross'"):
        imported(text, unit="EUR/MWh")
    assert imported(text, unit="EUR/MWh", column="net") == PRICES


def test_a_zone_beside_the_records(imported):
    local = [{"at": "2025-02-03 19:00", "price": 80}, {"at": "2025-02-03 20:00", "price": 60}]
    assert imported(json.dumps({"meta": {"timezone": "Asia/Tokyo"}, "rows": local}), unit="EUR/MWh") == PRICES


def csv(header, extra="", cell=""):
    return f"time,{header}{extra}\n{TIMES[0]},80{cell}\n{TIMES[1]},60{cell}\n"


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"unit": "EUR / MWh", "data": records()}),
        json.dumps({"data": records(), "metadata": {"units": "eur_per_mwh"}}),
        json.dumps({"units": {"price": "EUR/MWh", "load": "MW"}, "data": records(load=5)}),
        json.dumps({"tariffUnit": "EUR/MWh", "data": records()}),
        json.dumps(records(unit="Eur/MWh")),
        csv("price", ",Unit", ",EUR/MWh"),
        csv("price", ",price_unit,volume,volume_unit", ",EUR/MWh,5,MW"),
        "Day-ahead prices in EUR/MWh\n\n" + csv("price"),
    ],
)
def test_a_unit_that_the_file_states_is_read_and_cannot_be_overruled(imported, text):
    assert imported(text) == imported(text, unit="EUR/MWh") == PRICES
    for unit in ("ct/kWh", "USD/MWh"):
        with pytest.raises(InputError, match=f"is not in {unit}, according to"):
            imported(text, unit=unit)


@pytest.mark.parametrize(
    ("text", "signal", "wrong", "right"),
    [
        (csv("Price (EUR)"), "price_per_kwh", "USD/MWh", "EUR/MWh"),
        (csv("Price (EUR)"), "price_per_kwh", "ct/kWh", "EUR/kWh"),
        (csv("price_cents"), "price_per_kwh", "EUR/kWh", "ct/kWh"),
        (csv("spot_mwh"), "price_per_kwh", "EUR/kWh", "EUR/MWh"),
        (csv("price", ",currency", ",SEK"), "price_per_kwh", "EUR/MWh", "öre/kWh"),
        (csv("price", ",unit", ",MWh"), "price_per_kwh", "EUR/kWh", "EUR/MWh"),
        (csv("co2_lbs"), "carbon_g_per_kwh", "g/kWh", "lb/MWh"),
    ],
)
def test_part_of_a_unit_is_held_against_the_option_too(imported, text, signal, wrong, right):
    with pytest.raises(InputError, match="--unit describes the file"):
        imported(text, signal, unit=wrong)
    assert len(imported(text, signal, unit=right)) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (csv("CO2 (g/kWh)"), "has a unit for carbon_g_per_kwh"),
        (csv("Load [MW]"), "has a unit for power_cap_w"),
        (csv("value", ",units", ",percentile"), "holds percentages or percentiles"),
        (csv("price_per_kwh", ",unit", ",ct/kWh"), "names another unit than unit = 'ct/kWh'"),
        (csv("price", ",unit", ",EUR/MWh").replace("60,EUR/MWh", "6,ct/kWh"), "column unit mixes"),
    ],
)
def test_figures_of_another_kind_are_refused_whatever_the_option(imported, text, message):
    with pytest.raises(InputError, match=message):
        imported(text, unit="EUR/MWh")


def test_a_stated_unit_that_is_not_understood_is_shown(imported):
    with pytest.warns(PulseplanWarning, match="though the file has unit = 'Euro je Megawattstunde'"):
        assert imported(csv("price", ",unit", ",Euro je Megawattstunde"), unit="EUR/MWh") == PRICES


def test_only_columns_with_a_unit_show_the_decimal_mark(imported):
    text = f"time;North [EUR/MWh];version\n{TIMES[0]};1.200;2.1\n"
    with pytest.raises(InputError, match="a decimal mark or a thousands mark"):
        imported(text, column="North")
    with_south = text.replace("version", "South [EUR/MWh]").replace("2.1", "80,5")
    assert imported(with_south, column="North") == {"2025-02-03 10:00": 1.2}


@pytest.mark.parametrize(
    ("header", "stated", "signal", "value", "wrong"),
    [
        ("UoM", "MW", "power_cap_w", 8e7, "kW"),
        ("unit", "Kilowatts", "power_cap_w", 8e4, "W"),
        ("value-units", "dollars per megawatthour", "price_per_kwh", 0.08, "USD/kWh"),
        ("unit", "Euros per kilowatt-hour", "price_per_kwh", 80, "EUR/MWh"),
        ("unit", "kilograms per megawatt hour", "carbon_g_per_kwh", 80, "kg/kWh"),
    ],
)
def test_a_unit_counts_however_it_is_spelled(imported, header, stated, signal, value, wrong):
    text = f"time,value,{header}\n2024-05-01T00:00Z,80,{stated}\n"
    assert imported(text, signal) == {"2024-05-01 00:00": value}
    with pytest.raises(InputError, match=f"is not in {wrong}"):
        imported(text, signal, unit=wrong)
