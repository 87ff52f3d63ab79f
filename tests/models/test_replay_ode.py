"""Replay against a numerical integration of the model's equations, written here without any of replay's code."""

from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from ClusterShell.NodeSet import NodeSet
from scipy.integrate import solve_ivp

from pulseplan.models.replay import heat, replay

from random_campaigns import occupied_campaign, random_campaign, random_schedule

SEEDS, OCCUPIED = range(44), range(32, 44)
JOB_RULES = ("deadline", "downtime", "short_pulse", "changed_clock")


def running_spans(campaign, schedule):
    spans, work_s = [], dict(zip(campaign.jobs.ids, campaign.jobs.runtime_s, strict=True))
    for pulse in schedule.to_frame().sort_values("start_s").itertuples():
        job = campaign.jobs.ids.index(pulse.job)
        nodes = [campaign.cluster.nodes.names.index(name) for name in NodeSet(pulse.nodes)]
        node_type = campaign.cluster.node_types[campaign.cluster.nodes.type[nodes[0]]]
        curve = campaign.apps[campaign.jobs.app[job]][node_type.name]
        level = list(node_type.clocks_mhz).index(pulse.clock_mhz)
        length_s = min(pulse.end_s - pulse.start_s, work_s[pulse.job] / curve.speed[level])
        work_s[pulse.job] -= length_s * curve.speed[level]
        times = {"start_s": pulse.start_s, "end_s": round(pulse.start_s + length_s, 9)}
        gpus_w = [curve.gpu_w[level]] * campaign.jobs.gpus_per_node[job]
        spans.append(SimpleNamespace(row=pulse.Index, job=job, nodes=nodes, gpus_w=gpus_w, **times))
    return spans


def read(signal, campaign, time_s, statistic=None):
    """The mean over the time's slot, or a statistic such as `min` of the values in it."""
    if signal is None:
        return np.nan
    first_s = time_s // campaign.slot_s * campaign.slot_s
    end_s = first_s + campaign.slot_s
    starts_s = [first_s, *(at_s for at_s in signal.times_s if first_s + 1e-6 < at_s < end_s - 1e-6)]
    values = [signal.values[signal.times_s <= at_s + 1e-6][-1] for at_s in starts_s]
    return statistic(values) if statistic else np.average(values, weights=np.diff([*starts_s, end_s]))


def background_w(campaign, site, rack, time_s):
    """The most at any instant of the slot."""
    first_s, windows = (
        time_s // campaign.slot_s * campaign.slot_s,
        [each for each in site.background if each.rack == rack],
    )
    instants_s = [first_s, *(each.start_s for each in windows if first_s < each.start_s < first_s + campaign.slot_s)]
    return max(sum(each.power_w for each in windows if each.start_s <= at_s < each.end_s) for at_s in instants_s)


def state_at(campaign, running, time_s):
    nodes, sites = campaign.cluster.nodes, campaign.cluster.sites
    power_w, hottest_w, inlet_c, facility_w = np.zeros((4, len(nodes)))
    rates = np.ones((len(nodes), 3))
    for n in range(len(nodes)):
        busy_w = [watts for span in running if n in span.nodes for watts in span.gpus_w]
        host_w = nodes.host_w[n] if busy_w else nodes.host_idle_w[n]
        power_w[n] = host_w + sum(busy_w) + (nodes.gpus[n] - len(busy_w)) * nodes.gpu_idle_w[n]
        hottest_w[n] = max([nodes.gpu_idle_w[n], *busy_w])
    for index, site in enumerate(sites):  # each rack's first node stands in for its background load
        for rack in range(len(site.racks)):
            power_w[np.argmax((nodes.site == index) & (nodes.rack == rack))] += background_w(
                campaign, site, rack, time_s
            )
    for n in range(len(nodes)):
        site = sites[nodes.site[n]]
        supply_c = read(site.supply_c, campaign, time_s, max)
        room = np.flatnonzero(nodes.site == nodes.site[n])
        warming_k = sum(site.recirculation_k_per_w[nodes.rack[n], nodes.rack[m]] * power_w[m] for m in room)
        inlet_c[n] = supply_c + warming_k + nodes.inlet_offset_c[n]
        cop = read(site.cop, campaign, time_s) if site.cop else 0.0068 * supply_c**2 + 0.0008 * supply_c + 0.458
        facility_w[n] = power_w[n] * (1 + 1 / cop)
        rates[n, 1:] = read(site.price_per_kwh, campaign, time_s), read(site.carbon_g_per_kwh, campaign, time_s) / 1000
    return SimpleNamespace(power_w=power_w, hottest_w=hottest_w, inlet_c=inlet_c, facility_w=facility_w, rates=rates)


def integrate_dies(nodes, state, sink_c, start_s, end_s):
    """The sinks at the end, the dies at many instants, and the instants at which each die rises past its limit."""
    rise_k = nodes.r_fast_k_per_w * state.hottest_w
    events = [lambda _, sink_c, n=n: sink_c[n] + rise_k[n] - nodes.limit_c[n] for n in range(len(nodes))]
    for event in events:
        event.direction = 1
    solution = solve_ivp(
        lambda _, sink_c: (state.inlet_c + nodes.r_k_per_w * state.hottest_w - sink_c) / nodes.tau_s,
        (start_s, end_s),
        sink_c,
        method="LSODA",
        events=events,
        rtol=1e-11,
        atol=1e-10,
    )
    return solution.y[:, -1], solution.y.T + rise_k, solution.t_events


@cache
def integrated(seed):
    campaign = (occupied_campaign if seed in OCCUPIED else random_campaign)(seed)
    schedule = random_schedule(campaign, seed)
    campaign = replace(campaign, horizon_s=float(schedule.pulses["end_s"].max()) + campaign.slot_s)
    nodes, spans = campaign.cluster.nodes, running_spans(campaign, schedule)
    found = SimpleNamespace(campaign=campaign, schedule=schedule, spans=spans, peak_w=0, onsets=defaultdict(list))
    found.facility, found.empty = np.zeros((2, 3))
    found.charges = np.zeros((len(campaign.jobs), 3))
    found.slot_peak_c, found.pulse_peak_c = np.zeros((campaign.slots, len(nodes))), np.zeros(len(spans))

    empty = state_at(campaign, [], 0)
    sink_c = empty.inlet_c + nodes.r_k_per_w * empty.hottest_w + nodes.initial_heat_k
    was_over = defaultdict(bool)
    for start_s, end_s in pairwise(sorted({*campaign.slot_starts_s, campaign.horizon_s, *(s.end_s for s in spans)})):
        running = [span for span in spans if span.start_s <= start_s < span.end_s]
        state, hours = state_at(campaign, running, start_s), (end_s - start_s) / 3600
        sink_c, die_c, crossings_s = integrate_dies(nodes, state, sink_c, start_s, end_s)

        found.facility += state.facility_w @ state.rates * hours / 1000
        found.empty += state_at(campaign, [], start_s).facility_w @ state.rates * hours / 1000
        found.peak_w = max(found.peak_w, state.facility_w.sum())
        slot = int(start_s // campaign.slot_s)
        found.slot_peak_c[slot] = np.maximum(found.slot_peak_c[slot], die_c.max(axis=0))
        for span in running:
            found.pulse_peak_c[span.row] = max(found.pulse_peak_c[span.row], die_c[:, span.nodes].max())
            for n in span.nodes:
                share = len(span.gpus_w) / sum(len(other.gpus_w) for other in running if n in other.nodes)
                found.charges[span.job] += (sum(span.gpus_w) + share * nodes.host_w[n]) * state.rates[n] * hours / 1000

        for n, name in enumerate(nodes.names):
            if die_c[0, n] > nodes.limit_c[n] and not was_over["die", n]:
                found.onsets["die_temperature"].append((name, start_s))
            found.onsets["die_temperature"] += [(name, time_s) for time_s in crossings_s[n]]
            inlet_is_over = state.inlet_c[n] > campaign.cluster.sites[nodes.site[n]].inlet_limit_c
            if inlet_is_over and not was_over["inlet", n]:
                found.onsets["inlet_temperature"].append((name, start_s))
            was_over["die", n], was_over["inlet", n] = die_c[-1, n] > nodes.limit_c[n], inlet_is_over
        for index, site in enumerate(campaign.cluster.sites):
            cap_w = read(site.power_cap_w, campaign, start_s, min)
            broken_cap_w = cap_w if state.power_w[nodes.site == index].sum() > cap_w else None
            if broken_cap_w and broken_cap_w != was_over["cap", index]:
                found.onsets["power_cap"].append(("", start_s))
            was_over["cap", index] = broken_cap_w
    return found


@pytest.fixture(params=[2**15, 20], ids=["one block", "many blocks"])
def block_size(request, monkeypatch):
    monkeypatch.setattr(heat, "BLOCK_CELLS", request.param)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.usefixtures("block_size")
def test_temperatures_and_breaches_agree(seed):
    expected = integrated(seed)
    result = replay(expected.campaign, expected.schedule)

    np.testing.assert_allclose(result.node_temperatures(), expected.slot_peak_c, rtol=0, atol=1e-6)
    np.testing.assert_allclose(result.pulses["peak_temperature_c"], expected.pulse_peak_c, rtol=0, atol=1e-6)
    assert result.peak_temperature_c == pytest.approx(expected.slot_peak_c.max(), abs=1e-6)
    onsets = sorted((rule, *onset) for rule, onsets in expected.onsets.items() for onset in onsets)
    found = sorted(
        (each.rule, each.node or "", each.time_s) for each in result.violations if each.rule not in JOB_RULES
    )
    assert found == [(rule, node, pytest.approx(time_s, abs=1e-4)) for rule, node, time_s in onsets]


@pytest.mark.parametrize("seed", SEEDS)
def test_accounts_agree(seed):
    expected = integrated(seed)
    result = replay(expected.campaign, expected.schedule)

    finishes_s = [max(span.end_s for span in expected.spans if span.job == job) for job in range(len(result.jobs))]
    np.testing.assert_allclose(result.jobs["finish_s"], finishes_s)
    np.testing.assert_allclose(result.jobs[["energy_kwh", "cost", "carbon_kg"]], expected.charges)
    np.testing.assert_allclose(result.totals.loc["facility"], expected.facility)
    np.testing.assert_allclose(result.totals.loc["empty_cluster"], expected.empty)
    np.testing.assert_allclose(result.totals.loc[["jobs", "idle", "cooling"]].sum(skipna=False), expected.facility)
    assert result.peak_facility_power_w == pytest.approx(expected.peak_w)
    values = dict(zip(["energy", "cost", "carbon"], expected.facility - expected.empty, strict=True))
    assert result.value == pytest.approx(values.get(result.objective, max(finishes_s)))


def test_the_seeds_reach_every_shared_limit_and_also_keep_them():
    broken = [{rule for rule, onsets in integrated(seed).onsets.items() if onsets} for seed in SEEDS]
    assert set().union(*broken) == {"die_temperature", "inlet_temperature", "power_cap"}
    assert set() in broken
