"""Saving a search to a checkpoint file as it runs, and resuming from that file."""

import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from pulseplan.data.checkpoints import FORMAT, Checkpoint, Header, read_checkpoint, write_checkpoint
from pulseplan.data.files import check_writable
from pulseplan.models.errors import InputError, PulseplanWarning
from pulseplan.models.schedule import PULSE_COLUMNS
from pulseplan.solvers.kernels.core.records import NONE
from pulseplan.solvers.kernels.packing.layout import GENE
from pulseplan.solvers.population.config import METHODS
from pulseplan.solvers.problem.instance import Instance
from pulseplan.solvers.problem.schedules import to_schedule
from pulseplan.solvers.runtime.interface import Progress, ProgressCallback
from pulseplan.solvers.search.evaluated import Evaluated
from pulseplan.solvers.search.reporting import Report
from pulseplan.solvers.search.state import State

_EVERY_S = 10.0  # the shortest interval between two checkpoints
_MOST_SHARE = 0.03  # the largest share of the time that saving may take


class Checkpointer:
    """The progress callback that a solver is given. It saves checkpoints, and passes each report on to the user's.

    If the file at `path` exists, it is read at once into `best` and `state`. Without a `path` nothing is saved.
    """

    def __init__(
        self, instance: Instance, solver: str, path: str | Path | None, progress: ProgressCallback | None
    ) -> None:
        self._instance = instance
        self._progress = progress
        self._method = METHODS.get(solver)
        self._jobs = [instance.campaign.jobs.ids[job] for job in instance.job_order.tolist()]
        self._due_s = time.monotonic() + _EVERY_S
        self._last_with_state: Report | None = None
        self._saved = Checkpoint(Header(format=FORMAT, jobs=self._jobs))
        self.best: Evaluated | None = None
        self.state: State | None = None  # the saved population, if this solver can resume from it
        if path is not None and not isinstance(path, str | Path):
            raise InputError(f"checkpoint is {type(path).__name__}; give the path of a file")
        self._path = None if path is None else Path(path)
        if self._path is not None:
            check_writable(self._path.parent)
            if self._path.exists():
                self._resume(read_checkpoint(self._path))

    def __call__(self, progress: Progress) -> None:
        if self._path is not None and isinstance(progress, Report):
            if progress.state and self._method:
                self._last_with_state = progress
            if (began_s := time.monotonic()) >= self._due_s:
                found = None
                if solution := progress.solution:
                    found = Evaluated.of(self._instance.campaign, to_schedule(self._instance, solution.placed))
                self._save(found)
                self._due_s = began_s + max(_EVERY_S, (time.monotonic() - began_s) / _MOST_SHARE)
        if self._progress:
            self._progress(Progress(progress.stage, progress.iteration, progress.value, progress.late_jobs))

    def finish(self, best: Evaluated) -> None:
        """Save the last checkpoint, with the final schedule if that is the best so far."""
        if self._path is not None:
            self._save(best)

    def _resume(self, saved: Checkpoint) -> None:
        """Load a checkpoint of the same jobs.

        Prices, deadlines and limits may have changed since it was written, because everything is evaluated again.
        """
        header = saved.header
        if sorted(header.jobs) != sorted(self._jobs):
            raise InputError(f"{self._path}: the checkpoint is of other jobs; remove it or name another file")
        saved_at = {job: index for index, job in enumerate(header.jobs)}
        order = [saved_at[job] for job in self._jobs]
        self._saved = _reordered(saved, self._jobs, order)
        self.best = Evaluated.of(self._instance.campaign, schedule) if (schedule := saved.schedule) else None
        if header.method is not None and header.method == self._method:
            self.state = _state_of(self._saved, self._instance)

    def _save(self, found: Evaluated | None) -> None:
        """Write the checkpoint, keeping the saved schedule and population unless there is a better or newer one."""
        if found and found.replay.valid and (self.best is None or found.rank() < self.best.rank()):
            self.best = found
            pulses = list(found.schedule.pulses[list(PULSE_COLUMNS)].itertuples(False, None))
            self._saved = replace(self._saved, header=self._saved.header.model_copy(update={"pulses": pulses}))
        if self._last_with_state and self._last_with_state.state:
            header = self._saved.header.model_copy(update={"method": self._method})
            self._saved = _checkpoint_of(self._last_with_state.state(), header, self._instance)
            self._last_with_state = None
        try:
            write_checkpoint(self._saved, self._path or Path())
        except InputError as error:  # a full disk must not cost the plan
            warnings.warn(f"the checkpoint was not saved: {error}", PulseplanWarning, stacklevel=2)


def _reordered(saved: Checkpoint, jobs: list[str], order: list[int]) -> Checkpoint:
    """Return a checkpoint with its arrays in the order of `jobs`. `order` is where each of those was."""
    failures = None if saved.failures is None else saved.failures.astype(np.int32)
    if failures is not None:
        failures[:, 0] = np.argsort(order)[failures[:, 0]]
    return Checkpoint(
        saved.header.model_copy(update={"jobs": jobs}),
        packings=None if saved.packings is None else np.ascontiguousarray(saved.packings[:, order], np.int32),
        failures=failures,
        pheromone=None if saved.pheromone is None else saved.pheromone[order].astype(np.float32),
        genomes=None if saved.genomes is None else np.ascontiguousarray(saved.genomes[:, order], np.float32),
    )


def _state_of(saved: Checkpoint, instance: Instance) -> State:
    """Return a checkpoint's state. A file numbers the modes of each job from 0, and a search numbers them all."""
    header, first_modes = saved.header, instance.problem.segments["first_mode"]
    packings = None if saved.packings is None else saved.packings.copy().view(GENE)[..., 0]
    if packings is not None:
        packings["mode"] += np.where(packings["mode"] == NONE, 0, first_modes)
    failures = None if saved.failures is None else saved.failures.copy()
    if failures is not None:
        failures[:, 1] += first_modes[failures[:, 0]]
    return State(header.seed, header.generation, header.improved_at, packings, failures, saved.pheromone, saved.genomes)


def _checkpoint_of(state: State, header: Header, instance: Instance) -> Checkpoint:
    """Return the checkpoint of a state: the reverse of `_state_of`."""
    first_modes = instance.problem.segments["first_mode"]
    packings = None if state.packings is None else state.packings[..., None].view(np.int32).copy()
    if packings is not None:
        packings[..., 0] -= np.where(packings[..., 0] == NONE, 0, first_modes)
    failures = None if state.failures is None else state.failures.copy()
    if failures is not None:
        failures[:, 1] -= first_modes[failures[:, 0]]
    counts = {"seed": state.seed, "generation": state.generation, "improved_at": state.improved_at}
    return Checkpoint(header.model_copy(update=counts), packings, failures, state.pheromone, state.genomes)
