"""A bound for one job that may stop and resume at will, on a cluster that it has to itself."""

import numpy as np

from pulseplan.models.arrays import Floats
from pulseplan.models.campaign import Campaign
from pulseplan.models.levers.offers import Offer, node_share
from pulseplan.models.limits import TOLERANCE
from pulseplan.solvers.bounds.hull import lower_hull


class Fluid:
    def __init__(self, campaign: Campaign, tariff: Floats, splits_hosts: bool) -> None:
        """Unless all jobs are fluid, others answer for the whole of a host that they may share."""
        self._campaign, self._tariff, self._splits_hosts = campaign, tariff, splits_hosts
        nodes, pools = campaign.cluster.nodes, campaign.cluster.pools.values()
        self._idle_w, self._host_w = (
            [(figure[members].min(), figure[members].max()) for members in pools]
            for figure in (nodes.gpu_idle_w, nodes.host_w - nodes.host_idle_w)
        )

    def least_value(self, job: int) -> float:
        """It buys its work in the order of price. Restarts let it buy more than it needs, where that pays."""
        campaign, offers = self._campaign, self._campaign.offers[job]
        end = min(campaign.jobs.deadline_s[job], campaign.horizon_s) / campaign.slot_s + 2 * TOLERANCE / campaign.slot_s
        slots = np.arange(
            min(campaign.release_slots[job], campaign.slots), min(np.ceil(end), campaign.slots), dtype=int
        )
        spans, markets = (end - slots).clip(max=1), []
        for site in {offer.site for offer in offers}:
            rates, least_w, most_w = np.hstack([self._rates(job, offer) for offer in offers if offer.site == site])
            tariff, prices, amounts = self._tariff[site, slots], [], []
            for watts, chosen in ((least_w, tariff >= 0), (-most_w, tariff < 0)):
                steps, slopes = lower_hull(rates, watts)
                prices.append(np.outer(np.abs(tariff[chosen]), slopes).ravel())
                amounts.append(np.outer(spans[chosen], steps).ravel())
            markets.append((np.concatenate(prices), np.concatenate(amounts)))
        if campaign.jobs.extras_of(job).is_divisible:
            markets = [(np.concatenate([each[0] for each in markets]), np.concatenate([each[1] for each in markets]))]
        work = 1 - 2 * TOLERANCE * (1 + len(offers)) / min(offer.least_s for offer in offers)
        return min(_bought(*market, work) for market in markets)

    def _rates(self, job: int, offer: Offer) -> Floats:
        """[share of the job in a slot; least watts; most watts, point]"""
        jobs, points, node_type = self._campaign.jobs, offer.points, offer.node_type
        gpus, (least_host_w, most_host_w) = jobs.gpus_per_node.item(job), self._host_w[offer.pool]
        share = node_share(node_type, gpus, 0 if node_type.gpus else jobs.cores.item(job))
        share *= self._splits_hosts or share == 1
        hosts_w = min(share * least_host_w, least_host_w), max(most_host_w, 0.0)
        idles_w = self._idle_w[offer.pool][::-1]
        watts = (
            gpus * (points.gpu_w - idle_w) + points.cpu_w + host_w
            for idle_w, host_w in zip(idles_w, hosts_w, strict=True)
        )
        return np.array(
            [points.speed * self._campaign.slot_s / offer.runtime_s, *(offer.width * each for each in watts)]
        )


def _bought(prices: Floats, amounts: Floats, work: float) -> float:
    order = np.argsort(prices)
    prices, amounts = prices[order], amounts[order]
    needed = (work - amounts.cumsum() + amounts).clip(0, amounts)
    return float(prices @ np.where(prices < 0, amounts, needed))
