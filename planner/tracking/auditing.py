"""`pulseplan.audit`: comparing a plan with the records of how it ran."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pulseplan import arguments
from pulseplan.data.files import write_atomically
from pulseplan.data.outputs import Destination, paths_among
from pulseplan.data.tables import write_table
from pulseplan.data.telemetry import LogOptions, read_logs
from pulseplan.models import hostlist
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError
from pulseplan.models.replay import Replay
from pulseplan.models.replay.result import stays_of
from pulseplan.models.schedule import Schedule
from pulseplan.models.tariffs import JOULES_PER_KWH
from pulseplan.tracking.breaches import breaches_of, table_of
from pulseplan.tracking.course import Attempt, Course, courses_of, nodes_used, replay_as_run
from pulseplan.tracking.measured import Telemetry
from pulseplan.tracking.observing import observed
from pulseplan.tracking.outcomes import Outcome, TableSource, as_submitted, read_outcomes
from pulseplan.tracking.segments import as_batch_jobs

FILES = ("audit-jobs.csv", "audit-apps.csv", "audit.json", "audit-breaches.csv")
_PAIRS = ("peak_c", "gpu_kwh", "node_kwh")  # each has a predicted and a measured column


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """A plan compared with what happened. Times count from the campaign's start, and what is not known is NaN.

    Attributes:
        jobs: A row for each batch job, with its planned and real times, and its predicted and measured heat and energy.
        apps: A row for each app, with the error in the run times of its finished jobs.
        breaches: A row for each breach of the power cap, a temperature limit or a downtime, in order of time.
        shift_s: The seconds by which submit.sh delayed the plan.
    """

    jobs: pd.DataFrame
    apps: pd.DataFrame
    breaches: pd.DataFrame
    shift_s: float
    _inputs: tuple[Path, ...] = ()

    def summary(self) -> dict[str, Any]:
        """Return the content of audit.json."""
        jobs, delays_s = self.jobs, self.jobs["start_delay_s"].dropna()
        figures = {
            "states": jobs["state"].value_counts().to_dict(),
            "shift_s": self.shift_s,
            "start_delay_s": {"median": delays_s.median(), "max": delays_s.max()} if len(delays_s) else None,
            "on_other_nodes": jobs["job"][jobs["on_other_nodes"]].tolist(),
            "missed_deadlines": jobs["job"][jobs["missed_deadline"]].tolist(),
            "planned_late_jobs": int((jobs["planned_finish_s"] - self.shift_s > jobs["deadline_s"] + 1e-6).sum()),
            "apps": self.apps.set_index("app").to_dict("index"),
            "breaches": self.breaches.astype(object).where(self.breaches.notna(), None).to_dict("records"),
        }
        for name in _PAIRS:
            both = jobs[[f"predicted_{name}", f"measured_{name}"]].dropna().to_numpy()
            if len(both):
                totals = both.max(axis=0) if name == "peak_c" else both.sum(axis=0)
                figures[name] = {"jobs": len(both), "predicted": totals[0], "measured": totals[1]}
            else:
                figures[name] = None
        under_k = (jobs["measured_peak_c"] - jobs["predicted_peak_c"]).max()
        return figures | {"worst_under_prediction_k": None if math.isnan(under_k) else under_k}

    def write(self, directory: str | Path, *, overwrite: bool = False) -> list[Path]:
        """Write the three tables and the summary.

        Args:
            directory: The folder to write to.
            overwrite: Whether to also replace files that this command did not write, or that were edited since. An
                input is never replaced.

        Returns:
            The paths of the four files.
        """
        paths = [Path(directory, name) for name in FILES]
        with Destination(Path(directory), "audit", self._inputs, overwrite).replacing(FILES):
            write_table(self.jobs.round(6), paths[0])
            write_table(self.apps.round(6), paths[1])
            write_atomically(paths[2], json.dumps(self.summary(), indent=2, allow_nan=False) + "\n")
            write_table(self.breaches.round(6), paths[3])
        return paths


def audit(
    campaign: Campaign,
    schedule: Schedule,
    status: TableSource | Sequence[TableSource],
    *,
    submitted: str | Path | None = None,
    telemetry: Sequence[str | Path] = (),
    timezone: str | None = None,
) -> Audit:
    """Compare a plan with the batch system's records, and with any logs of the GPUs.

    Predictions are the model's for the times at which the jobs really ran, and for the clocks that their agents logged
    in `submitted`.

    Args:
        campaign: The campaign as it was planned.
        schedule: The schedule that was submitted.
        status: sacct's output or a status table, as a path or a DataFrame, or a list of these. Later ones win.
        submitted: The exported folder, which knows the batch ids.
        telemetry: Logs of the GPUs, or folders of logs.
        timezone: The time zone of times without an offset. The default is the campaign's.

    Returns:
        The comparison for each job and each app, and the breaches of limits.

    Raises:
        InputError: If the records cannot be read or hold no job of the plan, the folder is of another plan, or the
            campaign has a lever that cannot be audited.
    """
    arguments.check_type("campaign", campaign, Campaign, "make one with pulseplan.load")
    campaign, schedule = as_batch_jobs(campaign, schedule, "an audit")
    timezone = timezone or campaign.timezone
    campaign, folder, shift_s = as_submitted(campaign, schedule, submitted)
    courses = courses_of(campaign, schedule, shift_s)
    outcomes, _ = read_outcomes(campaign, as_list(status), folder, timezone)
    if not outcomes:
        raise InputError(
            "no job of the plan is in the records; check sacct's --starttime, or name the folder with --submitted"
        )
    latest_s = np.fmax.reduce([time_s for each in outcomes.values() for time_s in (each.start_s, each.end_s)])
    courses, outcomes, latest_s = observed(campaign, courses, outcomes, folder, latest_s)
    attempts = {
        job: Attempt(
            nodes_used(campaign, job, courses[job], each.nodes),
            each.start_s,
            latest_s if each.state == "running" else each.end_s,
        )
        for job, each in outcomes.items()
    }
    attempts = {job: attempt for job, attempt in attempts.items() if attempt.end_s > attempt.start_s}
    rows = [
        _row(campaign, job, course, outcomes.get(job, Outcome("waiting")), latest_s)
        for job, course in enumerate(courses)
    ]
    figures, breaches = _heat_and_energy(campaign, courses, attempts, outcomes, as_list(telemetry), timezone)
    jobs = pd.DataFrame(rows).join(figures)
    errors = jobs.dropna(subset="runtime_error").groupby("app")["runtime_error"]
    apps = errors.agg(jobs="count", mean_error="mean", least_error="min", most_error="max").reset_index()
    return Audit(jobs, apps, breaches, shift_s, paths_among(campaign.files, schedule.files, status, telemetry))


def as_list(given: Any) -> list[Any]:
    """Turn an argument that may be None, one item or several into a list."""
    if given is None:
        return []
    return [given] if isinstance(given, str | Path | pd.DataFrame) else list(given)


def _row(campaign: Campaign, job: int, course: Course, outcome: Outcome, latest_s: float) -> dict[str, Any]:
    """Build a job's row of the audit.

    The error of its run time is measured in work, so a late start that met other clocks does not count against the app.
    """
    is_finished, deadline_s = outcome.state == "finished", campaign.jobs.deadline_s[job]
    start_s = outcome.start_s
    if start_s < 0 and course.start_s == 0:  # it was running when a replan made this campaign
        start_s = 0.0
    work_s = course.work_s(start_s, outcome.end_s) if is_finished and start_s <= outcome.end_s else math.nan
    return {
        "job": campaign.jobs.ids[job],
        "app": campaign.jobs.app[job],
        "state": outcome.state,
        "planned_nodes": hostlist.fold(course.nodes),
        "nodes": hostlist.fold(outcome.nodes),
        "on_other_nodes": bool(outcome.nodes) and set(outcome.nodes) != set(course.nodes),
        "planned_start_s": course.start_s,
        "start_s": outcome.start_s,
        "start_delay_s": start_s - course.start_s,
        "planned_finish_s": course.finish_s,
        "end_s": outcome.end_s,
        "runtime_error": work_s / course.runtime_s - 1,
        "deadline_s": deadline_s if deadline_s < math.inf else math.nan,
        "lateness_s": np.maximum(outcome.end_s - deadline_s, 0) if is_finished else math.nan,
        "missed_deadline": bool((outcome.end_s if is_finished else latest_s) > deadline_s),
    }


def _heat_and_energy(
    campaign: Campaign,
    courses: list[Course],
    attempts: dict[int, Attempt],
    outcomes: dict[int, Outcome],
    logs: list[str | Path],
    timezone: str | None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return two tables: each job's predicted and measured heat and energy, and the breaches."""
    table = pd.DataFrame(
        np.nan, range(len(courses)), [f"{side}_{name}" for name in _PAIRS for side in ("predicted", "measured")]
    )
    series = read_logs(list(map(Path, logs)), LogOptions(timezone=timezone), ())
    inside = {
        job: attempt._replace(start_s=max(attempt.start_s, 0)) for job, attempt in attempts.items() if attempt.end_s > 0
    }
    if not inside:
        return table, table_of([])
    slots = math.ceil(max(attempt.end_s for attempt in inside.values()) / campaign.slot_s)
    as_run = replay_as_run(campaign, courses, inside, slots * campaign.slot_s)
    measured = Telemetry(campaign, series, list(inside.values()))
    peaks_c = as_run.pulses.groupby("job")["peak_temperature_c"].max()
    gpu_kwh, node_kwh = _nodes_energy_kwh(campaign, as_run, list(inside.values()))
    table.loc[list(inside)] = np.array(
        [
            (
                peaks_c[campaign.jobs.ids[job]],
                measured.peak_c(attempt),
                gpu_kwh[at],
                measured.gpu_energy_j(attempt) / JOULES_PER_KWH,
                node_kwh[at],
                outcomes[job].energy_j / JOULES_PER_KWH if outcomes[job].end_s > outcomes[job].start_s >= 0 else np.nan,
            )
            for at, (job, attempt) in enumerate(inside.items())
        ]
    )
    return table, breaches_of(campaign, as_run, list(inside.values()), measured)


def _nodes_energy_kwh(campaign: Campaign, as_run: Replay, attempts: list[Attempt]) -> tuple[list[float], list[float]]:
    """Predict each attempt's energy in all the GPUs of its nodes, and in those nodes as a whole.

    Both include other jobs on the same nodes, since that is what the meters see.
    """
    nodes, stays = campaign.cluster.nodes, stays_of(as_run)
    rows_of = pd.Series(stays.node).groupby(stays.node).indices
    gpu_kwh, node_kwh = [], []
    for attempt in attempts:
        own, length_s = [nodes.index_of[name] for name in attempt.nodes], attempt.end_s - attempt.start_s
        rows = np.concatenate([rows_of[node] for node in own])
        shared_s = (
            np.minimum(stays.end_s[rows], attempt.end_s) - np.maximum(stays.start_s[rows], attempt.start_s)
        ).clip(0)
        above_idle_j = shared_s @ (stays.gpus[rows] * (stays.gpu_w[rows] - nodes.gpu_idle_w[stays.node[rows]]))
        gpu_kwh.append((above_idle_j + length_s * (nodes.gpus[own] @ nodes.gpu_idle_w[own])) / JOULES_PER_KWH)
        node_kwh.append(gpu_kwh[-1] + length_s * nodes.host_w[own].sum() / JOULES_PER_KWH)
    return gpu_kwh, node_kwh
