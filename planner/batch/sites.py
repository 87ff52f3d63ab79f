"""The layout of an export: one folder, or for linked sites a folder for each and a timetable of transfers.

Sites are *linked* if the cluster has network links between them. A *transfer* moves data over such a link.
"""

import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import pandas as pd

from pulseplan.batch.entries import ExportContext
from pulseplan.batch.folder import safe_names, write_folder
from pulseplan.batch.plant import as_timestamps
from pulseplan.batch.replacing import check_replaceable
from pulseplan.data.outputs import Destination
from pulseplan.data.outputs.record import RECORD
from pulseplan.data.tables import table_content
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError, PulseplanWarning
from pulseplan.models.replay import Replay
from pulseplan.models.replay.batch_jobs import BatchJob
from pulseplan.models.schedule import TABLE_COLUMNS

_TRANSFERS = "transfers.csv"


def folders_of(campaign: Campaign, export: Path) -> dict[Path, list[int]]:
    """Return the folders of an export that have a submit.sh, each with the sites whose jobs it submits."""
    sites = campaign.cluster.sites
    if not campaign.cluster.links:
        return {export: list(range(len(sites)))}
    # The file of transfers is named first, so that no site's folder takes its name.
    names = safe_names([_TRANSFERS, *(site.name for site in sites)])[1:]
    return {export / name: [site] for site, name in enumerate(names)}


def check_export_replaceable(campaign: Campaign, destination: Destination) -> None:
    """Refuse a destination that was submitted, or that holds files which this campaign's export may not replace."""
    out = destination.folder
    folders = folders_of(campaign, out)
    if campaign.cluster.links:
        destination.check([_TRANSFERS])
        # RECORD is the file in which pulseplan lists what it has written to a folder.
        own_names = {_TRANSFERS, RECORD, *(folder.name for folder in folders)}
        if out.is_dir() and {path.name for path in out.iterdir()} - own_names:
            raise InputError(f"{out}: the folder holds other files than this export's; choose a new or empty one")
    for folder in folders:
        check_replaceable(replace(destination, folder=folder))


def write_export(
    campaign: Campaign,
    replay: Replay,
    batch_jobs: list[BatchJob],
    scheduler: str,
    destination: Destination,
    context: ExportContext,
) -> list[Path]:
    """Write a plan for Slurm or PBS. Returns the path of each submit script, and then that of any transfers."""
    if campaign.cluster.links:
        return _write_sites(campaign, replay, batch_jobs, scheduler, destination, context)
    write_folder(campaign, replay, batch_jobs, scheduler, destination, context, range(len(campaign.cluster.sites)))
    return [destination.folder / "submit.sh"]


def _write_sites(
    campaign: Campaign,
    replay: Replay,
    batch_jobs: list[BatchJob],
    scheduler: str,
    destination: Destination,
    context: ExportContext,
) -> list[Path]:
    """Write each site's folder and the timetable of transfers, either all of them or none."""
    check_export_replaceable(campaign, destination)
    out = destination.folder
    names = [folder.name for folder in folders_of(campaign, out)]
    out.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.absolute().parent, prefix=".export-") as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        for site, name in enumerate(names):
            here = [batch_job for batch_job in batch_jobs if batch_job.segment.site == site]
            folder = replace(destination, folder=new / name)
            site_context = context
            # A replan takes over from a submitted export, whose `folder` has a subfolder for this site too.
            if context.takeover:
                site_context = context._replace(
                    takeover=context.takeover._replace(folder=context.takeover.folder / name)
                )
            others = [other for other in names if other != name]
            write_folder(campaign, replay, here, scheduler, folder, site_context, [site], others)
        replace(destination, folder=new).write(
            {_TRANSFERS: table_content(_transfers_table(campaign, replay), _TRANSFERS)}
        )
        for source, target in ((out, old), (new, out)):  # the old export goes out, and then the new one in
            source.mkdir(exist_ok=True)
            target.mkdir(exist_ok=True)
            for path in list(source.iterdir()):
                path.rename(target / path.name)
    # A batch job `needs` those that must finish first. Each site submits its own jobs, so a need in another site cannot
    # become a dependency in the batch system.
    site_of = {batch_job.number: batch_job.segment.site for batch_job in batch_jobs}
    if waiting := [
        batch_job.id
        for batch_job in batch_jobs
        if any(site_of[other] != batch_job.segment.site for other in batch_job.needs)
    ]:
        note = f"{len(waiting):,} job(s), such as {waiting[0]!r}, follow a job in another site only by their start time"
        warnings.warn(note, PulseplanWarning, stacklevel=3)
    return [*(out / name / "submit.sh" for name in names), out / _TRANSFERS]


def _transfers_table(campaign: Campaign, replay: Replay) -> pd.DataFrame:
    table = replay.schedule.tables.get("transfers", pd.DataFrame(columns=list(TABLE_COLUMNS["transfers"]), dtype=float))
    return table.assign(
        start=as_timestamps(campaign, table["start_s"]),
        end=as_timestamps(campaign, table["end_s"]),
        rate_gb_per_s=table["size_gb"] / (table["end_s"] - table["start_s"]),
    ).sort_values("start_s", kind="stable")
