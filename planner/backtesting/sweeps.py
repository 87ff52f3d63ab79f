"""Further online runs, with other allowed delays or with only some of the users, to show what patience buys."""

import math
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from pulseplan.backtesting.history import History
from pulseplan.data.traces.options import Duration, parse_duration_s
from pulseplan.models.arrays import Bools
from pulseplan.models.errors import InputError


class Setting(NamedTuple):
    """The terms of one online run."""

    allowed_delay_s: float
    opt_in: float  # the share of users


def parse_sweeps(
    max_delay_s: float, delays: str | Sequence[Duration] | None, shares: str | Sequence[float | str] | None
) -> list[tuple[str, Setting]]:
    """Return what is varied and the setting, for each run of the sweeps. The other term stays the backtest's own."""
    delays_s = sorted({parse_duration_s(each, "--sweep-delay") for each in _items(delays)})
    return [
        *(("max_delay_s", Setting(delay_s, 1.0)) for delay_s in delays_s),
        *(("opt_in", Setting(max_delay_s, share)) for share in sorted(set(map(_share, _items(shares))))),
    ]


def opted_in(history: History, share: float, seed: int) -> Bools:
    """Mark the jobs of this share of the users. With one seed, those of a smaller share are among those of a larger.

    A job without a user is a user of its own. One that was under way at the start never opts in.
    """
    owners = [
        (each.user, "" if each.user else job)
        for each, job in zip(history.submissions, history.campaign.jobs.ids, strict=True)
    ]
    order = sorted(set(owners), key=lambda owner: sha256(repr((int(seed), owner)).encode()).digest())
    chosen = set(order[: math.floor(share * len(order) + 0.5)])
    return np.where(history.is_under_way, False, [owner in chosen for owner in owners])


def _items(given: str | Sequence[float | str] | None) -> Iterator[float | str]:
    if isinstance(given, str):
        return (each.strip() for each in given.split(","))
    return iter([given] if isinstance(given, int | float) else () if given is None else given)


def _share(given: float | str) -> float:
    text = str(given)
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 <= share <= 1:
        raise InputError(f"--sweep-opt-in: {text!r} is not a share of the users; write it like 0.25 or 25%")
    return share
