"""The full model's constraints for the power cap, the inlet limit and the die limits of one site.

A *breakpoint* is an instant within a slot at which power and heat are checked. Power is known exactly there. Between
two of them a job may finish at any time, so a *relaxed* model takes the least effect that it can have, and a *strict*
one the most. `visits` are the variables that can use each node in each slot, and a *draw* is one term of a node's
power.

The `site_model` counts watts and kelvins from the empty cluster. Its `*_binds` mark the limits that some schedule could
break, and `only_warms` says that no job draws less than idle or cools a rack.
"""

from itertools import pairwise

import numpy as np

from pulseplan.models import physics
from pulseplan.models.arrays import Floats
from pulseplan.models.campaign import Campaign
from pulseplan.models.limits import TOLERANCE
from pulseplan.solvers.milp.builder import Expression, ModelBuilder, total
from pulseplan.solvers.milp.full_model.nodes import Draw, Visits, draws, hottest_gpu_w
from pulseplan.solvers.milp.inputs.sites import SiteModel

_FORGOTTEN = 1e-9  # a share of a sink's heat that is too small to carry on


class SiteLimits:
    """A builder of one site's power and heat constraints. `breakpoints` holds the breakpoints of each slot."""

    def __init__(
        self,
        builder: ModelBuilder,
        campaign: Campaign,
        site_model: SiteModel,
        visits: Visits,
        breakpoints: list[list[float]],
        *,
        strict: bool,
    ) -> None:
        self._builder = builder
        self._campaign = campaign
        self._site_model = site_model
        self._visits = visits
        self._breakpoints = breakpoints  # [slot]
        self._strict = strict
        self._tolerance = 0.0 if strict else TOLERANCE
        self._nodes = sorted({node for node, _ in visits if site_model.here[node]})
        self._draws: dict[tuple[int, int], list[Draw]] = {}

    def power_cap(self) -> None:
        """Add the power cap in the slots where it can bind."""
        # Every rack has the same weight, which turns its watts into kilowatts.
        kw_per_w = np.full(len(self._site_model.warming_k_per_w), 1e-3)
        for slot in np.flatnonzero(self._site_model.cap_binds).tolist():
            headroom_kw = (float(self._site_model.cap_headroom_w[slot]) + self._tolerance) / 1000
            for drawn_kw in self._peaks(kw_per_w, slot):
                self._builder.require("power_cap", drawn_kw <= headroom_kw)

    def inlet_limit(self) -> None:
        """Add the inlet limit for the racks and slots where it can bind."""
        site_model = self._site_model
        for rack in np.flatnonzero(site_model.inlet_binds).tolist():
            # This is by slot: how far the jobs may warm the rack. `most_warming_k` is the most that they ever could.
            headroom_k = site_model.air_limit_c[rack] + self._tolerance - site_model.supply_c[:, rack]
            for slot in np.flatnonzero(site_model.most_warming_k[rack] > headroom_k).tolist():
                for warming_k in self._peaks(site_model.warming_k_per_w[rack], slot):
                    self._builder.require("inlet_limit", warming_k <= float(headroom_k[slot]))

    def die_limit(self, node: int) -> None:
        """Add one node's die limit at every breakpoint.

        The sink's rise above the empty cluster follows the exact exponential from one breakpoint to the next.
        """
        builder = self._builder
        site_model = self._site_model
        nodes = self._campaign.cluster.nodes
        tau_slots = float(nodes.tau_s[node]) / self._campaign.slot_s
        r_k_per_w = float(nodes.r_k_per_w[node])
        r_fast_k_per_w = float(nodes.r_fast_k_per_w[node])
        # The limit on the sink plus what the GPU's watts above idle add to the die.
        limit_c = float(nodes.limit_c[node] - r_fast_k_per_w * nodes.gpu_idle_w[node]) + self._tolerance
        starts_c = site_model.empty_sink_c(node).tolist()
        steadies_c = site_model.empty_steady_c(node).tolist()
        rise_k: Expression = 0
        for slot, (breakpoint_shares, start_c, steady_c) in enumerate(
            zip(self._breakpoints, starts_c, steadies_c, strict=True)
        ):
            visits = self._visits.get((node, slot), [])
            hottest_w = [
                hottest_gpu_w(builder, self._campaign, (node, slot, at), visits) for at in range(len(breakpoint_shares))
            ]
            builder.require("die_limit", rise_k + r_fast_k_per_w * hottest_w[0] <= limit_c - start_c)
            for at, (from_share, to_share) in enumerate(pairwise(breakpoint_shares), start=1):
                # Jobs only finish within a slot, so the hottest GPU draws most at an interval's start and least at its
                # end.
                heat_w = hottest_w[at - 1] if self._strict else hottest_w[at]
                steady_rise_k = (
                    self._bound_between(site_model.warming_k_per_w[site_model.rack[node]], slot, at)
                    + r_k_per_w * heat_w
                )
                decay = float(physics.sink_decay(to_share - from_share, tau_slots))
                before_k = decay * rise_k if decay > _FORGOTTEN else 0
                # The last argument is the variable's lower bound. The constraint need not be an equation, since a
                # higher rise only makes the limits harder to keep.
                rise_k = builder.real(
                    "sink_rise_k", (node, slot, at), float(site_model.least_warming_k[site_model.rack[node]])
                )
                builder.require("sink", rise_k >= before_k + (1 - decay) * steady_rise_k)
                empty_c = float(physics.sink_after_c(start_c, steady_c, physics.sink_decay(to_share, tau_slots)))
                builder.require("die_limit", rise_k + r_fast_k_per_w * heat_w <= limit_c - empty_c)

    def _peaks(self, rack_weights: Floats, slot: int) -> list[Expression]:
        """Return a weighted sum of rack power at the slot's start, and later too if a finish can raise it."""
        start = total(self._effect(rack_weights, draw) * draw.amount for draw in self._draws_at(slot, 0))
        later = range(1, 1 if self._site_model.only_warms else len(self._breakpoints[slot]))
        return [start, *(self._bound_between(rack_weights, slot, at) for at in later)]

    def _bound_between(self, rack_weights: Floats, slot: int, index: int) -> Expression:
        """Return a bound on a weighted sum of rack power, from the previous breakpoint up to this one.

        Jobs only finish within a slot, so all that run in the interval run at its start, and only those that last it
        out run at its end. The strict model therefore takes the draws that raise the sum at the start, and those that
        lower it at the end. The relaxed model does the opposite.
        """
        raising, lowering = (index - 1, index) if self._strict else (index, index - 1)
        sides = [(raising, 1)]
        if not self._site_model.only_warms:
            sides.append((lowering, -1))
        return total(
            effect * draw.amount
            for at, sign in sides
            for draw in self._draws_at(slot, at)
            if (effect := self._effect(rack_weights, draw)) * sign > 0
        )

    def _effect(self, rack_weights: Floats, draw: Draw) -> float:
        """Return what one unit of a draw's amount adds to the weighted sum of rack power."""
        return float(rack_weights[self._site_model.rack[draw.node]]) * draw.watts

    def _draws_at(self, slot: int, index: int) -> list[Draw]:
        """Return the site's draws at one breakpoint of a slot, creating their variables on first use."""
        if (slot, index) not in self._draws:
            self._draws[slot, index] = [
                draw
                for node in self._nodes
                if (visits := self._visits.get((node, slot)))
                for draw in draws(self._builder, self._campaign, (node, slot, index), visits)
            ]
        return self._draws[slot, index]
