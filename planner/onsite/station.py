"""One node's part of a job: it sets the clock and the fan as it is told, and puts them back at the end."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from .clocks import Clocks, filled, node_name, own_gpus
from .system import RefusedError, run, tell
from .timetable import Order, Timetable, read_timetable

POLL_S, _RELOAD_S, _RETRY_S = 0.25, 1.0, 5.0
Steer = Callable[[Timetable], Order]


class Setting(NamedTuple):
    timetable: Path
    set_clock: str | None  # None leaves it to the timetable
    reset_clock: str | None
    gpus: str | None


def log(text: str) -> None:
    tell(f"pulseplan agent: {time.strftime('%FT%TZ', time.gmtime())} {node_name()} {text}")


class Watchkeeper:
    """Keeps a timetable up to date with its file."""

    def __init__(self, path: Path) -> None:
        self._path, self._read_s, self.timetable = path, time.monotonic(), read_timetable(path)

    def wait(self) -> Timetable:
        """For a moment, or until the next pulse."""
        time.sleep(max(min(self.timetable.at(time.time())[1] - time.time(), POLL_S), 0))
        if time.monotonic() - self._read_s >= _RELOAD_S:
            self._read_s = time.monotonic()
            try:
                self.timetable = read_timetable(self._path)
            except RefusedError as error:
                log(f"keeps the last timetable: {error}")
                self._read_s += _RETRY_S
        return self.timetable


class _Station:
    def __init__(self, setting: Setting, timetable: Timetable) -> None:
        own = (setting.set_clock, setting.reset_clock)
        self._clocks = Clocks(
            own_gpus(setting.gpus), *(own if any(own) else (timetable.set_clock, timetable.reset_clock))
        )
        self._set_fan, self._gpus = (timetable.control or {}).get("set_fan"), f"GPUs {','.join(self._clocks.gpus)}"
        self._clock_mhz: float | None = None
        self._fan, self._planned_fan = -1, 0  # the first is the level that it has raised the fan to, if it has

    def obey(self, order: Order) -> None:
        """The fan first, since the clock may count on it."""
        level, self._planned_fan = (
            next(iter(order.fans.values())) if len(order.fans) == 1 else order.fans.get(node_name(), (0, 0))
        )
        self._turn_fan(level if level > self._planned_fan else -1)
        if order.clock_mhz != self._clock_mhz:
            self._clock_mhz = None  # unknown, if only some GPUs take it
            self._clocks.set(order.clock_mhz)
            self._clock_mhz = order.clock_mhz
            log(f"{self._gpus}: {order.clock_mhz:g} MHz")

    def restore(self) -> None:
        try:
            self._clocks.reset()
            log(f"{self._gpus}: restored")
        except RefusedError as error:
            log(f"{self._gpus}: NOT restored: {error}")
        self._turn_fan(-1)

    def _turn_fan(self, level: int) -> None:
        """A fan that does not answer shows in the readings, so the clock gives way."""
        if level != self._fan and self._set_fan:
            self._fan, level = level, max(level, self._planned_fan)
            try:
                run(filled(self._set_fan, level=str(level)))
                log(f"fan: {level}")
            except RefusedError as error:
                log(f"fan: NOT set to {level}: {error}")


@contextmanager
def on_this_node(setting: Setting, steer: Steer) -> Iterator[Callable[[], Order]]:
    """Gives a function that waits a moment and then brings the node up to date."""
    keeper, retry_s = Watchkeeper(setting.timetable), 0.0
    station = _Station(setting, keeper.timetable)

    def pause() -> Order:
        nonlocal retry_s
        order = steer(keeper.wait())
        if time.monotonic() >= retry_s:
            try:
                station.obey(order)
            except RefusedError as error:
                log(f"did not set the clock, and will try again: {error}")
                retry_s = time.monotonic() + _RETRY_S
        return order

    try:
        station.obey(steer(keeper.timetable))
        yield pause
    finally:
        station.restore()
