"""A *trial* of `compare`, which is one run of a solver on a campaign with one seed, and gives one row of its table.

Each has a key that hashes all that it depends on, so that a saved trial is reused only while it is still valid.
"""

import hashlib
import inspect
import math
import os
import time
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from pulseplan.arguments import read_policy
from pulseplan.data.examples.generated import generate
from pulseplan.models.campaign import Campaign
from pulseplan.models.lateness import RANKING_COLUMNS
from pulseplan.planning import plan
from pulseplan.solvers.exact.background import end_idle_workers
from pulseplan.solvers.runtime import first_run
from pulseplan.solvers.runtime.interface import Progress, Solver

Row = dict[str, Any]
Improvement = tuple[float, float, int]  # seconds, and the value and late jobs of a plan that was the best by then

COLUMNS = (
    *("campaign", "solver", "seed", "valid", "value", "lower_bound", "gap", "late_jobs", "peak_temperature_c"),
    *("time_to_first_s", "time_to_best_s", "runtime_s", "objective", "error", "mean_wait_s", "max_wait_s", "history"),
    *(*RANKING_COLUMNS, "total_lateness_s", "cpu_time_s"),
)
_PATH_FIELDS = ("folder", "files")  # left out of a digest
_LEAST_GAIN = 1e-9  # of the value; less is rounding


@dataclass(frozen=True)
class Trial:
    """One run of a comparison: a campaign's name, a solver with its label, and the arguments for `plan`."""

    campaign: str
    label: str
    solver: str | Solver
    settings: Mapping[str, Any]  # for `plan`

    def row(self, **figures: object) -> Row:
        """Return this trial's row of the table, with the given figures. The defaults are those of a failed run."""
        names = {"campaign": self.campaign, "solver": self.label, "seed": self.settings["seed"]}
        return {**dict.fromkeys(COLUMNS), "valid": False, "history": [], **names, **figures}

    def key(self, campaign_digest: str) -> str:
        """Return the name under which the run is saved. It changes with the campaign, the solver and the settings."""
        solver = self.solver if isinstance(self.solver, str) else _source_of(self.solver)
        identity: list[object] = [self.campaign, campaign_digest, self.label, solver, sorted(self.settings.items())]
        if weights := self.settings.get("weights"):  # a policy may be trained again into the same file
            identity.append(read_policy(weights).weights)
        return digest(identity)


def run_trial(campaign: Campaign, trial: Trial) -> Row:
    """Run a trial, and return its row. If the solver fails, the row holds the error."""
    _warm_up()
    history: list[Improvement] = []
    cpu_before_s = _cpu_time_s()
    began_s = time.monotonic()
    is_priced = bool(campaign.lateness_price)

    def note(progress: Progress) -> None:
        if progress.value is not None:
            found = (time.monotonic() - began_s, float(progress.value), int(progress.late_jobs or 0))
            _add_if_better(history, found, is_priced)

    try:
        result = plan(campaign, trial.solver, progress=note, **trial.settings)
    except Exception as error:
        return trial.row(objective=campaign.objective, error=f"{type(error).__name__}: {error}")
    if result.interrupted:
        raise KeyboardInterrupt  # a run that was cut short must not be kept as a whole one
    known = {"objective": campaign.objective, "runtime_s": result.runtime_s, "lower_bound": result.lower_bound}
    known["cpu_time_s"] = _cpu_time_s() - cpu_before_s
    if not result.valid:
        return trial.row(**known, error=result.explanation)
    _add_if_better(history, (result.runtime_s, result.value, result.late_jobs), is_priced)
    return trial.row(
        **known,
        valid=True,
        value=result.value,
        gap=result.gap,
        late_jobs=result.late_jobs,
        total_lateness_s=result.replay.total_lateness_s,
        **result.replay.lateness.ranking_cells(),
        peak_temperature_c=result.replay.peak_temperature_c,
        mean_wait_s=result.replay.mean_wait_s,
        max_wait_s=result.replay.max_wait_s,
        time_to_first_s=history[0][0],
        time_to_best_s=history[-1][0],
        history=history,
    )


def _cpu_time_s() -> float:
    """Return the CPU time so far of all this process's threads and worker processes."""
    end_idle_workers()  # the system adds a child's time only once it has ended
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def _add_if_better(history: list[Improvement], improvement: Improvement, is_priced: bool) -> None:
    """Append to the history, if the plan is better than the last one's. Priced lateness is part of the value."""
    _, value, late_jobs = improvement
    _, best_value, best_late_jobs = history[-1] if history else (0, math.inf, math.inf)
    if is_priced:
        late_jobs = best_late_jobs = 0
    if (late_jobs, value + _LEAST_GAIN * abs(value)) < (best_late_jobs, best_value):
        history.append(improvement)


@cache
def _warm_up() -> None:
    """Compile and load the kernels, so that the first solver does not pay for the rest."""
    first_run.compile_now(*first_run.SEARCH_STAGES)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # A tiny plan with each loads the kernels of the local search and those of the population solvers.
        for solver in ("auto", "aco"):
            if plan(generate(jobs=30, nodes=8), solver, iterations=1, device="cpu").interrupted:
                raise KeyboardInterrupt


def digest(content: object) -> str:
    """Return a short hash of nested dataclasses, arrays, tables and containers."""
    return hashlib.sha256(b"\0".join(_bytes_to_hash(content))).hexdigest()[:20]


def _bytes_to_hash(content: object) -> Iterator[bytes]:
    """Yield the bytes to hash. Unlike a pickle, they do not depend on caches or on where a campaign was read from."""
    if isinstance(content, np.ndarray):
        yield content.tobytes()
    elif isinstance(content, pd.DataFrame):
        yield content.to_csv().encode()
    elif is_dataclass(content):
        yield from _bytes_to_hash(
            [getattr(content, each.name) for each in fields(content) if each.name not in _PATH_FIELDS]
        )
    elif isinstance(content, Mapping | list | tuple):
        yield b"%d" % len(content)
        for each in content.items() if isinstance(content, Mapping) else content:
            yield from _bytes_to_hash(each)
    else:
        yield repr(content).encode()


def _source_of(solver: Solver) -> object:
    """Return what identifies a solver function: its source, the values that it closes over, and its defaults.

    Without source it is the function's repr, so saved runs are reused only for this very object.
    """
    try:
        return inspect.getsource(solver), inspect.getclosurevars(solver).nonlocals, solver.__defaults__
    except (OSError, TypeError, AttributeError):
        return repr(solver)
