"""The state of the MILP search, with the best schedule also held as assignments.

An *assignment* is one job's mode, nodes, first slot and clock in each slot.
"""

import time
from collections.abc import Sequence

from pulseplan.solvers.exact.incumbent import ExactIncumbent
from pulseplan.solvers.exact.protocol import Reporter, SolveRequest
from pulseplan.solvers.milp.inputs.assignments import Assignment, to_assignments, to_schedule
from pulseplan.solvers.milp.inputs.modes import modes_of
from pulseplan.solvers.milp.inputs.sites import site_models_of


class MilpIncumbent(ExactIncumbent):
    """An incumbent that also holds the model of each site, the modes of each job, and the best assignments."""

    def __init__(self, request: SolveRequest, report: Reporter) -> None:
        super().__init__(request, report)
        self.site_models = site_models_of(self.campaign)
        self.modes = modes_of(self.campaign, self.site_models)
        self.replay_s = 0.0  # how long the latest replay took
        self.assignments: list[Assignment] = []  # of the best schedule
        if request.start is not None:
            self.offer(to_assignments(self.campaign, self.modes, request.start))

    def offer(self, assignments: Sequence[Assignment]) -> bool:
        """Replay one assignment for every job, keep the schedule if it is the best, and return whether it is valid."""
        began_s = time.monotonic()
        evaluated = self.check(to_schedule(self.campaign, assignments))
        self.replay_s = time.monotonic() - began_s
        # `check` has replayed the schedule and, if it is valid and the best so far, kept it and sent it to the planner.
        if evaluated is self.best:
            self.assignments = list(assignments)
        return evaluated.replay.valid
