"""What a replan is charged for moving a job."""

import pytest

from pulseplan.solvers.kernels.core.records import ReferenceSchedule
from pulseplan.solvers.kernels.placing.reference import moving_cost
from pulseplan.solvers.problem.instance import Instance
from pulseplan.solvers.problem.schedules import from_schedule

from plain_campaign import HOUR_S, job, plain_campaign, schedule_of


# The last set has the same sum and sum of squares as the first.
@pytest.mark.parametrize(("nodes", "cost"), [([0, 4, 5], 0), ([5, 0, 4], 0), ([0, 4, 6], 7), ([1, 2, 6], 7)])
def test_any_other_set_of_nodes_counts_as_a_move(nodes, cost):
    instance = Instance(plain_campaign([job("a", HOUR_S, nodes=3)], nodes="n[1-7]"))
    earlier, placed = (from_schedule(instance, schedule_of(("a", "n[1-3]", 0, HOUR_S, 1400))) for _ in range(2))
    earlier.nodes[:], placed.nodes[:] = [0, 4, 5], nodes
    assert moving_cost(instance.problem, placed, ReferenceSchedule(earlier.assignments, earlier.nodes, 7.0), 0) == cost
