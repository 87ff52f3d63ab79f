"""What an export holds for a controller: each job's brief, and the code and weights that the agents need."""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pulseplan.models import control
from pulseplan.models.campaign import Campaign
from pulseplan.models.control.layout import CONTROLLERS
from pulseplan.models.control.policy import Policy
from pulseplan.models.control.texts import to_lists
from pulseplan.models.replay import Replay
from pulseplan.models.replay.levers.plant import fan_levels
from pulseplan.models.replay.runs import Run
from pulseplan.models.simulation.briefing import Duty, brief_of
from pulseplan.models.simulation.caps import budgets_w
from pulseplan.models.simulation.disturbances import Disturbances

WEIGHTS = "policy.npz"
_COMMANDS = ("read_temperature", "probes", "read_probes", "set_fan")
_LATE_S = 2 * 86_400  # a job that starts later than this finds no prices for its time


class Control(NamedTuple):
    controller: int
    expected: Disturbances
    policy: Policy | None

    def to_dict(self) -> dict[str, Any]:
        return {"controller": CONTROLLERS[self.controller], "expected": self.expected.given()}


def briefs_of(
    campaign: Campaign, replay: Replay, runs: Sequence[Run], given: Control, margin: float, margin_s: float
) -> dict[int, dict[str, Any]]:
    """By the runs' numbers."""
    sites, slot_s = campaign.cluster.sites, campaign.slot_s
    brief = brief_of(campaign, replay, runs, Duty(given.controller, given.expected, margin, margin_s))
    levels = fan_levels(campaign, replay.schedule) if "fans" in replay.schedule.tables else None
    caps_w, briefs = [budgets_w(campaign, site) for site in range(len(sites))], {}
    for position, (run, job) in enumerate(zip(runs, brief.jobs, strict=True)):
        batch, until_s = sites[job.site].batch, min(job.due_s, job.finish_s + _LATE_S) + 2 * job.walltime_s + job.wait_s
        slots = slice(int(job.begin_s / slot_s), min(math.ceil(until_s / slot_s), campaign.slots))
        job.owns_fans &= batch.set_fan is not None
        briefs[run.number] = {
            **{name: getattr(batch, name) for name in _COMMANDS},
            "wait_s": int(job.wait_s),
            "has_probes": bool(batch.probes or batch.read_probes),
            "nodes": run.nodes,
            "variants": list(run.curve(campaign).strategies),
            "tick_s": brief.tuning[0].tick_s,
            "budgets_w": _steps(caps_w[job.site], slots.start, slot_s) if np.isfinite(caps_w[job.site]).any() else [],
            "fans": {
                name: _steps(levels[:, node], slots.start, slot_s)
                for name, node in zip(run.nodes, sorted(run.leg.nodes), strict=True)
                if levels is not None and levels[slots, node].any()
            },
            "brief": to_lists(brief, position, slots),
        }
    return briefs


def _steps(values: np.ndarray, first: int, slot_s: float, most: int = 500) -> list[tuple[float, float | None]]:
    """From a slot on: each change's time and value. None stands for no limit."""
    slots = [first, *(first + 1 + np.flatnonzero(values[first + 1 :] != values[first:-1]))[:most].tolist()]
    return [(slot * slot_s, values[slot].item() if np.isfinite(values[slot]) else None) for slot in slots]


def write_controller(folder: Path, given: Control) -> None:
    """The agents' own copy, so that the nodes need only numpy."""
    package = folder / "onsite" / "lib" / "pulseplan"
    ignored = shutil.ignore_patterns("__pycache__", "*.npz")
    shutil.copytree(Path(control.__file__).parent, package / "models" / "control", ignore=ignored)
    for each in (package, package / "models"):
        (each / "__init__.py").touch()
    if given.policy:
        (folder / WEIGHTS).write_bytes(given.policy.to_bytes())
