"""Plans and bounds against trying every schedule."""

from itertools import product

import pytest
from enumeration import enumerated

import pulseplan as pp

from support import some

pytestmark = pytest.mark.usefixtures("_compiled")
# 22 is a hot case with carbon as its objective. 18 and 19 take seconds to enumerate.
SEEDS = some([22, *range(18), 20, 21, *range(23, 40)], 19)


@pytest.mark.parametrize(("seed", "occupied"), [*product(SEEDS, [False]), *product(some(range(18), 6), [True])])
def test_the_plan_is_the_optimum_and_the_bound_is_no_higher(seed, occupied):
    campaign, best, _ = enumerated(seed, occupied=True) if occupied else enumerated(seed)
    for solver in ("milp", "auto"):  # in one test, so that no other process enumerates the case again
        assert_optimal(pp.plan(campaign, solver, iterations=20, threads=1), best)


def assert_optimal(result, best):
    assert result.valid == (best is not None)
    if best is not None:
        assert result.late_jobs == best.late_jobs
        assert result.replay.total_lateness_s == pytest.approx(best.total_lateness_s, abs=1e-4)
        assert result.value == pytest.approx(best.value, rel=1e-6)  # the default gap
        assert result.lower_bound <= best.value + 1e-12 * abs(best.value)


def test_the_cases_cover_what_makes_planning_hard():
    cases = [enumerated(seed) for seed in SEEDS]
    limits = {"die_temperature", "inlet_temperature", "power_cap"}
    others = {"negative price", "shared node", "two clocks", "late job", "nothing valid"}
    assert set().union(*(case.features for case in cases)) == limits | others
    hot = [case for case in cases if "die_temperature" in case.features]
    assert {"cost", "carbon", "makespan"} <= {case.campaign.objective for case in hot}
