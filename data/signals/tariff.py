"""Convert spot prices to billed prices, with a markup and with fees by local hour and weekday."""

import math
import re
from collections.abc import Sequence
from datetime import tzinfo
from typing import NamedTuple

import numpy as np
import pandas as pd

from pulseplan.data.signals.gaps import Series, end_of
from pulseplan.models.arrays import Floats
from pulseplan.models.errors import InputError

_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_DAY = f"(?:{'|'.join(_DAYS)})"
_DAY_RANGE = f"{_DAY}(?:-{_DAY})?"
_CLOCK = r"(?:[01]?\d|2[0-3])(?::(?:00|15|30|45))?|24(?::00)?"
_FEE = re.compile(
    r"(?P<amount>[+-]?\d*\.?\d+)"
    rf"(?: +(?P<days>{_DAY_RANGE}(?:,{_DAY_RANGE})*))?"
    rf"(?: +(?P<from>{_CLOCK})-(?P<to>{_CLOCK}))?"
)


class Markup(NamedTuple):
    """A surcharge on the spot price: a share of it, and a fixed amount per kWh."""

    share: float = 0
    per_kwh: float = 0


class Fee(NamedTuple):
    """An amount per kWh that is charged on some weekdays between two local times."""

    per_kwh: float
    weekdays: tuple[int, ...]  # Monday is 0
    from_h: float
    to_h: float  # below from_h if the hours wrap round midnight

    @property
    def is_flat(self) -> bool:
        """Whether the fee applies at all times."""
        return len(self.weekdays) == len(_DAYS) and (self.from_h, self.to_h) == (0, 24)

    def at(self, local: pd.DatetimeIndex) -> Floats:
        """Return the fee at each local time, which is 0 outside its days and hours."""
        hour = local.hour.to_numpy() + local.minute.to_numpy() / 60
        begun, not_over = hour >= self.from_h, hour < self.to_h
        in_hours = begun & not_over if self.from_h < self.to_h else begun | not_over
        return np.where(in_hours & np.isin(local.day_of_week, self.weekdays), self.per_kwh, 0.0)


def parse_markup(markup: float | str) -> Markup:
    """Parse --markup: an amount per kWh such as 0.08, or a share such as "5%"."""
    text = str(markup).strip()
    try:
        figure = float(text.removesuffix("%"))
    except ValueError:
        figure = math.nan
    if not math.isfinite(figure):
        raise InputError(f"--markup {text!r} is not understood; give an amount a kWh, as 0.08, or a share, as 5%")
    return Markup(share=figure / 100) if text.endswith("%") else Markup(per_kwh=figure)


def parse_fee(text: str) -> Fee:
    """Parse one --fee: an amount, then optional days and hours, as in "0.05 Mon-Fri 07:00-20:00"."""
    fee = _FEE.fullmatch(str(text).strip().casefold())
    from_h, to_h = (_hours(fee["from"] or "0"), _hours(fee["to"] or "24")) if fee else (0, 0)
    if not fee or from_h == to_h or from_h == 24:
        raise InputError(
            f"--fee {text!r} is not understood; give the amount a kWh, then any days, then any span of "
            "quarter hours, as in '0.05 Mon-Fri 07:00-20:00', '0.02 Sat,Sun' or '0.01 22-06'"
        )
    return Fee(float(fee["amount"]), _weekdays(fee["days"] or "mon-sun"), from_h, to_h)


def _hours(clock: str) -> float:
    hours, _, minutes = clock.partition(":")
    return int(hours) + int(minutes or 0) / 60


def _weekdays(ranges: str) -> tuple[int, ...]:
    days: set[int] = set()
    for span in ranges.split(","):
        first, last = _DAYS.index(span[:3]), _DAYS.index(span[-3:])
        days.update((first + step) % 7 for step in range((last - first) % 7 + 1))
    return tuple(sorted(days))


def billed(spot: Series, markup: Markup, fees: Sequence[Fee], zone: tzinfo | None) -> Series:
    """Return the spot prices with the markup and fees added. A fee that changes between two rows adds a row.

    The hours of the fees are local to `zone`.
    """
    prices = spot * (1 + markup.share) + markup.per_kwh
    if all(fee.is_flat for fee in fees):
        return prices + sum(fee.per_kwh for fee in fees)
    if zone is None:
        raise InputError("--fee goes by local time, and the file names no local zone; give one with --timezone")
    if len(spot) < 2:
        raise InputError("--fee needs a period to cover; give the price file a row for its first and its last hour")

    def fees_at(times: "pd.Index[pd.Timestamp]") -> Floats:
        return np.asarray(np.sum([fee.at(pd.DatetimeIndex(times).tz_convert(zone)) for fee in fees], axis=0))

    # Fees change only on quarter hours. `end_of` is when the last row's period ends.
    quarters = pd.date_range(spot.index[0].floor("15min"), end_of(spot.index), freq="15min", inclusive="left")
    changes = quarters[1:][np.diff(fees_at(quarters)) != 0]
    times = spot.index.union(changes.as_unit("us"))
    return prices.reindex(times, method="ffill") + fees_at(times)
