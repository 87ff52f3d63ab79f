"""Read the output of `sacct --json`, from Slurm 21.08 on."""

from math import inf, nan
from typing import Any

from pulseplan.data.traces.records import Record, Source, Trace
from pulseplan.data.traces.slurm.tres import gpus_in
from pulseplan.data.traces.values.cells import first_known
from pulseplan.data.traces.values.documents import check_key, figure, label, lookup
from pulseplan.models.errors import InputError


def read_sacct_json(document: dict[str, Any], source: Source) -> Trace:
    """Read the parsed output of `sacct --json`, with one record for each entry of its list of jobs."""
    # `source.app_column` is the key that holds each job's app, if the user named one. Refuse a key that no job has.
    check_key(document["jobs"], source)
    records = []
    for index, job in enumerate(document["jobs"]):
        try:
            records.append(_record(job, source.app_column))
        except ValueError as error:
            raise InputError(f"{source.path}, jobs[{index}]: {error}") from None
    return Trace.of(records, dated=True)


def _record(job: object, app_key: str | None) -> Record:
    if not isinstance(lookup(job, "time"), dict):
        raise ValueError("no 'time' object; save the output of sacct --json, not that of squeue or scontrol")
    # Slurm writes 0 for a time that has not come.
    start_s, end_s, submit_s = (_number(job, f"time.{key}") or nan for key in ("start", "end", "submission"))
    tres = _tres(job, "tres.allocated") or _tres(job, "tres.requested")
    job_id = _job_id(job)
    return Record(
        id=job_id,
        submit_s=submit_s,
        start_s=start_s,
        end_s=inf if _number(job, "time.end") == 0 else end_s,
        runtime_s=first_known(_number(job, "time.elapsed"), end_s - start_s),
        time_limit_s=60 * _number(job, "time.limit"),  # Slurm gives it in minutes
        processors=first_known(tres.get("cpu", nan), _number(job, "required.CPUs")),
        nodes=first_known(tres.get("node", nan), _number(job, "allocation_nodes")),
        gpus=gpus_in(tres),
        user=label(job, "user") or label(job, "association.user"),
        account=label(job, "account"),
        name=label(job, "name"),
        energy_j=tres.get("energy", nan),
        app=label(job, app_key) if app_key else "",
        # `run` is equal in two records only if they tell of the same run of the same job.
        run=f"{label(job, 'cluster')} {job_id} {start_s}" if job_id else "",
    )


def _number(job: object, key: str) -> float:
    """A number that is written bare up to Slurm 22.05 and as {set, infinite, number} later."""
    if isinstance(lookup(job, key), dict):
        if not lookup(job, f"{key}.set") or lookup(job, f"{key}.infinite"):
            return nan
        key += ".number"
    return figure(job, key)


def _job_id(job: object) -> str:
    """Return the id as sacct's text gives it: 12_3 for an array task, and 12+1 for part of a heterogeneous job."""
    for parent_key, separator, part_key in (
        ("array.job_id", "_", "array.task_id"),
        ("het.job_id", "+", "het.job_offset"),
    ):
        parent, part = _number(job, parent_key), _number(job, part_key)
        if parent > 0 and part >= 0:
            return f"{parent:.0f}{separator}{part:.0f}"
    return label(job, "job_id")


def _tres(job: object, key: str) -> dict[str, float]:
    """Return the counts in a list of trackable resources (TRES), by names such as `cpu` and `gres/gpu`."""
    entries = lookup(job, key) or []
    if not isinstance(entries, list):
        raise ValueError(f"{key} is not a list; save the output of sacct --json unchanged")
    return {
        "/".join(filter(None, (label(entry, "type"), label(entry, "name")))): figure(entry, "count")
        for entry in entries
    }
