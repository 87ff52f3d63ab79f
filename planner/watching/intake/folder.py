"""The folder in which `watch` keeps the jobs that it has taken in, and the changes that it makes to them.

It has their *journal*, with a *note* on each job, from which a job's *own* settings can always be put back. It also has
the timetables, which the prolog reads as each job's user. No user can write there, and nothing that the prolog writes
is read. A job's files go at the first look after it has left the queue.

`live` is a job as Slurm has it now, and a *mark* in its comment names its timetable. Times are Unix times.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pulseplan.batch import scripts
from pulseplan.onsite.journal import Settings, marked_timetable
from pulseplan.onsite.live_jobs import LiveJob
from pulseplan.onsite.records import COMMON
from pulseplan.onsite.steered_jobs import SteeredJobs
from pulseplan.onsite.system import read_json, write_json, write_text

INTAKE = "intake"  # the folder's name, and the key of a job's `Progress` in its note
_TIMETABLES = "timetables"


class Progress(NamedTuple):
    """What must be remembered of a job from one look to the next."""

    must_release: bool  # whether it still has the hold with which it was submitted
    arrived_s: float | None  # when it could have started by itself; None while it waits for other jobs
    decided_s: float | None = None  # when the decision that is in force was made; None if it needs one
    lost_s: float = 0.0  # the time that it has lost to lower clocks
    counted_s: float | None = None  # up to when `lost_s` counts; None until the job has been seen running
    is_left_alone: bool = False  # whether it has its own settings for good


class TakenJob(NamedTuple):
    """A job that has opted in, at this look."""

    live: LiveJob
    own: Settings
    progress: Progress
    given: Mapping[str, list[Any]] | None  # by setting, the values that it may have from `watch`; None if it is new
    timetable_path: Path

    def timetable(self) -> dict[str, Any] | None:
        """Read the timetable that the prolog follows, if the job has one."""
        return read_json(self.timetable_path) if self.given and self.timetable_path.exists() else None


class IntakeFolder(SteeredJobs):
    """The jobs that are taken in from one folder. Only its reading methods may be called without the folder's lock."""

    def look(self) -> dict[str, LiveJob]:
        """Read the journal, and return every user's jobs that Slurm's controller knows, by batch id."""
        self._live = self._queue.list_jobs()
        self._journal.read(self._live)
        return self._live

    def noted_jobs(self) -> list[TakenJob]:
        """Return the jobs that earlier looks took in and Slurm still knows, but none that is now steered by others."""
        jobs = []
        for batch_id, note in self._journal.notes.items():
            live = self._live.get(batch_id)
            if live and marked_timetable(live.comment) in (None, note["timetable"]):
                own, progress = self._journal.own_settings(live), Progress(**note[INTAKE])
                jobs.append(TakenJob(live, own, progress, note["given"], self._timetable_path(batch_id)))
        return jobs

    def new_job(self, live: LiveJob) -> TakenJob:
        """Return a waiting job that is seen for the first time. It arrives at its own begin time, if it has one."""
        own, is_user_held = Settings.of(live), live.is_held and live.reason == "JobHeldUser"
        progress = Progress(is_user_held, None if live.dependency else float(own.begin_s or live.submit))
        return TakenJob(live, own, progress, None, self._timetable_path(live.batch_id))

    def lay_out(self) -> None:
        """Make the subfolders, and write the prolog and the epilog for the site to install."""
        (self._folder / COMMON).mkdir(0o700, exist_ok=True)  # the journal has the users' comments
        make_passable(self._folder / _TIMETABLES)
        for name, text in (("prolog.sh", scripts.prolog()), ("epilog.sh", scripts.EPILOG)):
            if not (path := self._folder / name).exists() or path.read_text("utf-8") != text:
                write_text(path, text, 0o755)

    def steer(self, job: TakenJob, wanted: Settings, timetable: Mapping[str, Any] | None) -> None:
        """Give a job these settings and this timetable, and release it. `job.progress` is what holds afterwards.

        Until the end the note says that the job needs a decision, so the next look completes whatever is cut short.
        """
        live, progress = job.live, job.progress
        self._journal.begin(live, job.timetable_path, intake=progress._replace(decided_s=None)._asdict())
        now = Settings.of(live)
        for settings in (now, wanted):
            self._journal.give(live.batch_id, begin_s=settings.begin_s, limit_s=settings.limit_s)
        if timetable:
            write_json(job.timetable_path, timetable, 0o644)
        else:
            job.timetable_path.unlink(missing_ok=True)
        if self._change(live, wanted):
            self._finish(job, progress, begin_s=[wanted.begin_s], limit_s=[wanted.limit_s])

    def leave_alone(self, job: TakenJob) -> None:
        """Give a job its own settings for good, and release it if it was held only so that it could be taken in."""
        progress = job.progress._replace(is_left_alone=True)
        self._journal.begin(job.live, job.timetable_path, intake=job.progress._asdict(), was_held=False)
        job.timetable_path.unlink(missing_ok=True)
        self._restore(job.live)
        self._finish(job, progress, begin_s=[], limit_s=[])

    def refreshed(self, job: TakenJob) -> TakenJob | None:
        """Return the job as Slurm has it after a change that failed, or None if it has left the queue."""
        live = self._queue.live_jobs([job.live.batch_id]).get(job.live.batch_id)
        return job._replace(live=live) if live and live.is_in_queue else None

    def keep_only(self, batch_ids: Collection[str]) -> None:
        """Delete the files of all other jobs, and the temporary ones that a killed look has left."""
        for batch_id in self._journal.notes.keys() - batch_ids:
            self._journal.forget(batch_id)
        unused = [path for path in (self._folder / _TIMETABLES).iterdir() if path.stem not in batch_ids]
        for path in {*unused, *self._folder.rglob(".*.[0-9]*")}:
            path.unlink()

    def _finish(self, job: TakenJob, progress: Progress, **given: list[float]) -> None:
        """Release the job if it is to be, and write down that it now has just the `given` values from `watch`."""
        batch_id = job.live.batch_id
        if progress.must_release and job.live.reason == "JobHeldUser":
            self._queue.release([batch_id])
        intake = progress._replace(must_release=False)._asdict()
        self._journal.amend(batch_id, given=self._journal.notes[batch_id]["given"] | given, intake=intake)

    def _timetable_path(self, batch_id: str) -> Path:
        return self._folder / _TIMETABLES / f"{batch_id}.json"


def make_passable(folder: Path) -> None:
    """Create a folder and its missing parents so that every user can reach the files in it, whatever the umask."""
    if not folder.is_dir():
        make_passable(folder.parent)
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
