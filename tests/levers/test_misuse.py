"""Replay catches each lever's misuse, and passes the schedule that is right."""

from typing import get_args

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import pulseplan as pp
from pulseplan.models.replay.violation import Rule
from pulseplan.models.schedule import TABLE_COLUMNS

from linked_campaign import linked_campaign
from plain_campaign import job

URGENT = ("urgent", "n[1-2]", 0, 1, 1400)
LONG = [("long", "n3", 0, 2, 700), ("long", "n3", 4, 6, 700)]
SLOW = [("slow", "n1", 0, 1, 1400, "blocked"), ("slow", "n1", 1, 2, 1400, "prefetch")]
QUICK = ("quick", "n1", 0, 1, 1400, "prefetch")
HOT = [("a", "n1", 0, 1, 1400), ("b", "n1", 1, 2, 1400)]
FRONT = [("a", "front1", 0, 3, 1400)]
HOME = [("urgent", "h1", 0, 1, 1400), ("huge", "h1", 1, 2, 1400)]
NORTH, SENT = ("small", "n1", 1, 2, 1400), ("small", "home", "north", 0, 3600, 3600)
PARTS = [("scan", "e1", 0, 3.5, 1400), ("scan", "w1", 1, 3.5, 1400)]
MACHINES = [("web", "h1", 0, 3, 2400), ("mail", "h1", 0, 3, 2400), ("build", "h2", 0, 1, 2400)]


def supplied(*supplies_c):
    return {"supply": [("hall", 3600 * hour, 3600 * (hour + 1), each) for hour, each in enumerate(supplies_c)]}


def schedule_of(pulses, tables):
    """The pulses' times are in hours."""
    columns = ["job", "nodes", "start_s", "end_s", "clock_mhz", "variant"][: len(pulses[0])]
    frame = pd.DataFrame(pulses, columns=columns)
    frame[["start_s", "end_s"]] *= 3600
    return pp.Schedule.from_frame(
        frame, **{name: pd.DataFrame(rows, columns=TABLE_COLUMNS[name]) for name, rows in tables.items()}
    )


CASES = [
    ("width", [URGENT, *LONG], {}, ""),
    ("width", [("urgent", "n[1-3]", 0, 2, 1400), ("long", "n3", 2, 4, 1400)], {}, "node_count"),
    ("width", [URGENT, ("long", "n3", 0, 4, 700)], {}, "walltime"),
    ("width", [("urgent", "n1", 0, 1, 1400), ("urgent", "n1", 2, 3, 1400), *LONG], {}, "gap"),
    ("width", [URGENT, LONG[0], ("long", "n3", 3, 4, 700), ("long", "n3", 5, 6, 700)], {}, "unfinished_work"),
    ("memory", [QUICK, *SLOW], {}, ""),
    ("memory", [QUICK, ("slow", "n1", 0, 2, 1400, "prefetch")], {}, "memory_bandwidth"),
    ("memory", [("quick", "n1", 0, 2, 1400, "fast"), *SLOW], {}, "unlisted_variant memory_bandwidth"),
    ("fans", HOT, {"fans": [("n1", 0, 7200, 1)]}, ""),
    ("fans", HOT, {"fans": [("n1", 0, 3600, 1)]}, "die_temperature"),
    ("fans", HOT, {"fans": [("n1", 0, 7200, 1), ("n1", 7200, 10800, 3)]}, "fan_level"),
    ("fans", HOT, {"fans": [("n1", 0, 7300, 1)]}, "off_grid"),
    ("cooling", FRONT, supplied(19, 23, 25), ""),
    ("cooling", FRONT, supplied(19, 23, 26), "inlet_temperature"),
    ("cooling", FRONT, supplied(20, 23, 25), "supply_ramp"),
    ("cooling", FRONT, supplied(14, 15, 15), "supply_range"),
    ("fans", [("a", "n1", 0, 2, 700), ("b", "n1", 2, 4, 700)], supplied(25), "supply_range"),
    ("sites", [*HOME, NORTH], {"transfers": [SENT]}, ""),
    ("sites", [*HOME, NORTH], {}, "data"),
    ("sites", [*HOME, NORTH], {"transfers": [(*SENT[:4], 7200, 3600)]}, "transfer"),
    ("sites", [*HOME, NORTH], {"transfers": [(*SENT[:4], 1800, 3600)]}, "link_bandwidth"),
    ("sites", [*HOME, NORTH], {"transfers": [SENT, ("huge", "home", "north", 0, 3600, 10)]}, "link_bandwidth"),
    (
        "sites",
        [HOME[0], NORTH, ("huge", "n2", 3, 4, 1400)],
        {"transfers": [SENT, ("huge", "home", "north", 3600, 10800, 7200)]},
        "storage",
    ),
    ("data", PARTS, {"transfers": [("scan", "east", "west", 0, 3600, 900)]}, ""),
    ("data", PARTS[:1], {"transfers": [("scan", "east", "west", 0, 3600, 900)]}, "missing_job"),
    ("data", PARTS, {"transfers": [("scan", "east", "west", 0, 3600, 800)]}, "unfinished_work"),
    ("vms", [*MACHINES, ("test", "h2", 0, 1, 2400)], {}, ""),
    ("vms", [*MACHINES, ("test", "h1", 0, 1, 2400)], {}, "core_capacity"),
    ("vms", [*MACHINES, ("test", "h2", 1, 2, 2400)], {}, "fixed_start"),
    ("sites", [*HOME, NORTH], {"transfers": [SENT, ("huge", "home", "home", 0, 1, 1)]}, "link"),
]


@pytest.mark.parametrize(("kind", "pulses", "tables", "rules"), CASES)
def test_replay_names_the_broken_rules(example, kind, pulses, tables, rules):
    replay = pp.replay(example(kind), schedule_of(pulses, tables))
    assert {violation.rule for violation in replay.violations} == set(rules.split())


def test_a_host_with_too_few_mips_is_caught(example):
    slow = "[node_types.slow]\ngpus = 0\ncores = 8\nmips = 900\nclocks_mhz = [2400]\nhost_w = 1\nhost_idle_w = 0\n"
    rack = '"h[1-3]"\n[[sites.cloud.racks]]\nname = "r2"\ntype = "slow"\nnodes = "s1"'
    campaign = example(
        "vms", ("[apps.vm.host]", f"{slow}[apps.vm.slow]\nspeed = [1.0]\n[apps.vm.host]"), ('"h[1-3]"', rack)
    )
    pulses = [MACHINES[0], ("mail", "s1", 0, 3, 2400), MACHINES[2], ("test", "s1", 0, 1, 2400)]
    assert [(each.rule, each.job) for each in pp.replay(campaign, schedule_of(pulses, {})).violations] == [
        ("mips", "mail")
    ]


def test_a_job_outside_its_fixed_site_is_caught():
    campaign = linked_campaign([job("a", 3600, fixed_site="home"), job("b", 3600, fixed_site="north")])
    pulses = [("a", "n3", 0, 1, 1400), ("b", "n4", 0, 1, 1400)]
    assert [(each.rule, each.job) for each in pp.replay(campaign, schedule_of(pulses, {})).violations] == [
        ("fixed_site", "a")
    ]


def test_every_rule_of_the_levers_has_a_case():
    rules = get_args(Rule)[get_args(Rule).index("walltime") :]
    assert set(rules) - {rule for *_, names in CASES for rule in names.split()} == {"mips", "fixed_site"}  # above


def test_pulses_that_buy_energy_with_hardware_show_in_the_wear(example):
    campaign = example("wear", ("3600,./simulate", "10800,./simulate"), ("horizon_s = 14400", "horizon_s = 28800"))
    steady = pp.replay(campaign, schedule_of([("a", "n1", 0, 6, 700)], {}))
    pulsed = pp.replay(
        campaign, schedule_of([("a", "n1", hour, hour + 1, (1400, 700)[hour % 2]) for hour in range(4)], {})
    )
    assert pulsed.terms["energy_kwh"] < steady.terms["energy_kwh"]
    assert pulsed.value > steady.value
    # 20, 80, 40, 80, 40 and 20 C: one cycle of 60 K and one of 40 K, against one of 20 K.
    assert pulsed.wear(steady).loc["n1", ["cycles", "cycles_to_baseline"]].tolist() == pytest.approx(
        [1.5**2.5 + 1, (1.5**2.5 + 1) / 0.5**2.5]
    )


def test_fans_and_ageing_agree_with_an_ode_solver(example):
    campaign = example("fans", ("tau_s = 60", "tau_s = 2000"))
    replay = pp.replay(campaign, schedule_of(HOT, {"fans": [("n1", 3600, 10800, 2)]}))
    state, peaks_c = [20.0, 0.0], []
    for gpu_w, r_k_per_w in ((300, 0.17), (300, 0.09), (0, 0.09), (0, 0.17)):

        def change(_, now, gpu_w=gpu_w, r_k_per_w=r_k_per_w):
            coldness = 1 / 343.15 - 1 / (now[0] + 0.03 * gpu_w + 273.15)
            return (20 + r_k_per_w * gpu_w - now[0]) / 2000, np.exp(0.7 / 8.617333262e-5 * coldness) / 3600

        course = solve_ivp(change, (0, 3600), state, rtol=1e-10, atol=1e-12).y
        state = course[:, -1]
        peaks_c.append(course[0].max() + 0.03 * gpu_w)
    assert replay.node_temperatures()["n1"].tolist() == pytest.approx(peaks_c, abs=1e-6)
    assert replay.wear()["ageing_h"]["n1"] == pytest.approx(state[1], rel=1e-3)
    assert replay.value == pytest.approx(2 * 0.55 + 2 * 0.12)
