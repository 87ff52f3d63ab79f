"""Open a download, recognise its publisher, and supply the zone and units that the publisher leaves unstated."""

import json
import re
from dataclasses import dataclass
from datetime import timedelta, timezone, tzinfo
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import pandas as pd

from pulseplan.data.files import read_text
from pulseplan.data.signals.documents import table_in_document
from pulseplan.data.tables import Table, read_table, table_from_frame, table_from_text
from pulseplan.data.tables.reading import PARQUET_SUFFIXES, UNREAD_WORKBOOK_SUFFIXES, WORKBOOK_SUFFIXES
from pulseplan.models.errors import InputError

# The headers and keys by which each publisher is recognised. SMARD (Germany), Energinet (Denmark), AEMO (Australia),
# EIA (the United States) and ENTSO-E (Europe) publish electricity data, and Open-Meteo publishes the weather.
_SMARD_TIMES = ("Datum von", "Datum", "Start date", "Date")
_ENERGINET_TIMES = ("HourUTC", "HourDK", "TimeUTC", "TimeDK")
# The table readers take these as `expected`, to tell the header from title rows. None of them is required.
_TIME_HEADERS = (*_SMARD_TIMES, *_ENERGINET_TIMES, "time", "timestamp", "datetime", "Datetime (UTC)", "MTU (CET/CEST)")
_OFFSET_HEADER = re.compile("utc[_ ]offset[_ ]seconds", re.I)
_EIA_FUELS = ("WND", "SUN", "WAT", "NG", "COL", "NUC")
_AEMO_FIGURES = ("RRP", "TOTALDEMAND", "REGIONID")
_OPEN_METEO_KEYS = ("hourly", "minutely_15", "daily")


@dataclass(frozen=True)
class Source:
    """A download's table, with what is known about it from its publisher's conventions."""

    table: Table
    zone: tzinfo | None = None  # of times whose header names none
    local_zone: tzinfo | None = None  # the market's clock, which fees follow
    units: tuple[tuple[str, str], ...] = ()  # a pattern for a header that gives no unit, and its unit
    end_headers: tuple[str, ...] = ()  # columns, in upper case, that give a period's end without saying so


def open_source(path: Path, table_name: str | None) -> Source:
    """Read a download in any supported format. `table_name` chooses a sheet of a workbook, or a list in JSON."""
    suffix = path.suffix.lower()
    if suffix in (*WORKBOOK_SUFFIXES, *UNREAD_WORKBOOK_SUFFIXES):
        return _recognise(read_table(path, expected=_TIME_HEADERS, sheet=table_name))
    if suffix in (".zip", ".xml"):
        raise InputError(f"{path}: {path.suffix} files are not read; unpack or download the CSV file")
    text = "" if suffix in PARQUET_SUFFIXES else read_text(path)
    if suffix in (".jsonl", ".ndjson"):
        text = "[" + ",\n".join(line for line in text.split("\n") if line.strip()) + "]"
    # Whatever its suffix, a text is JSON if it opens an object, or a list of objects, of lists or of nothing.
    if suffix == ".json" or re.match(r"\s*(\{|\[\s*[{\[\]])", text):
        return _from_json(text, str(path), table_name)
    if table_name is not None:
        raise InputError(f"{path}: --table is for a workbook or a JSON document; leave it out")
    if suffix in PARQUET_SUFFIXES:
        return _recognise(read_table(path))
    if _OFFSET_HEADER.search(text, endpos=2000):
        return _from_open_meteo_csv(text, str(path))
    return _recognise(table_from_text(_unwrapped(text), str(path), expected=_TIME_HEADERS))


def _unwrapped(text: str) -> str:
    """Undo the quoting of whole rows, which a spreadsheet set to semicolons adds when it saves ENTSO-E's download."""
    if not re.match(r'"[^"\n]*,""', text):
        return text
    rows = text.splitlines()
    if not all(re.fullmatch(r'("(?:[^"]++|"")*+")?', row) for row in rows):
        return text
    return "\n".join(row[1:-1].replace('""', '"') for row in rows)


def _recognise(table: Table) -> Source:
    """Add the conventions of Energinet, SMARD, AEMO or EIA, if the headers show that the table is theirs."""
    if any(name in table for name in _ENERGINET_TIMES):
        denmark = ZoneInfo("Europe/Copenhagen")
        units = tuple((rf"(spot|day_?ahead)_?price_?{code}", f"{code}/MWh") for code in ("DKK", "EUR"))
        return Source(table, zone=denmark, local_zone=denmark, units=units)
    if _is_smard(table):
        germany = ZoneInfo("Europe/Berlin")
        return Source(table, zone=germany, local_zone=germany)
    if "SETTLEMENTDATE" in table and any(name in table for name in _AEMO_FIGURES):
        market_time = timezone(timedelta(hours=10))  # in every region, all year
        return Source(table, zone=market_time, units=(("RRP", "AUD/MWh"),), end_headers=("SETTLEMENTDATE",))
    if "avg_CI" in table and any(fuel in table for fuel in _EIA_FUELS):
        return Source(table, units=(("avg_CI", "g/kWh"),))
    return Source(table)


def _is_smard(table: Table) -> bool:
    """Headers such as `Start date` are common, so a series must also be named as SMARD names them."""
    series = r"\]\s*(originalauflösung|berechnete auflösung|original resolution|calculated resolution)"
    german_zone = r"^(deutschland/luxemburg|germany/luxembourg|de/at/lu|germany/austria/luxembourg)\s*\["
    named = any(re.search(f"{series}|{german_zone}", " ".join(header.casefold().split())) for header in table.columns)
    return named and any(name in table for name in _SMARD_TIMES)


def _from_json(text: str, source: str, key: str | None) -> Source:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source}: not valid JSON ({error}); download it again") from None
    places = document if isinstance(document, list) else [document]
    if places and _is_open_meteo(places[0]):
        if len(places) > 1:
            raise InputError(f"{source}: holds the weather of {len(places)} places; download one place a file")
        return _from_open_meteo(places[0], source, key)
    try:
        return _recognise(table_in_document(document, source, key))
    except RecursionError:
        raise InputError(f"{source}: the JSON is nested too deeply; download the series as CSV") from None


def _is_open_meteo(place: object) -> bool:
    if not isinstance(place, dict) or "latitude" not in place or "time" in place:
        return False
    return "utc_offset_seconds" in place or any(f"{key}_units" in place for key in _OPEN_METEO_KEYS)


def _from_open_meteo(document: dict[str, Any], source: str, key: str | None) -> Source:
    key = key or next((key for key in _OPEN_METEO_KEYS if key in document), "hourly")
    arrays, units = document.get(key), document.get(f"{key}_units")
    if not isinstance(arrays, dict) or not all(isinstance(array, list) for array in arrays.values()):
        raise InputError(f"{source}: key {key} holds no arrays; download it with hourly=temperature_2m")
    if len({len(array) for array in arrays.values()}) > 1:
        raise InputError(f"{source}: the arrays under {key} differ in length; download the file again")
    units = units if isinstance(units, dict) else {}
    headers = {name: f"{name} ({unit})" for name, unit in units.items() if unit and name != "time"}
    table = table_from_frame(pd.DataFrame(arrays).rename(columns=headers), source)
    return Source(table, zone=_fixed_zone(document.get("utc_offset_seconds"), source))


def _from_open_meteo_csv(text: str, source: str) -> Source:
    """Read Open-Meteo's CSV: a table for the place, then one for each resolution, with empty rows between them."""
    text = re.sub(r"\r\n?", "\n", text)
    blocks = re.split(r"\n(?:[,;\t\" ]*\n)+", text)
    place = next(filter(_OFFSET_HEADER.search, blocks))
    # Of the tables after the place's, take the longest.
    series = max(blocks[blocks.index(place) + 1 :], key=len, default="")
    if not series.strip():
        return _recognise(table_from_text(text, source, expected=_TIME_HEADERS))

    def table_of(block: str, *expected: str) -> Table:
        lines_above = "\n" * text.count("\n", 0, text.index(block))  # so that messages give the file's line
        return table_from_text(lines_above + block, source, expected=expected)

    offsets_s = table_of(place, "utc_offset_seconds").whole_numbers("utc_offset_seconds")
    if len(offsets_s) != 1:
        raise InputError(f"{source}: holds the weather of {len(offsets_s)} places; download one place a file")
    return Source(table_of(series, "time"), zone=_fixed_zone(int(offsets_s[0]), source))


def _fixed_zone(offset_s: object, source: str) -> tzinfo | None:
    """Return Open-Meteo's UTC offset as a zone. The file names a zone too, but its times keep one offset all year."""
    if offset_s is None:
        return None
    if not isinstance(offset_s, int | float) or not abs(offset_s) < 86_400:
        raise InputError(f"{source}: utc_offset_seconds is {offset_s!r}; it must be a number of seconds, such as 3600")
    return timezone(timedelta(seconds=offset_s))
