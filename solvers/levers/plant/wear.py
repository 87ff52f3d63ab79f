"""Wear as the heuristics see it: a surcharge on each operating point, in watts at the mean tariff.

Wear is counted in *lives* of a GPU, which heat and thermal cycles use up. A point's *rebate* changes what it costs, but
not its load on the limits.
"""

from dataclasses import replace

import numpy as np

from pulseplan.models import physics
from pulseplan.models.campaign import Campaign
from pulseplan.models.jobs import AppCurve
from pulseplan.models.levers.wear import WearModel
from pulseplan.models.replay.levers.wear import acceleration
from pulseplan.models.tariffs import tariff_of
from pulseplan.solvers.bounds.conditions import initial_dies_c


def with_wear_charged(campaign: Campaign, weight: float) -> Campaign:
    """Return the campaign with the wear of each operating point, times `weight`, as a negative rebate.

    A point ages the median node of its type at its steady temperature, and costs one thermal cycle for each job of
    average length.
    """
    value_per_joule = np.abs(tariff_of(campaign)).mean() / campaign.slot_s if weight else 0.0
    if not value_per_joule:
        return campaign
    model = campaign.wear or WearModel()
    nodes = campaign.cluster.nodes
    resting_c = initial_dies_c(campaign)
    members = {each.name: np.flatnonzero(nodes.type == index) for index, each in enumerate(campaign.cluster.node_types)}

    def charged(curve: AppCurve, name: str) -> AppCurve:
        if not len(own := members[name]):
            return curve
        cold_c = np.median(resting_c[own], keepdims=True)
        heat_w = physics.added_heat_w(curve.gpu_w, np.median(nodes.gpu_idle_w[own]))
        rise_k = np.median(physics.die_k_per_w(nodes)[own]) * heat_w
        # `acceleration` is how many times faster a GPU ages at a temperature than at that for which its life is given.
        lives_per_s = (acceleration(model, cold_c + rise_k) - acceleration(model, cold_c)) / (model.life_h * 3600)
        # A job is one cycle of `rise_k`, which counts as a power of its ratio to the model's reference cycle.
        cycles_per_s = (
            (rise_k / model.cycle_k) ** model.cycle_exponent * curve.speed / campaign.jobs.runtime_on(name).mean()
        )
        lives_per_s += cycles_per_s / model.life_cycles
        # `weight` is the value of one life, so dividing by the value of a joule gives watts. A rebate is for one GPU,
        # so the node's figure is shared among them.
        rebate_w = -weight * lives_per_s / value_per_joule / max(nodes.gpus[own[0]], 1)
        return replace(
            curve, rebate_w=rebate_w, variants={key: charged(each, name) for key, each in curve.variants.items()}
        )

    return replace(
        campaign,
        apps={app: {name: charged(each, name) for name, each in own.items()} for app, own in campaign.apps.items()},
    )
