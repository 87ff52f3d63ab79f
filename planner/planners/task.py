"""A planner's input and output, and the steps that all planners share."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError, PulseplanWarning
from pulseplan.models.findings import Findings
from pulseplan.models.replay import Replay
from pulseplan.models.schedule import PULSE_COLUMNS, Schedule
from pulseplan.models.summary import Baseline
from pulseplan.solvers.bounds.certificate import Certificate
from pulseplan.solvers.registry import BuiltIn
from pulseplan.solvers.runtime import first_run
from pulseplan.solvers.runtime.interface import ProgressCallback, Solver, Stop
from pulseplan.solvers.search.baselines import Backfilled, Backfiller
from pulseplan.solvers.search.evaluated import Evaluated
from pulseplan.solvers.search.options import Options
from pulseplan.solvers.search.statistics import SearchStatistics

BASELINES = ("top_clock", "best_fixed_clock")
NO_BASELINE = Baseline()


@dataclass(frozen=True)
class Task:
    """One call of `plan`, with its arguments checked. `name` is the solver's."""

    campaign: Campaign
    name: str
    solver: BuiltIn | Solver
    options: Options
    start_from: Schedule | None
    checkpoint: str | Path | None
    certificate: Certificate
    threads: int
    rng: np.random.Generator
    stop: Stop
    progress: ProgressCallback | None
    statistics: SearchStatistics = field(default_factory=SearchStatistics)

    @property
    def improves(self) -> bool:
        """Whether the solver is a built-in one that promises to be no worse than the baselines and its start."""
        return isinstance(self.solver, BuiltIn) and self.solver.improves

    @property
    def follows_rates(self) -> bool:
        """Whether the solver is one of ours that moves work or clocks towards cheap hours."""
        return isinstance(self.solver, BuiltIn) and (self.solver.improves or "policy" in self.solver.options)

    def compile(self, progress: ProgressCallback) -> bool:
        """Compile or load the kernels that the solver needs. Returns False if Ctrl-C came first."""
        stages = ["backfill", "bound", *(self.solver.stages if isinstance(self.solver, BuiltIn) else ())]
        if self.improves and self.campaign.objective == "makespan":
            stages.append(first_run.ASSIGNMENT)
        first_run.start_compiling(stages, self.threads)
        return first_run.wait_for(stages, self.stop, progress)

    def checked(self, returned: object) -> Evaluated:
        """Replay what a solver returned, which must be a Schedule or its DataFrame."""
        if isinstance(returned, pd.DataFrame):
            returned = Schedule.from_frame(returned)
        if not isinstance(returned, Schedule):
            raise InputError(
                f"solver {self.name} returned {type(returned).__name__}; return a Schedule or its DataFrame"
            )
        return Evaluated.of(self.campaign, returned)


@dataclass(frozen=True)
class Outcome:
    """What a planner returns: the best schedule, the baselines' figures, and what explains the result."""

    best: Evaluated
    baselines: dict[str, Baseline]
    top_clock: Replay | None  # the replay of the top-clock baseline, if that fits the horizon
    explanation: str | None = None
    findings: Findings = field(default_factory=Findings)


def impossible(campaign: Campaign, explanation: str) -> Outcome:
    """Return the outcome for a campaign that is proved infeasible: an empty schedule and the reason."""
    nothing = Evaluated.of(campaign, Schedule.from_frame(pd.DataFrame(columns=list(PULSE_COLUMNS))))
    return Outcome(nothing, dict.fromkeys(BASELINES, NO_BASELINE), None, explanation)


class Baselines(NamedTuple):
    """The two baselines' figures, and the backfilled schedules that a planner may fall back on."""

    figures: dict[str, Baseline]
    fitting: list[Evaluated]  # the replayed schedules that fit the horizon
    replay_s: float  # how long it takes to replay one schedule
    top_clock: Replay | None


def run_baselines(
    task: Task, backfiller: Backfiller, stop: Stop, check: Callable[[Backfilled], Evaluated], *, by_replay: bool = False
) -> Baselines:
    """Run EASY backfilling at the top clock and at the best fixed clock, and evaluate each by `check`.

    With `by_replay`, the best fixed clock is chosen by replayed values. That is for objectives of which the decoder
    knows only a part.
    """
    runs = [backfiller.top_clock(), backfiller.best_fixed_clock(task.threads, stop.stage(0.5, at_least_s=1))]
    began_s = time.monotonic()
    checks = {run: check(run) for run in dict.fromkeys(runs)}
    replay_s = (time.monotonic() - began_s) / len(checks)
    if by_replay and not runs[1].solution.score.unplaced:
        others = [run for run in backfiller.runs.values() if run not in checks and not run.solution.score.unplaced]
        checks |= {run: check(run) for run in takewhile(lambda _: not stop(), others)}
        runs[1] = min(
            (run for run in checks if not run.solution.score.unplaced), key=lambda run: checks[run].replay.value
        )
    fitting = {run: check for run, check in checks.items() if run.instance is backfiller.instance}
    figures = {
        name: NO_BASELINE
        if run.solution.score.unplaced
        else Baseline.of(task.campaign, checks[run].replay, run.clock_mhz)
        for name, run in zip(BASELINES, runs, strict=True)
    }
    return Baselines(figures, list(fitting.values()), replay_s, fitting[runs[0]].replay if runs[0] in fitting else None)


def usable_part(start: Evaluated) -> Schedule:
    """Return a starting schedule without the jobs that the search cannot take over. Warn if it is not valid."""
    if violations := start.replay.violations:
        message = f"the schedule to start from is not valid, so only part of it is used: {violations[0].message}"
        warnings.warn(message, PulseplanWarning, stacklevel=4)
    return start.usable_part()
