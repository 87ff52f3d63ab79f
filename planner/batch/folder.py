"""Writing the folder that a user submits to Slurm or PBS."""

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
from pulseplan.batch.entries import ExportContext, Exported, digest, exported, launch_of
from pulseplan.batch.plant import settings_of, settings_table
from pulseplan.batch.replacing import JOB_FOLDERS, check_replaceable, record_export
from pulseplan.batch.source import write_source
from pulseplan.data.outputs import Destination
from pulseplan.data.scripts.directives import Shapes
from pulseplan.data.tables import write_table
from pulseplan.models.campaign import Campaign
from pulseplan.models.cluster import Site
from pulseplan.models.errors import PulseplanWarning
from pulseplan.models.replay import Replay
from pulseplan.models.replay.batch_jobs import BatchJob
from pulseplan.models.simulation.time_limits import downtime_of
from pulseplan.onsite.records import COMMON, PLAN
from pulseplan.onsite.system import write_json
from pulseplan.onsite.timetable import write_timetable

_LONGEST_NAME = 60  # characters of a job's id that its batch name keeps
_MOST_NAMED = 5  # jobs that one warning lists


def write_folder(
    campaign: Campaign,
    replay: Replay,
    batch_jobs: list[BatchJob],
    scheduler: str,
    destination: Destination,
    terms: ExportContext,
    sites: Sequence[int],
    other_folders: Sequence[str] = (),
) -> None:
    """Write the export for one batch system: plan.json, the job scripts, the timetables and a copy of the agent.

    The folder is built in a temporary place and then moved, so that it is written whole or not at all. `batch_jobs` are
    those in `sites`, and `other_folders` names the folders beside it, of the plan's other sites.
    """
    check_replaceable(destination)
    out = destination.folder
    has_agent = campaign.min_pulse_s < float("inf")
    columns, ids = (
        campaign.jobs.other_columns,
        {batch_job.number: batch_job.id for batch_job in sorted(batch_jobs, key=lambda batch_job: batch_job.number)},
    )
    cells = columns.astype(object).where(columns.notna(), "").to_dict("records") or [{}] * len(campaign.jobs)
    shapes = Shapes(campaign.cluster, campaign.apps, campaign.jobs)
    exports = [
        exported(campaign, batch_job, ids, cells[batch_job.job], shapes[batch_job.job], scheduler, terms)
        for batch_job in batch_jobs
    ]
    jobs = [each.entry for each in exports]
    start_s = campaign.start.timestamp()
    takeover = terms.takeover
    replaces = str(takeover.folder.resolve()) if takeover else None
    tag = "." + digest([start_s, jobs, replaces])[:6]
    names = {number: name + tag for number, name in zip(ids, safe_names(list(ids.values())), strict=True)}
    for job, batch_job in zip(jobs, batch_jobs, strict=True):
        job["name"] = names[batch_job.number]
    own_sites = [campaign.cluster.sites[site] for site in sites]
    limits = [site.batch.max_queued for site in own_sites if site.batch.max_queued]
    settings = settings_of(campaign, replay, sites, takeover.plant if takeover else ())
    plan = {"scheduler": scheduler, "start": start_s, "tag": tag, "has_agent": has_agent, "replaces": replaces}
    if settings:
        plan |= {"plant": list(settings), "plant_commands": _plant_commands(own_sites)}
    if takeover:
        plan |= {"superseded": dict(takeover.superseded), "other_folders": list(other_folders)}

    out.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.absolute().parent, prefix=".export-") as scratch:
        staging = Path(scratch, "new")
        shutil.copytree(Path(onsite.__file__).parent, staging / "onsite", ignore=shutil.ignore_patterns("__pycache__"))
        for name in JOB_FOLDERS:
            (staging / name).mkdir()
        if takeover:
            (takeover.folder / COMMON).mkdir(exist_ok=True)
            (staging / COMMON).symlink_to((takeover.folder / COMMON).resolve())
        else:
            (staging / COMMON).mkdir()
        terms.configs.write(staging, sorted({batch_job.segment.site for batch_job in batch_jobs}))
        plan |= terms.configs.control.to_dict() | {"command": terms.command}  # for a replan
        write_json(staging / PLAN, plan | {"max_queued": min(limits, default=None), "jobs": jobs})
        texts = {"submit.sh": scripts.launcher("submit"), "cancel.sh": scripts.launcher("cancel")}
        if scheduler == "slurm" and has_agent:
            texts["epilog.sh"] = scripts.EPILOG
        if settings:
            texts["plant.sh"] = scripts.launcher("plant")
            write_table(settings_table(campaign, settings), staging / "plant.csv")
        for each, batch_job in zip(exports, batch_jobs, strict=True):
            launch = launch_of(campaign, batch_job, each)
            job, payload = each.entry, each.payload
            name = job["name"]
            texts[f"jobs/{name}.sh"] = scripts.job_script(batch_job.whole_id, payload, scheduler, launch)
            texts[f"jobs/{name}.payload"] = payload
            if launch.has_agent:
                write_timetable(staging / "timetables" / f"{name}.json", job, start_s, 0.0, staging)
            if launch.has_variants:
                (staging / "timetables" / f"{name}.variant").write_text(job["variants"][0] + "\n", "utf-8")
        for name, text in texts.items():
            (staging / name).write_text(text, "utf-8", newline="\n")
            (staging / name).chmod((staging / name).stat().st_mode | 0o111)
        write_source(campaign, replay.schedule, staging)
        record_export(staging, destination.command)
        out.mkdir(exist_ok=True)
        for path in list(out.iterdir()):
            path.rename(Path(scratch, path.name))
        for path in sorted(staging.iterdir(), key=lambda path: path.name == PLAN):  # plan.json comes last
            path.rename(out / path.name)
    if jobs and not replaces and start_s + min(job["begin_s"] for job in jobs) < datetime.now(UTC).timestamp():
        _warn("the plan's first job is in the past, so submit.sh will refuse it; plan again, or use submit.sh --shift")
    _warn_of_scripts(exports)
    _warn_of_downtime(campaign, batch_jobs, jobs)
    if scheduler == "pbs" and not has_agent:
        _warn("PBS has no option for a GPU's clock; each job gets PULSEPLAN_CLOCK_MHZ and must set it itself")
    elif scheduler == "pbs" and (sharing := [job["job"] for job in jobs if job["has_gpus"] and job["node_share"] < 1]):
        _warn(f"{_named(sharing)} will not start unless PBS's cgroups hook assigns GPUs, since they share their nodes")


def _plant_commands(sites: Sequence[Site]) -> dict[str, str]:
    """Return the sites' fan command for the site hook to use, if they all have the same one and it takes a node."""
    commands = {site.batch.set_fan or "" for site in sites}
    return {"fan": min(commands)} if len(commands) == 1 and "{node}" in min(commands) else {}


def _warn_of_scripts(exports: Sequence[Exported]) -> None:
    """Warn of directives in the jobs' scripts that do not reach the batch system as they were written."""
    if named := [each.entry["job"] for each in exports if each.script_name]:
        _warn(f"{_named(named)} have the plan's names in the queue, and their scripts' own in files and variables")
    for option in sorted({option for each in exports for option in each.overridden}):
        jobs = [each.entry["job"] for each in exports if option in each.overridden]
        _warn(f"{_named(jobs)} get {option} from the campaign, in place of their scripts' own")


def _warn_of_downtime(campaign: Campaign, batch_jobs: Sequence[BatchJob], jobs: Sequence[Mapping[str, Any]]) -> None:
    reaching = [
        batch_job.id
        for batch_job, job in zip(batch_jobs, jobs, strict=True)
        if any(start_s < job["begin_s"] + job["walltime_s"] for start_s, _ in downtime_of(campaign, batch_job))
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
    """Turn ids into names that are safe for a file, a batch job and a shell, and distinct whatever the letter case."""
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
