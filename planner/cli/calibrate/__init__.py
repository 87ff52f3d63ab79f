"""The `pulseplan calibrate` group of commands, which fit the model's parameters to measurements."""

import typer

from pulseplan.cli.calibrate.apps import app, sweep
from pulseplan.cli.calibrate.room import room
from pulseplan.cli.calibrate.thermal import thermal

calibrators = typer.Typer(help="Fit a campaign's figures to your own measurements.", no_args_is_help=True)
for command in (thermal, room, app, sweep):
    calibrators.command()(command)
