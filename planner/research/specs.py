"""Checks the campaigns and the solvers that `compare` is given, and names them for its table."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

from pulseplan import arguments
from pulseplan.data.campaigns import load
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError, suggest
from pulseplan.planning import plan
from pulseplan.solvers.population.config import METHODS, POPULATION
from pulseplan.solvers.population.params import SERIAL
from pulseplan.solvers.registry import SOLVERS, solver_name
from pulseplan.solvers.runtime.interface import Solver
from pulseplan.solvers.search.options import Options

CampaignSource = Campaign | str | Path
Campaigns = CampaignSource | Sequence[CampaignSource] | Mapping[str, CampaignSource]
# A solver's name or function, alone or with its own options for `plan`.
SolverSpec = str | Solver | tuple[str | Solver, Mapping[str, Any]]
SolverSpecs = str | Solver | Sequence[SolverSpec] | Mapping[str, SolverSpec]
Named = TypeVar("Named")

# The arguments of `plan` that a comparison sets itself. Each solver may have its own value for any other.
_SAME_FOR_ALL = {"campaign", "solver", "time_limit", "iterations", "seed", "threads", "progress", "checkpoint"}
_OWN_OPTIONS = [name for name in inspect.signature(plan).parameters if name not in _SAME_FOR_ALL]


def named_campaigns(given: Campaigns) -> dict[str, Campaign]:
    """Return the campaigns by name. Those given as paths are loaded."""
    if not isinstance(given, Mapping):
        sources: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
        given = _distinct([(_campaign_name(each, number), each) for number, each in enumerate(sources, 1)], "campaign")
    campaigns = {str(name): load(each) if isinstance(each, str | Path) else each for name, each in given.items()}
    for name, campaign in campaigns.items():
        arguments.check_type(f"campaign {name}", campaign, Campaign, "give a campaign or the path of one")
    if not campaigns:
        raise InputError("there is no campaign to compare on; give at least one")
    return campaigns


def named_solvers(given: SolverSpecs) -> dict[str, tuple[str | Solver, dict[str, Any]]]:
    """Return each solver with its own options, by label.

    The options are checked here, so that a mistake does not show only after hours.
    """
    if isinstance(given, Mapping):
        specs = {str(label): _checked(each) for label, each in given.items()}
    else:
        is_several = isinstance(given, list) or (isinstance(given, tuple) and not _is_pair(given))
        pairs = [_checked(each) for each in (given if is_several else [given])]  # type: ignore[union-attr]
        specs = _distinct([(_label(*pair), pair) for pair in pairs], "solver")
    if not specs:
        raise InputError("there is no solver to compare; give at least one")
    return specs


def within_evaluations(solver: str | Solver, options: Mapping[str, Any], evaluations: int) -> dict[str, Any]:
    """Return the arguments of `plan` with which a solver makes at most `evaluations` genomes, children or ants."""
    if callable(solver):
        return {"iterations": evaluations}
    if solver in METHODS:
        size = options.get("population") or (SERIAL.population if solver == "ga-serial" else POPULATION)
        generations = evaluations // size - 1  # the first population counts too
        # `ga-serial` breeds a generation in 4 equal batches and rounds their size up, which would add evaluations.
        if generations < 1 or size % 4 or options.get("local_search") or options.get("scheduler"):
            raise InputError(
                f"solver {solver} cannot keep to {evaluations:,} evaluations; that takes at least twice its "
                "population, a population that is a multiple of 4, and neither local search nor a scheduler"
            )
        return {"iterations": generations, "population": size, "local_search": False}
    # The other solvers that improve on a start do not count evaluations. The rest build just one schedule.
    if SOLVERS[solver].improves:
        raise InputError(f"solver {solver} does not work by evaluations; give it a time limit, or leave it out")
    return {"iterations": 1}


def _is_pair(given: object) -> bool:
    return isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], Mapping)


def _checked(spec: Any) -> tuple[str | Solver, dict[str, Any]]:
    """Return a solver and its options as a pair, after checking that it takes them."""
    pair: tuple[Any, Mapping[str, Any]] = spec if _is_pair(spec) else (spec, {})
    solver, options = pair
    if not isinstance(solver, str) and not callable(solver):
        raise InputError(f"a solver is {solver!r:.80}; give a name, a function, or a pair of one and its options")
    for name in options:
        if name not in _OWN_OPTIONS:
            raise InputError(f"{name!r} is no option that one solver can have; {suggest(str(name), _OWN_OPTIONS)}")
    own = Options(**{each.name: options[each.name] for each in fields(Options) if each.name in options})
    arguments.check_options(own)
    arguments.find_solver(solver, own, start_from=options.get("start_from"))
    return solver, dict(options)


def _label(solver: str | Solver, options: Mapping[str, Any]) -> str:
    return " ".join([solver_name(solver), *(f"{name}={value}" for name, value in options.items())])


def _campaign_name(source: object, number: int) -> str:
    if not isinstance(source, str | Path):
        return f"campaign {number}"
    path = Path(source).absolute()
    return path.parent.name if path.name == "campaign.toml" else path.name.removesuffix(".toml")


def _distinct(pairs: list[tuple[str, Named]], kind: str) -> dict[str, Named]:
    """Return named items as a dict, and refuse a name that is used twice. `kind` is for the message."""
    names = [name for name, _ in pairs]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"more than one {kind} is named {name!r}; keep one, or in Python name them in a dict")
    return dict(pairs)
