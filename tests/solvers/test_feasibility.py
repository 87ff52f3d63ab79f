"""The feasibility search: alone on campaigns worked by hand or enumerated, and in the solvers on a loaded cluster."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hard_cases import SHAPES, draw

import pulseplan as pp
from pulseplan.solvers.population.crowding import crowded_ceilings_w
from pulseplan.solvers.problem.instance import Instance, Solution
from pulseplan.solvers.problem.schedules import from_schedule, to_schedule
from pulseplan.solvers.runtime.interface import Stop, no_progress
from pulseplan.solvers.search.baselines import Backfiller
from pulseplan.solvers.search.feasibility import search
from pulseplan.solvers.search.island import Island
from pulseplan.solvers.search.replanning import StayNear

from plain_campaign import HOUR_S, job, plain_campaign, schedule_of, starts_h

pytestmark = pytest.mark.usefixtures("_compiled")

SLOW, FAST = 700, 1400


def due(name, work_h, deadline_h, **columns):
    return job(name, work_h * HOUR_S, deadline_s=deadline_h * HOUR_S, **columns)


def solution_of(instance, *pulses):
    """Each pulse is a job, its nodes, its start and end in hours, and its clock."""
    rows = [(name, nodes, start * HOUR_S, end * HOUR_S, mhz) for name, nodes, start, end, mhz in pulses]
    island = Island(instance, from_schedule(instance, schedule_of(*rows)) if rows else instance.new_placements())
    return Solution(island.score(), island.placed)


def repaired(campaign, *pulses):
    """Replay what the search makes of a schedule that is late or lacks jobs."""
    instance = Instance(campaign)
    start = solution_of(instance, *pulses)
    assert not start.score.is_on_time
    best = search.meet_deadlines(instance, start, np.random.default_rng(0), Stop(iterations=20), no_progress)
    replay = pp.replay(campaign, to_schedule(instance, best.placed))
    assert replay.valid
    return replay


@pytest.fixture(scope="module")
def loaded():
    """A cluster that is always full. The witness meets every deadline, and they are hard."""
    campaign, witness = draw(replace(SHAPES["a-loaded"], jobs=150, load=1.1), 2, deadlines="hard")
    assert pp.replay(campaign, witness).valid
    return campaign


def test_a_late_job_pushes_a_whole_chain_aside():
    jobs = [due("j0", 1, 2), *(due(f"j{k}", 1, k + 2, after=f"j{k - 1}") for k in range(1, 6)), due("urgent", 1, 1)]
    pulses = [(each["id"], "n1", hour, hour + 1, FAST) for hour, each in enumerate(jobs)]
    assert starts_h(repaired(plain_campaign(jobs), *pulses)) == {"urgent": 0} | {f"j{k}": k + 1 for k in range(6)}


def test_jobs_slow_down_to_fit_under_the_cap_together():
    campaign = plain_campaign([due(name, 1, 2) for name in "abc"], nodes="n[1-3]", site={"power_cap_w": 300})
    replay = repaired(campaign, ("a", "n1", 0, 1, FAST), ("b", "n1", 1, 2, FAST), ("c", "n1", 2, 3, FAST))
    assert (replay.late_jobs, set(replay.pulses["clock_mhz"])) == (0, {SLOW})


def test_a_job_gives_up_the_only_node_that_is_cool_enough_for_a_late_one():
    # At full speed a die runs 30 K above its air, so n2 would pass the limit of 80 C.
    jobs = [due("easy", 2, 4), due("hot", 2, 3, release_s=HOUR_S)]
    campaign = plain_campaign(jobs, nodes="n[1-2]", rack={"inlet_offset_c": [0, 40]})
    replay = repaired(campaign, ("easy", "n1", 0, 4, SLOW), ("hot", "n1", 4, 6, FAST))
    assert (replay.late_jobs, dict(replay.pulses[["job", "nodes"]].to_numpy())) == (0, {"easy": "n2", "hot": "n1"})


def test_small_jobs_move_together_to_free_a_node():
    jobs = [due("a", 1, 1), due("b", 1, 1), due("whole", 1, 1, gpus_per_node=2)]
    campaign = plain_campaign(jobs, nodes="n[1-2]", node_type={"gpus": 2})
    pulses = [("a", "n1", 0, 1, FAST), ("b", "n2", 0, 1, FAST), ("whole", "n1", 1, 2, FAST)]
    assert repaired(campaign, *pulses).late_jobs == 0


@pytest.mark.parametrize("seed", range(6))
def test_an_overload_gets_the_least_late_weight_and_nearly_the_least_lateness(seed):
    rng = np.random.default_rng(seed)
    work_h, deadline_h, weights = rng.integers(1, 4, 7), rng.integers(3, 8, 7), rng.choice([1, 1, 2, 5], 7)

    def harm(finish_h):
        lateness_h = (finish_h - deadline_h).clip(0)
        return weights[lateness_h > 0].sum(), (weights * lateness_h).sum()

    orders = map(list, itertools.permutations(range(7)))
    least_late, least_lateness_h = min(harm(work_h[order].cumsum()[np.argsort(order)]) for order in orders)
    jobs = [due(f"j{k}", work_h[k], deadline_h[k], weight=weights[k]) for k in range(7)]
    replay = repaired(plain_campaign(jobs, slots=24))
    late, lateness_h = harm(replay.jobs["finish_s"].to_numpy() / HOUR_S)
    assert late == least_late
    assert lateness_h <= 1.1 * least_lateness_h  # the search proves nothing, and local search goes on from it


@pytest.mark.parametrize(
    ("deadline_h", "start_h", "is_interrupted"),
    [(1, 0, False), (0.5, 0, False), (1, 1, True)],
    ids=["on time", "as early as can be", "after Ctrl-C"],
)
def test_nothing_is_built_if_nothing_can_be_gained(deadline_h, start_h, is_interrupted, monkeypatch):
    monkeypatch.delattr(search, "FeasibilityModel")
    instance, stop = Instance(plain_campaign([due("a", 1, deadline_h)])), Stop()
    if is_interrupted:
        stop.interrupt()
    start = solution_of(instance, ("a", "n1", start_h, start_h + 1, FAST))
    assert search.meet_deadlines(instance, start, np.random.default_rng(0), stop, no_progress) is start


def test_hard_deadlines_are_met_on_a_loaded_cluster_and_alike_on_any_threads(loaded):
    one, two = (pp.plan(loaded, iterations=6, threads=threads) for threads in (1, 2))
    assert pp.replay(loaded, one.schedule).valid
    assert one.schedule.pulses.equals(two.schedule.pulses)


def test_a_replan_meets_the_deadlines_that_its_earlier_plan_missed(loaded):
    earlier = Backfiller(Instance(loaded)).top_clock().schedule
    assert pp.replay(loaded, earlier).late_jobs > 10
    schedule = StayNear(loaded, earlier, 0.01, 1, np.random.default_rng(0)).improve(Stop(iterations=8), no_progress)
    assert pp.replay(loaded, schedule).valid


@pytest.mark.parametrize(
    ("nodes", "ceilings_w"), [("n[1-2]", [300, 200]), ("n[1-4]", None)], ids=["full", "half empty"]
)
def test_in_a_full_cluster_only_the_jobs_that_run_hot_already_may_do_so(nodes, ceilings_w):
    # Every node but the first has 20 K to spare, which allows 200 W.
    offsets = [0] + [40] * (1 if ceilings_w else 3)
    campaign = plain_campaign([due("hot", 2, 2), due("easy", 1, 2)], nodes=nodes, rack={"inlet_offset_c": offsets})
    instance = Instance(campaign)
    found = crowded_ceilings_w(instance, solution_of(instance, ("hot", "n1", 0, 2, FAST), ("easy", "n2", 0, 2, SLOW)))
    assert found == (ceilings_w and pytest.approx(ceilings_w))
