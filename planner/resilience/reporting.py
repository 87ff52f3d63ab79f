"""`pulseplan.report`: the page for a schedule from anywhere, with its simulation if there is one."""

from pathlib import Path
from typing import TYPE_CHECKING

from pulseplan import arguments
from pulseplan.data.outputs import Destination
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError
from pulseplan.models.schedule import Schedule
from pulseplan.outputs import render_page
from pulseplan.planning import plan

if TYPE_CHECKING:
    from pulseplan.resilience.simulating import Simulation


def report(
    campaign: Campaign,
    schedule: Schedule,
    out: str | Path,
    *,
    simulation: "Simulation | None" = None,
    time_limit: float = 20.0,
    overwrite: bool = False,
) -> Path:
    """Write the HTML report for a schedule from any source.

    Args:
        campaign: The campaign.
        schedule: A schedule for it.
        out: The page to write, or an existing folder for report.html.
        simulation: A result of `simulate`, to show on the page.
        time_limit: Seconds for the baselines and the lower bound.
        overwrite: Whether to also replace files that this command did not write, or that were edited since. An input is
            never replaced.

    Returns:
        The page's path.

    Raises:
        InputError: If an argument is wrong, the name does not end in .html or .htm, or the file may not be replaced.
    """
    arguments.check_type("schedule", schedule, Schedule, "give a result's schedule, or use read_schedule")
    arguments.check_type("campaign", campaign, Campaign, "make one with pulseplan.load")
    destination, name = checked_destination(campaign, schedule, out, overwrite)

    # Planning with a solver that returns this schedule adds the baselines, the lower bound and the findings. The
    # page shows the function's name as the solver's.
    def given(*_: object) -> Schedule:
        return schedule

    page = render_page(plan(campaign, given, time_limit=time_limit), simulation.summary() if simulation else None)
    return destination.write({name: page})[0]


def checked_destination(
    campaign: Campaign, schedule: Schedule, out: str | Path, overwrite: bool
) -> tuple[Destination, str]:
    """Check that the report may be written to `out`, and return its destination and its file name there."""
    path = Path(out, "report.html") if Path(out).is_dir() else Path(out)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: the report is a web page; end its name in .html")
    destination = Destination(path.parent, "report", (*campaign.files, *schedule.files), overwrite)
    destination.check([path.name])
    return destination, path.name
