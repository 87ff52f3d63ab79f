"""Where to cut the jobs that checkpoint: to fit the wall time limit, to pause over dear slots, or in halves."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from pulseplan.models.arrays import Bools, Floats
from pulseplan.models.campaign import Campaign
from pulseplan.models.levers.offers import Offer
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.replay.legs import Leg, legs_of
from pulseplan.models.schedule import Schedule
from pulseplan.solvers.levers.settings import Cut, LeverSettings

Pace = Literal["top", "least_energy", "slowest"]
PACES: tuple[Pace, ...] = ("top", "least_energy", "slowest")
_MOST_PAUSES, _MOST_PACES = 6, 4
_LEAST_GAIN = 0.005  # of a job's value
_MOST_RESTART = 0.2  # of its run time, for halves


def walltime_cuts(campaign: Campaign, pace: Pace, *, for_reserves: bool = False) -> dict[int, Cut]:
    """Each segment but the last fills the limit at that pace.

    `for_reserves` also cuts off the last slot of a job that would run into its reserve, so that only this must hurry.
    """
    sites, cuts = campaign.cluster.sites, {}
    load = np.zeros(len(sites))
    for job, extras in campaign.jobs.extras.items() if "a wall time limit" in campaign.levers else ():
        offers = [offer for offer in campaign.offers[job] if offer.width == campaign.jobs.nodes[job]]
        speeds = [_speed(campaign, job, offer, pace) for offer in offers]
        spans = [(offer.runtime_s / speed, offer.site) for offer, speed in zip(offers, speeds, strict=True)]
        longest_s = [site.max_walltime_s for site in sites]
        if for_reserves and extras.reserve:
            longest_s = list(map(extras.reserve.longest_s, longest_s))
        if not extras.checkpoints or any(span_s <= longest_s[site] + TOLERANCE for span_s, site in spans):
            continue
        here_gb = extras.data_gb or (0.0,) * len(sites)
        for _, _, span_s, index in sorted(
            (-here_gb[site], load[site], span_s, at) for at, (span_s, site) in enumerate(spans)
        ):
            offer = offers[index]
            limit_s = min(sites[offer.site].max_walltime_s, span_s - TOLERANCE) // campaign.slot_s * campaign.slot_s
            speed = speeds[index] if limit_s * speeds[index] > 2 * extras.restart_s else offer.points.speed.max()
            first, later = limit_s * speed / offer.runtime_s, (limit_s * speed - extras.restart_s) / offer.runtime_s
            if later > 0 and first < 1:
                count = min(math.ceil((1 - first) / later - 1e-9), campaign.slots)
                cuts[job] = Cut(offer.site, (first, *[later] * (count - 1), 1 - first - later * (count - 1)))
                nodes = campaign.cluster.nodes_in(offer.site)
                load[offer.site] += offer.width * offer.least_s / (nodes.stop - nodes.start)
                break
    return cuts


def _speed(campaign: Campaign, job: int, offer: Offer, pace: Pace) -> float:
    points = offer.points
    own = points.variant == points.variant.min()
    if pace != "least_energy":
        return float(points.speed[own].max() if pace == "top" else points.speed[own].min())
    return float(points.speed[own][(_node_w(campaign, job, offer) / points.speed)[own].argmin()])


def _node_w(campaign: Campaign, job: int, offer: Offer) -> Floats:
    nodes, node = campaign.cluster.nodes, list(campaign.cluster.pools.values())[offer.pool][0]
    gpus_w = campaign.jobs.gpus_per_node[job] * (offer.points.gpu_w - nodes.gpu_idle_w[node])
    return np.asarray(gpus_w + offer.points.cpu_w + nodes.host_w[node] - nodes.host_idle_w[node])


def pause_cuts(
    campaign: Campaign, settings: LeverSettings, schedule: Schedule, tariff: Floats, *, keeps_pace: bool
) -> dict[int, Cut]:
    """Each job's segments follow the cheapest slots before its deadline, at its present pace or at the best one."""
    cuts, slot_s = dict(settings.cuts), campaign.slot_s
    for job, leg, length_s in _running_times(campaign, schedule):
        first, end = campaign.release_slots[job], int(min(campaign.jobs.deadline_s[job] / slot_s, campaign.slots))
        own, restart = tariff[leg.site, first:end], campaign.jobs.extras[job].restart_s / slot_s
        unbroken, paused = [math.inf], []
        for length, watts in [(length_s / slot_s, 1.0)] if keeps_pace else _paces(campaign, job, leg):
            if (slots := math.ceil(length + restart - 1e-9)) > len(own):
                continue
            unbroken.append(watts * length * np.convolve(own, np.ones(slots), "valid").min() / slots)
            taken = _cheapest_slots(own, slots, restart)
            if len(runs := np.diff(np.flatnonzero(np.diff(taken, prepend=False, append=False)))[::2]) > 1:
                paused.append((watts * own[taken].mean() * (length + restart * (len(runs) - 1)), length, runs.tolist()))
        if paused and min(paused)[0] < min(unbroken) - _LEAST_GAIN * abs(min(unbroken)):
            most = campaign.cluster.sites[leg.site].max_walltime_s // slot_s
            cuts[job] = Cut(leg.site, _shares(*min(paused)[1:], restart, int(np.fmin(most, campaign.slots))))
    return cuts


def _paces(campaign: Campaign, job: int, leg: Leg) -> list[tuple[float, float]]:
    """A spread of the job's lengths in slots on the nodes that it has, with their watts."""
    node_type = campaign.cluster.node_types[campaign.cluster.nodes.type[leg.nodes[0]]]
    offer = next(
        o for o in campaign.offers[job] if (o.site, o.node_type, o.width) == (leg.site, node_type, len(leg.nodes))
    )
    lengths, watts = offer.runtime_s / offer.points.speed / campaign.slot_s, _node_w(campaign, job, offer)
    worthwhile = np.flatnonzero(lengths <= lengths[(lengths * watts).argmin()])
    return [(lengths[point], watts[point]) for point in worthwhile[:: -(-len(worthwhile) // _MOST_PACES)]]


def _cheapest_slots(tariff: Floats, slots: int, restart: float) -> Bools:
    """Without the pauses that save less than a restart costs, and with only the most telling of the others."""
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
    """Segments fill the runs of slots in turn, and the last takes what is left."""
    shares: list[float] = []
    for slots in (min(run - before, most_slots) for run in runs for before in range(0, run, most_slots)):
        if (share := (slots - restart * bool(shares)) / length) > 0 and sum(shares) < 1 - 1e-9:
            shares.append(share)
    return *shares[:-1], 1 - sum(shares[:-1])


def half_cuts(campaign: Campaign, settings: LeverSettings, schedule: Schedule) -> dict[int, Cut]:
    """Halves can fill gaps and change width. Those that end up side by side are joined again at no cost."""
    halves = {
        job: Cut(leg.site, (0.5, 0.5))
        for job, leg, length_s in _running_times(campaign, schedule)
        if length_s >= 2 * campaign.slot_s and campaign.jobs.extras[job].restart_s <= _MOST_RESTART * length_s
    }
    return halves | dict(settings.cuts)


def _running_times(campaign: Campaign, schedule: Schedule) -> Iterator[tuple[int, Leg, float]]:
    """Each job that checkpoints, its first leg, and about how long it runs without its restarts."""
    by_job: dict[int, list[Leg]] = {}
    for leg in legs_of(campaign, schedule):
        by_job.setdefault(leg.job, []).append(leg)
    for job, legs in by_job.items():
        if (extras := campaign.jobs.extras_of(job)).checkpoints:
            length_s = sum(leg.end_s - leg.beats[0].start_s for leg in legs) - extras.restart_s * (len(legs) - 1)
            yield job, legs[0], length_s
