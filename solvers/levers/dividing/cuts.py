"""Where to cut the jobs that checkpoint: to fit the wall time limit, to pause over expensive slots, or in halves."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from pulseplan.models import physics
from pulseplan.models.arrays import Bools, Floats
from pulseplan.models.campaign import Campaign
from pulseplan.models.levers.usage import Lever
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.modes import Mode
from pulseplan.models.replay.segments import Segment, segments_of
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.levers.settings import Cut, LeverSettings

SpeedRule = Literal["top", "least_energy", "slowest"]
SPEED_RULES: tuple[SpeedRule, ...] = ("top", "least_energy", "slowest")
_MOST_PAUSES = 6  # in one job
_MOST_PACES = 4  # operating points tried for one job
_LEAST_GAIN = 0.005  # of a job's value
_MOST_RESTART_SHARE = 0.2  # of its run time, for halves


def walltime_cuts(campaign: Campaign, speed_rule: SpeedRule, *, for_reserves: bool = False) -> dict[int, Cut]:
    """Return cuts for the jobs that checkpoint and would exceed every site's wall time limit at this pace.

    Each segment but the last fills the limit. A job goes to the site with most of its data, and then to the least
    loaded. `for_reserves` also cuts off the last slot of a job that would run into its reserve, so that only that short
    segment has to run faster.
    """
    if Lever.WALL_TIME not in campaign.levers:
        return {}
    sites, cuts = campaign.cluster.sites, {}
    load = np.zeros(len(sites))
    for job, extras in campaign.jobs.extras.items():
        modes = [mode for mode in campaign.modes[job] if mode.width == campaign.jobs.nodes[job]]
        speeds = [_speed(campaign, job, mode, speed_rule) for mode in modes]
        spans = [(mode.runtime_s / speed, mode.site) for mode, speed in zip(modes, speeds, strict=True)]
        longest_s = [site.max_walltime_s for site in sites]
        if for_reserves and extras.reserve:
            longest_s = list(map(extras.reserve.longest_s, longest_s))
        if not extras.checkpoints or any(span_s <= longest_s[site] + TOLERANCE for span_s, site in spans):
            continue
        here_gb = extras.data_gb or (0.0,) * len(sites)
        for _, _, span_s, index in sorted(
            (-here_gb[site], load[site], span_s, at) for at, (span_s, site) in enumerate(spans)
        ):
            mode = modes[index]
            limit_s = min(sites[mode.site].max_walltime_s, span_s - TOLERANCE) // campaign.slot_s * campaign.slot_s
            speed = speeds[index] if limit_s * speeds[index] > 2 * extras.restart_s else mode.points.speed.max()
            first, later = limit_s * speed / mode.runtime_s, (limit_s * speed - extras.restart_s) / mode.runtime_s
            if later > 0 and first < 1:
                count = min(math.ceil((1 - first) / later - 1e-9), campaign.slots)
                cuts[job] = Cut(mode.site, (first, *[later] * (count - 1), 1 - first - later * (count - 1)))
                nodes = campaign.cluster.nodes_in(mode.site)
                load[mode.site] += mode.width * mode.least_s / (nodes.stop - nodes.start)
                break
    return cuts


def _speed(campaign: Campaign, job: int, mode: Mode, speed_rule: SpeedRule) -> float:
    points = mode.points
    own = points.variant == points.variant.min()
    if speed_rule != "least_energy":
        return float(points.speed[own].max() if speed_rule == "top" else points.speed[own].min())
    return float(points.speed[own][(_node_w(campaign, job, mode) / points.speed)[own].argmin()])


def _node_w(campaign: Campaign, job: int, mode: Mode) -> Floats:
    """Return the watts that the job adds to one idle node, at each operating point."""
    nodes, node = campaign.cluster.nodes, list(campaign.cluster.pools.values())[mode.pool][0]
    gpus, points = campaign.jobs.gpus_per_node[job], mode.points
    return physics.added_node_w(gpus, points.gpu_w, nodes.gpu_idle_w[node], nodes.host_extra_w[node]) + points.cpu_w


def pause_cuts(
    campaign: Campaign, settings: LeverSettings, schedule: Schedule, tariff: Floats, *, keeps_speed: bool
) -> dict[int, Cut]:
    """Return the cuts of `settings`, with new ones for the jobs that gain by pausing over expensive slots.

    A job's segments follow the cheapest slots before its deadline, by the [site, slot] `tariff`. With `keeps_speed` it
    keeps the running time that it has in `schedule`, and otherwise it takes the best of a few speeds.
    """
    cuts, slot_s = dict(settings.cuts), campaign.slot_s
    for job, segment, length_s in _running_times(campaign, schedule):
        first, end = campaign.release_slots[job], int(min(campaign.jobs.deadline_s[job] / slot_s, campaign.slots))
        own, restart = tariff[segment.site, first:end], campaign.jobs.extras[job].restart_s / slot_s
        unbroken, paused = [math.inf], []
        for length, watts in [(length_s / slot_s, 1.0)] if keeps_speed else _lengths_and_watts(campaign, job, segment):
            if (slots := math.ceil(length + restart - 1e-9)) > len(own):
                continue
            unbroken.append(watts * length * np.convolve(own, np.ones(slots), "valid").min() / slots)
            taken = _cheapest_slots(own, slots, restart)
            edges = np.flatnonzero(np.diff(taken, prepend=False, append=False))
            runs = np.diff(edges)[::2]  # the length of each unbroken run of taken slots
            if len(runs) > 1:
                paused.append((watts * own[taken].mean() * (length + restart * (len(runs) - 1)), length, runs.tolist()))
        if paused and min(paused)[0] < min(unbroken) - _LEAST_GAIN * abs(min(unbroken)):
            most = campaign.cluster.sites[segment.site].max_walltime_s // slot_s
            cuts[job] = Cut(segment.site, _shares(*min(paused)[1:], restart, int(np.fmin(most, campaign.slots))))
    return cuts


def _lengths_and_watts(campaign: Campaign, job: int, segment: Segment) -> list[tuple[float, float]]:
    """Return (length in slots, watts) for a few of the job's operating points on the nodes that it has."""
    node_type = campaign.cluster.node_types[campaign.cluster.nodes.type[segment.nodes[0]]]
    mode = next(
        o
        for o in campaign.modes[job]
        if (o.site, o.node_type, o.width) == (segment.site, node_type, len(segment.nodes))
    )
    lengths, watts = mode.runtime_s / mode.points.speed / campaign.slot_s, _node_w(campaign, job, mode)
    worthwhile = np.flatnonzero(lengths <= lengths[(lengths * watts).argmin()])
    return [(lengths[point], watts[point]) for point in worthwhile[:: -(-len(worthwhile) // _MOST_PACES)]]


def _cheapest_slots(tariff: Floats, slots: int, restart: float) -> Bools:
    """Mark the cheapest slots to run in, keeping only the few pauses that save most, and more than a restart costs."""
    taken = np.zeros(len(tariff), bool)
    taken[np.argsort(tariff, kind="stable")[:slots]] = True
    edges = np.flatnonzero(np.diff(taken, prepend=False, append=False))[1:-1].reshape(-1, 2)
    costliest, before = tariff[taken].max(), np.append(0, tariff.cumsum())
    savings = before[edges[:, 1]] - before[edges[:, 0]] - costliest * np.diff(edges)[:, 0] - restart * abs(costliest)
    for rank, pause in enumerate(np.argsort(-savings)):
        if rank >= _MOST_PAUSES or savings[pause] <= 0:
            taken[edges[pause, 0] : edges[pause, 1]] = True
    return taken


def _shares(length: float, runs: list[int], restart: float, most_slots: int) -> tuple[float, ...]:
    """Return each segment's share of the work. Segments fill the runs of slots in turn, and the last takes the rest."""
    shares: list[float] = []
    for slots in (min(run - before, most_slots) for run in runs for before in range(0, run, most_slots)):
        working_slots = slots - restart if shares else slots  # the first segment needs no restart
        share = working_slots / length
        if share > 0 and sum(shares) < 1 - 1e-9:
            shares.append(share)
    return *shares[:-1], 1 - sum(shares[:-1])


def half_cuts(campaign: Campaign, settings: LeverSettings, schedule: Schedule) -> dict[int, Cut]:
    """Return the cuts of `settings`, and a cut in half for each other job that is long enough and restarts quickly.

    Halves can fill gaps and change width. Those that end up back to back are joined again at no cost.
    """
    halves = {
        job: Cut(segment.site, (0.5, 0.5))
        for job, segment, length_s in _running_times(campaign, schedule)
        if length_s >= 2 * campaign.slot_s and campaign.jobs.extras[job].restart_s <= _MOST_RESTART_SHARE * length_s
    }
    return halves | dict(settings.cuts)


def _running_times(campaign: Campaign, schedule: Schedule) -> Iterator[tuple[int, Segment, float]]:
    """Yield each job that checkpoints, its first segment, and about how long it runs without its restarts."""
    by_job: dict[int, list[Segment]] = {}
    for segment in segments_of(campaign, schedule):
        by_job.setdefault(segment.job, []).append(segment)
    for job, segments in by_job.items():
        if (extras := campaign.jobs.extras_of(job)).checkpoints:
            length_s = sum(segment.finish_s - segment.start_s for segment in segments) - extras.restart_s * (
                len(segments) - 1
            )
            yield job, segments[0], length_s
