"""`pulseplan.report`: the page for a schedule from anywhere, with its simulation if there is one."""

from pathlib import Path
from typing import TYPE_CHECKING

from pulseplan import arguments
from pulseplan.data.outputs import Destination
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError
from pulseplan.models.schedule import Schedule
from pulseplan.outputs import page_of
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
    """Write one HTML page, or report.html if `out` is a folder. `time_limit` is for the baselines and the bound."""
    arguments.check_type("schedule", schedule, Schedule, "give a result's schedule, or use read_schedule")
    arguments.check_type("campaign", campaign, Campaign, "make one with pulseplan.load")
    destination, name = checked_destination(campaign, schedule, out, overwrite)

    def given(*_: object) -> Schedule:
        return schedule

    page = page_of(plan(campaign, given, time_limit=time_limit), simulation.summary() if simulation else None)
    return destination.write({name: page})[0]


def checked_destination(
    campaign: Campaign, schedule: Schedule, out: str | Path, overwrite: bool
) -> tuple[Destination, str]:
    """With the page's name there."""
    path = Path(out, "report.html") if Path(out).is_dir() else Path(out)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: the report is a web page; end its name in .html")
    destination = Destination(path.parent, "report", (*campaign.files, *schedule.files), overwrite)
    destination.check([path.name])
    return destination, path.name
