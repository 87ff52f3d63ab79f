"""`pulseplan.watch`: one round of checking a submitted plan, and replanning it if it has drifted.

It keeps no state of its own. The plan in force is found from the submitted folders' records, and a submission that was
cut short is undone or completed from those, so a round may be killed at any point.
"""

import argparse
import math
import shutil
import time
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import count
from numbers import Real
from pathlib import Path
from typing import Any, Literal

from pulseplan import arguments
from pulseplan.data.campaigns import load
from pulseplan.data.outputs.record import holds_edits
from pulseplan.data.schedules import read_schedule
from pulseplan.data.tables import read_table
from pulseplan.models import hostlist
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError, PulseplanWarning
from pulseplan.models.schedule import Schedule
from pulseplan.onsite.queues import Slurm
from pulseplan.onsite.records import Record, locked
from pulseplan.onsite.submission import CANCELLED, Submission, succession
from pulseplan.onsite.system import RefusedError
from pulseplan.tracking import news
from pulseplan.tracking.course import courses_of
from pulseplan.tracking.observing import observed
from pulseplan.tracking.outcomes import Outcome, Submitted, TableSource, as_submitted, read_outcomes
from pulseplan.tracking.remainder import NothingLeftError
from pulseplan.tracking.replanning import BATCH, CHANGES, replan
from pulseplan.tracking.segments import as_batch_jobs
from pulseplan.watching import drift, looking

_REPLANS = "replans"
_SUBMITTING = argparse.Namespace(dry_run=False, skip_check=False, shift=None, max_queued=None)


@dataclass(frozen=True)
class Round:
    """What one call of `watch` found and did.

    Attributes:
        outcome: "steady" if no new plan is called for, "proposed" if one was written, "applied" if it was also
            submitted, "no_plan" if no valid one was found, "ended" if the plan is over or cancelled, and "busy" if
            another round is at work.
        drift: A sentence for each way in which things have moved from the plan.
        folder: The folder of the new plan, if there is one.
        explanation: Why no valid plan was found, if none was.
    """

    outcome: Literal["steady", "proposed", "applied", "no_plan", "ended", "busy"]
    drift: tuple[str, ...] = ()
    folder: Path | None = None
    explanation: str | None = None


def watch(
    campaign: Campaign,
    schedule: Schedule,
    submitted: str | Path,
    *,
    apply: bool = False,
    signals: TableSource | Mapping[str, TableSource] | None = None,
    room: str | Path | None = None,
    room_command: str | None = None,
    max_delay_s: float | None = None,
    max_price_change: float = 0.1,
    max_air_change_k: float = 2.0,
    retries: int = 1,
    time_limit: float | None = None,
    iterations: int | None = None,
    seed: int = 0,
    threads: int | None = None,
) -> Round:
    """Check a submitted plan once, and replan it if it has drifted.

    Always give the first campaign, schedule and folder. The replans that have replaced them are found from there.

    Args:
        campaign: The campaign as it was first planned.
        schedule: The schedule that was first submitted.
        submitted: The folder from which it was submitted. New plans are written under `replans` in it.
        apply: Whether to submit a new plan's difference, and not only write it.
        signals: A table of new prices or other signals. With several sites, a dict of tables by site.
        room: A table of the latest readings of the supply air's sensors.
        room_command: A command that prints such a table, in place of `room`.
        max_delay_s: How far a job may be off its plan. The default is two slots.
        max_price_change: The share by which the prices still to come may change.
        max_air_change_k: How far the supply air may be off.
        retries: How often a failed job runs again before it is dropped.
        time_limit: Seconds for a replan: 20 by default, and no limit if `iterations` is given.
        iterations: A budget of iterations for a replan.
        seed: The seed of a replan's search.
        threads: The number of threads. The default is one for each available core.

    Returns:
        What the round found and did.

    Raises:
        InputError: If an argument is wrong, the folder was not submitted or is of another plan, or a command of the
            batch system fails.
    """
    arguments.check_type("campaign", campaign, Campaign, "make one with pulseplan.load")
    arguments.check_budget(time_limit, iterations, seed, threads)
    arguments.check_count("retries", retries, least=0)
    max_delay_s = 2 * campaign.slot_s if max_delay_s is None else max_delay_s
    for name, given in (("delay", max_delay_s), ("price change", max_price_change), ("air change", max_air_change_k)):
        if not isinstance(given, Real) or not 0 <= given <= math.inf:
            raise InputError(f"the largest {name} is {given!r}; give 0 or more")
    if room is not None and room_command is not None:
        raise InputError("there are both a file and a command for the room; keep one")
    campaign, schedule = as_batch_jobs(campaign, schedule, "watching")
    replans = Submitted.read(submitted, campaign, schedule).folder.resolve() / _REPLANS
    with _refusals_as_input_errors(), ExitStack() as lock:
        replans.mkdir(exist_ok=True)
        try:
            lock.enter_context(locked(replans))
        except RefusedError:
            return Round("busy")
        for folder in [*sorted(replans.glob(f"*/{BATCH}")), succession(replans.parent)[-1]]:
            if (record := Record.read(folder)).undo is not None or record.redo is not None:
                Submission(folder).recover()
        folders = succession(replans.parent)
        if len(folders) > 1:
            latest = folders[-1].parent
            campaign, schedule = as_batch_jobs(load(latest), read_schedule(latest / "schedule.csv"), "watching")
        snapshot = _Snapshot(campaign, schedule, folders, replans)
        if snapshot.has_ended:
            return Round("ended")
        supplies_c = looking.supplies_c(campaign, room, room_command)
        known = snapshot.with_news(signals, supplies_c, max_air_change_k)
        found = tuple(snapshot.drift(known, max_delay_s, max_price_change, max_air_change_k))
        budget = {"time_limit": time_limit, "iterations": iterations, "seed": seed, "threads": threads}
        done = snapshot.replanned(known, found, retries, budget) if found else Round("steady")
        if apply and done.outcome == "proposed" and done.folder:
            Submission(done.folder / BATCH).next_batch(_SUBMITTING)
            return replace(done, outcome="applied")
        if apply and snapshot.submission.plan["max_queued"]:
            snapshot.submission.next_batch(_SUBMITTING)
        return done


@contextmanager
def _refusals_as_input_errors() -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        raise InputError(str(error)) from None


def _set_aside(proposal: Path) -> None:
    names = (proposal.with_name(f"{proposal.name}-edited-{number}") for number in count(1))
    kept = proposal.rename(next(name for name in names if not name.exists()))
    warnings.warn(f"the earlier proposal was edited, so it was moved to {kept}", PulseplanWarning, stacklevel=2)


def _known_to_be_down(campaign: Campaign, now_s: float) -> set[str]:
    """Return the nodes in a downtime that the plan already allows for, and after which they come back."""
    windows = [window for site in campaign.cluster.sites for window in site.downtime]
    return {node for window in windows if window.start_s <= now_s < window.end_s < math.inf for node in window.nodes}


class _Snapshot:
    """The present state of the plan in force, which is the last of `folders`."""

    def __init__(self, campaign: Campaign, schedule: Schedule, folders: list[Path], replans: Path) -> None:
        self._given = campaign
        self._schedule = schedule
        self._folders = folders
        self._replans = replans
        self._campaign, submitted, shift_s = as_submitted(campaign, schedule, folders[-1])
        assert submitted
        self.submission, self._courses = Submission(folders[-1]), courses_of(self._campaign, schedule, shift_s)
        queue = self.submission.queue
        self._sources = looking.job_sources(self._campaign, submitted.record, queue, replans / "sacct.txt")
        outcomes, _ = read_outcomes(self._campaign, self._sources, submitted, None)
        now_s = time.time() - self._campaign.start.timestamp()
        self._courses, self._outcomes, self._now_s = observed(self._campaign, self._courses, outcomes, submitted, now_s)
        down = queue.nodes_down() if isinstance(queue, Slurm) else set()
        self._down = down.intersection(campaign.cluster.nodes.names) - _known_to_be_down(self._campaign, self._now_s)
        states = {self._outcomes.get(job, Outcome("waiting")).state for job in range(len(self._courses))}
        self.has_ended = submitted.record.ended_by == CANCELLED or states == {"finished"}

    def with_news(
        self, signals: TableSource | Mapping[str, TableSource] | None, supplies_c: Mapping[int, float], least_k: float
    ) -> Campaign:
        """Return the campaign with the new signals and the measured supply air."""
        known = (
            self._campaign if signals is None else news.with_signals(self._campaign, signals, self._campaign.timezone)
        )
        return drift.with_measured_air(known, supplies_c, self._now_s, least_k)

    def drift(self, known: Campaign, most_s: float, most_share: float, most_k: float) -> Iterator[str]:
        yield from drift.of_jobs(self._campaign, self._courses, self._outcomes, self._now_s, most_s)
        yield from drift.of_nodes(self._courses, self._outcomes, self._down)
        until_s = max(course.finish_s for course in self._courses)
        yield from drift.of_signals(self._campaign, known, self._now_s, until_s, most_share, most_k)

    def replanned(self, known: Campaign, found: tuple[str, ...], retries: int, budget: Mapping[str, Any]) -> Round:
        """Replan the `known` campaign for the drift that was `found`, and write a valid plan as a proposal."""
        tries, ids = self._retries_so_far(), self._campaign.jobs.ids
        failed = [ids[job] for job, each in self._outcomes.items() if each.state in ("failed", "timed_out")]
        try:
            new = replan(
                replace(known, start=self._given.start),  # it is shifted again there
                self._schedule,
                self._now_s,
                status=self._sources,
                submitted=self._folders[-1],
                down=hostlist.fold(sorted(self._down)) or None,
                drop=[job for job in failed if tries[job] >= retries],
                **budget,
            )
        except NothingLeftError:
            is_running = any(each.state == "running" for each in self._outcomes.values())
            return Round("steady" if is_running else "ended", found)
        if not new.result.valid:
            return Round("no_plan", found, explanation=new.result.explanation)
        out = self._replans / f"{len(self._folders):04}"
        if Record.read(out / BATCH).is_begun:
            raise InputError(f"{out}: it has just been submitted by hand; look again")
        if holds_edits(out):
            _set_aside(out)
        shutil.rmtree(out, ignore_errors=True)  # an earlier proposal, or what a killed round left
        new.write(out)
        return Round("proposed", found, out)

    def _retries_so_far(self) -> Counter[str]:
        tables = (read_table(folder.parent / CHANGES, labels=("job",)) for folder in self._folders[1:])
        changes = (pair for table in tables for pair in zip(table.text("job"), table.text("change"), strict=True))
        return Counter(job for job, change in changes if change == "retried")
