"""The claims of a site's running jobs on its power cap, in a file that they all see.

A job's watts count as held from before it raises them until after it has lowered them, so the sum keeps the cap even
while agents are out of step.
"""

from __future__ import annotations

import fcntl
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from pulseplan.models.control.layout import CLAIM, Brief
from pulseplan.models.control.power import allowance_w, has_room

from ..system import RefusedError, read_json, write_json

_LAPSE_S = 120.0  # after which a silent agent is taken to be dead


class Ledger:
    def __init__(self, path: Path, name: str, origin_s: float) -> None:
        """The job's times count from `origin_s`, and the file's are Unix times."""
        self._path, self._name, self._origin_s = path, name, origin_s

    def grant_w(self, brief: Brief, claim: Any, held_w: float, budget_w: float, *, is_running: bool) -> float | None:
        """What the job may draw now. None if it has not started, and there is no room yet even for its least."""
        own = {name: float(claim[name]) for name in CLAIM.names or ()}
        own["clear_s"] += self._origin_s
        with self._entries() as entries:
            others = [each for each in entries.values() if each["held_w"] > 0]
            now_s = time.time() - self._origin_s
            if not is_running and not has_room(brief, brief.jobs[0], claim, self._claims(others), now_s, budget_w):
                return None
            entries[self._name] = own
            names = sorted(entries)
            claims = self._claims([entries[name] for name in names])
            free_w = budget_w - sum(each["held_w"] for each in others) if others else math.inf
            grant_w = min(allowance_w(claims, names.index(self._name), budget_w), free_w, own["wanted_w"])
            may_run = is_running or free_w >= own["least_w"]
            own.update(at_s=time.time(), held_w=max(held_w, grant_w, own["least_w"]) if may_run else 0.0)
        return grant_w if may_run else None

    def leave(self) -> None:
        with self._entries():
            pass

    def _claims(self, entries: list[dict[str, float]]) -> Any:
        claims = np.array([tuple(each[name] for name in CLAIM.names or ()) for each in entries], CLAIM)
        claims["clear_s"] -= self._origin_s
        return claims

    @contextmanager
    def _entries(self) -> Iterator[dict[str, dict[str, float]]]:
        """The other jobs', under a lock. They are written back."""
        with self._path.with_suffix(".lock").open("w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            try:
                entries = read_json(self._path)["claims"]
            except RefusedError:  # there is none yet; or it is damaged, and every agent soon claims again
                entries = {}
            since_s = time.time() - _LAPSE_S
            entries = {name: each for name, each in entries.items() if name != self._name and each["at_s"] > since_s}
            try:
                yield entries
            finally:
                write_json(self._path, {"claims": entries})
