"""Saving a search to a checkpoint file as it runs, and resuming from that file.

A checkpoint has the best schedule, and the state of the genetic algorithm or the ant colony. In that state, `packings`
and `genomes` are arrays by individual and segment, and `pheromone` is by segment. `failures` has a row of segment,
mode, start and end for each time window that could not be given nodes. A *mode* is one way to run a segment.
"""

import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

from pulseplan.data.checkpoints import FORMAT, Checkpoint, Header, read_checkpoint, write_checkpoint
from pulseplan.data.files import check_writable
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError, PulseplanWarning
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.kernels.core.records import NONE
from pulseplan.solvers.kernels.packing.layout import GENE
from pulseplan.solvers.population.config import METHODS
from pulseplan.solvers.problem.instance import Instance
from pulseplan.solvers.search.evaluated import Evaluated
from pulseplan.solvers.search.reporting import Population
from pulseplan.solvers.search.state import State

_SEGMENT, _MODE = 0, 1  # columns of `failures`
_EVERY_S = 10.0  # the shortest interval between two checkpoints
_MOST_SHARE = 0.03  # the largest share of the time that saving may take


class Checkpointer:
    """A checkpoint file, which holds a search's best valid schedule and its latest population.

    If the file exists it is read at once, and must be of the campaign's jobs. Prices, deadlines and limits may have
    changed since it was written, because everything is evaluated again.
    """

    def __init__(self, path: str | Path, campaign: Campaign, solver: str) -> None:
        if not isinstance(path, str | Path):
            raise InputError(f"checkpoint is {type(path).__name__}; give the path of a file")
        self._path = Path(path)
        # The kind of population search that this solver runs. With None, no population is saved or resumed.
        self._method = METHODS.get(solver)
        self._due_s = time.monotonic() + _EVERY_S
        self._population: Population | None = None  # the latest, if the file does not have it yet
        self._saved_plan: Evaluated | None = None
        check_writable(self._path.parent)
        jobs = list(campaign.jobs.ids)
        self._contents = (
            read_checkpoint(self._path) if self._path.exists() else Checkpoint(Header(format=FORMAT, jobs=jobs))
        )
        if sorted(self._contents.header.jobs) != sorted(jobs):
            raise InputError(f"{self._path}: the checkpoint is of other jobs; remove it or name another file")

    @property
    def schedule(self) -> Schedule | None:
        """The schedule that the file holds, if any."""
        return self._contents.schedule

    def resume_on(self, campaign: Campaign) -> Evaluated | None:
        """Replay the saved schedule, if there is one. From now on only a better schedule replaces it."""
        schedule = self.schedule
        self._saved_plan = Evaluated.of(campaign, schedule) if schedule else None
        return self._saved_plan

    def state_for(self, instance: Instance) -> State | None:
        """Return the saved population, if it is of this solver's method and of the instance's segments."""
        header, segments = self._contents.header, _segment_ids(instance)
        if header.method is None or header.method != self._method or sorted(header.segments) != sorted(segments):
            return None
        saved_at = {segment: row for row, segment in enumerate(header.segments)}
        return _state_of(_reordered(self._contents, [saved_at[segment] for segment in segments]), instance)

    def note(self, population: Population) -> None:
        """Remember the search's latest population, for the next checkpoint."""
        if self._method:
            self._population = population

    def save_if_due(self, best: Callable[[], Evaluated | None]) -> None:
        """Save a checkpoint with the plan that `best` returns, unless the last one is recent."""
        if (began_s := time.monotonic()) >= self._due_s:
            self.save(best())
            self._due_s = began_s + max(_EVERY_S, (time.monotonic() - began_s) / _MOST_SHARE)

    def save(self, plan: Evaluated | None) -> None:
        """Write the file. It keeps its schedule and its population unless there is a better or a newer one."""
        if plan and plan.replay.valid and (self._saved_plan is None or plan.rank() < self._saved_plan.rank()):
            self._saved_plan = plan
            self._contents = self._contents.with_schedule(plan.schedule)
        if self._population:
            # `state` is a function, which fetches the search's state only now that it is to be saved.
            instance, state = self._population
            header = self._contents.header.model_copy(
                update={"method": self._method, "segments": _segment_ids(instance)}
            )
            self._contents = _checkpoint_of(state(), header, instance)
            self._population = None
        try:
            write_checkpoint(self._contents, self._path)
        except InputError as error:  # a full disk must not cost the plan
            warnings.warn(f"the checkpoint was not saved: {error}", PulseplanWarning, stacklevel=2)


def _segment_ids(instance: Instance) -> list[str]:
    return [instance.campaign.jobs.ids[job] for job in instance.job_order.tolist()]


def _reordered(saved: Checkpoint, order: list[int]) -> Checkpoint:
    """Return a checkpoint whose arrays have their segments in a new order. `order` is where each one was."""
    failures = None if saved.failures is None else saved.failures.astype(np.int32)
    if failures is not None:
        new_position = np.argsort(order)  # by a segment's old one
        failures[:, _SEGMENT] = new_position[failures[:, _SEGMENT]]
    return Checkpoint(
        saved.header,
        packings=None if saved.packings is None else np.ascontiguousarray(saved.packings[:, order], np.int32),
        failures=failures,
        pheromone=None if saved.pheromone is None else saved.pheromone[order].astype(np.float32),
        genomes=None if saved.genomes is None else np.ascontiguousarray(saved.genomes[:, order], np.float32),
    )


def _state_of(saved: Checkpoint, instance: Instance) -> State:
    """Return a checkpoint's state. A file numbers the modes of each job from 0, and a search numbers them all."""
    header, first_modes = saved.header, instance.problem.segments["first_mode"]
    # A file has each gene as a row of integers, and a search has it as one record.
    packings = None if saved.packings is None else saved.packings.copy().view(GENE)[..., 0]
    if packings is not None:
        packings["mode"] += np.where(packings["mode"] == NONE, 0, first_modes)
    failures = None if saved.failures is None else saved.failures.copy()
    if failures is not None:
        failures[:, _MODE] += first_modes[failures[:, _SEGMENT]]
    return State(header.seed, header.generation, header.improved_at, packings, failures, saved.pheromone, saved.genomes)


def _checkpoint_of(state: State, header: Header, instance: Instance) -> Checkpoint:
    """Return the checkpoint of a state: the reverse of `_state_of`."""
    first_modes = instance.problem.segments["first_mode"]
    packings = None if state.packings is None else state.packings[..., None].view(np.int32).copy()
    if packings is not None:
        # A gene is one segment's entry in a packing, and its first integer is the mode, or NONE if it has no place.
        packings[..., 0] -= np.where(packings[..., 0] == NONE, 0, first_modes)
    failures = None if state.failures is None else state.failures.copy()
    if failures is not None:
        failures[:, _MODE] -= first_modes[failures[:, _SEGMENT]]
    counts = {"seed": state.seed, "generation": state.generation, "improved_at": state.improved_at}
    return Checkpoint(header.model_copy(update=counts), packings, failures, state.pheromone, state.genomes)
