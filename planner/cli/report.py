"""The commands `pulseplan report`, which writes the HTML report, and `schema`, which prints the campaign's schema."""

import json
from pathlib import Path
from typing import Annotated

import typer

import pulseplan
from pulseplan.cli import options, resilience
from pulseplan.cli.replay import NOT_VALID, replay_file
from pulseplan.cli.terminal import say


def report(
    campaign_file: options.CampaignFile,
    schedule_file: options.ScheduleFile,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page to write.")] = Path("report.html"),
    time_limit: Annotated[float, typer.Option(metavar="S", help="For the baselines and the lower bound.")] = 20,
    runtime_error: resilience.RuntimeErrorShare = None,
    thermal_error: resilience.ThermalError = None,
    disturb: resilience.Disturb = None,
    controller: resilience.Controller = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write the report for any schedule. With errors, simulation finds the jobs at risk. Exits with 1 if not valid."""
    from pulseplan.resilience.reporting import checked_destination

    campaign = pulseplan.load(campaign_file)
    disturbances = resilience.disturbances_of(runtime_error, thermal_error, disturb)
    replayed = replay_file(campaign, schedule_file)
    simulation = None
    checked_destination(campaign, replayed.schedule, out, overwrite)  # refuses a bad --out before the slow work
    if replayed.valid and (disturbances.given() or controller):
        simulation = pulseplan.simulate(campaign, replayed.schedule, disturbances, controller=controller)
    page = pulseplan.report(
        campaign, replayed.schedule, out, simulation=simulation, time_limit=time_limit, overwrite=overwrite
    )
    say(f"Wrote {page}.")
    if not replayed.valid:
        say(f"The schedule is not valid: {replayed.violations[0].message}", err=True)
        raise typer.Exit(NOT_VALID)


def schema() -> None:
    """Print the JSON Schema of campaign.toml, for an editor to complete and check it."""
    from pulseplan.data.campaigns.schema import json_schema

    say(json.dumps(json_schema(), indent=1, allow_nan=False))
