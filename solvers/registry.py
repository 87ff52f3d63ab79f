"""The registry of built-in solvers. Each takes a `SolveContext`, and then the same arguments as a user's solver."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.levers.usage import LEVERS, Lever
from pulseplan.models.schedule import Schedule
from pulseplan.solvers import portfolio
from pulseplan.solvers.kernels.core.records import BY_INDEX, BY_THERMOSTAT
from pulseplan.solvers.milp import solver as milp
from pulseplan.solvers.milp.levers.driver import LINEAR_LEVERS
from pulseplan.solvers.runtime.first_run import SIMULATOR
from pulseplan.solvers.runtime.interface import ProgressCallback, Stop
from pulseplan.solvers.search.baselines import Backfiller
from pulseplan.solvers.search.context import SolveContext


@dataclass(frozen=True)
class BuiltIn:
    """A built-in solver's function, and what the planner needs to know about it."""

    solve: Callable[[SolveContext, Campaign, np.random.Generator, Stop, ProgressCallback], Schedule]
    options: frozenset[str]  # the arguments of `plan` that only some solvers take
    stages: tuple[str, ...]  # the stages of first-run compilation that it needs beyond backfilling
    improves: bool  # whether it promises to be no worse than the baselines and its start
    is_serial: bool = False  # whether it uses only one core
    levers: frozenset[Lever] = LEVERS  # the levers that it supports
    exact_levers: Literal["never", "if small", "always"] = "never"  # when it plans levers by their MILP
    splits_jobs: bool = False  # whether a rule balances divisible jobs, and starts the shortest first
    raises_fans: bool = False  # whether a rule speeds the fans up above a threshold


def _easy(
    context: SolveContext, campaign: Campaign, rng: np.random.Generator, stop: Stop, progress: ProgressCallback
) -> Schedule:
    backfiller, clock_mhz = context.backfiller, context.options.clock_mhz
    return (backfiller.top_clock() if clock_mhz is None else backfiller.at(clock_mhz)).schedule


def _by_rule(
    rule: int,
    context: SolveContext,
    campaign: Campaign,
    rng: np.random.Generator,
    stop: Stop,
    progress: ProgressCallback,
) -> Schedule:
    given = context.backfiller
    return Backfiller(given.instance, compile_here=given.compile_here, rule=rule).top_clock().schedule


def _learned(
    context: SolveContext, campaign: Campaign, rng: np.random.Generator, stop: Stop, progress: ProgressCallback
) -> Schedule:
    from pulseplan.solvers.learning.rollout import roll_out  # other solvers need not import the simulator

    return roll_out(context, campaign, rng, stop, progress)


def _evolutionary(variant: portfolio.Variant, options: frozenset[str]) -> BuiltIn:
    stages = ("decoder" if variant == "ga-serial" else "packing", "anneal")
    return BuiltIn(partial(portfolio.evolutionary, variant), options, stages, improves=True)


_WARM_START_OPTIONS = frozenset({"start_from", "checkpoint"})
_POPULATION_OPTIONS = _WARM_START_OPTIONS | {"population", "seeding", "local_search"}
_GENETIC_OPTIONS = _POPULATION_OPTIONS | {"crossover_rate", "mutation_rate"}
_DEVICE_OPTIONS = {"gpu", "scheduler"}
SOLVERS = {
    "aco": _evolutionary("aco", _POPULATION_OPTIONS | _DEVICE_OPTIONS | {"evaporation_rate", "knowledge"}),
    "auto": BuiltIn(
        portfolio.auto,
        _WARM_START_OPTIONS | {"gpu"},
        ("packing", "anneal"),
        improves=True,
        exact_levers="if small",
    ),
    "easy": BuiltIn(_easy, options=frozenset({"clock_mhz"}), stages=(), improves=False),
    "ga": _evolutionary("ga", _GENETIC_OPTIONS | _DEVICE_OPTIONS),
    "ga-serial": replace(_evolutionary("ga-serial", _GENETIC_OPTIONS), is_serial=True),
    "milp": BuiltIn(
        milp.solve, _WARM_START_OPTIONS, stages=("anneal",), improves=True, levers=LINEAR_LEVERS, exact_levers="always"
    ),
    "index": BuiltIn(partial(_by_rule, BY_INDEX), options=frozenset(), stages=(), improves=False, raises_fans=True),
    "pulse": BuiltIn(partial(_by_rule, BY_THERMOSTAT), options=frozenset(), stages=(), improves=False),
    "rl": BuiltIn(_learned, frozenset({"policy"}), (SIMULATOR, "anneal"), improves=False, levers=frozenset()),
    "split": BuiltIn(_easy, options=frozenset(), stages=(), improves=False, splits_jobs=True),
}
