"""The lower bound of the row `hindsight`, which the plan's own bound does not give.

That one leaves out the short jobs, and knows nothing of meters. Both are made up for with each job's *least value*:
what it adds at the least, if it is on time and has the cluster to itself.
"""

import numpy as np

from pulseplan.backtesting.accounting import measure_of
from pulseplan.backtesting.as_run import pools_for
from pulseplan.backtesting.hindsight import Hindsight
from pulseplan.backtesting.metering import Metering
from pulseplan.models.arrays import Floats, Ints
from pulseplan.models.campaign import Campaign
from pulseplan.models.tariffs import tariff_of

_ROUNDING = 1e-6  # relative
_MULTIPLIERS = 256  # how many are tried among the slots' costs of work


def lower_bound(campaign: Campaign, hindsight: Hindsight, metering: Metering, best_on_time: float) -> float:
    """Return a value that no plan without late jobs can beat, wherever it puts the short jobs.

    `best_on_time` is the least value of the rows without late jobs. The plan's own bound holds only for starts on slot
    boundaries, so it is not used if such a row beats it.
    """
    least, factors = least_values(campaign), metering.factors
    # A job whose factor is not positive counts as it ran, whatever the plan.
    fixed = factors.clip(max=0) @ metering.modelled.cooled[:, measure_of(campaign)]
    bound = fixed + factors.clip(0) @ least
    if hindsight.lower_bound is not None:
        # Together the planned jobs add this much to their least values, and none has less than its own.
        crowding = max(hindsight.lower_bound - least[hindsight.is_planned].sum(), 0)
        raised = bound + crowding * max(factors[hindsight.is_planned].min(), 0)
        if raised <= best_on_time + _ROUNDING * abs(best_on_time):
            bound = raised
    return float(best_on_time if 0 < bound - best_on_time <= _ROUNDING * abs(best_on_time) else bound)


def least_values(campaign: Campaign) -> Floats:
    """Return a lower bound on what each job adds to the value. All jobs have one app, and deadlines in the horizon."""
    jobs, least = campaign.jobs, np.full(len(campaign.jobs), np.inf)
    for pool in pools_for(campaign, jobs.app[0]):
        fits = (jobs.nodes <= len(pool)) & (jobs.gpus_per_node <= campaign.cluster.nodes.gpus[pool[0]])
        for gpus in np.unique(jobs.gpus_per_node[fits]).tolist():
            own = np.flatnonzero(fits & (jobs.gpus_per_node == gpus))
            least[own] = np.minimum(least[own], jobs.nodes[own] * _least_on_one_node(campaign, pool, gpus, own))
    return least


def _least_on_one_node(campaign: Campaign, pool: Ints, gpus: int, own: Ints) -> Floats:
    """Bound the jobs `own`, which take `gpus` GPUs a node, by a Lagrangian relaxation of their work.

    A multiplier pays for each second of work. A job then works at each instant of its window at the clock that gains it
    most, or not at all. Its pay for its real work less those gains is a bound, whatever the multiplier.
    """
    nodes, jobs = campaign.cluster.nodes, campaign.jobs
    curve = campaign.apps[jobs.app[0]][campaign.cluster.node_types[nodes.type[pool[0]]].name]
    # A job pays for its share of the host if the node is full, and for all of it if it is alone there.
    host_w = np.outer([gpus / nodes.gpus[pool[0]], 1], nodes.host_extra_w[pool]) - gpus * nodes.gpu_idle_w[pool]
    per_joule = tariff_of(campaign)[nodes.site[pool[0]]] / campaign.slot_s
    # By [clock, slot]. Rates may be negative, so either end of the range may be the cheaper.
    cost_per_s = np.minimum(*(np.outer(gpus * curve.gpu_w + each, per_joule) for each in (host_w.min(), host_w.max())))
    cost_of_work = cost_per_s / curve.speed[:, None]
    usual = np.quantile(cost_of_work.min(axis=0), np.linspace(0, 1, _MULTIPLIERS))
    urgent = np.abs(cost_of_work).max() * np.geomspace(0.1, 100, _MULTIPLIERS // 4)  # for jobs with little slack
    boundaries_s, best = np.append(campaign.slot_starts_s, campaign.horizon_s), np.full(len(own), -np.inf)
    for multiplier in np.union1d(usual, urgent):
        gain_per_s = (multiplier * curve.speed[:, None] - cost_per_s).max(axis=0).clip(0)
        gained = np.append(0, np.cumsum(gain_per_s * campaign.slot_s))
        until, before = (np.interp(each[own], boundaries_s, gained) for each in (jobs.deadline_s, jobs.release_s))
        best = np.maximum(best, multiplier * jobs.runtime_s[own] - (until - before))
    return best
