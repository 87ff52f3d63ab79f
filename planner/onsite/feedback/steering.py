"""Where a node's orders come from under a controller: from the pilot itself, or from the job's first node by files."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..clocks import node_name, own_gpus
from ..system import RefusedError, read_json, write_json
from ..timetable import Order, Timetable
from .sensors import Sensors

if TYPE_CHECKING:
    from .pilot import Pilot

Log = Callable[[str], None]
_ORDER, _READING = "order", "reading-"
_SILENT_S, _REPEAT_S = 60.0, 5.0  # after which an order is stale, and within which it is written again


def new_pilot(path: Path, timetable: Timetable, log: Log) -> Pilot:
    try:
        from .pilot import Pilot
    except ImportError as error:
        raise RefusedError(
            f"a controller needs numpy ({error}); name a Python that has it in PULSEPLAN_PYTHON"
        ) from None
    return Pilot(path, timetable, log)


class _Gauge:
    """Reads the sensors once a tick, a little ahead of it."""

    def __init__(self, gpus: str | None, timetable: Timetable, log: Log) -> None:
        assert timetable.control
        self._sensors, self._tick = Sensors(own_gpus(gpus), timetable.control, log), -math.inf
        self.latest: dict[str, float] = {}

    def update(self, control: dict[str, Any]) -> bool:
        ahead_s = min(1.0, control["tick_s"] / 2)
        tick: int = math.floor((time.time() + ahead_s - control["origin_s"]) / control["tick_s"])
        if is_due := tick != self._tick:
            self._tick, self.latest = tick, self._sensors.read()
        return is_due


def on_board(pilot: Pilot, gpus: str | None, first: Timetable, log: Log) -> Callable[[Timetable], Order]:
    gauge = _Gauge(gpus, first, log)

    def steer(timetable: Timetable) -> Order:
        pilot.follow(timetable)
        gauge.update(timetable.control or first.control or {})
        return pilot.order(lambda _: gauge.latest)

    return steer


def from_afar(meeting: Path, gpus: str | None, first: Timetable, log: Log) -> Callable[[Timetable], Order]:
    gauge = _Gauge(gpus, first, log)

    def steer(timetable: Timetable) -> Order:
        try:
            if gauge.update(timetable.control or first.control or {}):
                write_json(meeting / f"{_READING}{node_name()}", {"reading": gauge.latest})
            content = read_json(meeting / _ORDER)
        except (RefusedError, OSError):
            return timetable.cautious_order()
        return Order(*content["order"]) if time.time() - content["at_s"] < _SILENT_S else timetable.cautious_order()

    return steer


def to_followers(pilot: Pilot, meeting: Path) -> Callable[[Timetable], Order]:
    sent: tuple[Order | None, float] = (None, 0.0)

    def reading_of(node: str) -> dict[str, float]:
        try:
            return dict(read_json(meeting / f"{_READING}{node}")["reading"])
        except RefusedError:
            return {}

    def steer(timetable: Timetable) -> Order:
        nonlocal sent
        pilot.follow(timetable)
        order = pilot.order(reading_of)
        if order != sent[0] or time.time() > sent[1] + _REPEAT_S:
            sent = order, time.time()
            with suppress(OSError):  # the followers fall back on their lowest clock by themselves
                write_json(meeting / _ORDER, {"order": order, "at_s": sent[1]})
        return order

    return steer
