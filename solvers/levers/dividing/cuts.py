"""Where to cut the jobs that checkpoint: to fit the wall time limit, to pause over expensive slots, or in halves.

A *cut* is a site and the share of the job's work in each of its segments. It is fixed before the job is planned, so it
has to assume a speed. Each segment after the first begins with a restart.

A job's *reserve* is the part of the wall time limit that its last segment leaves free for an overrun. The *tariff* is
the value of one watt for one slot. Lengths and restarts are in slots, unless a name ends in `_s`.
"""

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
from pulseplan.solvers.levers.params import DIVIDING
from pulseplan.solvers.levers.settings import Cut, LeverSettings

SpeedRule = Literal["top", "least_energy", "slowest"]  # the operating point that a cut assumes
SPEED_RULES: tuple[SpeedRule, ...] = ("top", "least_energy", "slowest")


def walltime_cuts(campaign: Campaign, speed_rule: SpeedRule, *, for_reserves: bool = False) -> dict[int, Cut]:
    """Return cuts for the jobs that checkpoint and would exceed every site's wall time limit at this speed.

    Each segment but the last fills the limit. A job goes to the site with most of its data, and then to the least
    loaded. `for_reserves` also cuts off the last slot of a job that would run into its reserve, so that only that short
    segment has to run faster.
    """
    if Lever.WALL_TIME not in campaign.levers:
        return {}
    sites = campaign.cluster.sites
    cuts = {}
    load = np.zeros(len(sites))  # by site: how long the jobs cut so far would keep all its nodes busy
    for job, extras in campaign.jobs.extras.items():
        # Only the job's own width is considered. `spans` has its uncut length and its site in each such mode.
        modes = [mode for mode in campaign.modes[job] if mode.width == campaign.jobs.nodes[job]]
        speeds = [_speed(campaign, job, mode, speed_rule) for mode in modes]
        spans = [(mode.runtime_s / speed, mode.site) for mode, speed in zip(modes, speeds, strict=True)]
        longest_s = [site.max_walltime_s for site in sites]
        if for_reserves and extras.reserve:
            longest_s = list(map(extras.reserve.longest_s, longest_s))
        if not extras.checkpoints or any(span_s <= longest_s[site] + TOLERANCE for span_s, site in spans):
            continue
        here_gb = extras.data_gb or (0.0,) * len(sites)
        preferences = sorted((-here_gb[site], load[site], span_s, at) for at, (span_s, site) in enumerate(spans))
        for _, _, span_s, index in preferences:
            mode = modes[index]
            if cut := _filling_cut(campaign, mode, speeds[index], span_s, extras.restart_s):
                cuts[job] = cut
                nodes = campaign.cluster.nodes_in(mode.site)
                load[mode.site] += mode.width * mode.least_s / (nodes.stop - nodes.start)
                break
    return cuts


def _filling_cut(campaign: Campaign, mode: Mode, speed: float, span_s: float, restart_s: float) -> Cut | None:
    """Return the cut whose segments fill the site's wall time limit, or None if none makes progress.

    Uncut, the job would last `span_s` at this speed.
    """
    # A segment lasts whole slots, and less than the whole job, so that there is a cut even if the job fits the limit.
    limit_s = min(campaign.cluster.sites[mode.site].max_walltime_s, span_s - TOLERANCE)
    limit_s = limit_s // campaign.slot_s * campaign.slot_s
    if limit_s * speed <= 2 * restart_s:  # restarts would take half the time or more
        speed = mode.points.speed.max()
    first_share = limit_s * speed / mode.runtime_s
    later_share = (limit_s * speed - restart_s) / mode.runtime_s
    if later_share <= 0 or first_share >= 1:
        return None
    # The segments between the first and the last. The count is capped, since each takes at least a slot.
    middle_count = min(math.ceil((1 - first_share) / later_share - 1e-9), campaign.slots) - 1
    last_share = 1 - first_share - later_share * middle_count
    return Cut(mode.site, (first_share, *[later_share] * middle_count, last_share))


def _speed(campaign: Campaign, job: int, mode: Mode, speed_rule: SpeedRule) -> float:
    """Return the speed that the rule picks among the operating points of the mode's first variant."""
    points = mode.points
    is_first_variant = points.variant == points.variant.min()
    if speed_rule != "least_energy":
        return float(
            points.speed[is_first_variant].max() if speed_rule == "top" else points.speed[is_first_variant].min()
        )
    return float(
        points.speed[is_first_variant][(_node_w(campaign, job, mode) / points.speed)[is_first_variant].argmin()]
    )


def _node_w(campaign: Campaign, job: int, mode: Mode) -> Floats:
    """Return the watts that the job adds to one idle node, at each operating point."""
    nodes = campaign.cluster.nodes
    node = list(campaign.cluster.pools.values())[mode.pool][0]
    gpus = campaign.jobs.gpus_per_node[job]
    points = mode.points
    return physics.added_node_w(gpus, points.gpu_w, nodes.gpu_idle_w[node], nodes.host_extra_w[node]) + points.cpu_w


def pause_cuts(
    campaign: Campaign, settings: LeverSettings, schedule: Schedule, tariff: Floats, *, keeps_speed: bool
) -> dict[int, Cut]:
    """Return the cuts of `settings`, with new ones for the jobs that gain by pausing over expensive slots.

    A job's segments follow the cheapest slots before its deadline, by the [site, slot] `tariff`. With `keeps_speed` it
    keeps the running time that it has in `schedule`, and otherwise it takes the best of a few speeds.
    """
    cuts = dict(settings.cuts)
    slot_s = campaign.slot_s
    for job, segment, length_s in _running_times(campaign, schedule):
        first = campaign.release_slots[job]
        end = int(min(campaign.jobs.deadline_s[job] / slot_s, campaign.slots))
        window_tariff = tariff[segment.site, first:end]
        restart = campaign.jobs.extras[job].restart_s / slot_s
        unbroken_costs = [math.inf]  # at each speed, the least cost without a pause
        paused_options = []  # at each speed that pauses: (the cost, the job's length, the lengths of its runs of slots)
        # With only one speed the watts cancel out of every comparison, so 1 serves.
        for length, watts in [(length_s / slot_s, 1.0)] if keeps_speed else _lengths_and_watts(campaign, job, segment):
            if (slots := math.ceil(length + restart - 1e-9)) > len(window_tariff):
                continue
            # The convolution sums the tariff over each window of that many slots.
            unbroken_costs.append(watts * length * np.convolve(window_tariff, np.ones(slots), "valid").min() / slots)
            taken = _cheapest_slots(window_tariff, slots, restart)
            edges = np.flatnonzero(np.diff(taken, prepend=False, append=False))
            runs = np.diff(edges)[::2]  # the length of each unbroken run of taken slots
            if len(runs) > 1:
                paused_options.append(
                    (watts * window_tariff[taken].mean() * (length + restart * (len(runs) - 1)), length, runs.tolist())
                )
        if not paused_options:
            continue
        cost, length, best_runs = min(paused_options)
        if cost < min(unbroken_costs) - DIVIDING.least_pause_gain * abs(min(unbroken_costs)):
            limit_slots = campaign.cluster.sites[segment.site].max_walltime_s // slot_s  # NaN without a limit
            cuts[job] = Cut(
                segment.site, _shares(length, best_runs, restart, int(np.fmin(limit_slots, campaign.slots)))
            )
    return cuts


def _lengths_and_watts(campaign: Campaign, job: int, segment: Segment) -> list[tuple[float, float]]:
    """Return (length in slots, watts) for a few of the job's operating points on the nodes that it has."""
    node_type = campaign.cluster.node_types[campaign.cluster.nodes.type[segment.nodes[0]]]
    mode = next(
        each
        for each in campaign.modes[job]
        if (each.site, each.node_type, each.width) == (segment.site, node_type, len(segment.nodes))
    )
    lengths = mode.runtime_s / mode.points.speed / campaign.slot_s
    watts = _node_w(campaign, job, mode)
    worthwhile = np.flatnonzero(lengths <= lengths[(lengths * watts).argmin()])  # none slower than that of least energy
    step = math.ceil(len(worthwhile) / DIVIDING.most_speeds)
    return [(lengths[point], watts[point]) for point in worthwhile[::step]]


def _cheapest_slots(tariff: Floats, slots: int, restart: float) -> Bools:
    """Mark the cheapest slots to run in, keeping only the few pauses that save most, and more than a restart costs."""
    taken = np.zeros(len(tariff), bool)
    taken[np.argsort(tariff, kind="stable")[:slots]] = True
    # The edges are where runs of taken slots start and end. Without the outer two they pair up as pauses: taking slots
    # 1, 2 and 5 gives the edges 1, 3, 5, 6, and the one pause from 3 up to 5.
    edges = np.flatnonzero(np.diff(taken, prepend=False, append=False))[1:-1].reshape(-1, 2)  # [pause, start or end]
    costliest = tariff[taken].max()
    tariff_before = np.append(0, tariff.cumsum())
    # A pause saves the tariff of its slots. It costs as many slots elsewhere, and a restart, at the dearest tariff
    # taken.
    savings = (
        tariff_before[edges[:, 1]]
        - tariff_before[edges[:, 0]]
        - costliest * np.diff(edges)[:, 0]
        - restart * abs(costliest)
    )
    # A pause that is not kept is filled in, so more than `slots` slots may end up marked.
    for rank, pause in enumerate(np.argsort(-savings)):
        if rank >= DIVIDING.most_pauses or savings[pause] <= 0:
            taken[edges[pause, 0] : edges[pause, 1]] = True
    return taken


def _shares(length: float, runs: list[int], restart: float, most_slots: int) -> tuple[float, ...]:
    """Return each segment's share of the work. Segments fill the runs of slots in turn, and the last takes the rest.

    `length` is the job's running time without restarts. A run longer than `most_slots`, the wall time limit, holds
    several segments.
    """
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
        if length_s >= 2 * campaign.slot_s
        and campaign.jobs.extras[job].restart_s <= DIVIDING.most_restart_share * length_s
    }
    return halves | dict(settings.cuts)


def _running_times(campaign: Campaign, schedule: Schedule) -> Iterator[tuple[int, Segment, float]]:
    """Yield each job that checkpoints, its first segment, and about how long it runs without its restarts."""
    by_job: dict[int, list[Segment]] = {}
    for segment in segments_of(campaign, schedule):
        by_job.setdefault(segment.job, []).append(segment)
    for job, segments in by_job.items():
        if (extras := campaign.jobs.extras_of(job)).checkpoints:
            restarts_s = extras.restart_s * (len(segments) - 1)
            length_s = sum(segment.finish_s - segment.start_s for segment in segments) - restarts_s
            yield job, segments[0], length_s
