"""The planners' equations against scipy's ODE solver, and against replay, which shares no code with them."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import pulseplan as pp
from pulseplan.models import physics
from pulseplan.models.occupancy import Background

from plain_campaign import job, plain_campaign, schedule_of

SLOT_S, SLOTS = 60, 4
SUPPLY_C, CAP_W, GPU_W = 20, 5000, 300


def integrate(start_c, steady_c, tau_s, duration_s, **options):
    def slope(_, sink_c):
        return (steady_c - sink_c) / tau_s

    return solve_ivp(slope, (0, duration_s), np.atleast_1d(start_c), rtol=1e-10, atol=1e-10, **options)


@pytest.mark.parametrize("seed", range(3))
def test_a_series_of_steps_follows_the_ode(seed):
    rng = np.random.default_rng(seed)
    start_c, steady_c, tau_s = rng.uniform(20, 90, 3), rng.uniform(20, 90, (5, 3)), rng.uniform(10, 200, 3)
    expected_c = [start_c]
    for towards_c in steady_c:
        expected_c.append(integrate(expected_c[-1], towards_c, tau_s, SLOT_S).y[:, -1])
    series_c = physics.sink_series_c(start_c, steady_c, physics.sink_decay(SLOT_S, tau_s))
    assert series_c == pytest.approx(np.array(expected_c), abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_the_time_to_a_limit_is_when_the_ode_crosses_it(seed):
    rng = np.random.default_rng(seed)
    start_c, limit_c, steady_c = np.sort(rng.uniform(20, 90, 3))
    tau_s = rng.uniform(10, 200)
    [[crossing_s]] = integrate(start_c, steady_c, tau_s, 20 * tau_s, events=lambda _, c: c[0] - limit_c).t_events
    assert physics.time_to_limit(start_c, steady_c, limit_c, tau_s) == pytest.approx(crossing_s, rel=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("start_c", "steady_c", "expected"), [(81, 90, 0), (81, 70, 0), (80, 90, 0), (30, 80, np.inf), (80, 80, np.inf)]
)
def test_a_sink_that_is_past_its_limit_or_never_passes_it(start_c, steady_c, expected):
    assert physics.time_to_limit(start_c, steady_c, 80, 60) == expected


def two_racks(seed, tau_s=None):
    """A job on two GPUs of n1 throughout, in a hall with background load and recirculation of both signs."""
    rng = np.random.default_rng(seed)
    racks = [
        {"name": name, "type": "box", "nodes": nodes, "inlet_offset_c": rng.uniform(0, 3, 2).tolist()}
        | {"r_k_per_w": rng.uniform(0.05, 0.1, 2).tolist(), "tau_s": tau_s or rng.uniform(40, 120, 2).tolist()}
        for name, nodes in (("r1", "n[1-2]"), ("r2", "n[3-4]"))
    ]
    recirculation = rng.uniform(0.001, 0.004, (2, 2)) * [[1, -1], [1, 1]]
    site = {"racks": racks, "recirculation_k_per_w": recirculation.tolist(), "power_cap_w": CAP_W}
    node_type = {"gpus": 4, "gpu_idle_w": 40, "host_w": 350, "host_idle_w": 200}
    jobs = [job("a", SLOTS * SLOT_S, gpus_per_node=2)]
    campaign = plain_campaign(jobs, slots=SLOTS, slot_s=SLOT_S, node_type=node_type, site=site)
    hall = replace(campaign.cluster.sites[0], background=(Background(rack=1, start_s=0, end_s=np.inf, power_w=700),))
    campaign = replace(campaign, cluster=replace(campaign.cluster, sites=(hall,)))
    return campaign, pp.replay(campaign, schedule_of(("a", "n1", 0, SLOTS * SLOT_S, 1400)))


def added_w(nodes):
    return physics.added_node_w(2, GPU_W, nodes.gpu_idle_w, nodes.host_extra_w) * [1, 0, 0, 0]


def empty_inlets_c(campaign):
    nodes = campaign.cluster.nodes
    return SUPPLY_C + physics.empty_warming_k(campaign, 0)[0, nodes.rack] + nodes.inlet_offset_c


@pytest.mark.parametrize("seed", range(3))
def test_power_inlets_and_dies_are_those_of_replay(seed):
    campaign, replayed = two_racks(seed)
    cluster, nodes = campaign.cluster, campaign.cluster.nodes
    spare_w = physics.empty_headroom_w(campaign, 0) - added_w(nodes).sum()
    assert CAP_W - replayed.series["node_power_w"].to_numpy() == pytest.approx(spare_w)

    exhaust_k = physics.inlet_rise_k(cluster, 0, added_w(nodes)) - nodes.inlet_offset_c
    inlets_c = empty_inlets_c(campaign) + exhaust_k
    assert replayed.series["hottest_inlet_c"].to_numpy() == pytest.approx(inlets_c.max())

    heat_w = physics.added_heat_w(np.array([GPU_W, 0, 0, 0]), nodes.gpu_idle_w)
    settled = 1 - physics.sink_decay(SLOTS * SLOT_S, nodes.tau_s)
    idle_dies_c = empty_inlets_c(campaign) + physics.die_rise_k(nodes, nodes.gpu_idle_w)
    dies_c = idle_dies_c + physics.die_rise_k(nodes, heat_w, settled, exhaust_k)
    assert replayed.node_temperatures().max().to_numpy() == pytest.approx(dies_c)


def test_the_sustainable_watts_are_those_at_which_replay_settles():
    campaign, replayed = two_racks(0, tau_s=1)
    nodes = campaign.cluster.nodes
    inlet_c = empty_inlets_c(campaign)[0] + physics.warming_k(campaign.cluster, 0, added_w(nodes))[0]
    rise_k = replayed.node_temperatures()["n1"].max() - inlet_c
    assert physics.sustainable_w(physics.die_k_per_w(nodes)[0], rise_k) == pytest.approx(GPU_W)


def test_the_range_of_warming_is_that_over_every_choice_of_loads():
    cluster = two_racks(0)[0].cluster
    least_w, most_w = np.sort(np.random.default_rng(0).uniform(-100, 900, (2, 4)), axis=0)
    corners = product(*zip(least_w, most_w, strict=True))
    every_k = np.array([physics.warming_k(cluster, 0, np.array(node_w)) for node_w in corners])
    least_k, most_k = physics.warming_range_k(cluster, 0, least_w, most_w)
    assert least_k == pytest.approx(every_k.min(axis=0))
    assert most_k == pytest.approx(every_k.max(axis=0))


def test_watts_below_idle_and_off_the_die_count_only_where_they_should():
    assert physics.added_node_w(2, 30, 50, -10) == -50
    assert physics.gross_added_node_w(2, 30, 50, -10) == 0
    assert physics.added_heat_w(np.array([30, 100, 300]), 50, off_die_w=80).tolist() == [0, 0, 170]
