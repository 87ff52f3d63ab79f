"""Times over several columns, times that end a period, and the order of day and month."""

import pandas as pd
import pytest

from pulseplan.models.errors import InputError, PulseplanWarning


def by_time(instants):
    """The rows' positions as prices, by the start of their periods."""
    return {f"{instant:%Y-%m-%d %H:%M}": row for row, instant in enumerate(instants.tz_convert("UTC"))}


def table(headers, cells):
    return f"{headers},price_per_kwh\n" + "".join(f"{cell},{row}\n" for row, cell in enumerate(cells))


def whole_days(first, zone, step="h"):
    end = pd.Timestamp(first) + pd.Timedelta(days=3)
    return pd.date_range(first, end, freq=step, tz=zone, inclusive="left")


@pytest.mark.parametrize(
    ("headers", "spelling", "options"),
    [
        ("Year,Month,Day,Hour", "%Y,%m,%d,%H", {"timezone": "UTC"}),
        ("DY,MO,YEAR,HR", "%d,%b,%Y,%H", {"timezone": "UTC"}),
        ("year,month,day,hour,minute", "%Y,%m,%d,%H,%M", {"timezone": "UTC"}),
        ("Jahr,Monat,Tag,Uhrzeit (UTC)", "%Y,%m,%d,%H:%M", {}),
        ("Date,Time,Time zone", "%Y-%m-%d,%H:%M,UTC", {}),
        ("Date,Hour", "%Y-%m-%d 00:00:00,%H", {"timezone": "UTC"}),
        ("Date,Hours", "%Y%m%d,%H - 99", {"timezone": "UTC"}),
        ("period", "%Y-%m-%dT%H", {"timezone": "UTC"}),
        ("Date,Start hour", "%Y-%m-%d,%H", {"timezone": "UTC"}),
        ("date", "%Y%m%d%H", {"timezone": "UTC"}),
        ("date", "%Y%m%d%H%M", {"timezone": "UTC"}),
        ("vuosi,kk,pv,klo", "%Y,%m,%d,%H:%M", {"timezone": "UTC", "time_column": "vuosi,kk,pv,klo"}),
        ("dia,n", "%d/%m/%Y,%H", {"timezone": "UTC", "time_column": "dia,n", "day_first": True}),
    ],
)
def test_a_time_over_several_columns(imported, headers, spelling, options):
    starts = whole_days("2025-02-03", "UTC")
    assert imported(table(headers, starts.strftime(spelling)), **options) == by_time(starts)


def test_parts_of_the_time_are_not_taken_for_figures(imported):
    text = "Year,Month,Day,Hour,T2M\n2025,2,3,0,4.5\n2025,2,3,1,5.5\n"
    assert list(imported(text, "supply_c", unit="C", timezone="UTC").values()) == [4.5, 5.5]


@pytest.mark.parametrize(("headers", "cells"), [("Date,Time (UTC)", ""), ("Date,Time,timezone", ",UTC")])
def test_a_zone_beside_the_date_wins_over_the_option(imported, headers, cells):
    with pytest.warns(PulseplanWarning, match="--timezone Asia/Tokyo is not used"):
        prices = imported(table(headers, [f"2025-02-03,10:00{cells}"]), timezone="Asia/Tokyo")
    assert prices == {"2025-02-03 10:00": 0}


def test_periods_of_the_day_without_spaces(imported):
    cells = [f"2025-02-03,0{hour}:00-0{hour + 1}:00" for hour in range(3)]
    assert list(imported(table("Date,Period", cells), timezone="UTC")) == [f"2025-02-03 0{h}:00" for h in range(3)]


def old_clock(starts):
    return [f"{start:%Y-%m-%d},{start.hour + 1:02}:00" for start in starts]


def old_clock_numbers(starts):
    return [f"{start:%Y-%m-%d},{start.hour + 1}" for start in starts]


def closing_midnight(starts):
    return [cell.replace(",24:", ",00:") for cell in old_clock(starts)]


def new_clock(starts):
    return (starts + pd.Timedelta(hours=1)).strftime("%Y-%m-%d,%H:%M")


def running_numbers(starts):
    numbers = pd.Series(starts.date).groupby(starts.date).cumcount() + 1
    return [f"{start:%Y-%m-%d},{number}" for start, number in zip(starts, numbers, strict=True)]


@pytest.mark.parametrize("label", [old_clock, old_clock_numbers, new_clock, running_numbers])
@pytest.mark.parametrize(
    ("first", "zone"),
    [("2025-03-08", "America/Chicago"), ("2025-11-01", "America/Chicago"), ("2025-10-25", "Europe/Madrid")],
)
def test_hours_by_their_ends_across_a_change_of_the_clocks(imported, label, first, zone):
    starts = whole_days(first, zone)
    with pytest.warns(PulseplanWarning, match="'HourEnding' gives the end of each period"):
        assert imported(table("Date,HourEnding", label(starts)), timezone=zone) == by_time(starts)


@pytest.mark.parametrize(
    ("headers", "label"), [("Date,Hour", old_clock_numbers), ("Date,Time", old_clock), ("Date,Time", closing_midnight)]
)
def test_days_that_run_to_24_are_given_by_ends(imported, headers, label):
    starts = whole_days("2025-02-03", "UTC")
    with pytest.warns(PulseplanWarning, match="60 minutes earlier"):
        assert imported(table(headers, label(starts)), timezone="UTC") == by_time(starts)


def test_midnight_stays_the_start_of_its_day_in_rows_that_run_backwards(imported):
    starts = whole_days("2025-02-03", "UTC")[::-1]
    assert imported(table("Date,Time", starts.strftime("%Y-%m-%d,%H:%M")), timezone="UTC") == by_time(starts)


def test_numbered_half_hours(imported):
    starts = whole_days("2025-10-25", "Europe/London", "30min")
    with pytest.warns(PulseplanWarning, match="30 minutes"):
        prices = imported(table("SettlementDate,SettlementPeriod", running_numbers(starts)), timezone="Europe/London")
    assert prices == by_time(starts)


def test_numbered_quarters_of_numbered_hours(imported):
    starts = whole_days("2025-11-01", "America/Chicago", "15min")
    cells = [f"{start:%Y-%m-%d},{start.hour + 1},{start.minute // 15 + 1}" for start in starts]
    text = table("DeliveryDate,DeliveryHour,DeliveryInterval", cells)
    assert imported(text, timezone="America/Chicago", period_end=True) == by_time(starts)


@pytest.mark.parametrize(("period_end", "first"), [(True, "04:00"), (False, "05:00")])
def test_hours_that_may_start_or_end_need_the_option(imported, period_end, first):
    text = table("Date,Hour", ["2025-02-03,5", "2025-02-03,6"])
    with pytest.raises(InputError, match="--period-start or --period-end"):
        imported(text, timezone="UTC")
    assert next(iter(imported(text, timezone="UTC", period_end=period_end))) == f"2025-02-03 {first}"


def test_each_period_has_its_own_length(imported):
    ends = ["00:30", "01:00", "01:30", "01:35", "01:40", "01:45"]
    prices = imported(table("time", [f"2025-02-03T{end}Z" for end in ends]), period_end=True)
    assert [time[-5:] for time in prices] == ["00:00", *ends[:-1]]


def test_a_period_does_not_reach_back_over_missing_rows(imported):
    with pytest.warns(PulseplanWarning, match="rows are missing"):
        prices = imported(table("time", [f"2025-02-03T0{hour}:00Z" for hour in (1, 2, 3, 7, 8)]), period_end=True)
    assert [int(time[-5:-3]) for time in prices] == [0, 1, 2, 6, 7]


def test_whole_days_that_end_at_midnight_are_queried(imported):
    starts = whole_days("2025-02-03", "UTC", "30min")
    text = table("time", (starts + pd.Timedelta(minutes=30)).strftime("%Y-%m-%dT%H:%MZ"))
    with pytest.warns(PulseplanWarning, match="from 00:30 to midnight.*--period-end"):
        unmoved = imported(text)
    assert imported(text, period_end=False) == unmoved
    assert imported(text, period_end=True) == by_time(starts)


def test_aemo_gives_ends_in_market_time(imported):
    text = "REGION,SETTLEMENTDATE,RRP\nVIC1,2025/02/03 12:05:00,80\nVIC1,2025/02/03 12:10:00,-20\n"
    with pytest.warns(PulseplanWarning, match="5 minutes earlier"):
        assert imported(text) == {"2025-02-03 02:00": 0.08, "2025-02-03 02:05": -0.02}


@pytest.mark.parametrize(("day_first", "date"), [(True, "2025-02-03"), (False, "2025-03-02")])
def test_the_option_settles_day_and_month(imported, day_first, date):
    text = table("time", ["03/02/2025 10:00"])
    with pytest.raises(InputError, match="--day-first or --month-first"):
        imported(text, timezone="UTC")
    assert imported(text, timezone="UTC", day_first=day_first) == {f"{date} 10:00": 0}


@pytest.mark.parametrize("name", [None, "price"])
def test_a_saved_pandas_series(imported, name):
    starts = whole_days("2025-02-03", "Europe/Oslo")
    assert imported(pd.Series(range(len(starts)), starts, name=name).to_csv(), unit="NOK/kWh") == by_time(starts)


@pytest.mark.parametrize(
    ("headers", "cells", "options", "message"),
    [
        ("time", ["13/02/2025 10:00"], {"day_first": False}, "line 2.*cannot have the month first"),
        ("start", ["2025-02-03 10:00", "2025-02-03 11:00"], {"period_end": True}, "gives the start"),
        ("time", ["2025-02-03 10:00 - 2025-02-03 11:00"], {"period_end": True}, "gives the start"),
        ("period_end", ["2025-02-03 10:00"], {}, "nothing tells when that began"),
        ("Date,Hour", ["2025-02-03,24", "2025-02-03,25"], {}, "line 3.*past the end of its day"),
        ("Date,Hour", ["2025-02-03,0", "2025-02-03,noon"], {}, "line 3, column Hour"),
        ("Date,Period", ["2025-02-03,1", "2025-02-03,2"], {}, "how long a period is"),
        ("Year,Month,Day", ["25,2,3"], {}, "no four-digit year"),
        ("Date,n", [f"2025-02-0{day},{n}" for day in "34" for n in "ab"], {}, "if it gives the time of day"),
        ("Date,n", ["2025-02-03,1", "2025-02-03,2"], {}, "list both in --time-column"),
        (
            "time",
            ["2025-02-03T08:00Z", "2025-02-03T09:00Z", "2025-02-03T10:00+02:00"],
            {},
            "line 4.*'2' differs from '0' on line 2, which is for the same time, 2025-02-03T08:00:00Z",
        ),
    ],
)
def test_a_refusal_names_its_cause(imported, headers, cells, options, message):
    with pytest.raises(InputError, match=message):
        imported(table(headers, cells), timezone="UTC", **options)
