"""The trade-off between two objectives, with a replayed schedule for each point."""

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
from pulseplan.solvers.diagnosis.proofs import prove_impossible
from pulseplan.solvers.evaluated import Evaluated
from pulseplan.solvers.fronts.archive import Point, best_of, undominated
from pulseplan.solvers.fronts.balance import Balancer, Values
from pulseplan.solvers.fronts.nsga import Nsga
from pulseplan.solvers.fronts.polish import polished
from pulseplan.solvers.interface import Progress, ProgressCallback, Stop, time_limit_s
from pulseplan.solvers.runtime import first_run
from pulseplan.solvers.runtime.memory import explaining_lack_of_memory
from pulseplan.solvers.runtime.threads import default_threads

DEFAULT_POINTS = 100
_TABLE = "front.csv"
_COLUMNS = {"energy": "energy_kwh", "cost": "cost", "carbon": "carbon_kg", "makespan": "makespan_s"}
_FIGURES = ("late_jobs", "peak_temperature_c", "mean_wait_s", "max_wait_s")  # beside the objectives
_SIGNALS = {"cost": "price_per_kwh", "carbon": "carbon_g_per_kwh"}
_STAGES = ("evolve", "front", "anneal")  # the compiled code that it needs
_EVOLVING_SHARE, _CHECKING_SHARE = 0.35, 0.25  # of the time left; the second at most
_PATIENCE = 50  # generations without a change in the front
_WRITING_FACTOR = 1.6  # of the time that checking takes, to check and write


@dataclass(frozen=True, eq=False, repr=False)
class Front:
    """Valid schedules, by the first objective, of which none is better than another in both."""

    objectives: tuple[Objective, Objective]
    schedules: tuple[Schedule, ...]
    replays: tuple[Replay, ...]
    explanation: str | None = None  # why there is no schedule
    interrupted: bool = False

    def to_frame(self) -> pd.DataFrame:
        """One row a point. Energy, cost and carbon are above the empty cluster, like a plan's value."""
        rows = [(*_values(each, self.objectives), *(getattr(each, name) for name in _FIGURES)) for each in self.replays]
        columns = [*(_COLUMNS[name] for name in self.objectives), *_FIGURES]
        return pd.DataFrame(rows, columns=columns).rename_axis("point")

    def write(self, directory: str | Path, *, overwrite: bool = False) -> list[Path]:
        """Write front.csv and a schedule for each point, in place of an earlier front. Returns their paths."""
        paths = [Path(directory, f"point-{index:03}.csv") for index in range(len(self.schedules))]
        if not paths:
            return []
        table, names, earlier = Path(directory, _TABLE), [path.name for path in paths], files_in(Path(directory))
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
    """The names that writing a front there replaces or removes."""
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
    """Up to `points` schedules along the trade-off between two objectives, all with the fewest late jobs found.

    The campaign's own objective plays no part. The other arguments are as for `plan`.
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
        checks = [
            _check(campaign, balancer, point) for point in _search(balancer, points, threads, rng, stop, progress)
        ]
    valid = [check for check in checks if check.replay.valid]
    kept = undominated([(each.replay.late_jobs,) for each in valid], [_values(each.replay, pair) for each in valid])
    if not kept:
        explanation = "none was found; allow more time, or run `plan`, which says what is in the way"
    schedules, replays = tuple(valid[index].schedule for index in kept), tuple(valid[index].replay for index in kept)
    return Front(pair, schedules, replays, explanation, stop.interrupted)


def _search(
    balancer: Balancer, points: int, threads: int, rng: np.random.Generator, stop: Stop, progress: ProgressCallback
) -> list[Point]:
    evolving, generation, gained_at = stop.stage(_EVOLVING_SHARE), 0, 0
    nsga = Nsga(balancer, threads, rng, evolving)
    if not nsga.archive:
        return []
    while not evolving(generation) and generation - gained_at < _PATIENCE:
        progress(Progress("NSGA-II", generation))
        before = [point.values for point in nsga.archive]
        nsga.advance(evolving)
        generation += 1
        gained_at = gained_at if before == [point.values for point in nsga.archive] else generation
    began_s = time.monotonic()
    _check(balancer.instance.campaign, balancer, nsga.archive[0])
    each_s = _WRITING_FACTOR * (time.monotonic() - began_s)
    points = int(np.clip(_CHECKING_SHARE * stop.remaining_s / each_s, 2, points))
    found = best_of(nsga.archive, points)
    polishing = stop.stage(reserve_s=each_s * min(points, 2 * len(found) + 2))
    if not polishing():
        progress(Progress("local search"))
        found = best_of(found + polished(balancer, found, points, nsga.cpu.width, rng, polishing), points)
    progress(Progress("replay"))
    return found


def _check(campaign: Campaign, balancer: Balancer, point: Point) -> Evaluated:
    return Evaluated.of(
        replace(campaign, objective=balancer.objectives[0]), balancer.instance.to_schedule(point.placed)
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
