"""Finding a campaign's *succession*: its first export, and the replans that have replaced it in turn.

Each export's plan.json names the folder that it `replaces`, and its record names the one by which it was `ended_by`. So
the succession can be followed both ways from any export. With linked sites, an export has a folder for each site.
"""

from pathlib import Path
from typing import NamedTuple

from pulseplan.batch.sites import folders_of
from pulseplan.batch.source import SOURCE
from pulseplan.data.campaigns import load
from pulseplan.data.schedules import read_schedule
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError
from pulseplan.models.schedule import Schedule
from pulseplan.onsite.records import CANCELLED, PLAN, Record
from pulseplan.onsite.system import RefusedError, read_json
from pulseplan.tracking.plan_in_force import PlanInForce
from pulseplan.tracking.submitted import export_path


class Plan(NamedTuple):
    """One plan of a succession, as it was made and as it was submitted."""

    campaign: Campaign
    schedule: Schedule
    in_force: PlanInForce  # each batch job as a job of its own, at the times for which it was submitted


def read_succession(campaign: Campaign, schedule: Schedule, submitted: str | Path | None) -> tuple[list[Plan], Plan]:
    """Return every plan from the first to the last, and the one to which this campaign and schedule belong.

    `submitted` is any export of the succession. Where there are replans, each plan is read from the copy that its
    export keeps, so that the result does not depend on which one was named.
    """
    named = None if submitted is None else export_path(submitted, campaign)
    exports = [] if named is None else _exports_around(campaign, named)
    if named is None or len(exports) == 1:
        only = Plan(campaign, schedule, PlanInForce.of(campaign, schedule, submitted))
        return [only], only

    fitting, refusals = {}, {}  # by export: the given plan if it was submitted from there, or else why it was not
    # The given plan may be that of the named export or the first one. `PlanInForce.of` refuses any other's schedule.
    for export in dict.fromkeys([named, exports[0]]):
        try:
            fitting[export] = Plan(campaign, schedule, PlanInForce.of(campaign, schedule, export))
        except InputError as error:
            refusals[export] = error
    if not fitting:
        raise refusals[named]
    plans = [_plan_of(campaign, export, fitting.get(export), is_replan=export != exports[0]) for export in exports]
    return plans, next(iter(fitting.values()))


def _exports_around(campaign: Campaign, named: Path) -> list[Path]:
    """List the exports that came before the named one, that one itself, and those that came after it."""
    exports = [named]
    if not all((folder / PLAN).is_file() for folder in folders_of(campaign, named)):
        return exports  # it is no export, which reading it will say
    while earlier := _neighbours(campaign, exports[0])[0]:
        _check_neighbour(campaign, earlier, exports, f"{exports[0]} replaced the plan in {earlier}")
        exports.insert(0, earlier)
        _check_handover(campaign, *exports[:2])
    while later := _neighbours(campaign, exports[-1])[1]:
        _check_neighbour(campaign, later, exports, f"{exports[-1]} was replaced by the plan in {later}")
        exports.append(later)
        _check_handover(campaign, *exports[-2:])
    return exports


def _neighbours(campaign: Campaign, export: Path) -> tuple[Path | None, Path | None]:
    """Return the export that this one replaces, and the one that has replaced it at any site. Either may be None."""
    earlier = later = None
    for folder in folders_of(campaign, export):
        try:
            replaces, ended_by = read_json(folder / PLAN)["replaces"], Record.read(folder).ended_by
        except RefusedError as error:
            raise InputError(str(error)) from None
        if replaces:
            earlier = Path(replaces)
        if ended_by not in ("", CANCELLED):
            later = Path(ended_by)
    if campaign.cluster.links:  # the files name a site's folder, which lies in the export's
        return earlier and earlier.parent, later and later.parent
    return earlier, later


def _check_neighbour(campaign: Campaign, export: Path, found: list[Path], relation: str) -> None:
    """Refuse the next export of a succession if it is missing, or is among those already `found`."""
    if not all((folder / PLAN).is_file() for folder in folders_of(campaign, export)):
        raise InputError(f"{relation}, which is gone; put it back, since the audit needs every plan of the campaign")
    if any(export.samefile(other) for other in found):
        raise InputError(f"{relation}, which leads in a circle; put each folder back where it was submitted")


def _check_handover(campaign: Campaign, earlier: Path, later: Path) -> None:
    """Refuse two exports whose records do not show the later taking over, as when either was moved or made afresh."""
    replaced, successor = _neighbours(campaign, later)[0], _neighbours(campaign, earlier)[1]
    is_linked = replaced == earlier.resolve()
    for old, new in zip(folders_of(campaign, earlier), folders_of(campaign, later), strict=True):
        record = Record.read(new)
        # Once the later export has submitted any job (`is_begun`), the earlier must not name another successor. It
        # names none yet if the later submit.sh was cut short.
        is_linked &= not record.is_begun or successor in (None, later.resolve())
        # A record has an entry for each batch job, whose `folder` holds its timetable. An entry that points to the old
        # folder was taken over from there, so the old record must list it too.
        taken_over = {entry.name for entry in record.jobs.values() if Path(entry.folder) == old.resolve()}
        is_linked &= taken_over <= {entry.name for entry in Record.read(old).jobs.values()}
    if not is_linked:
        raise InputError(
            f"the records in {earlier} and {later} disagree on which plan replaced which, so one was moved, copied or "
            "exported again; put each folder back where it was submitted"
        )


def _plan_of(campaign: Campaign, export: Path, given: Plan | None, *, is_replan: bool) -> Plan:
    """Read an export's plan from its copy. If there is no usable one, the `given` plan stands in for it.

    The copy is the campaign and schedule.csv in the subfolder `SOURCE`. An export made by pulseplan's first release has
    none, but if it is a replan's, the same files lie in the folder above it.
    """
    places = [folder / SOURCE for folder in folders_of(campaign, export)]
    if is_replan:
        places.append(export.resolve().parent)
    place = next((each for each in places if (each / "schedule.csv").is_file()), None)
    if place is None:
        if given is None:
            fix = f"give the campaign and schedule from which it was exported, with --submitted {export}"
            raise InputError(f"{export}: the audit needs this plan too, and its folder has no copy of it; {fix}")
        return given
    try:
        stored, schedule = load(place), read_schedule(place / "schedule.csv")
        return Plan(stored, schedule, PlanInForce.of(stored, schedule, export))
    except InputError as error:
        if given is None:
            raise InputError(f"the audit also needs the plan in {export}: {error}") from None
        return given
