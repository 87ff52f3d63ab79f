"""The folder that a user submits to Slurm or PBS."""

import re
import shutil
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pulseplan import onsite
from pulseplan.batch import scripts
from pulseplan.batch.entries import Exported, Terms, digest, exported, launch_of
from pulseplan.batch.plant import Setting, settings_table
from pulseplan.batch.replacing import JOB_FOLDERS, check_replaceable, record_export
from pulseplan.batch.source import write_source
from pulseplan.data.outputs import Destination
from pulseplan.data.scripts.directives import Shapes
from pulseplan.data.tables import write_table
from pulseplan.models.campaign import Campaign
from pulseplan.models.cluster import Site
from pulseplan.models.errors import PulseplanWarning
from pulseplan.models.replay.runs import Run
from pulseplan.models.schedule import Schedule
from pulseplan.models.simulation.time_limits import downtime_of
from pulseplan.onsite.records import COMMON, PLAN
from pulseplan.onsite.system import write_json
from pulseplan.onsite.timetable import write_timetable

_LONGEST_NAME, _MOST_NAMED = 60, 5


def write_folder(
    campaign: Campaign,
    schedule: Schedule,
    runs: list[Run],
    scheduler: str,
    destination: Destination,
    terms: Terms,
    settings: Sequence[Setting] = (),
) -> None:
    """All of it or nothing."""
    check_replaceable(destination)
    out = destination.folder
    has_agent = campaign.min_pulse_s < float("inf")
    columns, ids = campaign.jobs.other_columns, {run.number: run.id for run in sorted(runs, key=lambda run: run.number)}
    cells = columns.astype(object).where(columns.notna(), "").to_dict("records") or [{}] * len(campaign.jobs)
    shapes = Shapes(campaign.cluster, campaign.apps, campaign.jobs)
    exports = [exported(campaign, run, ids, cells[run.job], shapes[run.job], scheduler, terms) for run in runs]
    jobs = [each.entry for each in exports]
    start_s, replaces = campaign.start.timestamp(), terms.replaces and str(terms.replaces.resolve())
    tag = "." + digest([start_s, jobs, replaces])[:6]
    names = {number: name + tag for number, name in zip(ids, safe_names(list(ids.values())), strict=True)}
    for job, run in zip(jobs, runs, strict=True):
        job["name"] = names[run.number]
    sites = (
        [campaign.cluster.sites[run.leg.site] for run in runs[:1]] if campaign.cluster.links else campaign.cluster.sites
    )
    limits = [site.batch.max_queued for site in sites if site.batch.max_queued]
    plan = {"scheduler": scheduler, "start": start_s, "tag": tag, "has_agent": has_agent, "replaces": replaces}
    if settings:
        plan |= {"plant": list(settings), "plant_commands": _plant_commands(sites)}

    out.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.absolute().parent, prefix=".export-") as scratch:
        draft = Path(scratch, "new")
        shutil.copytree(Path(onsite.__file__).parent, draft / "onsite", ignore=shutil.ignore_patterns("__pycache__"))
        for name in JOB_FOLDERS:
            (draft / name).mkdir()
        if terms.replaces:
            (terms.replaces / COMMON).mkdir(exist_ok=True)
            (draft / COMMON).symlink_to((terms.replaces / COMMON).resolve())
        else:
            (draft / COMMON).mkdir()
        terms.configs.write(draft, sorted({run.leg.site for run in runs}))
        plan |= terms.configs.control.to_dict() | {"command": terms.command}  # for a replan
        write_json(draft / PLAN, plan | {"max_queued": min(limits, default=None), "jobs": jobs})
        texts = {"submit.sh": scripts.launcher("submit"), "cancel.sh": scripts.launcher("cancel")}
        texts |= {"epilog.sh": scripts.EPILOG} if scheduler == "slurm" and has_agent else {}
        if settings:
            texts["plant.sh"] = scripts.launcher("plant")
            write_table(settings_table(campaign, settings), draft / "plant.csv")
        for each, run in zip(exports, runs, strict=True):
            launch, job, payload, name = launch_of(campaign, run, each), each.entry, each.payload, each.entry["name"]
            texts[f"jobs/{name}.sh"] = scripts.job_script(campaign.jobs.ids[run.job], payload, scheduler, launch)
            texts[f"jobs/{name}.payload"] = payload
            if launch.has_agent:
                write_timetable(draft / "timetables" / f"{name}.json", job, start_s, 0.0, draft)
            if launch.has_variants:
                (draft / "timetables" / f"{name}.variant").write_text(job["variants"][0] + "\n", "utf-8")
        for name, text in texts.items():
            (draft / name).write_text(text, "utf-8", newline="\n")
            (draft / name).chmod((draft / name).stat().st_mode | 0o111)
        write_source(campaign, schedule, draft)
        record_export(draft, destination.command)
        out.mkdir(exist_ok=True)
        for path in list(out.iterdir()):
            path.rename(Path(scratch, path.name))
        for path in sorted(draft.iterdir(), key=lambda path: path.name == PLAN):
            path.rename(out / path.name)
    if jobs and not replaces and start_s + min(job["begin_s"] for job in jobs) < datetime.now(UTC).timestamp():
        _warn("the plan's first job is in the past, so submit.sh will refuse it; plan again, or use submit.sh --shift")
    _warn_of_scripts(exports)
    _warn_of_downtime(campaign, runs, jobs)
    if scheduler == "pbs" and not has_agent:
        _warn("PBS has no option for a GPU's clock; each job gets PULSEPLAN_CLOCK_MHZ and must set it itself")
    elif scheduler == "pbs" and (sharing := [job["job"] for job in jobs if job["has_gpus"] and job["node_share"] < 1]):
        _warn(f"{_named(sharing)} will not start unless PBS's cgroups hook assigns GPUs, since they share their nodes")


def _plant_commands(sites: Sequence[Site]) -> dict[str, str]:
    """The sites' own command for fans serves the hook too, if it can name any node."""
    commands = {site.batch.set_fan or "" for site in sites}
    return {"fan": min(commands)} if len(commands) == 1 and "{node}" in min(commands) else {}


def _warn_of_scripts(exports: Sequence[Exported]) -> None:
    """Of the scripts' lines that do not reach the batch system as they are."""
    if named := [each.entry["job"] for each in exports if each.script_name]:
        _warn(f"{_named(named)} have the plan's names in the queue, and their scripts' own in files and variables")
    for option in sorted({option for each in exports for option in each.overridden}):
        jobs = [each.entry["job"] for each in exports if option in each.overridden]
        _warn(f"{_named(jobs)} get {option} from the campaign, in place of their scripts' own")


def _warn_of_downtime(campaign: Campaign, runs: Sequence[Run], jobs: Sequence[Mapping[str, Any]]) -> None:
    reaching = [
        run.id
        for run, job in zip(runs, jobs, strict=True)
        if any(start_s < job["begin_s"] + job["walltime_s"] for start_s, _ in downtime_of(campaign, run))
    ]
    if reaching:
        _warn(
            f"the wall times of {_named(reaching)} reach into a downtime; if that is a reservation, they start only "
            "after it, unless you give them a shorter time_limit_s"
        )


def _named(jobs: Sequence[str]) -> str:
    listed = ", ".join(map(repr, jobs[:_MOST_NAMED]))
    return f"job(s) {listed}" + (f" and {len(jobs) - _MOST_NAMED:,} more" if len(jobs) > _MOST_NAMED else "")


def safe_names(ids: list[str]) -> list[str]:
    """Distinct whatever the letter case, and fit for a file, a batch job and a shell."""
    names: list[str] = []
    taken = set()
    for job_id in ids:
        name = stem = re.sub(r"^(?![A-Za-z0-9])", "j", re.sub(r"[^A-Za-z0-9_.-]", "_", job_id))[:_LONGEST_NAME]
        while name.lower() in taken:
            stem = name = f"{stem}-{len(names)}"
        names.append(name)
        taken.add(name.lower())
    return names


def _warn(message: str) -> None:
    warnings.warn(message, PulseplanWarning, stacklevel=3)
