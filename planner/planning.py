"""`pulseplan.plan`: its arguments and its result."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import numpy as np

from pulseplan import arguments
from pulseplan.display import notebook_shell, progress_bar
from pulseplan.models.campaign import Campaign
from pulseplan.models.held_rates import held_rates
from pulseplan.models.schedule import Schedule
from pulseplan.planners.cautious import plan_cautiously
from pulseplan.planners.plain import plan_plain
from pulseplan.planners.task import Outcome, Task
from pulseplan.result import Result
from pulseplan.solvers.builtin import BuiltIn
from pulseplan.solvers.certificate import DEFAULT_GAP, Certificate
from pulseplan.solvers.evaluated import Evaluated
from pulseplan.solvers.interface import ProgressCallback, Solver, Stop, time_limit_s
from pulseplan.solvers.options import Options
from pulseplan.solvers.runtime import clock
from pulseplan.solvers.runtime.memory import explaining_lack_of_memory
from pulseplan.solvers.runtime.threads import default_threads

_ROUNDING = 1e-6  # relative: how far an exact solver's tolerances can lift a bound
_stopped_by_ctrl_c: list[Stop] = []  # from the outermost `ctrl_c_stops` to the innermost


def plan(
    campaign: Campaign,
    solver: str | Solver = "auto",
    *,
    time_limit: float | None = None,
    iterations: int | None = None,
    seed: int = 0,
    gap: float = DEFAULT_GAP,
    device: str = "auto",
    start_from: Schedule | None = None,
    clock_mhz: float | None = None,
    threads: int | None = None,
    progress: ProgressCallback | None = None,
    checkpoint: str | Path | None = None,
    scheduler: str | None = None,
    population: int | None = None,
    crossover_rate: float | None = None,
    mutation_rate: float | None = None,
    evaporation_rate: float | None = None,
    knowledge: bool = True,
    seeding: bool = True,
    local_search: bool = True,
    weights: str | Path | None = None,
) -> Result:
    """Plan a campaign with a named solver or with a function `solver(campaign, rng, stop, progress) -> Schedule`.

    `time_limit` is in seconds: 60 by default, and none if `iterations` is given. One-time compilation does not count
    against it. With `iterations` alone, a seed gives the same schedule on any number of `threads`. The search ends
    early once its plan is proved to be within `gap` of the best possible. Ctrl-C returns the best plan so far. If there
    is no valid schedule, the result is not `valid` and has an `explanation`. A `checkpoint` file is written as the
    search goes, and resumed from if it exists. The arguments after it are for the genetic algorithm and the ant colony,
    but `weights`, which is a policy for `rl`.
    """
    began_s = clock.now_s()
    arguments.check_type("campaign", campaign, Campaign, "make one with pulseplan.load")
    if start_from is not None:
        arguments.check_type("start_from", start_from, Schedule, "give a result's schedule, or use read_schedule")
    options = Options(
        device=device,
        clock_mhz=clock_mhz,
        population=population,
        crossover_rate=crossover_rate,
        mutation_rate=mutation_rate,
        evaporation_rate=evaporation_rate,
        knowledge=knowledge,
        seeding=seeding,
        local_search=local_search,
        scheduler=scheduler,
        policy=None if weights is None else arguments.read_policy(weights),
    )
    arguments.check_budget(time_limit, iterations, seed, threads)
    arguments.check_gap(gap)
    arguments.check_options(options)
    built_in = arguments.find_solver(solver, options, start_from=start_from, checkpoint=checkpoint)
    name = arguments.solver_name(solver)
    stop = Stop(time_limit_s(time_limit, iterations), iterations)
    threads = 1 if built_in and built_in.is_serial else threads or default_threads()
    certificate, rng = Certificate(gap), np.random.default_rng(seed)
    chosen = built_in or cast("Solver", solver)
    shows_bar = progress is None and notebook_shell() is not None
    with ctrl_c_stops(stop), explaining_lack_of_memory(campaign), progress_bar(None, shows_bar) as bar:
        task = Task(
            campaign,
            name,
            chosen,
            options,
            start_from,
            checkpoint,
            certificate,
            threads,
            rng,
            stop,
            progress or bar.describe,
        )
        outcome = plan_cautiously(task, _planned) if task.follows_rates and held_rates(campaign) else _planned(task)
    return Result(
        campaign=campaign,
        schedule=outcome.best.schedule,
        replay=outcome.best.replay,
        baselines=outcome.baselines,
        solver=name,
        seed=int(seed),
        runtime_s=clock.now_s() - began_s,
        explanation=outcome.explanation,
        interrupted=stop.interrupted,
        lower_bound=_reported_bound(certificate, outcome.best),
        findings=outcome.findings,
        health=outcome.best.replay.health(outcome.top_clock) if campaign.wear and outcome.best.replay.valid else None,
    )


def _planned(task: Task) -> Outcome:
    if task.campaign.is_plain and not (isinstance(task.solver, BuiltIn) and task.solver.splits_jobs):
        return plan_plain(task)
    from pulseplan.planners.levered import plan_levered  # a plain campaign need not wait for this import

    return plan_levered(task)


def _reported_bound(certificate: Certificate, best: Evaluated) -> float | None:
    """The proved bound. A plan with late jobs may be below it; one without can be so only by rounding."""
    bound, value = certificate.lower_bound, best.replay.value
    if bound == -math.inf:
        return None
    is_rounding = 0 < bound - value <= _ROUNDING * max(abs(value), 1e-3)
    return value if best.is_on_time and is_rounding else bound


@contextmanager
def ctrl_c_stops(stop: Stop) -> Iterator[None]:
    """The first Ctrl-C ends the search; a second one is an ordinary KeyboardInterrupt.

    Where these are nested it ends every one, even those that begin afterwards.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _stopped_by_ctrl_c.append(stop)
    previous = signal.signal(signal.SIGINT, _end_searches)
    if _stopped_by_ctrl_c[0].interrupted:
        stop.interrupt()
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        _stopped_by_ctrl_c.pop()


def _end_searches(number: int, _: object) -> None:
    # The command line passes SIGTERM here too. That often comes twice, to the process and to its group.
    if number == signal.SIGINT and any(stop.interrupted for stop in _stopped_by_ctrl_c):
        raise KeyboardInterrupt
    for stop in _stopped_by_ctrl_c:
        stop.interrupt()
