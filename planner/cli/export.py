"""`pulseplan export` and `pulseplan agent`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import pulseplan
from pulseplan.cli import resilience
from pulseplan.cli.options import CampaignFile, Margin, MarginSeconds, ScheduleFile
from pulseplan.cli.replay import NOT_VALID, replay_file
from pulseplan.cli.terminal import say
from pulseplan.onsite.main import main


def export(
    campaign_file: CampaignFile,
    schedule_file: ScheduleFile,
    to: Annotated[str, typer.Option(metavar="NAME", help="slurm, pbs, csv or parquet.")],
    out: Annotated[Path, typer.Option(metavar="PATH", help="The folder to write; for a table, also a file.")],
    margin: Margin = 0.15,
    margin_s: MarginSeconds = 120,
    command: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="For jobs without a command or script. It can use $PULSEPLAN_JOB."),
    ] = None,
    controller: resilience.Controller = "follow",
    runtime_error: resilience.RuntimeErrorShare = None,
    thermal_error: resilience.ThermalError = None,
    disturb: resilience.Disturb = None,
    weights: resilience.Weights = None,
) -> None:
    """Write a plan for a batch system, or as flat tables. Exits with 1 if the schedule is not valid."""
    campaign = pulseplan.load(campaign_file)
    if not (replayed := replay_file(campaign, schedule_file)).valid:
        say(f"The schedule is not valid, so it is not exported: {replayed.violations[0].message}", err=True)
        raise typer.Exit(NOT_VALID)
    is_given = runtime_error is not None or thermal_error is not None or disturb
    expected = resilience.disturbances_of(runtime_error, thermal_error, disturb) if is_given else None
    paths = pulseplan.export(
        campaign,
        replayed.schedule,
        to.lower(),
        out,
        margin=margin,
        margin_s=margin_s,
        command=command,
        controller=controller or "follow",
        disturbances=expected,
        weights=weights,
    )
    say(f"Each wall time is the job's slowed duration plus {margin:.0%} and {margin_s:g} s, rounded up to minutes.")
    if paths[0].suffix == ".sh":
        scripts = "".join(f"\n  {shlex.quote(str(path))}" for path in paths if path.suffix == ".sh")
        say(f"Wrote {len(campaign.jobs):,} job(s) to {out}. To submit them, run:\n{scripts}")
        if campaign.cluster.links:
            say(f"\nRun each at its own site. The data is yours to move, as {paths[-1]} has it.")
    else:
        say(f"Wrote {', '.join(map(str, paths[:-1]))} and {paths[-1]}.")


def agent() -> None:
    """Run a command while its GPUs follow a clock timetable. Exported jobs use it."""
    # Listed here for the help. `pulseplan.__main__` starts it, without this command line's imports.
    raise typer.Exit(main(["agent", "--help"]))
