"""One run as an export holds it: its payload, its request and how it is launched."""

import hashlib
import json
import math
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pulseplan.batch.control import Control, briefs_of
from pulseplan.batch.requests import Placement, qsub_options, sbatch_options
from pulseplan.batch.scripts import Launch
from pulseplan.data.files import read_text
from pulseplan.data.tables.cells import fold
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError
from pulseplan.models.levers.offers import node_share
from pulseplan.models.replay import Replay
from pulseplan.models.replay.runs import Run
from pulseplan.onsite.clocks import check_commands, filled
from pulseplan.onsite.system import RefusedError

_PLAIN_OPTIONS = ("account", "partition", "qos", "cpus_per_task", "mem")  # columns that need no prefix
_LEAD_S, _MOST_LEAD = 60.0, 0.1  # for a checkpoint before the wall time ends; the second is a share of that


class Terms(NamedTuple):
    margin: float  # of a job's duration, added to its wall time
    margin_s: float
    command: str | None  # for jobs that have none
    replaces: Path | None = None  # a submitted folder, of which only the difference is then submitted
    retries: Collection[str] = ()  # jobs that failed there
    control: Control | None = None
    briefs: Mapping[int, dict[str, Any]] = {}  # for it, by the runs' numbers

    def briefed(self, campaign: Campaign, replay: Replay, runs: list[Run]) -> "Terms":
        if self.control is None:
            return self
        return self._replace(briefs=briefs_of(campaign, replay, runs, self.control, self.margin, self.margin_s))


def payload_of(campaign: Campaign, run: Run, cells: Mapping[Any, Any], default: str | None) -> str:
    command, script, job_id = str(cells.get("command", "")), str(cells.get("script", "")), campaign.jobs.ids[run.job]
    if command and script:
        raise InputError(f"job {job_id!r} has both a command and a script; keep one")
    if not (command or script or default):
        raise InputError(
            f"job {job_id!r} has nothing to run; give the jobs table a column command or script, or use --command"
        )
    if run.leg.segment:
        command, script = next((str(cell) for name, cell in cells.items() if fold(name) == "restart_command"), ""), ""
        if not command:
            raise InputError(f"job {job_id!r} runs in several segments; give it a restart_command in the jobs table")
    text = (read_text(campaign.folder / script) if script else command or default or "").replace("\r\n", "\n")
    if not script and run.is_timed:
        text = f"exec bash -c {shlex.quote(text)}"  # which hands its process, and so the signal, to the last command
    return text if script and text.startswith("#!") else f"#!/bin/bash\n{text}\n"


def entry_of(
    campaign: Campaign,
    run: Run,
    ids: Mapping[int, str],
    cells: Mapping[Any, Any],
    payload: str,
    scheduler: str,
    terms: Terms,
) -> dict[str, Any]:
    """`ids` are those of the runs in the same folder."""
    site, gpus, node_type = campaign.cluster.sites[run.leg.site], _gpus(campaign, run), run.node_type(campaign)
    try:
        check_commands(site.batch.set_clock, site.batch.reset_clock)
        for command in filter(None, (site.batch.read_temperature, site.batch.read_probes, site.batch.set_fan)):
            filled(command)
    except RefusedError as error:
        raise InputError(f"key sites.{site.name}.batch: {error}") from None
    cores, clock_mhz = campaign.jobs.cores.item(run.job), run.pulses[0][2]
    share = node_share(node_type, gpus, 0 if node_type.gpus else cores)
    if node_type.gpus and node_type.cores and not campaign.jobs.gpus_per_node.all():
        share = (share + cores / node_type.cores) / 2  # jobs without GPUs may be planned beside it
    only_clock_mhz = clock_mhz if gpus and campaign.min_pulse_s == math.inf else None
    placement = Placement(run.nodes, gpus, share == 1, only_clock_mhz, cores, None if node_type.gpus else clock_mhz)
    program, request = ("sbatch", sbatch_options) if scheduler == "slurm" else ("qsub", qsub_options)
    given = dict(getattr(site.batch, program))
    for header, cell in cells.items():
        prefix, dot, name = header.partition(".")
        if cell != "" and ((dot and fold(prefix) == program) or fold(header) in _PLAIN_OPTIONS):
            given[name.strip() or fold(header)] = {"true": True, "false": False}.get(str(cell).lower(), cell)
    script = read_text(campaign.folder / str(cells["script"])) if cells.get("script") else ""
    options = request(script, given, placement, f"job {run.id!r}")
    entry: dict[str, Any] = {
        "job": run.id,
        "nodes": run.nodes,
        "node_share": share,
        "begin_s": run.start_s,
        "walltime_s": run.walltime_s(campaign, terms.margin, terms.margin_s),
        "after_any": [ids[other] for other in run.follows],
        "after_ok": [ids[other] for other in run.needs if other in ids],
        "options": options,
        "request": digest([options, payload, *[round(run.finish_s - run.start_s)] * run.is_timed]),
        "is_retry": run.id in terms.retries,
        "clock_commands": {"set_clock": site.batch.set_clock, "reset_clock": site.batch.reset_clock},
        "pulses": run.pulses,
    }
    if campaign.apps[campaign.jobs.app[run.job]][node_type.name].variants:
        entry |= {"variants": [beat.variant for beat in run.leg.beats], "has_gpus": gpus > 0}
    if terms.control and gpus:
        entry["control"] = terms.briefs[run.number]
        entry["walltime_s"] += entry["control"]["wait_s"]
    return entry


def launch_of(campaign: Campaign, run: Run, entry: Mapping[str, Any]) -> Launch:
    site, gpus, variables = campaign.cluster.sites[run.leg.site], _gpus(campaign, run), {}
    has_agent = (gpus > 0 and campaign.min_pulse_s < math.inf) or len(set(entry.get("variants", ()))) > 1
    needs_step = not has_agent and (gpus > 0 or not run.node_type(campaign).gpus)
    if needs_step:
        variables["CLOCK_MHZ"] = f"{run.pulses[0][2]:g}"
    if not campaign.is_plain or run.is_timed or run.is_resumed:
        variables |= {"NODES": str(len(run.nodes)), "SEGMENT": str(run.segment + 1), "SHARE": repr(run.leg.share)}
    lead_s = site.batch.checkpoint_lead_s or min(_LEAD_S, _MOST_LEAD * entry["walltime_s"])
    after_s = min(run.finish_s - run.start_s, entry["walltime_s"] - lead_s)
    if after_s <= 0 and run.is_timed:
        raise InputError(f"job {run.id!r} has a wall time of no more than checkpoint_lead_s; raise --margin-s")
    checkpoint = (site.batch.checkpoint_signal or "USR1", after_s) if run.is_timed else None
    segments = (digest(run.whole_id), run.is_resumed, checkpoint)
    return Launch(entry["name"], variables, has_agent, needs_step, "variants" in entry, *segments)


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def _gpus(campaign: Campaign, run: Run) -> int:
    return campaign.jobs.gpus_per_node.item(run.job)
