"""The jobs from which `watch` predicts run times: those of a history file or of sacct, and those that it took in.

The latest are kept in a file, so that sacct is asked only for what is new. A job that was taken in is kept with its
user's own time limit and with its work, which is less than its run time if it was slowed. Times are Unix times.
"""

import math
import time
import warnings
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import pandas as pd

from pulseplan.data.files import reading
from pulseplan.data.tables.zones import zone_named
from pulseplan.data.traces.prediction import EndedJob, RuntimePredictor, Submission, ended_jobs, read_history
from pulseplan.data.traces.records import Source
from pulseplan.data.traces.slurm.tres import gpus_in_tres
from pulseplan.models.errors import PulseplanWarning
from pulseplan.onsite.live_jobs import cell_separator
from pulseplan.onsite.queues import Slurm, limit_s
from pulseplan.onsite.system import RefusedError, read_json, write_json

_FILE = "ended.json"
_MOST_JOBS = 20_000
_FIRST_S = 30 * 86_400.0  # how far back sacct is asked at first
_OVERLAP_S = 600.0  # by which each question overlaps the last, since the database lags behind the controller
_FIELDS = ("JobID", "User", "JobName", "NNodes", "AllocTRES", "Timelimit", "ElapsedRaw", "Submit", "End")


class _Accounting(Slurm):
    def ended_since(self, since_s: float) -> dict[str, EndedJob]:
        """Return all users' jobs that have run, and ended since a time, by batch id."""
        period = (f"--starttime=now-{max(math.ceil(time.time() - since_s), 1)}", "--endtime=now")
        separator = cell_separator()
        layout = ("--parsable", f"--delimiter={separator}", f"--format={','.join(_FIELDS)}")  # it also ends each row
        cells = self._run("sacct", "-a", "-X", "-n", *period, "--state=CD,F,TO,CA,OOM", *layout).split(separator)
        jobs = {}
        for first in range(0, len(cells) - len(_FIELDS), len(_FIELDS)):
            batch_id, user, name, nodes, tres, limit, *times = cells[first : first + len(_FIELDS)]
            if all(map(str.isdigit, (nodes, *times))) and int(times[0]) > 0:
                submission = Submission(user, name, int(nodes), gpus_in_tres(tres), limit_s(limit))
                jobs[batch_id.strip()] = EndedJob(submission, *map(float, times))
        return jobs


class EndedJobs:
    """The ended jobs that one folder keeps. With a `history` file, whose local times are in `zone`, sacct is not asked.

    The history is read at once, so that a faulty one is reported before any job is changed.
    """

    def __init__(self, folder: Path, history: str | Path | None, zone: str | None) -> None:
        self._path, self._history = folder / _FILE, None
        if history is not None:
            with reading(history):
                status = Path(history).stat()
            self._history = _read_history(Path(history).absolute(), zone or "UTC", status.st_mtime_ns, status.st_size)
        self._is_changed = False

    def add(self, batch_id: str, job: EndedJob) -> None:
        """Add a job that was taken in. What sacct or the history says of it then does not count."""
        self._jobs[batch_id], self._is_changed = job, True

    def fill(self, predictor: RuntimePredictor, origin_s: float, now_s: float) -> None:
        """Give all jobs to a predictor whose clock counts from `origin_s`. None has ended later than `now_s`."""
        if self._history is None:
            self._ask_sacct(now_s)
        earlier = [] if self._history is None else ended_jobs(self._history[~self._history["id"].isin(self._jobs)])
        for job in (*earlier, *self._jobs.values()):
            predictor.add(job._replace(submit_s=job.submit_s - origin_s, end_s=min(job.end_s, now_s) - origin_s))

    def save(self) -> None:
        """Write the latest jobs to the folder, if there are new ones."""
        if self._is_changed:
            latest = sorted(self._jobs.items(), key=lambda item: item[1].end_s)[-_MOST_JOBS:]
            write_json(self._path, self._content | {"jobs": dict(latest)}, 0o600)

    @cached_property
    def _content(self) -> dict[str, Any]:
        """What the folder's file holds. Its "asked_s" is when sacct last answered."""
        return read_json(self._path) if self._path.exists() else {"asked_s": 0.0, "jobs": {}}

    @cached_property
    def _jobs(self) -> dict[str, EndedJob]:
        """By batch id."""
        return {key: EndedJob(Submission(*first), *rest) for key, (first, *rest) in self._content["jobs"].items()}

    def _ask_sacct(self, now_s: float) -> None:
        try:
            new = _Accounting().ended_since(max(self._content["asked_s"] - _OVERLAP_S, now_s - _FIRST_S))
        except RefusedError as error:
            message = f"run times are predicted only from the jobs seen so far, since {error}; give --history"
            warnings.warn(message, PulseplanWarning, stacklevel=2)
        else:
            self._jobs.update({batch_id: job for batch_id, job in new.items() if batch_id not in self._jobs})
            self._content["asked_s"], self._is_changed = now_s, True


@lru_cache(1)
def _read_history(path: Path, zone: str, *_version: int) -> pd.DataFrame:
    """Read a history, unless the last call has read the same version of it."""
    return read_history(Source(path, zone=zone_named(zone)))
