"""Which campaigns the pooled search takes."""

import pytest

import pulseplan as pp
from pulseplan.solvers.pooled import driver
from pulseplan.solvers.pooled.scope import suits

from plain_campaign import HOUR_S, job, plain_campaign

THREE = [job(name, HOUR_S) for name in "abc"]
MIXED = [job("a", HOUR_S), job("b", HOUR_S), job("c", HOUR_S, gpus_per_node=2)]
# For each cause: a campaign in scope, and the change that takes it out.
CHANGES = {
    "a choice of clocks": ({}, {"objective": "energy"}),
    "a die that could overheat": ({}, {"node_type": {"limit_c": 45}}),
    "an inlet that could overheat": (
        {"site": {"recirculation_k_per_w": [[0.01]]}},
        {"site": {"recirculation_k_per_w": [[0.01]], "inlet_limit_c": 25}},
    ),
    "a cap that a lower clock could meet": ({"site": {"power_cap_w": 600}}, {"site": {"power_cap_w": 400}}),
    "mixed sizes on several nodes": ({"jobs": MIXED, "node_type": {"gpus": 2}, "nodes": "n1"}, {"nodes": "n[1-2]"}),
}


@pytest.mark.usefixtures("_compiled")
@pytest.mark.parametrize(("inside", "change"), CHANGES.values(), ids=CHANGES)
def test_a_campaign_outside_the_scope_is_left_to_the_general_search(inside, change, monkeypatch):
    settings = {"jobs": THREE, "nodes": "n[1-2]", "objective": "makespan"} | inside
    assert suits(plain_campaign(**settings))
    outside = plain_campaign(**settings | change)
    assert not suits(outside)
    monkeypatch.setattr(driver, "_starting_stage", lambda *_: pytest.fail("the pooled search ran"))
    assert pp.plan(outside, iterations=1).valid
