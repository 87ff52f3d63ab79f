"""Each publisher's layout, with made-up figures."""

import json

import pytest

from pulseplan.models.errors import InputError, PulseplanWarning

SMARD_GERMAN = """\ufeffDatum von;Datum bis;Deutschland/Luxemburg [€/MWh] Originalauflösungen;\
Dänemark 1 [€/MWh] Originalauflösungen;Dänemark 2 [€/MWh] Originalauflösungen;DE/AT/LU [€/MWh] Originalauflösungen
29.10.2023 01:00;29.10.2023 02:00;-5,50;1,00;2,00;-
29.10.2023 02:00;29.10.2023 03:00;20,00;1,00;2,00;-
29.10.2023 02:00;29.10.2023 03:00;30,00;1,00;2,00;-
29.10.2023 03:00;29.10.2023 04:00;1.200,40;1,00;2,00;-
"""
SMARD_ENGLISH = """Start date;End date;Germany/Luxembourg [€/MWh] Original resolutions
Oct 29, 2023 1:00 AM;Oct 29, 2023 2:00 AM;-5.50
Oct 29, 2023 2:00 AM;Oct 29, 2023 3:00 AM;20.00
Oct 29, 2023 2:00 AM;Oct 29, 2023 3:00 AM;30.00
Oct 29, 2023 3:00 AM;Oct 29, 2023 4:00 AM;1,200.40
"""
SMARD_OLD_GERMAN = """Datum;Anfang;Ende;Deutschland/Luxemburg[€/MWh]
29.10.2023;01:00;02:00;-5,5
29.10.2023;02:00;03:00;20
29.10.2023;02:00;03:00;30
29.10.2023;03:00;04:00;1.200,4
"""
SMARD_OLD_ENGLISH = """Date;Time of day;Germany/Luxembourg[€/MWh]
Oct 29, 2023;1:00 AM;-5.5
Oct 29, 2023;2:00 AM;20
Oct 29, 2023;2:00 AM;30
Oct 29, 2023;3:00 AM;1,200.4
"""
ENTSOE_HEADER = '"MTU (CET/CEST)","Day-ahead Price [EUR/MWh]","Currency","BZN|NL"\n'
ENTSOE = f"""{ENTSOE_HEADER}"29.10.2023 01:00 - 29.10.2023 02:00","-5.50","EUR"
"29.10.2023 02:00 - 29.10.2023 03:00","20.00","EUR"
"29.10.2023 02:00 - 29.10.2023 03:00","30.00","EUR"
"29.10.2023 03:00 - 29.10.2023 04:00","1200.40","EUR"
"""
ENTSOE_SAVED_AGAIN = "".join('"' + row.replace('"', "", 2).replace('"', '""') + '"\r\n' for row in ENTSOE.splitlines())
ENTSOE_NEW_HEADER = (
    "MTU (CET/CEST),Area,Sequence,Day-ahead Price (EUR/MWh),Intraday Period (CET/CEST),Intraday Price (EUR/MWh)\n"
)
ENTSOE_NEW = f"""{ENTSOE_NEW_HEADER}29/10/2023 01:00:00 - 29/10/2023 02:00:00 (CEST),BZN|NL,Without Sequence,-5.50,,
29/10/2023 02:00:00 (CEST) - 29/10/2023 02:00:00 (CET),BZN|NL,Without Sequence,20.00,,
29/10/2023 02:00:00 (CET) - 29/10/2023 03:00:00,BZN|NL,Without Sequence,30.00,,
29/10/2023 03:00:00 - 29/10/2023 04:00:00,BZN|NL,Without Sequence,1200.40,,
"""
ENERGINET = """HourUTC;HourDK;PriceArea;SpotPriceDKK;SpotPriceEUR
2023-10-29 02:00;2023-10-29 03:00;DK1;9000,000000;1200,400000
2023-10-29 01:00;2023-10-29 02:00;DK1;225,000000;30,000000
2023-10-29 00:00;2023-10-29 02:00;DK1;150,000000;20,000000
2023-10-28 23:00;2023-10-29 01:00;DK1;-41,000000;-5,500000
"""
ENERGINET_LOCAL = "".join(line.partition(";")[2] for line in ENERGINET.splitlines(keepends=True))
ENERGINET_QUARTERS = ENERGINET.replace("Hour", "Time").replace("SpotPrice", "DayAheadPrice")
AUTUMN = {"2023-10-28 23:00": -0.0055, "2023-10-29 00:00": 0.02, "2023-10-29 01:00": 0.03, "2023-10-29 02:00": 1.2004}

ELECTRICITY_MAPS = """Datetime (UTC),Country,Zone name,Zone id,Carbon intensity gCO₂eq/kWh (direct),\
Carbon intensity gCO₂eq/kWh (Life cycle),Carbon-free energy percentage (CFE%),Data source,Data estimated
2023-07-01 00:00:00,Spain,Spain,ES,101.5,140.25,70.1,grid,false
2023-07-01 01:00:00,Spain,Spain,ES,99,133,71.9,grid,true
"""
WEATHER = {
    "latitude": 48.1,
    "utc_offset_seconds": 7200,
    "timezone": "Europe/Berlin",
    "hourly_units": {"time": "iso8601", "temperature_2m": "°F", "relative_humidity_2m": "%"},
    "hourly": {
        "time": ["2023-03-26T01:00", "2023-03-26T02:00"],
        "temperature_2m": [50, 59.0],
        "relative_humidity_2m": [80, 70],
    },
}
WEATHER_C = {"2023-03-25 23:00": 10, "2023-03-26 00:00": 15}


@pytest.mark.parametrize(
    ("text", "column"),
    [
        pytest.param(SMARD_GERMAN, "deutschland", id="smard german"),
        pytest.param(SMARD_ENGLISH, None, id="smard english"),
        pytest.param(SMARD_OLD_GERMAN, None, id="smard old german"),
        pytest.param(SMARD_OLD_ENGLISH, None, id="smard old english"),
        pytest.param(ENTSOE, None, id="entso-e"),
        pytest.param(ENTSOE.replace("CET/CEST", "CET"), None, id="entso-e old"),
        pytest.param(ENTSOE_SAVED_AGAIN, None, id="entso-e with each row in one cell"),
        pytest.param(ENTSOE_NEW, None, id="entso-e new"),
        pytest.param(ENERGINET, "EUR", id="energinet"),
        pytest.param(ENERGINET_LOCAL, "EUR", id="energinet local, newest first"),
        pytest.param(ENERGINET_QUARTERS, "EUR", id="energinet day-ahead"),
    ],
)
def test_prices_across_the_repeated_autumn_hour(imported, text, column):
    assert imported(text, column=column) == AUTUMN


def test_several_price_columns_are_listed(imported):
    with pytest.raises(InputError, match=r"--column.*Deutschland.*Dänemark 1.*Dänemark 2"):
        imported(SMARD_GERMAN)
    with pytest.raises(InputError, match=r"--column.*'SpotPriceDKK', 'SpotPriceEUR'"):
        imported(ENERGINET)


def test_part_of_a_name_must_fit_one_column(imported):
    assert set(imported(SMARD_GERMAN, column="danemark 2").values()) == {0.002}
    with pytest.raises(InputError, match=r"fits several.*Dänemark 1.*Dänemark 2"):
        imported(SMARD_GERMAN, column="Dänemark")
    with pytest.raises(InputError, match=r"fits nothing.*Deutschland"):
        imported(SMARD_GERMAN, column="Polen")
    with pytest.raises(InputError, match="has no published value"):
        imported(SMARD_GERMAN, column="DE/AT/LU")


def test_the_layouts_zone_wins_over_the_option(imported):
    assert imported(ENTSOE, timezone="Europe/Amsterdam") == AUTUMN
    with pytest.warns(PulseplanWarning, match="--timezone UTC is not used"):
        assert imported(SMARD_ENGLISH, timezone="UTC") == AUTUMN


def test_smards_time_headers_alone_do_not_fix_the_zone(imported):
    with pytest.raises(InputError, match="--timezone"):
        imported("Start date,End date,Price [€/MWh]\n2023-01-01 00:00,2023-01-01 01:00,5\n")


@pytest.mark.parametrize(("unit", "column"), [("EUR/kWh", "EUR"), ("EUR/MWh", "DKK")])
def test_a_unit_that_contradicts_the_file_is_refused(imported, unit, column):
    with pytest.raises(InputError, match="--unit describes the file"):
        imported(ENERGINET, column=column, unit=unit)


def test_entsoe_skipped_spring_hour_is_no_gap(imported):
    rows = """"26.03.2023 01:00 - 26.03.2023 02:00","10.00","EUR"
"26.03.2023 02:00 - 26.03.2023 03:00","",""
"26.03.2023 03:00 - 26.03.2023 04:00","30.00","EUR"
"""
    assert imported(ENTSOE_HEADER + rows) == {"2023-03-26 00:00": 0.01, "2023-03-26 01:00": 0.03}
    with pytest.raises(InputError, match=r"line 3.*does not exist"):
        imported(ENTSOE_HEADER + rows.replace('"",""', '"20.00","EUR"'))


def test_entsoe_unpublished_first_autumn_hour_leaves_the_second_in_place(imported):
    with pytest.warns(PulseplanWarning, match="no value in 1 row, first at 2023-10-29T00:00:00Z"):
        prices = imported(ENTSOE.replace('"20.00","EUR"', '"-",""'))
    assert prices == {time: price for time, price in AUTUMN.items() if price != 0.02}


@pytest.mark.parametrize(("zone", "time"), [("UTC", "05:00"), ("EET/EEST", "03:00"), ("WET/WEST", "05:00")])
def test_entsoe_puts_the_day_first_and_names_its_zone(imported, zone, time):
    text = f"MTU ({zone}),Day-ahead Price (EUR/MWh)\n01/02/2025 05:00:00 - 01/02/2025 05:15:00,40.00\n"
    assert imported(text) == {f"2025-02-01 {time}": 0.04}


def test_entsoe_sequences_are_not_mixed(imported):
    text = ENTSOE_NEW_HEADER + "".join(
        f"01/02/2025 0{hour}:00:00 - 01/02/2025 0{hour + 1}:00:00,BZN|AT,Sequence Sequence {number},{number}0.00,,\n"
        for hour in (5, 6)
        for number in (1, 2)
    )
    with pytest.raises(InputError, match="--where 'Sequence=Sequence Sequence 1'"):
        imported(text)
    assert imported(text, where={"sequence": "2"}) == {"2025-02-01 04:00": 0.02, "2025-02-01 05:00": 0.02}


@pytest.mark.parametrize("hour", ["02:00;2023-10-29 03:00", "03:00;2023-10-29 04:00"])
def test_energinet_areas_are_not_mixed_even_if_their_hours_differ(imported, hour):
    text = f"{ENERGINET}2023-10-29 {hour};DK2;7,500000;1,000000\n"
    with pytest.raises(InputError, match=r"'DK1', 'DK2'.*--where 'PriceArea=DK1'"):
        imported(text, column="EUR")
    assert imported(text, column="EUR", where={"PriceArea": "dk1"}) == AUTUMN
    with pytest.raises(InputError, match=r"'SE4' fits nothing; choose one of 'DK1', 'DK2'"):
        imported(text, column="EUR", where={"PriceArea": "SE4"})


def test_energinet_records_in_json(imported):
    record = {"HourUTC": "2023-05-01T10:00:00", "HourDK": "2023-05-01T12:00:00", "SpotPriceEUR": 81.125}
    assert imported(json.dumps({"total": 1, "records": [record]})) == {"2023-05-01 10:00": 0.081125}


def test_electricity_maps_has_two_intensities(imported):
    with pytest.raises(InputError, match=r"--column.*\(direct\)', '[^']*\(Life cycle\)'$"):
        imported(ELECTRICITY_MAPS, "carbon_g_per_kwh")
    grams = imported(ELECTRICITY_MAPS, "carbon_g_per_kwh", column="life cycle")
    assert grams == {"2023-07-01 00:00": 140.25, "2023-07-01 01:00": 133}


def test_eia_fuel_mix_gives_its_intensity(imported):
    text = "timestamp,WND,SUN,COL,avg_CI\n2021-06-01 04:00:00+00:00,10,0,90,812.5\n"
    assert imported(text, "carbon_g_per_kwh") == {"2021-06-01 04:00": 812.5}


def test_open_meteo_keeps_one_offset_all_year(imported):
    assert imported(json.dumps(WEATHER), "supply_c", offset=0) == WEATHER_C


def test_open_meteo_unix_times_are_not_shifted(imported):
    weather = WEATHER | {"hourly": WEATHER["hourly"] | {"time": [1679785200, 1679788800]}}
    assert imported(json.dumps(weather), "supply_c", offset=0) == WEATHER_C


@pytest.mark.parametrize(("title", "line_end"), [("", "\n"), ("Munich\n\n", "\r\n"), ("", "\r")])
def test_open_meteo_csv(imported, title, line_end):
    text = """latitude,longitude,elevation,utc_offset_seconds,timezone,timezone_abbreviation
48.1,11.6,520.0,7200,Europe/Berlin,GMT+2

time,temperature_2m (°C),rain (mm)
2023-03-26T01:00,10.0,0.00
2023-03-26T02:00,15.0,0.10
"""
    assert imported((title + text).replace("\n", line_end), "supply_c", offset=0) == WEATHER_C


def test_outdoor_air_becomes_supply_air(imported):
    weather = json.dumps(WEATHER)
    assert list(imported(weather, "supply_c", offset=3, floor=14, ceiling=17).values()) == [14, 17]
    assert list(imported(weather, "supply_c", offset=3).values()) == [13, 18]
    with pytest.warns(PulseplanWarning, match="outdoor air is taken as the supply air"):
        assert imported(weather, "supply_c") == WEATHER_C


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(WEATHER)[:-20], "not valid JSON"),
        (json.dumps([WEATHER, WEATHER]), "2 places"),
        (json.dumps({"error": True}), "found no list of records"),
        (json.dumps(WEATHER | {"hourly": None}), "holds no arrays"),
        (json.dumps(WEATHER | {"hourly": WEATHER["hourly"] | {"rain": [0]}}), "differ in length"),
        (json.dumps(WEATHER | {"utc_offset_seconds": "two hours"}), "utc_offset_seconds"),
        (json.dumps(WEATHER | {"utc_offset_seconds": None}), "--timezone"),
    ],
)
def test_damaged_weather_is_refused(imported, text, message):
    with pytest.raises(InputError, match=message):
        imported(text, "supply_c")
