"""The solvers `index` and `pulse`."""

import pytest

import pulseplan as pp

from plain_campaign import HOUR_S, job, plain_campaign

pytestmark = pytest.mark.usefixtures("_compiled")


def test_index_goes_to_the_coolest_and_least_used_node():
    jobs = [job(name, HOUR_S, release_s=hour * HOUR_S) for hour, name in enumerate("abc")]
    campaign = plain_campaign(jobs, nodes="n[1-3]", rack={"inlet_offset_c": [2, 0, 1]})
    assert pp.plan(campaign, "index").schedule.pulses["nodes"].tolist() == ["n2", "n3", "n1"]
    assert pp.plan(campaign, "easy").schedule.pulses["nodes"].tolist() == ["n1"] * 3


@pytest.mark.parametrize(("limit_c", "levels"), [(65, []), (58, [1]), (52, [2])])
def test_index_raises_the_fan_above_its_threshold(limit_c, levels):
    fans = [{"power_w": 10, "r_k_per_w": 0.05}, {"power_w": 30, "r_k_per_w": 0.04}]  # 44 and 41 C, against 50 C
    schedule = pp.plan(
        plain_campaign([job("a", HOUR_S)], node_type={"fans": fans, "limit_c": limit_c}), "index"
    ).schedule
    assert [level for table in schedule.tables.values() for level in table["level"]] == levels


@pytest.mark.parametrize(
    ("deadline_h", "clocks_mhz"), [(8, [1400, 700, 1400, 700]), (3.5, [1400, 700, 1400]), (3, [1400])]
)
def test_pulse_alternates_unless_the_deadline_forbids(deadline_h, clocks_mhz):
    campaign = plain_campaign([job("a", 3 * HOUR_S, deadline_s=deadline_h * HOUR_S)], node_type={"limit_c": 53})
    result = pp.plan(campaign, "pulse")
    assert (result.schedule.pulses["clock_mhz"].tolist(), result.late_jobs) == (clocks_mhz, 0)


def test_pulse_stays_high_on_a_cool_node():
    assert pp.plan(plain_campaign([job("a", 3 * HOUR_S)]), "pulse").schedule.pulses["clock_mhz"].tolist() == [1400]
