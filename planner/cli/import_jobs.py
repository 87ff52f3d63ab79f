"""The command `pulseplan import jobs`, which converts a trace, batch scripts or Slurm's queue to a jobs table."""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pulseplan.cli.options import Overwrite, in_panel
from pulseplan.cli.terminal import say

if TYPE_CHECKING:
    from pulseplan.data.traces import ImportedJobs

_READ, _KEEP, _SHAPE = "Reading the trace", "Which jobs to keep", "Sizes, apps and deadlines"  # panels of the help


def import_jobs(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="A trace or a saved queue, gzipped or not, or scripts and folders of them.",
            readable=False,
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The jobs table to write: CSV, or Parquet by its suffix.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print read, kept, skipped and start as JSON.")] = False,
    overwrite: Overwrite = False,
    format: Annotated[
        str | None,
        in_panel(
            _READ, "NAME", "swf, sacct, sacct-json, pbs, batsim, alibaba, table, script or queue. Default: detected."
        ),
    ] = None,
    columns: Annotated[
        str | None, in_panel(_READ, "A,B,...", "The columns of a file that has no header, in order.")
    ] = None,
    map: Annotated[
        list[str] | None,
        in_panel(
            _READ,
            "FIELD=COLUMN",
            "The column that holds id, submit, start, end, runtime, time_limit, deadline, processors, nodes, gpus, "
            "gpus_per_node, user, account or name. Repeat it as needed. Add a unit if not seconds: runtime=Wall:h.",
        ),
    ] = None,
    timezone: Annotated[
        str | None, in_panel(_READ, "ZONE", "The zone of times without an offset, such as Europe/Oslo. Default: UTC.")
    ] = None,
    since: Annotated[
        str | None,
        in_panel(_KEEP, "WHEN", "Submitted at or after this date, or this long (30d) after the trace's first job."),
    ] = None,
    until: Annotated[str | None, in_panel(_KEEP, "WHEN", "Submitted before this; written as for --since.")] = None,
    first: Annotated[int | None, in_panel(_KEEP, "N", "Only the N earliest of the jobs that pass the rest.")] = None,
    user: Annotated[
        str | None,
        in_panel(_KEEP, "NAME,...", "Only the jobs of these users. For scripts with --history: who will submit them."),
    ] = None,
    held: Annotated[
        bool,
        typer.Option(
            "--held", help="Also queued jobs that their users hold. The plan releases them.", rich_help_panel=_KEEP
        ),
    ] = False,
    gpu_only: Annotated[
        bool, typer.Option("--gpu-only", help="Only jobs for which the trace records GPUs.", rich_help_panel=_KEEP)
    ] = False,
    min_runtime: Annotated[str | None, in_panel(_KEEP, "TIME", "The shortest run time, such as 60 or 10m.")] = None,
    max_runtime: Annotated[str | None, in_panel(_KEEP, "TIME", "The longest run time, such as 12h or 2d.")] = None,
    max_nodes: Annotated[int | None, in_panel(_KEEP, "N", "The most nodes that a job may take.")] = None,
    gpus_per_node: Annotated[
        int | None, in_panel(_SHAPE, "N", "The GPUs in a node of the cluster to plan for. Default: 4.")
    ] = None,
    processors_per_node: Annotated[
        int | None,
        in_panel(_SHAPE, "N", "For jobs without GPUs: the processors that make one node. Default: one for each GPU."),
    ] = None,
    app: Annotated[
        str | None,
        in_panel(_SHAPE, "NAME", "One app, or a mix drawn for each user: compute=2,mixed=1,memory=1. Default: mixed."),
    ] = None,
    app_column: Annotated[str | None, in_panel(_SHAPE, "COLUMN", "Take each job's app from this column.")] = None,
    seed: Annotated[int, in_panel(_SHAPE, "N", "The seed of the mix of apps. Default: 0.")] = 0,
    slack: Annotated[float | None, in_panel(_SHAPE, "F", "Deadlines at the release plus F times the run time.")] = None,
    deadline: Annotated[
        str | None, in_panel(_SHAPE, "WHEN", "One deadline for all: a date, or a time (14d) after release 0.")
    ] = None,
    history: Annotated[
        Path | None,
        in_panel(
            _SHAPE,
            "FILE",
            "A trace from which to predict the run times of scripts or queued jobs. Their time limits stay. "
            "--columns, --map and --format then describe this file.",
        ),
    ] = None,
) -> None:
    """Turn batch scripts, pending jobs or a workload trace into a campaign's jobs table.

    Reads scripts with #SBATCH or #PBS lines, Slurm's squeue, scontrol and sacct (text or JSON), SWF, PBS accounting
    logs, Batsim, Alibaba's GPU trace, CSV and Parquet.
    """
    from pulseplan.data import traces
    from pulseplan.data.outputs import Destination
    from pulseplan.data.tables import table_content

    inputs = [*files, history] if history else files
    destination = Destination(out.parent, "import jobs", inputs, overwrite)
    destination.check_inputs([out.name])
    imported = traces.import_jobs(
        files,
        format=format,
        columns=columns,
        map=map,
        timezone=timezone,
        since=since,
        until=until,
        first=first,
        user=user,
        held=held,
        gpu_only=gpu_only,
        min_runtime=min_runtime,
        max_runtime=max_runtime,
        max_nodes=max_nodes,
        gpus_per_node=gpus_per_node,
        processors_per_node=processors_per_node,
        app=app,
        app_column=app_column,
        seed=seed,
        slack=slack,
        deadline=deadline,
        history=history,
    )
    # Which scripts a folder holds is known only now. They are inputs too, so the output must not replace one.
    scripts = [Path(script) for script in set(imported.jobs.get("script", ()))]
    replace(destination, inputs=[*inputs, *scripts]).write({out.name: table_content(imported.jobs, out)})
    start = imported.start.isoformat().replace("+00:00", "Z") if imported.start else None
    if as_json:
        counts = {"read": imported.read, "kept": imported.kept, "skipped": imported.skipped, "start": start}
        say(json.dumps(counts | _prediction_figures(imported)))
    else:
        say(_summary(imported, out, start))


def _summary(imported: "ImportedJobs", out: Path, start: str | None) -> str:
    jobs = imported.jobs
    lines = [f"Read {imported.read:,} rows and wrote {imported.kept:,} jobs to {out}."]
    lines += [f"  skipped {count:,}: {reason}" for reason, count in imported.skipped.items()]
    widest = f"The widest job takes {jobs['nodes'].max():,} node(s)"
    longest = f"the longest runs {jobs['runtime_s'].max():,.0f} s"
    if "batch_id" in jobs:
        lines.append(f"{widest}, and {longest}. An export steers these same jobs in the queue.")
        if not imported.estimates:
            lines.append("Each has its time limit as runtime_s. Where you know better, lower that, or give --history.")
    else:
        lines.append(f"{widest}, {longest}, and the last is released at {jobs['release_s'].max():,.0f} s.")
    if start:
        lines.append(f"Releases count from {start}. To keep the trace's dates, set start = {start} in the campaign.")
    elif imported.start_in_trace_s is not None:
        lines.append(f"Releases count from second {imported.start_in_trace_s:,.0f} of the trace, which has no dates.")
    return "\n".join(lines + _prediction_lines(imported))


def _prediction_figures(imported: "ImportedJobs") -> dict[str, Any]:
    """Return what --history adds to the JSON, with null for a figure that could not be measured."""
    if not imported.estimates:
        return {}
    figures = imported.accuracy._asdict() if imported.accuracy else {}
    accuracy = {name: None if math.isnan(figure) else figure for name, figure in figures.items()}
    return {"estimates": imported.estimates, "accuracy": accuracy or None}


def _prediction_lines(imported: "ImportedJobs") -> list[str]:
    """Return what --history adds to the summary."""
    if not imported.estimates:
        return []
    lines = ["Each prediction is the 90th percentile of similar jobs, and no time limit was changed. Run times:"]
    lines += [f"  {count:,} from {source}" for source, count in imported.estimates.items()]
    if not (accuracy := imported.accuracy):
        return [*lines, "The history is too short to measure the predictor's error on it."]
    errors_s = {
        "the predicted median": accuracy.error_s,
        "the mean of the user's last two runs": accuracy.last_two_error_s,
        "the time limit": accuracy.limit_error_s,
    }
    lines.append(
        f"Of the history's last {accuracy.jobs:,} job(s), each predicted when it was submitted, "
        f"{accuracy.coverage:.0%} ended within it. Mean errors:"
    )
    return lines + [f"  {s / 60:,.1f} min for {what}" for what, s in errors_s.items() if not math.isnan(s)]
