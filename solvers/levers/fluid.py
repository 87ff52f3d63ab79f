"""The fluid relaxation of one job: it may stop and resume at will, on a cluster that it has to itself.

The lower bound uses it for jobs that can be cut or split, since no single window describes them. `fluid_competition`
adds what such jobs cost each other.

The job is a fractional knapsack. A *lot* is a share of its work that it can do in one slot at one marginal price, and
it buys the cheapest lots until they add up to the whole job.

A mode's `runtime_s` is the job's run time in it at speed 1, and `least_s` that at its top speed.
"""

from typing import NamedTuple

import numpy as np

from pulseplan.models import physics
from pulseplan.models.arrays import Floats, Ints
from pulseplan.models.campaign import Campaign
from pulseplan.models.limits import TOLERANCE
from pulseplan.models.modes import Mode, node_share
from pulseplan.solvers.bounds.hull import lower_hull


class Options(NamedTuple):
    """The ways in which a job can run at one site, with an element for each operating point of each mode."""

    progress: Floats  # the share of the job that is done in a slot
    least_w: Floats
    most_w: Floats
    nodes: Floats  # what it takes of its pool, with a part of a node for one that it shares
    pool: Floats


class Fluid:
    """Lower bounds on what single jobs add to the objective, by the fluid relaxation."""

    def __init__(self, campaign: Campaign, tariff: Floats, splits_hosts: bool) -> None:
        """`tariff` is the value of a watt by [site, slot].

        `splits_hosts` charges a job for its share of a host. That is valid only if all jobs are fluid, since otherwise
        the bound of the other jobs pays for the whole of a host that they may share.
        """
        self._campaign = campaign
        self.tariff = tariff
        self._splits_hosts = splits_hosts
        nodes, pools = campaign.cluster.nodes, campaign.cluster.pools.values()
        # By pool, the (least, most) watts of an idle GPU, and of what a busy host draws above idle.
        self._idle_w = [(nodes.gpu_idle_w[members].min(), nodes.gpu_idle_w[members].max()) for members in pools]
        self._host_w = [(nodes.host_extra_w[members].min(), nodes.host_extra_w[members].max()) for members in pools]

    def least_value(self, job: int) -> float:
        """Return a lower bound on the job's value, as a fractional knapsack that takes the cheapest work first.

        Restarts let a job do more work than it needs, so it also takes all work that has a negative price.
        """
        campaign = self._campaign
        slots, slot_shares = self.slots_of(job)
        knapsacks = []
        for site in {mode.site for mode in campaign.modes[job]}:
            options = self.options(job, site)
            tariff = self.tariff[site, slots]
            prices = []
            amounts = []
            # Each edge of the hull of power against progress is a lot of work in each slot. Where the tariff is
            # negative, drawing the most is cheapest.
            for watts, chosen in ((options.least_w, tariff >= 0), (-options.most_w, tariff < 0)):
                steps, slopes = lower_hull(options.progress, watts)
                prices.append(np.outer(np.abs(tariff[chosen]), slopes).ravel())
                amounts.append(np.outer(slot_shares[chosen], steps).ravel())
            knapsacks.append((np.concatenate(prices), np.concatenate(amounts)))
        if campaign.jobs.extras_of(job).is_divisible:  # it can take lots from all sites at once
            prices_by_site, amounts_by_site = zip(*knapsacks, strict=True)
            knapsacks = [(np.concatenate(prices_by_site), np.concatenate(amounts_by_site))]
        # A job that is not divisible has one knapsack for each site. It stays at one site, so it takes the cheapest.
        return min(_knapsack_cost(*knapsack, self.least_work(job)) for knapsack in knapsacks)

    def least_work(self, job: int) -> float:
        """Return the share of the job that must be done: all, less what replay's tolerance forgives."""
        modes = self._campaign.modes[job]
        return 1 - 2 * TOLERANCE * (1 + len(modes)) / min(mode.least_s for mode in modes)

    def slots_of(self, job: int) -> tuple[Ints, Floats]:
        """Return the slots in which the job may run, and the share of each that lies before its deadline."""
        campaign = self._campaign
        end = min(campaign.jobs.deadline_s[job], campaign.horizon_s) / campaign.slot_s + 2 * TOLERANCE / campaign.slot_s
        slots = np.arange(
            min(campaign.release_slots[job], campaign.slots), min(np.ceil(end), campaign.slots), dtype=int
        )
        return slots, (end - slots).clip(max=1)

    def options(self, job: int, site: int) -> Options:
        """Return the job's options at a site where it has modes."""
        modes = self._campaign.modes[job]
        return Options(*np.hstack([self._options_of(job, mode) for mode in modes if mode.site == site]))

    def _options_of(self, job: int, mode: Mode) -> Floats:
        """Return the fields of `Options` for one mode, as rows."""
        jobs = self._campaign.jobs
        points = mode.points
        node_type = mode.node_type
        gpus = jobs.gpus_per_node.item(job)
        share = node_share(node_type, gpus, 0 if node_type.gpus else jobs.cores.item(job))
        nodes = mode.width * share
        # Without `splits_hosts`, a job that may share its nodes pays for none of the host.
        if not self._splits_hosts and share != 1:
            share = 0.0
        least_idle_w, most_idle_w = self._idle_w[mode.pool]
        least_host_w, most_host_w = self._host_w[mode.pool]
        # The least and the most watts each assume the pool's most extreme node. The least count only the job's share of
        # the host, unless a busy host draws less than an idle one: then all of that saving counts.
        least_w = physics.added_node_w(gpus, points.gpu_w, most_idle_w, min(share * least_host_w, least_host_w))
        most_w = physics.added_node_w(gpus, points.gpu_w, least_idle_w, max(most_host_w, 0.0))
        progress = points.speed * self._campaign.slot_s / mode.runtime_s
        least_w, most_w = mode.width * (least_w + points.cpu_w), mode.width * (most_w + points.cpu_w)
        return np.array(np.broadcast_arrays(progress, least_w, most_w, nodes, mode.pool))


def _knapsack_cost(prices: Floats, amounts: Floats, work: float) -> float:
    """Return the least cost of `work`, from lots with these unit prices and amounts. All negative prices are taken."""
    order = np.argsort(prices)
    prices, amounts = prices[order], amounts[order]
    # Each lot supplies the work that the cheaper lots leave, up to its own amount.
    needed = (work - amounts.cumsum() + amounts).clip(0, amounts)
    return float(prices @ np.where(prices < 0, amounts, needed))
