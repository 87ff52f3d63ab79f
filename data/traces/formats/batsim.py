"""Read Batsim workloads, in which each job names a profile that holds its run time."""

import warnings
from graphlib import CycleError, TopologicalSorter
from math import isnan
from typing import Any

from pulseplan.data.traces.records import Record, Source, Trace
from pulseplan.data.traces.values.documents import check_key, figure, label, lookup
from pulseplan.models.errors import InputError, PulseplanWarning, suggest


def read_batsim(document: dict[str, Any], source: Source) -> Trace:
    """Read a parsed Batsim workload. A job whose profile has no fixed duration takes its wall time as its run time."""
    profiles = document.get("profiles")
    if not isinstance(profiles, dict):
        raise InputError(f"{source.path}: no 'profiles' object; a Batsim workload keeps its run times there")
    check_key(document["jobs"], source)
    runtimes_s = _profile_runtimes_s(profiles, source)
    records, estimated = [], 0
    for index, job in enumerate(document["jobs"]):
        try:
            profile = label(job, "profile")
            if profile not in profiles:
                raise ValueError(f"unknown profile {profile!r}; {suggest(profile, profiles)}")
            # `figure` gives NaN for a number that is absent or negative, and `label` gives "" for an absent text.
            runtime_s, walltime_s = runtimes_s[profile], figure(job, "walltime")
            if isnan(runtime_s) and walltime_s > 0:
                runtime_s = walltime_s
                estimated += 1
            records.append(
                Record(
                    id=label(job, "id"),
                    submit_s=figure(job, "subtime"),
                    runtime_s=runtime_s,
                    time_limit_s=walltime_s,
                    processors=figure(job, "res"),
                    user=label(job, "user"),
                    app=label(job, source.app_column) if source.app_column else "",
                )
            )
        except ValueError as error:
            raise InputError(f"{source.path}, jobs[{index}]: {error}") from None
    if estimated:
        message = f"{source.path}: only a simulation can time the profiles of {estimated} job(s); took their walltime"
        warnings.warn(message, PulseplanWarning, stacklevel=2)
    return Trace.of(records, dated=False)


def _profile_runtimes_s(profiles: dict[str, Any], source: Source) -> dict[str, float]:
    """Return each profile's run time: its delay, the sum over its sequence, or NaN if given in flops and bytes."""
    sequences = {name: lookup(profile, "seq") for name, profile in profiles.items()}
    parts = {name: list(map(str, names)) if isinstance(names, list) else [] for name, names in sequences.items()}
    try:
        parts_first = list(TopologicalSorter(parts).static_order())
    except CycleError as error:
        raise InputError(f"{source.path}: profile {error.args[1][0]!r} is part of itself; break the cycle") from None
    runtimes_s: dict[str, float] = {}
    for name in parts_first:
        try:
            if name not in profiles:
                raise ValueError(f"is in a sequence but not defined; {suggest(name, profiles)}")
            if parts[name]:
                repeats = figure(profiles[name], "repeat" if "repeat" in profiles[name] else "nb")
                runtimes_s[name] = (1 if isnan(repeats) else repeats) * sum(runtimes_s[part] for part in parts[name])
            else:
                runtimes_s[name] = figure(profiles[name], "delay")
        except ValueError as error:
            raise InputError(f"{source.path}, profile {name!r}: {error}") from None
    return runtimes_s
