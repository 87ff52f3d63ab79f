"""A plan, its controllers and its disturbances, as the simulator's arrays."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.models.control.layout import NONE, Array, Brief
from pulseplan.models.levers.goals import WearModel
from pulseplan.models.replay import Replay
from pulseplan.models.replay.heat import empty_sinks_c
from pulseplan.models.replay.levers.plant import fan_levels
from pulseplan.models.replay.result import loads_of
from pulseplan.models.replay.runs import Run, runs_of
from pulseplan.models.simulation.briefing import Duty, brief_of, ranges, records
from pulseplan.models.simulation.stepping.layout import LEG, NODE, SETTING, SLOT, World

_BEYOND_HORIZON = 0.25  # for so much longer the signals are still read
_SETTLING_TAUS = 10


@dataclass(frozen=True, eq=False)
class Scenario:
    campaign: Campaign
    replay: Replay  # of a valid plan
    duty: Duty
    reports_progress: bool = True

    @cached_property
    def runs(self) -> list[Run]:
        return runs_of(self.campaign, self.replay)

    @cached_property
    def brief(self) -> Brief:
        return brief_of(self.campaign, self.replay, self.runs, self.duty)

    @cached_property
    def waits(self) -> list[list[int]]:
        """For each leg, those that it waits for."""
        place = {run.number: position for position, run in enumerate(self.runs)}
        return [[place[number] for number in (*run.needs, *run.follows)] for run in self.runs]

    @cached_property
    def world(self) -> World:
        campaign, sites = self.campaign, self.campaign.cluster.sites
        longer = replace(campaign, horizon_s=math.ceil((1 + _BEYOND_HORIZON) * campaign.slots) * campaign.slot_s)
        first_racks = np.cumsum([0, *(len(site.racks) for site in sites)])
        warming_k_per_w = np.zeros((first_racks[-1], first_racks[-1]))
        for site, first, end in zip(sites, first_racks, first_racks[1:], strict=False):
            warming_k_per_w[first:end, first:end] = site.recirculation_k_per_w.T
        has_fans = "fans" in self.replay.schedule.tables
        return World(
            self._setting(),
            *self._legs(),
            self._nodes(first_racks),
            np.stack([self._slots(longer, site) for site in range(len(sites))]).view(SLOT),
            warming_k_per_w,
            np.concatenate([first + each.racks for first, each in zip(first_racks, longer.background, strict=False)]),
            np.concatenate([each.power_w for each in longer.background], axis=1).copy(order="C"),
            fan_levels(campaign, self.replay.schedule) if has_fans else np.zeros((0, 0), np.int8),
        )

    def _setting(self) -> Array:
        expected, wear, tuning = self.duty.expected, self.campaign.wear or WearModel(), self.brief.tuning[0]
        figures = {
            name: getattr(each, name)
            for each in (expected, wear)
            for name in SETTING.names or ()
            if hasattr(each, name)
        }
        return records(
            SETTING,
            1,
            **figures,
            horizon_s=self.campaign.horizon_s,
            settling_s=_SETTLING_TAUS * self.campaign.cluster.nodes.tau_s.max() + expected.sensor_delay_s,
            ticks_per_slot=round(tuning.slot_s / tuning.tick_s),
            sensor_delay_ticks=math.ceil(expected.sensor_delay_s / tuning.tick_s - 1e-9),
            on_grid=self.duty.on_grid,
            reports_progress=self.reports_progress,
        )

    def _legs(self) -> tuple[Array, Array]:
        jobs, nexts = self.campaign.jobs, [list[int]() for _ in self.runs]
        for number, earlier in enumerate(self.waits):
            for other in earlier:
                nexts[other].append(number)
        extras = [(run.leg.segment > 0, jobs.extras_of(run.job)) for run in self.runs]
        legs = records(
            LEG,
            len(nexts),
            **ranges("next", [len(own) for own in nexts]),
            overhead_s=[own.restart_s if is_later else own.setup_s for is_later, own in extras],
            gpus=jobs.gpus_per_node[[run.job for run in self.runs]],
            previous=[waits[0] if is_later else NONE for waits, (is_later, _) in zip(self.waits, extras, strict=True)],
        )
        return legs, np.array([number for own in nexts for number in own], np.int64)

    def _nodes(self, first_racks: Array) -> Array:
        nodes, types = self.campaign.cluster.nodes, self.campaign.cluster.node_types
        sinks_c = np.concatenate([empty_sinks_c(self.campaign, load) for load in loads_of(self.replay)])
        first_fans = ranges("fan", [len(each.fans) * (len(self.brief.fans) > 1) for each in types])["first_fan"]
        same = ("host_w", "host_idle_w", "limit_c", "initial_heat_k", "site", "gpus")
        return records(
            NODE,
            len(nodes),
            **{name: getattr(nodes, name) for name in same},
            idle_w=nodes.gpu_idle_w,
            resting_air_c=sinks_c - nodes.r_k_per_w * nodes.gpu_idle_w - nodes.inlet_offset_c,
            rack=first_racks[nodes.site] + nodes.rack,
            first_fan=first_fans[nodes.type],
        )

    def _slots(self, longer: Campaign, index: int) -> Array:
        site, times_s = longer.cluster.sites[index], longer.slot_starts_s
        supply_c = np.append(loads_of(self.replay)[index].supply_c, site.supply_c.at(times_s[self.campaign.slots :]))
        return records(
            SLOT,
            longer.slots,
            supply_c=supply_c,
            cooling=site.cooling_w_per_w(times_s, supply_c),
            usual_cooling=site.cooling_w_per_w(times_s),
            price=site.price_per_kwh.at(times_s) if site.price_per_kwh else np.nan,
            carbon=site.carbon_g_per_kwh.at(times_s) / 1000 if site.carbon_g_per_kwh else np.nan,
            cap_w=site.power_cap_w.at(times_s),
            empty_w=longer.cluster.nodes.idle_w[longer.cluster.nodes_in(index)].sum()
            + longer.background[index].total_w,
            inlet_limit_c=site.inlet_limit_c,
        )
