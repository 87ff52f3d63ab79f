"""One job's controller, driven by the wall clock."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pulseplan.models.control import controllers, layout
from pulseplan.models.control.observing import FEATURES, TOKENS, give_order, write_tokens
from pulseplan.models.control.policy import Policy
from pulseplan.models.control.power import fan_w, write_claim
from pulseplan.models.control.texts import from_lists

from ..records import COMMON
from ..system import RefusedError
from ..timetable import Order, Timetable
from .ledger import Ledger
from .sensors import read_progress

_EXCHANGE_S, _CAP_LEAD_S = 2.0, 6.0  # between two looks at the others' claims; ahead of a fall of the cap
_HANDOVER_S = 30.0  # that any job waits for the others to lower their clocks
_ROUNDING_K = 0.5  # NVML reads whole degrees
Readings = Callable[[str], Mapping[str, float]]  # of a node


class Pilot:
    def __init__(self, path: Path, timetable: Timetable, log: Callable[[str], None]) -> None:
        assert timetable.control
        self._path, self._log, self._control = path.absolute(), log, timetable.control
        self._origin_s, self._brief = float(self._control["origin_s"]), self._briefed(self._control, 0.0)
        self._memory, self._claim = layout.new_memory(self._brief), np.zeros(1, layout.CLAIM)[0]
        folder = self._path.parents[1]
        try:
            is_learned = self._brief.tuning[0].controller == layout.LEARNED
            self._policy = Policy.read(folder / "policy.npz") if is_learned else None
        except ValueError as error:
            raise RefusedError(f"the policy's weights cannot be read: {error}") from None
        self._ledger = Ledger(folder / COMMON / f"power-{self._brief.jobs[0].site}.json", path.stem, self._origin_s)
        self._tick, self._exchanged_s, self._held_w = -math.inf, -math.inf, 0.0
        self._was_blind, self._order = False, timetable.cautious_order()
        self._patient_until_s = time.time() + self._brief.jobs[0].wait_s + _HANDOVER_S
        self.may_start = False  # whether the cap has room for the job

    def _briefed(self, control: Mapping[str, Any], later_s: float) -> layout.Brief:
        try:
            brief = from_lists(control["brief"], later_s)
        except (KeyError, TypeError, ValueError) as error:
            raise RefusedError(f"{self._path} has no brief for its controller ({error!r}); export it again") from None
        brief.tuning["sensor_noise_k"] = max(brief.tuning[0].sensor_noise_k, _ROUNDING_K)
        return brief

    def follow(self, timetable: Timetable) -> None:
        """Take up a replan. What the job has done, and what is known of its nodes, still holds."""
        if not timetable.control or timetable.control == self._control:
            return
        old, mind = self._brief, self._memory.minds[0]
        new = self._briefed(timetable.control, timetable.control["origin_s"] - self._origin_s)
        for name in ("work_s", "whole_s", "begin_s", "walltime_s"):
            new.jobs[name] = old.jobs[name]
        for name in ("point", "wanted"):
            was = old.points[mind[name]]
            distance = np.abs(new.points["clock_mhz"] - was.clock_mhz) + 1e9 * (new.points["variant"] != was.variant)
            mind[name] = distance.argmin() if mind[name] != layout.NONE else layout.NONE
        mind.pulse, mind.pace, mind.review_s, mind.ordered_until_s = 0, layout.NONE, mind.at_s, mind.at_s
        self._brief, self._control, self._tick = new, timetable.control, -math.inf

    def order(self, readings: Readings) -> Order:
        now_s = time.time() - self._origin_s
        tick = math.floor((now_s + self._origin_s - self._control["origin_s"]) / self._brief.tuning[0].tick_s)
        is_due = self._control["budgets_w"] and now_s >= self._exchanged_s + _EXCHANGE_S
        if tick != self._tick or is_due:
            if not self.may_start:
                controllers.begin(self._brief, self._memory, 0, now_s)
            if tick != self._tick or not self.may_start:
                self._tick = tick
                self._decide(readings, now_s)
            else:
                controllers.perceive(self._brief, self._memory, 0, now_s, math.nan)
            self._commit(now_s)
        return self._order

    def leave(self) -> None:
        if self._control["budgets_w"]:
            with suppress(OSError):  # the claim lapses by itself
                self._ledger.leave()

    def _decide(self, readings: Readings, now_s: float) -> None:
        brief, memory, tuning = self._brief, self._memory, self._brief.tuning[0]
        for node, reading in zip(self._control["nodes"], memory.readings):
            for name, value in readings(node).items():
                reading[name] = value - self._origin_s if name.endswith("_at_s") else value
            reading.planned_fan = self._planned_fan(node, now_s)
        if self._control["has_probes"]:  # those that have ever answered must go on doing so, and one at least
            tuning.has_surface_probe = bool(np.isfinite(memory.readings["surface_at_s"]).any())
            tuning.has_inlet_probe = np.isfinite(memory.readings["inlet_at_s"]).any() or not tuning.has_surface_probe
        controllers.perceive(brief, memory, 0, now_s, read_progress(self._path.with_suffix(".progress")))
        if self._policy and controllers.needs_order(brief, memory, 0):
            tokens = np.zeros((1, TOKENS, FEATURES), np.float32)
            write_tokens(brief, memory, 0, tokens[0])
            give_order(brief, memory, 0, *self._policy.choose(tokens)[0].tolist())
        controllers.wish(brief, memory, 0)
        if (is_blind := bool(memory.minds[0].is_blind)) != self._was_blind:
            self._log(
                "a reading is stale or absurd, so the clock is a safe one" if is_blind else "the readings are back"
            )
        self._was_blind = is_blind

    def _commit(self, now_s: float) -> None:
        brief, memory, control = self._brief, self._memory, self._control
        granted_w: float | None = math.inf
        if control["budgets_w"]:
            self._exchanged_s = now_s
            write_claim(brief, memory, 0, self._claim)
            if not self.may_start and time.time() > self._patient_until_s:
                self._log("its wall time allows no longer a wait, so it starts although the power cap may be passed")
                self.may_start = True
            try:
                granted_w = self._ledger.grant_w(
                    brief, self._claim, self._held_w, self._budget_w(), is_running=self.may_start
                )
            except OSError as error:
                self._log(f"the others' power is not known, so the clock is the lowest: {error}")
                granted_w = 0.0
        if granted_w is None:
            return
        self.may_start, point = True, brief.points[controllers.commit(brief, memory, 0, granted_w)]
        self._held_w = float(brief.tuning[0].watts_factor * point.claim_w + fan_w(brief, memory, brief.jobs[0]))
        levels = zip(control["nodes"], memory.beliefs["fan"].tolist(), memory.readings["planned_fan"].tolist())
        fans = {node: (level, planned) for node, level, planned in levels}
        self._order = Order(float(point.clock_mhz), control["variants"][point.variant], fans)

    def _budget_w(self) -> float:
        steps, now_s = self._control["budgets_w"], time.time() - self._control["origin_s"]
        budgets_w = [_at(steps, now_s), *(watts for from_s, watts in steps if now_s < from_s <= now_s + _CAP_LEAD_S)]
        return min(math.inf if watts is None else float(watts) for watts in budgets_w)

    def _planned_fan(self, node: str, now_s: float) -> int:
        return int(_at(self._control["fans"].get(node, [(0, 0)]), now_s + self._origin_s - self._control["origin_s"]))


def _at(steps: list[Any], time_s: float) -> Any:
    return next((value for from_s, value in reversed(steps) if from_s <= time_s), steps[0][1])
