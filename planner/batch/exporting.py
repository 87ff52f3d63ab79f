"""`pulseplan.export`."""

import math
from pathlib import Path

from pulseplan import arguments
from pulseplan.batch.control import Control
from pulseplan.batch.entries import Terms
from pulseplan.batch.flat import write_tables
from pulseplan.batch.folder import write_folder
from pulseplan.batch.plant import settings_of
from pulseplan.batch.sites import write_sites
from pulseplan.models.campaign import Campaign
from pulseplan.models.control.layout import FOLLOW
from pulseplan.models.errors import InputError, suggest
from pulseplan.models.replay import replay
from pulseplan.models.replay.runs import MARGIN, MARGIN_S, runs_of
from pulseplan.models.schedule import Schedule
from pulseplan.models.simulation.disturbances import Disturbances

TARGETS = ("slurm", "pbs", "csv", "parquet")
USUAL_ERRORS = Disturbances(runtime_error=0.1, thermal_error_k=3)


def export(
    campaign: Campaign,
    schedule: Schedule,
    to: str,
    out: str | Path,
    *,
    margin: float = MARGIN,
    margin_s: float = MARGIN_S,
    command: str | None = None,
    controller: str = "follow",
    disturbances: Disturbances | None = None,
    weights: str | Path | None = None,
) -> list[Path]:
    """Write a valid schedule as a folder for `slurm` or `pbs`, or as tables in `csv` or `parquet`.

    A job's wall time is its slowed duration, plus the share `margin` of that, plus `margin_s`. `command` is for jobs
    that have neither a command nor a script. Returns the submit script, or the tables. Linked sites have a
    script each, followed by the timetable of transfers. With another `controller` the agents correct the plan
    from their sensors, expecting errors up to `disturbances`.
    """
    if to not in TARGETS:
        raise InputError(f"there is no export to {to!r}; {suggest(str(to), TARGETS)}")
    if not isinstance(campaign, Campaign):
        raise InputError(f"campaign is {type(campaign).__name__}, not Campaign; make one with pulseplan.load")
    arguments.check_margins(margin, margin_s)
    terms = Terms(margin, margin_s, command, control=_control(campaign, to, controller, disturbances, weights))
    if not (replayed := replay(campaign, schedule)).valid:
        raise InputError(f"the schedule is not valid, so it is not exported: {replayed.violations[0].message}")
    runs = runs_of(campaign, replayed)
    terms = terms.briefed(campaign, replayed, runs)
    if to in ("csv", "parquet"):
        return write_tables(campaign, replayed, runs, to, Path(out), terms)
    if campaign.cluster.links:
        return write_sites(campaign, replayed, runs, to, Path(out), terms)
    write_folder(
        campaign, runs, to, Path(out), terms, settings_of(campaign, replayed, range(len(campaign.cluster.sites)))
    )
    return [Path(out, "submit.sh")]


def _control(
    campaign: Campaign, to: str, controller: str, expected: Disturbances | None, weights: str | Path | None
) -> Control | None:
    number, policy = arguments.find_controller(controller, weights)
    if number == FOLLOW:
        if expected is not None and arguments.checked_disturbances(expected).given():
            raise InputError("only a controller uses the errors to expect; name one, such as tracker")
        return None
    if to not in ("slurm", "pbs") or campaign.min_pulse_s == math.inf:
        raise InputError("a controller runs in the agent; export to slurm or pbs, a campaign without pulses = false")
    return Control(number, USUAL_ERRORS if expected is None else arguments.checked_disturbances(expected), policy)
