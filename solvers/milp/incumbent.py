"""The state of the MILP search, with the best schedule also held as runs."""

import time
from collections.abc import Sequence

from pulseplan.solvers.exact.incumbent import Incumbent
from pulseplan.solvers.exact.protocol import Report, SolveRequest
from pulseplan.solvers.milp.view.pools import fits_of
from pulseplan.solvers.milp.view.rooms import site_models_of
from pulseplan.solvers.milp.view.runs import Run, to_runs, to_schedule


class MilpIncumbent(Incumbent):
    """An incumbent that also holds the site models (`rooms`), each job's modes (`fits`) and the best runs."""

    def __init__(self, request: SolveRequest, report: Report) -> None:
        super().__init__(request, report)
        self.rooms = site_models_of(self.campaign)
        self.fits = fits_of(self.campaign, self.rooms)
        self.replay_s = 0.0  # how long the latest replay took
        self.runs: list[Run] = []  # of the best schedule
        if request.start is not None:
            self.offer(to_runs(self.campaign, self.fits, request.start))

    def offer(self, runs: Sequence[Run]) -> bool:
        """Replay one run for every job, keep the schedule if it is the best, and return whether it is valid."""
        began_s = time.monotonic()
        evaluated = self.check(to_schedule(self.campaign, runs))
        self.replay_s = time.monotonic() - began_s
        if evaluated is self.best:
            self.runs = list(runs)
        return evaluated.replay.valid
