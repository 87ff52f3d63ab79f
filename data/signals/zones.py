"""Find the time zone that a download states in a header or a column, or that --timezone names."""

import re
from collections.abc import Iterable
from datetime import timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from pulseplan.data.signals.selecting import distinct
from pulseplan.data.tables import Table
from pulseplan.data.tables.zones import zone_named

ZONE_HEADER = re.compile(r"time[ _]?zone|tz|zeitzone", re.I)

# Matches UTC, GMT+1, utc-03:30, or a bare +02:00 at the start. The groups are the sign, the hours and the minutes.
_UTC_OFFSET = re.compile(r"(?:UTC|GMT|(?<![a-z])(?i:utc|gmt)|^(?=[+-]))(?: ?([+-])([01]?\d)(?::?([0-5]\d))?)?")
_HEADER_ZONES = {"CET/CEST": "Europe/Brussels", "EET/EEST": "Europe/Athens", "WET/WEST": "Europe/Lisbon"}


def parse_zone(name: str) -> tzinfo:
    """Parse an IANA zone name, or a fixed offset such as UTC+1."""
    offset = _UTC_OFFSET.fullmatch(name)
    return _offset_zone(offset) if offset else zone_named(name)


def zone_in_header(header: str) -> tzinfo | None:
    """Return the zone that a header such as `Time (UTC+1)` or `MTU (CET/CEST)` names, or None."""
    if offset := _UTC_OFFSET.search(header):
        return _offset_zone(offset)
    for pair, zone in _HEADER_ZONES.items():
        # Older ENTSO-E downloads write `MTU (CET)` and follow summer time all the same.
        if pair in header.upper() or header.upper() == f"MTU ({pair[:3]})":
            return ZoneInfo(zone)
    return None


def stated_zone(table: Table, time_headers: Iterable[str]) -> tzinfo | None:
    """The zone in a header of the times, or the one that a column such as `Time zone` gives for all rows.

    An abbreviation such as CET does not count, since it leaves open whether the clock follows summer time.
    """
    for header in time_headers:
        if zone := zone_in_header(header):
            return zone
    for header in filter(ZONE_HEADER.fullmatch, table.columns):
        names = distinct(table, header)
        if len(names) != 1:
            continue
        if _UTC_OFFSET.fullmatch(names[0]) or ("/" in names[0] and names[0] in available_timezones()):
            return parse_zone(names[0])
    return None


def _offset_zone(offset: re.Match[str]) -> tzinfo:
    sign, hours, minutes = offset.groups(default="0")
    return timezone((-1 if sign == "-" else 1) * timedelta(hours=int(hours), minutes=int(minutes)))
