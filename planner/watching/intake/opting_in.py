"""Which jobs have opted in, and which of those must be left alone all the same.

A user opts in with the word `pulseplan` in a job's comment, or `pulseplan=APP` to name its app. `live` is a job as
Slurm has it now. A *mark* in a comment, `pulseplan:PATH`, says that a plan or a `watch` steers the job already.
"""

import re
import time

from pulseplan.onsite.journal import marked_timetable
from pulseplan.onsite.live_jobs import LiveJob
from pulseplan.tracking.own_jobs import EXPORT_TAG
from pulseplan.watching.intake.folder import TakenJob

_WORD = re.compile(r"(?<![^\s,;])pulseplan(?:=([^\s,;]*))?(?![^\s,;])", re.I)
_RESERVED = "ReqNodeNotAvail"  # begins the reason of a job whose time limit reaches into a maintenance


def named_app(comment: str) -> str | None:
    """Return the app that a comment names, which is empty if it names none. Returns None if it does not opt in."""
    return (word[1] or "") if (word := _WORD.search(comment)) else None


def may_be_taken_in(live: LiveJob) -> bool:
    """Whether a job has opted in, has never run, and was neither submitted by an export nor marked by anyone."""
    is_exported = EXPORT_TAG.search(live.name) and f"/jobs/{live.name}.sh" in live.command
    is_free = not is_exported and marked_timetable(live.comment) is None
    return live.is_waiting and not _is_requeued(live) and is_free and named_app(live.comment) is not None


def objection(job: TakenJob) -> str | None:
    """Say why a job must have its own settings from now on, if it must."""
    live = job.live
    if named_app(live.comment) is None:
        return "it has opted out"
    if _is_requeued(live):
        return "it was requeued"
    if not live.is_waiting:
        return None
    if live.is_held and not (job.progress.must_release and live.reason == "JobHeldUser"):
        return "it was put on hold"
    if live.batch_flag == "0" or live.het_job_id or "+" in live.batch_id:
        return "it is interactive or heterogeneous"
    if live.deadline:
        return "it has a deadline in Slurm, which would cancel it if it were delayed"
    if live.reason == "DependencyNeverSatisfied":
        return "its dependency has failed"
    if live.limit_s > job.own.limit_s and (live.is_too_long or live.reason.startswith(_RESERVED)):
        return f"its raised time limit may keep it from starting ({live.reason})"
    return _later_change(job)


def _is_requeued(live: LiveJob) -> bool:
    return int(live.restarts or 0) > 0


def _later_change(job: TakenJob) -> str | None:
    """Say so if someone has changed the start time or the time limit that `watch` gave a job. Their word counts."""
    if not job.given or not job.given["limit_s"]:
        return None
    if job.live.limit_s not in job.given["limit_s"]:
        return "its time limit was changed"
    begin_s, given_s = job.live.begin_s, job.given["begin_s"]  # a start time that has passed reads as 0
    is_moved = begin_s not in given_s if begin_s else min(given_s) > time.time()
    return "its start time was changed" if is_moved else None
