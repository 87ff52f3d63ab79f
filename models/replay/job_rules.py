"""The hard rules that each job keeps or breaks by itself."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, pairwise

from pulseplan.models.arrays import Floats
from pulseplan.models.campaign import Campaign
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.replay.progress import JobRun, Pulse, nearest_boundary_s
from pulseplan.models.replay.violation import Rule, Violation, breach, show


def job_violations(campaign: Campaign, runs: list[JobRun], finishes_s: Floats) -> Iterator[Violation]:
    is_plain = campaign.is_plain
    for run in runs:
        yield from _work(run)
        yield from _grid(campaign, run)
        yield from _clocks(run)
        for segment in [replace(run, pulses=pulses) for pulses in run.segments] if run.restarts else [run]:
            yield from _continuity(segment)
            yield from _pulse_lengths(campaign, segment)
            yield from _nodes(campaign, segment)
        yield from _downtime(campaign, run)
        yield from _start(campaign, run, finishes_s)
        yield from _finish(campaign, run)
        if run.draws and not is_plain:
            yield from _segments(campaign, run)
            yield from _variants(campaign, run)
            yield from _machine(campaign, run)


def _broken(
    rule: Rule, run: JobRun, says: str, time_s: float | None, figure: float, limit: float, node: str | None = None
) -> Violation:
    return breach(rule, f"job {run.id} {says}", time_s=time_s, figure=figure, limit=limit, job=run.id, node=node)


def _work(run: JobRun) -> Iterator[Violation]:
    if run.work_left_s == 0:
        return
    runtime_s = run.runtime_s
    if not run.pulses:
        says = f"is not in the schedule: 0 s of its {show(runtime_s)} s of work is done"
        yield _broken("missing_job", run, says, None, 0, runtime_s)
    elif all(point for _, point in run.pulses):  # on the wrong node type, its progress is unknown
        end_s = max(pulse.end_s for pulse, _ in run.pulses)
        done_s = runtime_s - run.work_left_s
        says = f"stops at {show(end_s)} s with {show(done_s)} s of its {show(runtime_s)} s of work done"
        yield _broken("unfinished_work", run, says, end_s, done_s, runtime_s)


def _grid(campaign: Campaign, run: JobRun) -> Iterator[Violation]:
    for time_s in {time_s for pulse, _ in run.pulses for time_s in (pulse.start_s, pulse.end_s)}:
        boundary_s = nearest_boundary_s(time_s, campaign.slot_s)
        if time_s != boundary_s:
            says = f"has a pulse edge at {show(time_s)} s; the nearest slot boundary is {show(boundary_s)} s"
            yield _broken("off_grid", run, says, time_s, time_s, boundary_s)
    for pulse, _ in run.pulses:
        if (length_s := pulse.end_s - pulse.start_s) <= 0:
            says = f"has a pulse of {show(length_s)} s at {show(pulse.start_s)} s; a slot is {show(campaign.slot_s)} s"
            yield _broken("empty_pulse", run, says, pulse.start_s, length_s, campaign.slot_s)


def _continuity(run: JobRun) -> Iterator[Violation]:
    pulses = [pulse for pulse, _ in run.pulses if pulse.end_s > pulse.start_s]
    end_s = pulses[0].end_s if pulses else math.nan
    for pulse in pulses[1:]:
        if abs(pulse.start_s - end_s) > TOLERANCE:
            says = f"starts a pulse at {show(pulse.start_s)} s, but the one before ends at {show(end_s)} s"
            rule: Rule = "gap" if pulse.start_s > end_s else "overlap"
            yield _broken(rule, run, says, min(pulse.start_s, end_s), pulse.start_s, end_s)
        end_s = max(end_s, pulse.end_s)


def _clocks(run: JobRun) -> Iterator[Violation]:
    for pulse, point in run.pulses:
        if point and abs(pulse.clock_mhz - point.clock_mhz) > TOLERANCE:
            says = (
                f"runs at {show(pulse.clock_mhz)} MHz from {show(pulse.start_s)} s; "
                f"the nearest clock that its node type lists is {show(point.clock_mhz)} MHz"
            )
            yield _broken("unlisted_clock", run, says, pulse.start_s, pulse.clock_mhz, point.clock_mhz)


def _pulse_lengths(campaign: Campaign, run: JobRun) -> Iterator[Violation]:
    """Rows that follow each other at one clock and variant are one pulse."""
    types = campaign.cluster.node_types
    on_cpus = bool(run.pulses and (first := run.pulses[0][1]) and not types[first.node_type].gpus)
    if not (least_s := math.inf if on_cpus else campaign.min_pulse_s):
        return
    changes = [next(rows)[0] for _, rows in groupby(run.pulses, key=lambda row: row[1])]
    for pulse, following in pairwise(changes):
        if least_s == math.inf:
            what = "variant" if following.clock_mhz == pulse.clock_mhz else "clock"
            why = "on nodes without GPUs a job keeps it" if on_cpus else "the campaign has pulses = false"
            says = f"changes its {what} at {show(following.start_s)} s, but {why}"
            yield _broken("changed_clock", run, says, following.start_s, following.clock_mhz, pulse.clock_mhz)
        elif (length_s := following.start_s - pulse.start_s) < least_s - TOLERANCE:
            says = f"has a pulse of {show(length_s)} s at {show(pulse.start_s)} s; min_pulse_s is {show(least_s)}"
            yield _broken("short_pulse", run, says, pulse.start_s, length_s, least_s)


def _downtime(campaign: Campaign, run: JobRun) -> Iterator[Violation]:
    """The first clash on each node."""
    down_slots, slot_s, blamed = campaign.down_slots, campaign.slot_s, set()
    for draw in run.draws if down_slots else ():
        for node in draw.nodes:
            for first, end in down_slots.get(node, ()):
                from_s, until_s = max(first * slot_s, draw.start_s), min(end * slot_s, draw.end_s)
                if from_s < until_s and node not in blamed:
                    blamed.add(node)
                    name = campaign.cluster.nodes.names[node]
                    says = f"runs on node {name} at {show(from_s)} s, which is down until {show(end * slot_s)} s"
                    yield _broken(
                        "downtime", run, says, from_s, min(end * slot_s, run.draws[-1].end_s) - from_s, 0, name
                    )


def _nodes(campaign: Campaign, run: JobRun) -> Iterator[Violation]:
    before = None
    for pulse, _ in run.pulses:
        now = pulse.placement
        if now is before:
            continue
        yield from _width(campaign, run, pulse)
        yield from _pool(campaign, run, pulse)
        if before and (changed := set(now.nodes) - set(before.nodes) or set(before.nodes) - set(now.nodes)):
            node = campaign.cluster.nodes.names[min(changed)]
            says = f"changes {len(changed)} of its nodes at {show(pulse.start_s)} s, such as {node}; it may change none"
            yield _broken("changed_nodes", run, says, pulse.start_s, len(changed), 0, node)
        before = now


def _width(campaign: Campaign, run: JobRun, pulse: Pulse) -> Iterator[Violation]:
    nodes, repeats = pulse.placement.nodes, pulse.placement.repeats
    listed, wanted = len(nodes) + len(repeats), campaign.jobs.nodes[run.job]
    if listed != wanted and listed not in (others := dict(campaign.jobs.extras_of(run.job).widths)):
        widths = " or ".join(map(str, sorted([wanted, *others])))
        says = f"lists {listed} node(s) at {show(pulse.start_s)} s, but takes {widths}"
        yield _broken("node_count", run, says, pulse.start_s, listed, wanted)
    if repeats:
        node, mentions = campaign.cluster.nodes.names[repeats[0]], repeats.count(repeats[0]) + 1
        says = f"lists node {node} {mentions} times at {show(pulse.start_s)} s; it may list a node once"
        yield _broken("repeated_node", run, says, pulse.start_s, mentions, 1, node)


def _pool(campaign: Campaign, run: JobRun, pulse: Pulse) -> Iterator[Violation]:
    cluster, app = campaign.cluster, campaign.jobs.app[run.job]
    types, sites = pulse.placement.types, pulse.placement.sites
    unlisted = [node_type for node_type in types if cluster.node_types[node_type].name not in campaign.apps[app]]
    if unlisted:
        node = cluster.nodes.names[types[unlisted[0]]]
        says = (
            f"is on node {node} at {show(pulse.start_s)} s, of type {cluster.node_types[unlisted[0]].name}; "
            f"its app {app} runs only on {', '.join(campaign.apps[app])}"
        )
        yield _broken("node_type", run, says, pulse.start_s, len(unlisted), 0, node)
    elif len(types) > 1:
        node = cluster.nodes.names[list(types.values())[1]]
        says = f"mixes {len(types)} node types at {show(pulse.start_s)} s, such as that of {node}; it may use one"
        yield _broken("node_type", run, says, pulse.start_s, len(types), 1, node)
    if len(sites) > 1:
        node = cluster.nodes.names[list(sites.values())[1]]
        says = f"spans {len(sites)} sites at {show(pulse.start_s)} s, such as that of {node}; it may use one"
        yield _broken("mixed_sites", run, says, pulse.start_s, len(sites), 1, node)


def _start(campaign: Campaign, run: JobRun, finishes_s: Floats) -> Iterator[Violation]:
    """Comparisons with NaN are false, so a job that never starts or finishes is not blamed again here."""
    release_s = campaign.jobs.release_s[run.job]
    if run.start_s < release_s - TOLERANCE:
        says = f"starts at {show(run.start_s)} s, before its release at {show(release_s)} s"
        yield _broken("release", run, says, run.start_s, run.start_s, release_s)
    for parent in campaign.jobs.after[run.job]:
        if run.start_s < (finish_s := finishes_s[parent]) - TOLERANCE:
            name = campaign.jobs.ids[parent]
            says = f"starts at {show(run.start_s)} s, before job {name} finishes at {show(finish_s)} s"
            yield _broken("precedence", run, says, run.start_s, run.start_s, finish_s)


def _finish(campaign: Campaign, run: JobRun) -> Iterator[Violation]:
    if run.finish_s > campaign.horizon_s + TOLERANCE:
        says = f"finishes at {show(run.finish_s)} s, after the horizon at {show(campaign.horizon_s)} s"
        yield _broken("horizon", run, says, run.finish_s, run.finish_s, campaign.horizon_s)
    if campaign.deadlines == "hard" and run.finish_s > (deadline_s := campaign.jobs.deadline_s[run.job]) + TOLERANCE:
        says = f"finishes at {show(run.finish_s)} s, after its hard deadline at {show(deadline_s)} s"
        yield _broken("deadline", run, says, run.finish_s, run.finish_s, deadline_s)


def _segments(campaign: Campaign, run: JobRun) -> Iterator[Violation]:
    """Each keeps to the first one's site, and to its wall time limit."""
    site = next(iter(run.pulses[0][0].placement.sites))
    limit_s = campaign.cluster.sites[site].max_walltime_s
    for pulses in run.segments:
        first, last = pulses[0][0], pulses[-1][0]
        if site not in first.placement.sites:
            says = f"resumes in another site at {show(first.start_s)} s; it may use one"
            yield _broken("mixed_sites", run, says, first.start_s, 2, 1)
        if (length_s := min(last.end_s, run.draws[-1].end_s) - first.start_s) > limit_s + TOLERANCE:
            says = f"runs for {show(length_s)} s from {show(first.start_s)} s; max_walltime_s is {show(limit_s)}"
            yield _broken("walltime", run, says, first.start_s + limit_s, length_s, limit_s)


def _variants(campaign: Campaign, run: JobRun) -> Iterator[Violation]:
    for pulse, point in run.pulses if "variants" in campaign.levers else ():
        if point and pulse.variant not in ("", point.variant):
            curve = campaign.apps[campaign.jobs.app[run.job]][campaign.cluster.node_types[point.node_type].name]
            listed = ", ".join(curve.strategies)
            says = f"uses the variant {pulse.variant!r} from {show(pulse.start_s)} s; its app lists {listed}"
            yield _broken("unlisted_variant", run, says, pulse.start_s, 1, 0)


def _machine(campaign: Campaign, run: JobRun) -> Iterator[Violation]:
    """What a virtual machine asks for."""
    extras = campaign.jobs.extras_of(run.job)
    if extras.fixed_start_s is not None and abs(run.start_s - extras.fixed_start_s) > TOLERANCE:
        says = f"starts at {show(run.start_s)} s; its start is fixed at {show(extras.fixed_start_s)} s"
        yield _broken("fixed_start", run, says, run.start_s, run.start_s, extras.fixed_start_s)
    for index in {point.node_type for _, point in run.pulses if point}:
        if (node_type := campaign.cluster.node_types[index]).mips < extras.mips < math.inf:
            says = f"needs {show(extras.mips)} MIPS a core; nodes of type {node_type.name} have {show(node_type.mips)}"
            yield _broken("mips", run, says, run.start_s, extras.mips, node_type.mips)
