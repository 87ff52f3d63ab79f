"""`pulseplan.replan`: planning the rest of a campaign again, from what has happened so far."""

import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pulseplan import arguments
from pulseplan.batch.control import AgentConfigs, stored_control
from pulseplan.batch.entries import ExportContext
from pulseplan.batch.folder import write_folder
from pulseplan.batch.replacing import check_replaceable
from pulseplan.data.campaigns.empty_cluster import check_empty_cluster
from pulseplan.data.campaigns.origin import Origin
from pulseplan.data.campaigns.writing import names_written, write_campaign
from pulseplan.data.outputs import Destination, paths_among
from pulseplan.data.tables import read_table, table_from_frame, write_table
from pulseplan.models import hostlist
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError, PulseplanWarning, suggest
from pulseplan.models.replay.batch_jobs import batch_jobs_of, pulses_by_job
from pulseplan.models.schedule import Schedule
from pulseplan.onsite.submission import CANCELLED
from pulseplan.outputs import PLAN_FILES, write_result
from pulseplan.result import Result
from pulseplan.solvers.runtime.interface import ProgressCallback
from pulseplan.tracking import news
from pulseplan.tracking.auditing import as_list
from pulseplan.tracking.course import Course, Pulse, courses_of
from pulseplan.tracking.observing import observed
from pulseplan.tracking.outcomes import Outcome, Submitted, TableSource, as_submitted, read_outcomes
from pulseplan.tracking.remainder import Remainder, as_planned, remainder_of
from pulseplan.tracking.segments import as_batch_jobs
from pulseplan.tracking.solving import plan_remainder

MIN_GAIN, TIME_LIMIT_S = 0.02, 20.0
BATCH, CHANGES, _PAST = "batch", "changes.csv", "past.csv"
_PAST_COLUMNS = ["job", "nodes", "start", "end", "clock_mhz"]


@dataclass(frozen=True, eq=False, repr=False)
class Replan:
    """A plan for what is left of a campaign.

    Attributes:
        result: The new plan. Its campaign, `result.campaign`, begins at the next slot with the present heat.
        changes: A row for each job that is new, retried, dropped, unplaced, moved or given other clocks.
        past: The pulses that ran, by timestamp.
    """

    result: Result
    changes: pd.DataFrame
    past: pd.DataFrame
    _submitted: Submitted | None
    _until_then: Mapping[str, list[Pulse]]  # the running jobs' clocks before the new campaign begins
    _retried: Collection[str]
    _earlier_folder: Path
    _inputs: tuple[Path, ...]

    def write(self, directory: str | Path, *, overwrite: bool = False) -> list[Path]:
        """Write the new campaign, its plan, the changes and the past.

        If the old plan was submitted and the new one is valid, it also writes the folder `batch`, whose submit.sh
        applies the difference.

        Args:
            directory: The folder to write to, which must not be the old campaign's own.
            overwrite: Whether to also replace files that this command did not write, or that were edited since. An
                input is never replaced.

        Returns:
            The paths of the campaign file, the plan's files, the two tables and any submit script.
        """
        out, result, paths = Path(directory), self.result, []
        destination = checked_destination(out, result.campaign, self._earlier_folder, self._inputs, overwrite)
        if self._submitted and result.valid:
            plan: dict[str, Any] = self._submitted.plan
            batch_jobs = batch_jobs_of(result.campaign, result.replay)
            control = stored_control(result.campaign, self._submitted.folder, plan)
            configs = AgentConfigs(result.campaign, result.replay, batch_jobs, control)
            terms = ExportContext(configs, plan["command"], self._submitted.folder, self._retried)
            batch_jobs = [
                batch_job._replace(pulses=[*self._until_then.get(batch_job.id, ()), *batch_job.pulses])
                for batch_job in batch_jobs
            ]
            batch = replace(destination, folder=out / BATCH)
            write_folder(result.campaign, result.schedule, batch_jobs, plan["scheduler"], batch, terms)
            paths.append(out / BATCH / "submit.sh")
        else:
            (out / BATCH / "submit.sh").unlink(missing_ok=True)  # it is of an earlier try
        with destination.replacing([CHANGES, _PAST, *names_written(result.campaign)]):
            write_table(self.changes, out / CHANGES)
            write_table(self.past, out / _PAST)
            campaign_file = write_campaign(result.campaign, out)
        return [campaign_file, *write_result(result, destination), out / CHANGES, out / _PAST, *paths]


def checked_destination(
    out: Path, campaign: Campaign, earlier_folder: Path, inputs: Collection[Path], overwrite: bool
) -> Destination:
    """Check that a replan may write all its files to `out`, and return that destination."""
    if out.resolve() == earlier_folder.resolve():
        raise InputError(f"{out}: this is the campaign's own folder, and a replan writes a new one; choose another")
    destination = Destination(out, "replan", inputs, overwrite)
    destination.check([*names_written(campaign), *PLAN_FILES, CHANGES, _PAST])
    check_replaceable(replace(destination, folder=out / BATCH))
    return destination


def replan(
    campaign: Campaign,
    schedule: Schedule,
    now: datetime | str | float,
    *,
    status: TableSource | Sequence[TableSource] | None = None,
    submitted: str | Path | None = None,
    new_jobs: TableSource | None = None,
    signals: TableSource | Mapping[str, TableSource] | None = None,
    down: str | None = None,
    drop: Collection[str] = (),
    min_gain: float = MIN_GAIN,
    timezone: str | None = None,
    time_limit: float | None = None,
    iterations: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: ProgressCallback | None = None,
) -> Replan:
    """Plan the rest of a campaign again, and move as few jobs as it can.

    Running jobs keep their nodes. A waiting job moves only to meet a deadline or a limit, or if that saves `min_gain`.
    Failed jobs run again, unless they are in `drop`. Without `status` and `submitted`, all is taken to have gone as
    planned.

    Args:
        campaign: The campaign as it was planned.
        schedule: The schedule in force.
        now: A timestamp, or seconds from the campaign's start.
        status: sacct's output or a status table, as a path or a DataFrame, or a list of these. Later ones win.
        submitted: The exported folder whose submit.sh was run.
        new_jobs: A table of jobs to add.
        signals: A table of new prices or other signals. With several sites, a dict of tables by site.
        down: A host list of nodes that take no more jobs.
        drop: The ids of jobs to leave out, with all that need them.
        min_gain: What moving a job must save, as a share of the mean job's value.
        timezone: The time zone of times without an offset. The default is the campaign's.
        time_limit: Seconds for the search: 20 by default, and no limit if `iterations` is given.
        iterations: A budget of iterations, as for `plan`.
        seed: The seed of the search.
        threads: The number of threads. The default is one for each available core.
        progress: A function that is called with a `Progress` as the search goes.

    Returns:
        The new plan, with its changes from the old one.

    Raises:
        InputError: If an argument is wrong, the records do not fit the plan, the campaign has a lever that cannot be
            replanned, or no job is left.
    """
    arguments.check_type("campaign", campaign, Campaign, "make one with pulseplan.load")
    campaign, schedule = as_batch_jobs(campaign, schedule, "replanning")
    timezone = timezone or campaign.timezone
    arguments.check_budget(time_limit, iterations, seed, threads)
    if not isinstance(min_gain, Real) or not 0 <= min_gain < math.inf:
        raise InputError(f"the least gain is {min_gain!r}; give a share of the mean job's value, such as {MIN_GAIN}")
    campaign, folder, shift_s = as_submitted(campaign, schedule, submitted)
    now_s = _seconds(now, campaign, timezone)
    if folder and folder.record.ended_by not in ("", CANCELLED):
        raise InputError(f"{submitted}: it was replaced by {folder.record.ended_by}; replan that plan instead")
    courses = courses_of(campaign, schedule, shift_s)
    outcomes = _outcomes(campaign, courses, as_list(status), folder, now_s, timezone)
    courses, outcomes, now_s = observed(campaign, courses, outcomes, folder, now_s)
    begins_s = shift_s + max(math.ceil((now_s - shift_s) / campaign.slot_s - 1e-9), 0) * campaign.slot_s

    known = campaign if new_jobs is None else news.with_new_jobs(campaign, new_jobs, timezone)
    known = known if signals is None else news.with_signals(known, signals, timezone)
    known = news.with_nodes_down(known, down, now_s) if down else known
    for job_id in as_list(drop):
        if job_id not in known.jobs.index_of:
            raise InputError(f"there is no job {job_id!r} to drop; {suggest(str(job_id), known.jobs.ids)}")
    rest = remainder_of(known, courses, outcomes, {known.jobs.index_of[job] for job in as_list(drop)}, now_s, begins_s)
    check_empty_cluster(rest.campaign, Origin("the rest of the campaign", campaign.folder))
    time_limit = TIME_LIMIT_S if time_limit is None and iterations is None else time_limit
    result = plan_remainder(campaign, rest, courses, min_gain, time_limit, iterations, seed, threads, progress)
    until_then = {
        known.jobs.ids[job]: [(a - begins_s, b - begins_s, mhz) for a, b, mhz in courses[job].between(now_s, begins_s)]
        for job in rest.running
    }
    retried = [known.jobs.ids[job] for job in rest.retried]
    return Replan(
        result,
        _changes(known, courses, rest, result),
        _past(campaign, rest),
        folder,
        until_then,
        retried,
        campaign.folder,
        paths_among(campaign.files, schedule.files, status, new_jobs, signals),
    )


def _seconds(now: datetime | str | float, campaign: Campaign, timezone: str | None) -> float:
    if isinstance(now, Real):
        now_s = float(now)
    else:
        table = table_from_frame(pd.DataFrame({"now": [str(now)]}), "the time now")
        now_s = (table.timestamps("now", timezone)[0] - campaign.start).total_seconds()
    if not abs(now_s) < 1e9:
        raise InputError(f"the time now is {now!r}; give a timestamp, or seconds from the campaign's start")
    return now_s


def _outcomes(
    campaign: Campaign,
    courses: list[Course],
    sources: list[TableSource],
    folder: Submitted | None,
    now_s: float,
    timezone: str | None,
) -> dict[int, Outcome]:
    """Read the jobs' outcomes. Where the records may be incomplete, a job that they lack is taken to go as planned."""
    outcomes, is_complete = read_outcomes(campaign, sources, folder, timezone)
    if folder and folder.record.ended_by == CANCELLED:  # all were cancelled, and none for its own sake
        return {
            job: each if each.state == "finished" else each._replace(state="failed") for job, each in outcomes.items()
        }
    if is_complete:
        return outcomes
    assumed = {job: as_planned(course, now_s) for job, course in enumerate(courses) if job not in outcomes}
    for job in campaign.jobs.parents_first.tolist():
        parents = (assumed.get(parent) or outcomes[parent] for parent in campaign.jobs.after[job])
        if job in assumed and any(parent.state != "finished" for parent in parents):
            assumed[job] = Outcome("waiting")
    if sources and (count := sum(each.state != "waiting" for each in assumed.values())):
        message = (
            f"{count:,} job(s) that were due to start are not in the status table, and are taken to run as planned"
        )
        warnings.warn(message, PulseplanWarning, stacklevel=3)
    return assumed | outcomes


def _changes(known: Campaign, courses: list[Course], rest: Remainder, result: Result) -> pd.DataFrame:
    """Build the table of the jobs whose plan has changed."""
    placed, rows = pulses_by_job(result.replay), []
    for job in sorted([*rest.kept, *rest.dropped]):
        hosts, pulses = placed.get(known.jobs.ids[job], ("", []))
        pulses = [(a + rest.begins_s, b + rest.begins_s, mhz) for a, b, mhz in pulses]
        was = courses[job] if job < len(courses) else None
        start_s = pulses[0][0] if pulses else math.nan
        if not pulses:
            change = "dropped" if job in rest.dropped else "unplaced"
        elif was is None or job in rest.retried:
            change = "retried" if was else "new"
        elif job not in rest.running and (
            abs(start_s - was.start_s) > 1e-6 or set(hostlist.expand(hosts)) != set(was.nodes)
        ):
            change = "moved"
        elif any(mhz != old_mhz for a, b, mhz in pulses for _, _, old_mhz in was.between(a + 1e-6, b - 1e-6)):
            change = "clocks"
        else:
            continue
        was_s = was.start_s if was else math.nan
        rows.append(
            (
                known.jobs.ids[job],
                change,
                hostlist.fold(was.nodes) if was else "",
                hosts,
                was_s,
                was_s if job in rest.running else start_s,
            )
        )
    table = pd.DataFrame(rows, columns=["job", "change", "old_nodes", "nodes", "old_start", "start"])
    for name in ("old_start", "start"):
        table[name] = pd.Timestamp(known.start) + pd.to_timedelta(table[name].astype(np.float64), unit="s").dt.round(
            "ms"
        )
    return table


def _past(campaign: Campaign, rest: Remainder) -> pd.DataFrame:
    """Build the table of the pulses that ran, after those of an earlier replan if the campaign came from one."""
    latest = rest.past.pulses.sort_values("start_s", kind="stable")[_PAST_COLUMNS]
    if not ((campaign.folder / _PAST).exists() and (campaign.folder / CHANGES).exists()):
        return latest.reset_index(drop=True)
    table = read_table(campaign.folder / _PAST, expected=_PAST_COLUMNS)
    columns = (
        table.text("job"),
        table.text("nodes"),
        table.timestamps("start"),
        table.timestamps("end"),
        table.numbers("clock_mhz"),
    )
    earlier = pd.DataFrame(dict(zip(_PAST_COLUMNS, columns, strict=True)))
    return pd.concat([earlier, latest] if len(earlier) else [latest], ignore_index=True)
