"""Seeded mixes of the levers: valid plans, and bounds under every schedule that enumeration or any solver finds."""

import itertools
import math
import warnings

import pandas as pd
import pytest
from wall_times import needlessly_slowed

import pulseplan as pp
from pulseplan.models.levers.usage import unsupported
from pulseplan.models.schedule import TABLE_COLUMNS

from lever_campaigns import lever_campaign
from support import some

pytestmark = pytest.mark.usefixtures("_compiled")
ONLY_TOO_LITTLE_TIME = {"missing_job", "unfinished_work", "horizon"}
SLOTS = 3


def solvers_for(campaign, names):
    return [name for name in names if not unsupported(campaign.levers, f"solver {name}")]


@pytest.mark.parametrize("seed", some(range(24), 12))
def test_every_plan_is_valid_and_above_the_bound(seed, tmp_path):
    campaign = lever_campaign(seed)
    with warnings.catch_warnings(action="error"):
        names = solvers_for(campaign, ["auto", ("ga", "aco")[seed % 2], ("split", "index", "pulse")[seed % 3]])
        results = [pp.plan(campaign, name, iterations=1, seed=seed) for name in names]
    assert results[0].valid
    is_easy = pp.plan(campaign, "easy").valid
    for name, result in zip(names, results, strict=True):
        assert result.valid or not is_easy, name
        assert {violation.rule for violation in result.replay.violations} <= ONLY_TOO_LITTLE_TIME
        if result.valid and not result.late_jobs:
            assert results[0].lower_bound <= result.value + 1e-9


def runs_of(campaign, job):
    """The rows and transfers of every way to run on one set of nodes, slot by slot, with a pause if it checkpoints."""
    jobs, cluster, slot_s, extras = campaign.jobs, campaign.cluster, campaign.slot_s, campaign.jobs.extras_of(job)
    for (site, index), members in cluster.pools.items():
        node_type, name = cluster.node_types[index], cluster.sites[site].name
        curves = campaign.apps["sim"][node_type.name].strategies
        points = list(itertools.product(node_type.clocks_mhz, curves))
        away = [(cluster.sites[at].name, size) for at, size in enumerate(extras.data_gb) if size and at != site]
        for width, speed_up in ((1, 1.0), *extras.widths):
            nodes = [cluster.nodes.names[node] for node in members[:width]]
            for count in range(1, SLOTS + 1 if len(nodes) == width else 0):
                for slots, chosen in itertools.product(
                    itertools.combinations(range(SLOTS), count), itertools.product(points, repeat=count)
                ):
                    speeds = [curves[variant].speed[list(node_type.clocks_mhz).index(mhz)] for mhz, variant in chosen]
                    if sum(speeds[:-1]) < jobs.runtime_s[job] / speed_up / slot_s <= sum(speeds) and (
                        slots[0] or not away
                    ):
                        rows = [
                            (jobs.ids[job], nodes, at * slot_s, (at + 1) * slot_s, *point)
                            for at, point in zip(slots, chosen, strict=True)
                        ]
                        sent = [
                            (jobs.ids[job], at, name, jobs.release_s[job], slots[0] * slot_s, size) for at, size in away
                        ]
                        yield rows, sent


def replayed(campaign, runs, level=0):
    rows, sent = ([row for run in runs for row in run[part]] for part in (0, 1))
    pulses = pd.DataFrame(rows, columns=["job", "nodes", "start_s", "end_s", "clock_mhz", "variant"])
    fans = pulses[["nodes", "start_s", "end_s"]].assign(level=level)
    transfers = pd.DataFrame(sent, columns=TABLE_COLUMNS["transfers"])
    return pp.replay(campaign, pp.Schedule.from_frame(pulses, fans=fans if level else None, transfers=transfers))


@pytest.mark.filterwarnings("ignore:the schedule's slots after")
@pytest.mark.parametrize(
    ("seed", "levers"),
    [
        (0, "widths checkpoints walltime"),
        (1, "variants bandwidth"),
        (2, "data fans"),
        (9, "cores checkpoints"),
        (4, "fans widths"),
        (5, "cores data"),
        (6, "variants checkpoints"),
        (8, "bandwidth cores widths"),
    ],
)
def test_the_bounds_are_below_the_enumerated_optimum_and_the_milp_reaches_it(seed, levers):
    campaign = lever_campaign(seed, levers=levers.split(), jobs=2, slots=SLOTS, nodes=2)
    levels, least = range(3 if "fans" in campaign.levers else 1), math.inf
    viable = [
        [
            run
            for run in runs_of(campaign, job)
            if {each.rule for each in replayed(campaign, [run], levels[-1]).violations} <= {"missing_job", "power_cap"}
        ]
        for job in range(2)
    ]
    top_clock, least_with_room = pp.plan(campaign, "easy").replay, math.inf
    for *runs, level in itertools.product(*viable, levels):
        if (replay := replayed(campaign, runs, level)).valid and not replay.late_jobs:
            least = min(least, replay.value)
            if "a wall time limit" not in campaign.levers or not needlessly_slowed(campaign, replay, top_clock):
                least_with_room = min(least_with_room, replay.value)
    assert least_with_room < math.inf
    for name in solvers_for(campaign, ["easy", "milp"]):
        result = pp.plan(campaign, name, iterations=50)
        assert result.lower_bound <= least + 1e-9
        assert name == "easy" or result.value <= least_with_room + 1e-6 * abs(least_with_room)
