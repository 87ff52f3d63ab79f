"""`pulseplan.audit`: comparing a plan with the records of how it ran.

The batch system's records give each job's real nodes and times. The plan is replayed at those times, and the predicted
heat and energy are set beside the measured ones. A *breach* is a stretch of time in which a limit was not kept.
"""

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
from pulseplan.models.arrays import Floats, Ints
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.replay import Replay
from pulseplan.models.replay.result import loads_of, stays_of
from pulseplan.models.schedule import Schedule
from pulseplan.models.tariffs import JOULES_PER_KWH
from pulseplan.tracking.attempts import Attempt, nodes_used, replay_as_run
from pulseplan.tracking.breaches import breach_table, breaches_of
from pulseplan.tracking.clock_logs import with_clock_logs
from pulseplan.tracking.outcomes import Outcome, TableSource, as_list, read_outcomes
from pulseplan.tracking.plan_in_force import PlanInForce
from pulseplan.tracking.telemetry import Telemetry

FILES = ("audit-jobs.csv", "audit-apps.csv", "audit.json", "audit-breaches.csv")
_COMPARED = ("peak_c", "gpu_kwh", "node_kwh")  # each has a predicted and a measured column


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """A plan compared with what happened. Times count from the campaign's start, and what is not known is NaN.

    Attributes:
        jobs: A row for each batch job, with its planned and real times, and its predicted and measured heat and energy.
        apps: A row for each app, with the error in the run times of its finished jobs.
        breaches: A row for each breach of a limit or of a downtime, in order of time.
        shift_s: The seconds by which submit.sh delayed the plan. Where sites differ, it is the least.
    """

    jobs: pd.DataFrame
    apps: pd.DataFrame
    breaches: pd.DataFrame
    shift_s: float
    _planned_late_jobs: int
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
            "planned_late_jobs": self._planned_late_jobs,
            "apps": self.apps.set_index("app").to_dict("index"),
            "breaches": self.breaches.astype(object).where(self.breaches.notna(), None).to_dict("records"),
        }
        for name in _COMPARED:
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
    in `submitted`. Variants, fans and supply air are taken to have been as planned.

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
        InputError: If the records cannot be read or hold no job of the plan, or the folder is of another plan.
    """
    arguments.check_type("campaign", campaign, Campaign, "make one with pulseplan.load")
    timezone = timezone or campaign.timezone
    plan = PlanInForce.of(campaign, schedule, submitted)
    outcomes, _ = read_outcomes(plan.campaign, as_list(status), plan.submitted, timezone)
    if not outcomes:
        raise InputError(
            "no job of the plan is in the records; check sacct's --starttime, or name the folder with --submitted"
        )
    latest_s = np.fmax.reduce([time_s for each in outcomes.values() for time_s in (each.start_s, each.end_s)])
    plan, outcomes, latest_s = with_clock_logs(plan, outcomes, latest_s)
    attempts = _recorded_attempts(plan, outcomes, latest_s)
    rows = [_job_row(plan, job, outcomes.get(job, Outcome("waiting")), latest_s) for job in range(len(plan.segments))]
    figures, breaches = _heat_and_energy(plan, attempts, outcomes, as_list(telemetry), timezone)
    jobs = pd.DataFrame(rows).join(figures)
    inputs = paths_among(campaign.files, schedule.files, status, telemetry)
    return Audit(jobs, _runtime_errors_by_app(jobs), breaches, plan.delay_s, _planned_late_jobs(plan), inputs)


def _recorded_attempts(plan: PlanInForce, outcomes: dict[int, Outcome], latest_s: float) -> dict[int, Attempt]:
    """Return when and where each job ran, if the records have its times. A running job counts until `latest_s`."""
    attempts = {}
    for job, outcome in outcomes.items():
        nodes = nodes_used(plan, job, outcome.nodes)
        end_s = latest_s if outcome.state == "running" else outcome.end_s
        if end_s > outcome.start_s and end_s > 0:
            attempts[job] = Attempt(nodes, max(outcome.start_s, 0), end_s)
    return attempts


def _runtime_errors_by_app(jobs: pd.DataFrame) -> pd.DataFrame:
    errors = jobs.dropna(subset="runtime_error").groupby("app")["runtime_error"]
    return errors.agg(jobs="count", mean_error="mean", least_error="min", most_error="max").reset_index()


def _planned_late_jobs(plan: PlanInForce) -> int:
    """Count the jobs that were late in the plan itself, before submit.sh delayed it."""
    finishes_s = [segment.finish_s - plan.delays_s[segment.planned.site] for segment in plan.segments]
    return int((finishes_s > plan.campaign.jobs.deadline_s + TOLERANCE).sum())


def _job_row(plan: PlanInForce, job: int, outcome: Outcome, latest_s: float) -> dict[str, Any]:
    """Build a job's row of the audit.

    The error of its run time is measured in work, so a late start that met other clocks does not count against the app.
    """
    jobs, segment = plan.campaign.jobs, plan.segments[job]
    is_finished, deadline_s = outcome.state == "finished", jobs.deadline_s[job]
    start_s = outcome.start_s
    if start_s < 0 and segment.start_s == 0:  # it was running when a replan made this campaign
        start_s = 0.0
    work_s = segment.work_s(start_s, outcome.end_s) if is_finished and start_s <= outcome.end_s else math.nan
    return {
        "job": jobs.ids[job],
        "app": jobs.app[job],
        "state": outcome.state,
        "planned_nodes": hostlist.fold(segment.nodes),
        "nodes": hostlist.fold(outcome.nodes),
        "on_other_nodes": bool(outcome.nodes) and set(outcome.nodes) != set(segment.nodes),
        "planned_start_s": segment.start_s,
        "start_s": outcome.start_s,
        "start_delay_s": start_s - segment.start_s,
        "planned_finish_s": segment.finish_s,
        "end_s": outcome.end_s,
        "runtime_error": work_s / segment.runtime_s - 1,
        "deadline_s": deadline_s if deadline_s < math.inf else math.nan,
        "lateness_s": np.maximum(outcome.end_s - deadline_s, 0) if is_finished else math.nan,
        "missed_deadline": bool((outcome.end_s if is_finished else latest_s) > deadline_s),
    }


def _heat_and_energy(
    plan: PlanInForce,
    attempts: dict[int, Attempt],
    outcomes: dict[int, Outcome],
    logs: list[str | Path],
    timezone: str | None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return two tables: each job's predicted and measured heat and energy, and the breaches."""
    campaign = plan.campaign
    columns = [f"{side}_{name}" for name in _COMPARED for side in ("predicted", "measured")]
    table = pd.DataFrame(np.nan, range(len(plan.segments)), columns)
    series = read_logs(list(map(Path, logs)), LogOptions(timezone=timezone), ())
    if not attempts:
        return table, breach_table([])
    slots = math.ceil(max(attempt.end_s for attempt in attempts.values()) / campaign.slot_s)
    as_run = replay_as_run(campaign, plan, attempts, slots * campaign.slot_s)
    measured = Telemetry(campaign, series, list(attempts.values()))
    peaks_c = as_run.pulses.groupby("job")["peak_temperature_c"].max()
    gpus, whole_nodes = _gpu_power(campaign, as_run), _node_power(as_run)
    rows = []
    for job, attempt in attempts.items():
        nodes, outcome = [campaign.cluster.nodes.index_of[name] for name in attempt.nodes], outcomes[job]
        is_metered = outcome.end_s > outcome.start_s >= 0  # sacct's figure is for the whole run
        rows.append(  # in the order of `columns`
            (
                peaks_c[campaign.jobs.ids[job]] if plan.segments[job].node_type.gpus else math.nan,
                measured.peak_c(attempt),
                gpus.energy_kwh(nodes, attempt),
                measured.gpu_energy_j(attempt) / JOULES_PER_KWH,
                whole_nodes.energy_kwh(nodes, attempt),
                outcome.energy_j / JOULES_PER_KWH if is_metered else math.nan,
            )
        )
    table.loc[list(attempts)] = np.array(rows)
    return table, breaches_of(campaign, as_run, list(attempts.values()), measured)


class _PowerSpans:
    """Watts on nodes over spans of time, which add up where they overlap. The arguments have an entry for each span."""

    def __init__(self, node: Ints, start_s: Floats, end_s: Floats, power_w: Floats) -> None:
        self._start_s, self._end_s, self._power_w = start_s, end_s, power_w
        self._spans_of = pd.Series(node).groupby(node).indices

    def energy_kwh(self, nodes: list[int], attempt: Attempt) -> float:
        """Return the energy of these nodes during an attempt. It includes other jobs on them, as a meter's does."""
        spans = np.concatenate([self._spans_of[node] for node in nodes])
        overlap_s = np.minimum(self._end_s[spans], attempt.end_s) - np.maximum(self._start_s[spans], attempt.start_s)
        return float(overlap_s.clip(0) @ self._power_w[spans] / JOULES_PER_KWH)


def _gpu_power(campaign: Campaign, as_run: Replay) -> _PowerSpans:
    """Return what the nodes' GPUs draw: their idle power throughout, and what each pulse adds to that."""
    nodes = campaign.cluster.nodes
    stays = stays_of(as_run)  # an entry for each pulse on each of its nodes
    return _PowerSpans(
        node=np.append(np.arange(len(nodes)), stays.node),
        start_s=np.append(np.zeros(len(nodes)), stays.start_s),
        end_s=np.append(np.full(len(nodes), as_run.horizon_s), stays.end_s),
        power_w=np.append(nodes.gpus * nodes.gpu_idle_w, stays.gpus * (stays.gpu_w - nodes.gpu_idle_w[stays.node])),
    )


def _node_power(as_run: Replay) -> _PowerSpans:
    """Return what the nodes draw as a whole, with their hosts, processors and fans."""
    loads = loads_of(as_run)  # by site; a stretch is a time of constant power on one node, between two events
    return _PowerSpans(
        node=np.concatenate([load.stretches.node for load in loads]),
        start_s=np.concatenate([load.events_s[load.stretches.first] for load in loads]),
        end_s=np.concatenate([load.events_s[load.stretches.end] for load in loads]),
        power_w=np.concatenate([load.stretches.job_w + load.stretches.idle_w for load in loads]),
    )
