"""The folder that a user submits to Slurm or PBS."""

import hashlib
import json
import re
import shutil
import tempfile
import warnings
from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from pulseplan import onsite
from pulseplan.batch import scripts
from pulseplan.batch.requests import Placement, qsub_options, sbatch_options
from pulseplan.batch.runs import Run
from pulseplan.data.files import check_writable, read_text
from pulseplan.data.tables.cells import fold
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError, PulseplanWarning
from pulseplan.onsite.clocks import check_commands
from pulseplan.onsite.records import PLAN, Record
from pulseplan.onsite.system import RefusedError, write_json
from pulseplan.onsite.timetable import write_timetable

_PLAIN_OPTIONS = ("account", "partition", "qos", "cpus_per_task", "mem")  # columns that need no prefix
_LONGEST_NAME = 60
_OWN_FILES = {PLAN, "submitted.json", ".lock", "submit.sh", "cancel.sh", "epilog.sh"}
_OWN_FOLDERS = ("jobs", "timetables", "status", "logs")


class Terms(NamedTuple):
    margin: float  # of a job's duration, added to its wall time
    margin_s: float
    command: str | None  # for jobs that have none
    replaces: Path | None = None  # a submitted folder, of which only the difference is then submitted
    retries: Collection[str] = ()  # jobs that failed there


def write_folder(campaign: Campaign, runs: list[Run], scheduler: str, out: Path, terms: Terms) -> None:
    """All of it or nothing."""
    check_replaceable(out)
    has_agent = campaign.min_pulse_s < float("inf")
    columns = campaign.jobs.other_columns
    cells = columns.astype(object).where(columns.notna(), "").to_dict("records") or [{}] * len(runs)
    payloads = [_payload(campaign, run.job, cells[run.job], terms.command) for run in runs]
    jobs = [
        _job(campaign, run, cells[run.job], text, scheduler, terms) for run, text in zip(runs, payloads, strict=True)
    ]
    start_s, replaces = campaign.start.timestamp(), terms.replaces and str(terms.replaces.resolve())
    tag = "." + _digest([start_s, jobs, replaces])[:6]
    names = safe_names(list(campaign.jobs.ids))
    for job, run in zip(jobs, runs, strict=True):
        job["name"] = names[run.job] + tag
    limits = [site.batch.max_queued for site in campaign.cluster.sites if site.batch.max_queued]
    plan = {"scheduler": scheduler, "start": start_s, "tag": tag, "has_agent": has_agent, "replaces": replaces}

    out.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.absolute().parent, prefix=".export-") as scratch:
        draft = Path(scratch, "new")
        shutil.copytree(Path(onsite.__file__).parent, draft / "onsite", ignore=shutil.ignore_patterns("__pycache__"))
        for name in _OWN_FOLDERS:
            (draft / name).mkdir()
        plan |= {"margin": terms.margin, "margin_s": terms.margin_s, "command": terms.command}  # for a replan
        write_json(draft / PLAN, plan | {"max_queued": min(limits, default=None), "jobs": jobs})
        texts = {"submit.sh": scripts.launcher("submit"), "cancel.sh": scripts.launcher("cancel")}
        texts |= {"epilog.sh": scripts.EPILOG} if scheduler == "slurm" and has_agent else {}
        for job, payload in zip(jobs, payloads, strict=True):
            clock_mhz = None if has_agent else job["pulses"][0][2]
            texts[f"jobs/{job['name']}.sh"] = scripts.job_script(job["job"], job["name"], payload, scheduler, clock_mhz)
            texts[f"jobs/{job['name']}.payload"] = payload
            if has_agent:
                write_timetable(draft / "timetables" / f"{job['name']}.json", job, start_s)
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


def _payload(campaign: Campaign, job: int, cells: dict[Any, Any], default: str | None) -> str:
    command, script, job_id = str(cells.get("command", "")), str(cells.get("script", "")), campaign.jobs.ids[job]
    if command and script:
        raise InputError(f"job {job_id!r} has both a command and a script; keep one")
    if not (command or script or default):
        raise InputError(
            f"job {job_id!r} has nothing to run; give the jobs table a column command or script, or use --command"
        )
    text = (read_text(campaign.folder / script) if script else command or default or "").replace("\r\n", "\n")
    return text if script and text.startswith("#!") else f"#!/bin/bash\n{text}\n"


def _job(
    campaign: Campaign, run: Run, cells: dict[Any, Any], payload: str, scheduler: str, terms: Terms
) -> dict[str, Any]:
    jobs, nodes = campaign.jobs, campaign.cluster.nodes
    job_id, first = jobs.ids[run.job], nodes.index_of[run.nodes[0]]
    site, gpus = campaign.cluster.sites[nodes.site[first]], int(jobs.gpus_per_node[run.job])
    try:
        check_commands(site.batch.set_clock, site.batch.reset_clock)
    except RefusedError as error:
        raise InputError(f"key sites.{site.name}.batch: {error}") from None
    only_clock_mhz = run.pulses[0][2] if campaign.min_pulse_s == float("inf") else None
    placement = Placement(run.nodes, gpus, bool(gpus == nodes.gpus[first]), only_clock_mhz)
    program, request = ("sbatch", sbatch_options) if scheduler == "slurm" else ("qsub", qsub_options)
    given = dict(getattr(site.batch, program))
    for header, cell in cells.items():
        prefix, dot, name = header.partition(".")
        if cell != "" and ((dot and fold(prefix) == program) or fold(header) in _PLAIN_OPTIONS):
            given[name.strip() or fold(header)] = {"true": True, "false": False}.get(str(cell).lower(), cell)
    options = request(payload if cells.get("script") else "", given, placement, f"job {job_id!r}")
    return {
        "job": job_id,
        "nodes": run.nodes,
        "node_share": gpus / int(nodes.gpus[first]),
        "begin_s": run.start_s,
        "walltime_s": run.walltime_s(terms.margin, terms.margin_s),
        "after_any": [jobs.ids[other] for other in run.follows],
        "after_ok": [jobs.ids[parent] for parent in jobs.after[run.job]],
        "options": options,
        "request": _digest([options, payload]),
        "is_retry": job_id in terms.retries,
        "clock_commands": {"set_clock": site.batch.set_clock, "reset_clock": site.batch.reset_clock},
        "pulses": run.pulses,
    }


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


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def _warn(message: str) -> None:
    warnings.warn(message, PulseplanWarning, stacklevel=3)
