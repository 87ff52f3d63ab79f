"""Saving a search to a checkpoint file as it runs, and resuming from that file."""

import time
import warnings
from pathlib import Path

import numpy as np

from pulseplan.data.checkpoints import FORMAT, Checkpoint, Header, read_checkpoint, write_checkpoint
from pulseplan.data.files import check_writable
from pulseplan.models.errors import InputError, PulseplanWarning
from pulseplan.models.schedule import PULSE_COLUMNS
from pulseplan.solvers.compiled.instance import Instance
from pulseplan.solvers.evaluated import Evaluated
from pulseplan.solvers.evolution.config import METHODS
from pulseplan.solvers.evolution.search import State
from pulseplan.solvers.heuristics.reporting import Report
from pulseplan.solvers.interface import Progress, ProgressCallback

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
                    found = Evaluated.of(self._instance.campaign, self._instance.to_schedule(solution.placed))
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
        genomes = None if saved.genomes is None else np.ascontiguousarray(saved.genomes[:, order], np.float32)
        pheromone = None if saved.pheromone is None else saved.pheromone[order].astype(np.float64)
        self._saved = Checkpoint(header.model_copy(update={"jobs": self._jobs}), genomes, pheromone)
        self.best = Evaluated.of(self._instance.campaign, schedule) if (schedule := saved.schedule) else None
        if genomes is not None and header.method == self._method:
            self.state = State(header.seed, genomes, header.generation, header.improved_at, pheromone)

    def _save(self, found: Evaluated | None) -> None:
        """Write the checkpoint, keeping the saved schedule and population unless there is a better or newer one."""
        header, genomes, pheromone = self._saved.header, self._saved.genomes, self._saved.pheromone
        if found and found.replay.valid and (self.best is None or found.rank() < self.best.rank()):
            self.best = found
            header = header.model_copy(
                update={"pulses": list(found.schedule.pulses[list(PULSE_COLUMNS)].itertuples(False, None))}
            )
        if self._last_with_state and self._last_with_state.state:
            state = self._last_with_state.state()
            self._last_with_state = None
            counts = {"seed": state.seed, "generation": state.generation, "improved_at": state.improved_at}
            header = header.model_copy(update={"method": self._method, **counts})
            genomes, pheromone = state.genomes, state.pheromone
        self._saved = Checkpoint(header, genomes, pheromone)
        try:
            write_checkpoint(self._saved, self._path or Path())
        except InputError as error:  # a full disk must not cost the plan
            warnings.warn(f"the checkpoint was not saved: {error}", PulseplanWarning, stacklevel=2)
