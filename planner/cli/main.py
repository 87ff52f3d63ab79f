"""The `pulseplan` command, and how its errors and warnings look."""

import atexit
import gc
import io
import sys
import warnings
from typing import Annotated

import typer

from pulseplan.cli.backtest import backtest
from pulseplan.cli.calibrate import calibrators
from pulseplan.cli.compare import compare
from pulseplan.cli.curtail import curtail
from pulseplan.cli.example import example
from pulseplan.cli.export import agent, export
from pulseplan.cli.failures import reporting_failures
from pulseplan.cli.front import front
from pulseplan.cli.import_cluster import import_busy, import_cluster
from pulseplan.cli.import_jobs import import_jobs
from pulseplan.cli.import_signals import import_signals
from pulseplan.cli.plan import plan
from pulseplan.cli.replay import replay
from pulseplan.cli.report import report, schema
from pulseplan.cli.resilience import simulate, train
from pulseplan.cli.terminal import say
from pulseplan.cli.tracking import audit, replan
from pulseplan.cli.watch import watch
from pulseplan.models.errors import PulseplanWarning

app = typer.Typer(
    help="Plan campaigns of GPU jobs: nodes, starts and clocks within heat limits and deadlines.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        say(f"pulseplan {version('pulseplan')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


importers = typer.Typer(help="Turn other programs' files into a campaign's tables.", no_args_is_help=True)
importers.command("jobs")(import_jobs)
importers.command("signals")(import_signals)
importers.command("cluster")(import_cluster)
importers.command("busy")(import_busy)
app.command()(example)
app.command()(backtest)
app.command()(plan)
app.command()(replay)
app.command()(report)
app.command()(simulate)
app.command()(compare)
app.command()(front)
app.command()(export)
app.command()(agent)
app.command()(audit)
app.command()(replan)
app.command()(watch)
app.command()(curtail)
app.command()(train)
app.command()(schema)
app.add_typer(importers, name="import")
app.add_typer(calibrators, name="calibrate")


def main() -> None:
    """Run the command line, printing each warning and error as a plain message on standard error."""
    atexit.register(gc.freeze)  # collecting the libraries' objects on the way out would take half a second
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack the letters of a job's name
    sys.stderr = sys.stderr or io.StringIO()  # if it is closed, messages must not go to standard output instead
    with warnings.catch_warnings():
        warnings.simplefilter("default", PulseplanWarning)
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}", err=True)
        with reporting_failures():
            app(prog_name="pulseplan")
