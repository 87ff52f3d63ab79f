"""One node's part of a job: it sets the clock and the fan as it is told, and puts them back at the end."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from .clocks import Clocks, filled, node_name
from .gpus import own_gpus
from .system import RefusedError, run, tell
from .timetable import Order, Steer, Timetable, read_timetable

POLL_S, _RELOAD_S, _RETRY_S = 0.25, 1.0, 5.0
_FIRST_CHECK_S, _CHECK_S = 10.0, 120.0  # a lock that has failed may show only under load


class Setting(NamedTuple):
    timetable: Path
    set_clock: str | None  # None leaves it to the timetable
    reset_clock: str | None
    gpus: str | None

    def flags(self) -> list[str]:
        """The options that give another agent the same setting."""
        options = {"--set-clock": self.set_clock, "--reset-clock": self.reset_clock, "--gpus": self.gpus}
        return [f"{flag}={value}" for flag, value in options.items() if value]

    def own_gpus(self, timetable: Timetable) -> list[str]:
        return own_gpus(self.gpus, timetable.gpus_per_node, takes_whole_node=timetable.takes_whole_nodes)


def log(text: str) -> None:
    tell(f"pulseplan agent: {time.strftime('%FT%TZ', time.gmtime())} {node_name()} {text}")


class TimetableWatcher:
    """Keeps a timetable up to date with its file."""

    def __init__(self, path: Path) -> None:
        self._path, self._read_s, self.timetable = path, time.monotonic(), read_timetable(path)
        self._pause_s = 0.0

    def wait(self) -> Timetable:
        """For a moment, or until the next pulse. The first call returns at once."""
        time.sleep(max(min(self.timetable.at(time.time())[1] - time.time(), self._pause_s), 0))
        self._pause_s = POLL_S
        if time.monotonic() - self._read_s >= _RELOAD_S:
            self._read_s = time.monotonic()
            try:
                self.timetable = read_timetable(self._path)
            except RefusedError as error:
                log(f"keeps the last timetable: {error}")
                self._read_s += _RETRY_S
        return self.timetable


class _Actuator:
    def __init__(self, setting: Setting, gpus: list[str], timetable: Timetable) -> None:
        own = (setting.set_clock, setting.reset_clock)
        self._clocks = Clocks(gpus, *(own if any(own) else (timetable.set_clock, timetable.reset_clock)))
        self._set_fan, self._gpus = (timetable.controller or {}).get("set_fan"), f"GPUs {','.join(gpus)}"
        self._clock_mhz: float | None = None
        self._check_s = 0.0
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
            self._clock_mhz, self._check_s = order.clock_mhz, time.monotonic() + _FIRST_CHECK_S
            log(f"{self._gpus}: {order.clock_mhz:g} MHz")
        elif time.monotonic() >= self._check_s:
            self._clock_mhz = None  # so that it is set again if the check fails
            self._clocks.check(order.clock_mhz)
            self._clock_mhz, self._check_s = order.clock_mhz, time.monotonic() + _CHECK_S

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
def on_this_node(setting: Setting, gpus: list[str], steer: Steer) -> Iterator[Callable[[], Order | None]]:
    """Gives a function that waits a moment and then brings the node up to date.

    That returns the order in force, or None before the first. If the first cannot be carried out, it raises.
    """
    watcher, retry_s = TimetableWatcher(setting.timetable), 0.0
    actuator = _Actuator(setting, gpus, watcher.timetable)
    in_force: Order | None = None

    def pause() -> Order | None:
        nonlocal retry_s, in_force
        order = steer(watcher.wait())
        if order and time.monotonic() >= retry_s:
            try:
                actuator.obey(order)
                in_force = order
            except RefusedError as error:
                if in_force is None:
                    raise
                log(f"the clock is NOT as ordered, and is set again soon: {error}")
                retry_s = time.monotonic() + _RETRY_S
        return in_force

    try:
        yield pause
    finally:
        actuator.restore()
