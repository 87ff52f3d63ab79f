"""Changing the settings of jobs in Slurm's queue, and putting them back as they were.

This serves the jobs that a plan adopts, and those that `watch` takes in. Every change is first written to the
*journal*, which has a *note* on each job. A job's *own* settings are those that it would have if it were not steered.
`live` is the job as Slurm has it now, and a *mark* in its comment names its timetable.
"""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Iterable
from pathlib import Path

from .journal import Journal, Settings
from .live_jobs import AdoptingSlurm, LiveJob, minutes
from .system import RefusedError

DUE_S = 2.0  # a job that is to start sooner gets no start time, which could cost it its age
_SCONTROL_NAMES = {"required": "ReqNodeList", "excluded": "ExcNodeList", "comment": "Comment"}


def start_time(wanted_s: float, own: Settings) -> int:
    """Return the start time, or 0 for none, of a job that is to begin at a Unix time. It is never before its own."""
    return max(0 if wanted_s < time.time() + DUE_S else math.ceil(wanted_s), own.begin_s)


class SteeredJobs:
    """The jobs that are steered from one folder, which holds their journal."""

    def __init__(self, folder: Path, queue: AdoptingSlurm) -> None:
        self._folder, self._queue = folder, queue
        self._journal = Journal(folder, queue.hosts)
        self._live: dict[str, LiveJob] = {}  # by batch id, at the last look

    def put_back(self, batch_ids: Collection[str] | None = None) -> int:
        """Give these jobs, or all that are steered, their own settings again. Returns how many were in the queue.

        A running job goes on, and gets its usual clocks. It keeps its time limit, since it may have been slowed.
        """
        self._journal.read({})  # to learn which jobs to look at
        self._look(self._journal.notes if batch_ids is None else batch_ids)
        count, errors = 0, []
        for batch_id in [each for each in self._journal.notes if batch_ids is None or each in batch_ids]:
            note, live = self._journal.notes[batch_id], self._live.get(batch_id)
            try:
                Path(note["timetable"]).unlink(missing_ok=True)
                if live and live.is_in_queue:
                    if live.is_waiting and note["was_held"] and not live.is_held:
                        self._queue.hold([batch_id])
                    self._restore(live)
                    count += 1
                self._journal.forget(batch_id)
            except RefusedError as error:
                errors.append(f"job {batch_id} could not be put back: {error}")
        if errors:
            raise RefusedError(f"{errors[0]}; {len(errors)} job(s) are still steered, so run this again")
        return count

    def _look(self, batch_ids: Iterable[str]) -> None:
        """Read these jobs, and the journal."""
        self._live = self._queue.live_jobs(batch_ids)
        self._journal.read(self._live)

    def _restore(self, live: LiveJob) -> None:
        """Give a job its own settings again. Of one that has started, only the mark goes."""
        own = self._journal.own_settings(live)
        if not (live.is_waiting and self._change(live, own)):
            self._change(live, Settings.of(live)._replace(comment=own.comment))

    def _change(self, live: LiveJob, wanted: Settings) -> bool:
        """Set those of a job's settings that differ. Returns False if it has started or ended in the meantime."""
        now = Settings.of(live)
        changed = [key for key in _SCONTROL_NAMES if getattr(wanted, key) != getattr(now, key)]
        fields = {_SCONTROL_NAMES[key]: getattr(wanted, key) for key in changed}
        if wanted.limit_s != now.limit_s:
            fields["TimeLimit"] = minutes(wanted.limit_s)
        if (begin_s := wanted.begin_s if wanted.begin_s > time.time() else 0) != now.begin_s:
            fields["StartTime"] = f"uts{begin_s}" if begin_s else "now"
        # Written again, a condition that has failed would count as met once Slurm forgets the job that it names.
        if wanted.conditions != now.conditions and not any("(failed)" in each for each in wanted.conditions):
            fields["Dependency"] = ",".join(wanted.conditions)
        try:
            if fields:
                self._queue.update(live.batch_id, fields)
        except RefusedError as error:
            latest = self._queue.live_jobs([live.batch_id]).get(live.batch_id)
            if latest is None or latest.state != live.state:
                return False
            raise RefusedError(f"job {live.batch_id} cannot be changed: {error}") from None
        return True
