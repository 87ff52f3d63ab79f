"""`pulseplan.export`."""

from pathlib import Path

from pulseplan import arguments
from pulseplan.batch.control import AgentConfigs, Control
from pulseplan.batch.entries import Terms
from pulseplan.batch.flat import write_tables
from pulseplan.batch.folder import write_folder
from pulseplan.batch.plant import settings_of
from pulseplan.batch.sites import write_sites
from pulseplan.data.outputs import Destination, paths_among
from pulseplan.models.campaign import Campaign
from pulseplan.models.control.layout import FOLLOW
from pulseplan.models.errors import InputError, suggest
from pulseplan.models.replay import replay
from pulseplan.models.replay.runs import runs_of
from pulseplan.models.schedule import Schedule
from pulseplan.models.simulation.control_options import USUAL_ERRORS, ControlOptions
from pulseplan.models.simulation.disturbances import Disturbances
from pulseplan.models.walltime import MARGIN_S

TARGETS = ("slurm", "pbs", "csv", "parquet")


def export(
    campaign: Campaign,
    schedule: Schedule,
    to: str,
    out: str | Path,
    *,
    margin: float | None = None,
    margin_s: float = MARGIN_S,
    command: str | None = None,
    controller: str | None = None,
    disturbances: Disturbances | None = None,
    weights: str | Path | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write a valid schedule as a folder for `slurm` or `pbs`, or as tables in `csv` or `parquet`.

    A job's wall time covers its own limit, stretched by the planned slowdown, or without one twice its planned
    duration. With a `margin`, that share of the duration is added in place of the doubling. `margin_s` comes on top.
    `command` is for jobs that have neither a command nor a script. The agents correct the plan with the `controller`,
    by default the tracker, which expects errors up to `disturbances`.

    Returns the submit script, or the tables. Linked sites have a script each, followed by the timetable of transfers.
    """
    if to not in TARGETS:
        raise InputError(f"there is no export to {to!r}; {suggest(str(to), TARGETS)}")
    if not isinstance(campaign, Campaign):
        raise InputError(f"campaign is {type(campaign).__name__}, not Campaign; make one with pulseplan.load")
    arguments.check_margins(margin, margin_s)
    number, policy = arguments.find_controller(campaign, controller, weights)
    expected = USUAL_ERRORS if disturbances is None else arguments.checked_disturbances(disturbances)
    is_flat = to in ("csv", "parquet")
    if is_flat and controller is not None and number != FOLLOW:
        raise InputError("a controller runs in the agent; export to slurm or pbs")
    if (is_flat or number == FOLLOW) and disturbances is not None and expected.given():
        raise InputError("only a controller in the agent uses the errors to expect; leave them out")
    if not (replayed := replay(campaign, schedule)).valid:
        raise InputError(f"the schedule is not valid, so it is not exported: {replayed.violations[0].message}")
    runs, options = runs_of(campaign, replayed), ControlOptions(number, expected, margin, margin_s)
    destination = Destination(Path(out), "export", paths_among(campaign.files, schedule.files, weights), overwrite)
    if is_flat:
        return write_tables(campaign, replayed, runs, to, destination, options)
    terms = Terms(AgentConfigs(campaign, replayed, runs, Control(options, policy)), command)
    if campaign.cluster.links:
        return write_sites(campaign, replayed, runs, to, destination, terms)
    settings = settings_of(campaign, replayed, range(len(campaign.cluster.sites)))
    write_folder(campaign, schedule, runs, to, destination, terms, settings)
    return [Path(out, "submit.sh")]
