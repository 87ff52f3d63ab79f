"""The folder that a user submits to Slurm or PBS."""

import re
import shutil
import tempfile
import warnings
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from pulseplan import onsite
from pulseplan.batch import scripts
from pulseplan.batch.control import WEIGHTS, write_controller
from pulseplan.batch.entries import Terms, digest, entry_of, launch_of, payload_of
from pulseplan.batch.plant import Setting, settings_table
from pulseplan.data.files import check_writable
from pulseplan.data.tables import write_table
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError, PulseplanWarning
from pulseplan.models.replay.runs import Run
from pulseplan.onsite.records import COMMON, PLAN, Record
from pulseplan.onsite.system import RefusedError, write_json
from pulseplan.onsite.timetable import write_timetable

_LONGEST_NAME = 60
_OWN_FILES = {PLAN, "submitted.json", ".lock", "submit.sh", "cancel.sh", "epilog.sh", "plant.sh", "plant.csv"}
_OWN_FILES |= {WEIGHTS, COMMON}
_OWN_FOLDERS = ("jobs", "timetables", "status", "logs")


def write_folder(
    campaign: Campaign, runs: list[Run], scheduler: str, out: Path, terms: Terms, settings: Sequence[Setting] = ()
) -> None:
    """All of it or nothing."""
    check_replaceable(out)
    has_agent = campaign.min_pulse_s < float("inf")
    columns, ids = campaign.jobs.other_columns, {run.number: run.id for run in sorted(runs, key=lambda run: run.number)}
    cells = columns.astype(object).where(columns.notna(), "").to_dict("records") or [{}] * len(campaign.jobs)
    payloads = [payload_of(campaign, run, cells[run.job], terms.command) for run in runs]
    jobs = [
        entry_of(campaign, run, ids, cells[run.job], text, scheduler, terms)
        for run, text in zip(runs, payloads, strict=True)
    ]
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
    plan |= {"plant": list(settings)} if settings else {}

    out.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.absolute().parent, prefix=".export-") as scratch:
        draft = Path(scratch, "new")
        shutil.copytree(Path(onsite.__file__).parent, draft / "onsite", ignore=shutil.ignore_patterns("__pycache__"))
        for name in _OWN_FOLDERS:
            (draft / name).mkdir()
        if terms.replaces:
            (terms.replaces / COMMON).mkdir(exist_ok=True)
            (draft / COMMON).symlink_to((terms.replaces / COMMON).resolve())
        else:
            (draft / COMMON).mkdir()
        if terms.control:
            write_controller(draft, terms.control)
            plan["control"] = terms.control.to_dict()
        plan |= {"margin": terms.margin, "margin_s": terms.margin_s, "command": terms.command}  # for a replan
        write_json(draft / PLAN, plan | {"max_queued": min(limits, default=None), "jobs": jobs})
        texts = {"submit.sh": scripts.launcher("submit"), "cancel.sh": scripts.launcher("cancel")}
        texts |= {"epilog.sh": scripts.EPILOG} if scheduler == "slurm" and has_agent else {}
        if settings:
            texts["plant.sh"] = scripts.launcher("plant")
            write_table(settings_table(campaign, settings), draft / "plant.csv")
        for job, run, payload in zip(jobs, runs, payloads, strict=True):
            launch, name = launch_of(campaign, run, job), job["name"]
            texts[f"jobs/{name}.sh"] = scripts.job_script(campaign.jobs.ids[run.job], payload, scheduler, launch)
            texts[f"jobs/{name}.payload"] = payload
            if launch.has_agent:
                write_timetable(draft / "timetables" / f"{name}.json", job, start_s)
            if launch.has_variants:
                (draft / "timetables" / f"{name}.variant").write_text(job["variants"][0] + "\n", "utf-8")
        for name, text in texts.items():
            (draft / name).write_text(text, "utf-8")
            (draft / name).chmod((draft / name).stat().st_mode | 0o111)
        out.mkdir(exist_ok=True)
        for path in list(out.iterdir()):
            path.rename(Path(scratch, path.name))
        for path in sorted(draft.iterdir(), key=lambda path: path.name == PLAN):
            path.rename(out / path.name)
    if jobs and not replaces and start_s + jobs[0]["begin_s"] < datetime.now(UTC).timestamp():
        _warn("the plan's first job is in the past, so submit.sh will refuse it; plan again, or use submit.sh --shift")
    if settings:
        _warn("the plan counts on fan or supply settings, and nothing makes them until plant.sh is run with commands")
    if scheduler == "pbs" and not has_agent:
        _warn("PBS has no option for a GPU's clock; each job gets PULSEPLAN_CLOCK_MHZ and must set it itself")


def check_replaceable(out: Path) -> None:
    check_writable(out)
    present = {path.name for path in out.iterdir()} if out.is_dir() else set()
    try:
        record = Record.read(out)
    except RefusedError as error:
        raise InputError(str(error)) from None
    if record.is_begun or record.undo is not None:
        raise InputError(f"{out}: this export was submitted, and its job ids would be lost; choose another folder")
    if present and (PLAN not in present or present - {*_OWN_FILES, *_OWN_FOLDERS, "onsite"}):
        raise InputError(f"{out}: the folder holds other files than an export's; choose a new or empty one")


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
