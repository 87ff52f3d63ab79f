"""A job's clocks by the wall clock."""

from __future__ import annotations

import math
import time
from pathlib import Path
from typing import Any, NamedTuple

from .system import RefusedError, read_json, write_json


class Order(NamedTuple):
    """What a job's nodes are to do now."""

    clock_mhz: float
    variant: str
    fans: dict[str, tuple[int, int]]  # by node: the level, and the plan's own


class Timetable(NamedTuple):
    pulses: list[tuple[float, float]]  # each one's end in Unix time, and its clock
    nodes: int
    set_clock: str | None
    reset_clock: str | None
    variants: list[tuple[float, str]]  # likewise; empty if the app has none
    has_gpus: bool
    control: dict[str, Any] | None  # what a controller needs; None follows the pulses as they are

    def at(self, time_s: float) -> tuple[float, float]:
        """The clock, and until when it holds.

        Past its last pulse a job gets its highest clock, so a late start never makes it run longer than planned.
        """
        current = (pulse for pulse in self.pulses if time_s < pulse[0])
        end_s, clock_mhz = next(current, (math.inf, max(clock_mhz for _, clock_mhz in self.pulses)))
        return clock_mhz, end_s

    def order(self) -> Order:
        variants, now_s = self.variants or [(0.0, "")], time.time()
        return Order(self.at(now_s)[0], next((name for end_s, name in variants if now_s < end_s), variants[-1][1]), {})

    def cautious_order(self) -> Order:
        """For a node that has not heard from its controller."""
        assert self.control
        return self.order()._replace(clock_mhz=min(self.control["brief"]["points"]["clock_mhz"]))


def read_timetable(path: Path) -> Timetable:
    content = read_json(path)
    try:
        pulses = sorted((float(pulse["end"]), float(pulse["clock_mhz"])) for pulse in content["pulses"])
        if not pulses or not all(0 < figure < math.inf for pulse in pulses for figure in pulse):
            raise ValueError("it needs pulses, with times and clocks above 0")
        variants = sorted((float(each["end"]), str(each["variant"])) for each in content["pulses"] if "variant" in each)
        commands = content.get("set_clock"), content.get("reset_clock")
        has_gpus, control = content.get("has_gpus", True), content.get("control")
        return Timetable(pulses, int(content.get("nodes", 1)), *commands, variants, has_gpus, control)
    except (KeyError, TypeError, ValueError) as error:
        raise RefusedError(f"{path} is no timetable ({error!r}); export the plan again") from None


def write_timetable(path: Path, job: dict[str, Any], origin_s: float) -> None:
    """For a job of an export's plan, whose times count from `origin_s`."""
    pulses = [{"start": origin_s + start, "end": origin_s + end, "clock_mhz": mhz} for start, end, mhz in job["pulses"]]
    for pulse, variant in zip(pulses, job.get("variants", ())):
        pulse["variant"] = variant
    figures = {"job": job["job"], "nodes": len(job["nodes"]), "has_gpus": job.get("has_gpus", True)}
    if "control" in job:
        figures["control"] = {**job["control"], "origin_s": origin_s}
    write_json(path, {**figures, **job["clock_commands"], "pulses": pulses})
