"""`pulseplan.front`: the Pareto front of two objectives, with a replayed schedule for each point."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from pulseplan import arguments
from pulseplan.data.outputs import Destination
from pulseplan.data.tables import write_table
from pulseplan.models.campaign import Campaign, Objective
from pulseplan.models.errors import InputError, suggest
from pulseplan.models.levers.usage import refuse_levers
from pulseplan.models.replay import Replay
from pulseplan.models.schedule import Schedule
from pulseplan.planning import ctrl_c_stops
from pulseplan.solvers.explain.proofs import prove_impossible
from pulseplan.solvers.population.fronts.archive import Point, best_of, undominated
from pulseplan.solvers.population.fronts.balance import Balancer, Values
from pulseplan.solvers.population.fronts.nsga import Nsga
from pulseplan.solvers.population.fronts.polish import polished
from pulseplan.solvers.problem.memory import explaining_lack_of_memory
from pulseplan.solvers.problem.schedules import to_schedule
from pulseplan.solvers.runtime import first_run
from pulseplan.solvers.runtime.interface import Progress, ProgressCallback, Stop, time_limit_s
from pulseplan.solvers.runtime.threads import default_threads
from pulseplan.solvers.search.evaluated import Evaluated

DEFAULT_POINTS = 100
_TABLE = "front.csv"
_COLUMNS = {"energy": "energy_kwh", "cost": "cost", "carbon": "carbon_kg", "makespan": "makespan_s"}
_FIGURES = ("late_jobs", "peak_temperature_c", "mean_wait_s", "max_wait_s")  # beside the objectives
_SIGNALS = {"cost": "price_per_kwh", "carbon": "carbon_g_per_kwh"}
_STAGES = ("decoder", "front", "anneal")  # the compiled code that it needs
_EVOLVING_SHARE = 0.35  # of the time left, for NSGA-II
_CHECKING_SHARE = 0.25  # the largest share of the time left after that, for replaying and writing the points
_PATIENCE = 50  # NSGA-II stops after this many generations without a change in the front
_WRITING_FACTOR = 1.6  # the time to replay and write a point, as a multiple of the time to replay it


@dataclass(frozen=True, eq=False, repr=False)
class Front:
    """A Pareto front: valid schedules of which none is better than another in both objectives.

    Attributes:
        objectives: The two objectives.
        schedules: The schedule of each point, in order of the first objective.
        replays: The replay of each schedule.
        explanation: Why the front is empty, or None if it is not.
        interrupted: Whether Ctrl-C ended the search.
    """

    objectives: tuple[Objective, Objective]
    schedules: tuple[Schedule, ...]
    replays: tuple[Replay, ...]
    explanation: str | None = None  # why there is no schedule
    interrupted: bool = False

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each point. Energy, cost and carbon are above the empty cluster, like a plan's value."""
        rows = [(*_values(each, self.objectives), *(getattr(each, name) for name in _FIGURES)) for each in self.replays]
        columns = [*(_COLUMNS[name] for name in self.objectives), *_FIGURES]
        return pd.DataFrame(rows, columns=columns).rename_axis("point")

    def write(self, directory: str | Path, *, overwrite: bool = False) -> list[Path]:
        """Write front.csv and a schedule for each point, in place of an earlier front.

        Args:
            directory: The folder to write to.
            overwrite: Whether to also replace files that this command did not write, or that were edited since. An
                input is never replaced.

        Returns:
            The path of front.csv, and then those of the schedules. An empty front writes nothing.
        """
        paths = [Path(directory, f"point-{index:03}.csv") for index in range(len(self.schedules))]
        if not paths:
            return []
        table = Path(directory, _TABLE)
        names = [path.name for path in paths]
        earlier = files_in(Path(directory))
        destination = Destination(Path(directory), "front", self.replays[0].files, overwrite)
        with destination.replacing([*earlier, *names]):
            for schedule, path in zip(self.schedules, paths, strict=True):
                write_table(schedule.to_frame(), path)
            points = self.to_frame().reset_index()
            points.insert(len(points.columns) - 2, "schedule", names)  # ahead of the two waits
            write_table(points, table)
            for name in set(earlier) - {_TABLE, *names}:
                Path(directory, name).unlink()
        return [table, *paths]

    def __repr__(self) -> str:
        return f"Front({len(self.schedules)} points, {' against '.join(self.objectives)})"

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(max_rows=10)


def files_in(directory: Path) -> list[str]:
    """List the files that writing a front to this folder would replace or remove."""
    names = (path.name for path in directory.glob("point-*.csv"))
    return [_TABLE, *sorted(name for name in names if re.fullmatch(r"point-\d{3,}\.csv", name))]


def front(
    campaign: Campaign,
    objectives: Sequence[str] = ("energy", "makespan"),
    *,
    points: int = DEFAULT_POINTS,
    time_limit: float | None = None,
    iterations: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: ProgressCallback | None = None,
) -> Front:
    """Find the trade-off between two objectives, by NSGA-II followed by local search.

    Args:
        campaign: The campaign, which must have no levers. Its own objective plays no part.
        objectives: Two different ones of "energy", "cost", "carbon" and "makespan".
        points: The most schedules to return, at least 2.
        time_limit: Seconds for the search: 60 by default, and no limit if `iterations` is given.
        iterations: A budget of iterations, as for `plan`.
        seed: The seed of the search.
        threads: The number of threads. The default is one for each available core.
        progress: A function that is called with a `Progress` as the search goes.

    Returns:
        The front. All its schedules have the fewest late jobs found. If it is empty, it has an `explanation`.

    Raises:
        InputError: If an argument is wrong, the campaign has levers, or a site lacks the signal for an objective.
    """
    arguments.check_type("campaign", campaign, Campaign, "make one with pulseplan.load")
    refuse_levers(campaign.levers, "a front", "use a campaign without that")
    pair = _check_objectives(campaign, objectives)
    arguments.check_budget(time_limit, iterations, seed, threads)
    arguments.check_count("points", points, least=2)
    stop, rng = Stop(time_limit_s(time_limit, iterations), iterations), np.random.default_rng(seed)
    threads, progress = threads or default_threads(), progress or (lambda _: None)
    with ctrl_c_stops(stop), explaining_lack_of_memory(campaign):
        balancer = Balancer(campaign, pair)
        if explanation := prove_impossible(balancer.instance):
            return Front(pair, (), (), explanation)
        first_run.start_compiling(_STAGES, threads)
        if not first_run.wait_for(_STAGES, stop, progress):
            return Front(pair, (), (), "it was interrupted during first-run compilation", interrupted=True)
        evaluated = [
            _evaluate(campaign, balancer, point) for point in _search(balancer, points, threads, rng, stop, progress)
        ]
    valid = [each for each in evaluated if each.replay.valid]
    kept = undominated([(each.replay.late_jobs,) for each in valid], [_values(each.replay, pair) for each in valid])
    if not kept:
        explanation = "none was found; allow more time, or run `plan`, which says what is in the way"
    schedules, replays = tuple(valid[index].schedule for index in kept), tuple(valid[index].replay for index in kept)
    return Front(pair, schedules, replays, explanation, stop.interrupted)


def _search(
    balancer: Balancer, points: int, threads: int, rng: np.random.Generator, stop: Stop, progress: ProgressCallback
) -> list[Point]:
    """Run NSGA-II and then local search, and return as many points as there is time to replay and write."""
    evolving = stop.stage(_EVOLVING_SHARE)
    generation = changed_at = 0
    nsga = Nsga(balancer, threads, rng, evolving)
    if not nsga.archive:
        return []
    while not evolving(generation) and generation - changed_at < _PATIENCE:
        progress(Progress("NSGA-II", generation))
        before = [point.values for point in nsga.archive]
        nsga.advance(evolving)
        generation += 1
        if before != [point.values for point in nsga.archive]:
            changed_at = generation
    began_s = time.monotonic()
    _evaluate(balancer.instance.campaign, balancer, nsga.archive[0])
    each_s = _WRITING_FACTOR * (time.monotonic() - began_s)
    points = int(np.clip(_CHECKING_SHARE * stop.remaining_s / each_s, 2, points))
    found = best_of(nsga.archive, points)
    polishing = stop.stage(reserve_s=each_s * min(points, 2 * len(found) + 2))
    if not polishing():
        progress(Progress("local search"))
        found = best_of(found + polished(balancer, found, points, nsga.decoder.threads, rng, polishing), points)
    progress(Progress("replay"))
    return found


def _evaluate(campaign: Campaign, balancer: Balancer, point: Point) -> Evaluated:
    return Evaluated.of(
        replace(campaign, objective=balancer.objectives[0]), to_schedule(balancer.instance, point.placed)
    )


def _values(replay: Replay, objectives: tuple[Objective, Objective]) -> Values:
    figures = (replay.totals.T["facility"] - replay.totals.T["empty_cluster"]).to_dict()
    first, second = (float((figures | {"makespan_s": replay.makespan_s})[_COLUMNS[name]]) for name in objectives)
    return first, second


def _check_objectives(campaign: Campaign, objectives: Sequence[str]) -> tuple[Objective, Objective]:
    if not isinstance(objectives, list | tuple) or len(objectives) != 2 or objectives[0] == objectives[1]:
        raise InputError(f"the objectives are {objectives!r}; give two different ones of {', '.join(_COLUMNS)}")
    for name in map(str, objectives):
        if name not in _COLUMNS:
            raise InputError(f"there is no objective {name!r}; {suggest(name, _COLUMNS)}")
        for site in campaign.cluster.sites:
            if name in _SIGNALS and getattr(site, _SIGNALS[name]) is None:
                raise InputError(f"the objective {name} needs {_SIGNALS[name]} in the signals of site {site.name}")
    return cast("tuple[Objective, Objective]", tuple(objectives))
