"""Read the accounting logs of PBS Professional, OpenPBS and Torque: `date;type;id;key=value ...`.

A *chunk* is PBS's unit of a request: the resources wanted on one node, perhaps several times over.
"""

import re
from collections.abc import Mapping
from math import isnan, nan

from pulseplan.data.traces.records import Record, Skip, Source, Trace
from pulseplan.data.traces.values.cells import duration_s, first_known, seconds, unless_no_value
from pulseplan.data.traces.values.dependencies import warn_of_dependencies
from pulseplan.models.errors import InputError, suggest

_LINE = re.compile(r"\d\d/\d\d/\d{4} \d\d:\d\d:\d\d(?:\.\d+)?;(?P<type>\w);(?P<id>[^;]*);?(?P<attributes>.*)")
_ATTRIBUTE = re.compile(r"""(?<!\S)([\w.-]+)=(?:"([^"]*)"|'([^']*)'|(\S*))""")
_WAITS = re.compile(r"(?<!\S)(?:Resource_List\.)?depend=\S*(?:after|before)")
_DEVICE_RANGE = re.compile(r"(\d+)(?:-(\d+))?")
_RUN_ENDED = {"E", "R"}  # for good, or to be run again
_PROCESSOR_KEYS = ("ncpus", "ppn")
_GPU_KEYS = ("ngpus", "gpus", "gpu")


def is_pbs(lines: list[str]) -> bool:
    """Whether any of the first few lines is a PBS accounting record."""
    return any(_LINE.match(line.strip()) for line in lines[:5])


def read_pbs(text: str, source: Source) -> Trace:
    """Read a PBS accounting log. Only the records that end a run are jobs; the others are marked as skipped."""
    records = []
    keys: set[str] = set()
    dependent: set[str] = set()
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        if not line or line.startswith("#"):
            continue
        entry = _LINE.match(line)
        if entry is None:
            raise InputError(
                f"{source.path}, line {number}: not a PBS accounting record; "
                "each line must read MM/DD/YYYY HH:MM:SS;type;id;key=value ..."
            )
        job_id = entry["id"].partition(".")[0]
        if _WAITS.search(entry["attributes"]):  # in any record, since the one that ends a run may no longer have it
            dependent.add(job_id)
        # An array's own end record spans its subjobs, which have theirs.
        if entry["type"] not in _RUN_ENDED or job_id.endswith("[]"):
            records.append(Record(skip=Skip.NOT_A_JOB))
            continue
        # The pattern has a group for each way to quote a value, and at most one of them is filled.
        attributes = {key: "".join(values) for key, *values in _ATTRIBUTE.findall(entry["attributes"])}
        keys.update(attributes)
        try:
            records.append(_record(job_id, attributes, source.app_column)._replace(row=number))
        except ValueError as error:
            raise InputError(f"{source.path}, line {number}: {error}") from None
    if source.app_column and keys and source.app_column not in keys:
        raise InputError(f"{source.path}: no job has {source.app_column!r}; {suggest(source.app_column, sorted(keys))}")
    warn_of_dependencies(source, len(dependent), "attribute 'depend'")
    # `dated` says that the times are Unix seconds.
    return Trace.of(records, dated=True)


def _record(job_id: str, attributes: Mapping[str, str], app_key: str | None) -> Record:
    """Make a job's record from the attributes of the entry that ends its run."""

    def instant_s(key: str) -> float:
        return seconds(attributes.get(key, "")) or nan  # a job that never started has start=0

    def requested(*keys: str) -> float:
        return first_known(*(_amount(attributes.get(f"Resource_List.{key}", "")) for key in keys))

    # Some sites put a whole node request in nodect.
    requests = [attributes.get(f"Resource_List.{key}", "") for key in ("select", "nodes", "neednodes", "nodect")]
    request = next(filter(None, requests), "")
    # Chunks may share a host, so the hosts that ran the job count before those it asked for.
    # exec_host reads like `n1/0*8+n2/0*8`, with a host's name before each slash.
    hosts = {place.partition("/")[0] for place in attributes.get("exec_host", "").split("+") if place}
    start_s = instant_s("start")
    # A site's hook or default can give a job what it did not ask for, so what it got counts first.
    # exec_vnode reads like `(n1:ngpus=2)+(n2:ngpus=2)`, which without its brackets has the form of a request.
    vnodes = attributes.get("exec_vnode", "").replace("(", "").replace(")", "")
    gpus = (_total(vnodes, _GPU_KEYS), _count_devices(attributes.get("exec_gpus", "")), _total(request, _GPU_KEYS))
    # The wall time used is sampled, so it can be 0 for a job that held its nodes for minutes.
    used_s = duration_s(attributes.get("resources_used.walltime", "")) or nan
    return Record(
        # An array's subjob 123[4] becomes 123_4.
        id=re.sub(r"\[(\d+)\]$", r"_\1", job_id),
        submit_s=first_known(instant_s("ctime"), instant_s("qtime")),
        start_s=start_s,
        end_s=instant_s("end"),
        runtime_s=first_known(used_s, instant_s("end") - start_s),
        time_limit_s=_limit_s(attributes.get("Resource_List.walltime", "")),
        processors=first_known(
            _total(request, _PROCESSOR_KEYS), requested("ncpus", "procs"), _total(vnodes, _PROCESSOR_KEYS)
        ),
        nodes=len(hosts) or _total(request, ()),
        gpus=first_known(*gpus, requested(*_GPU_KEYS)),
        user=attributes.get("user", ""),
        account=attributes.get("account", ""),
        name=attributes.get("jobname", ""),
        app=attributes.get(app_key or "", ""),
        # Records with the same `run` tell of one execution, and are counted once. An empty one matches no other.
        run="" if isnan(start_s) else f"{job_id} {start_s}",
    )


def _total(request: str, keys: tuple[str, ...]) -> float:
    """Sum the resource that `keys` name over a request such as `2:ppn=8:gpus=1+host7:ppn=4`, or return NaN if absent.

    With no keys, count the request's chunks.
    """
    amounts = []
    # Torque may end a request with a modifier such as #shared. A chunk begins with its number of copies, or else with a
    # host's name or a resource, and then counts once.
    for chunk in filter(None, request.partition("#")[0].split("+")):
        parts = chunk.split(":")
        copies = first_known(_amount(parts[0]), 1)
        resources = dict(part.partition("=")[::2] for part in parts if "=" in part)
        amount = first_known(*(_amount(resources.get(key, "")) for key in keys)) if keys else 1
        if not isnan(amount):
            amounts.append(copies * amount)
    return sum(amounts) if amounts else nan


def _count_devices(devices: str) -> float:
    """Count the devices in one of Torque's lists, such as `n1-gpu/0+n1-gpu/1` or `n1-gpu/0-2,5`. NaN if it is empty."""
    indices = ",".join(entry.partition("/")[2] for entry in devices.split("+"))
    return sum(float(last or first) - float(first) + 1 for first, last in _DEVICE_RANGE.findall(indices)) or nan


def _limit_s(walltime: str) -> float:
    """Return a wall-time limit in seconds, or NaN for a word such as `unlimited`."""
    return duration_s(walltime) if walltime[:1].isdigit() else nan


def _amount(text: str) -> float:
    """A count, or NaN for a host name or a resource such as `gpu=True`."""
    return unless_no_value(float(text)) if text.isdecimal() else nan
