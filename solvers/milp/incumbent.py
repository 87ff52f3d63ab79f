"""An exact search in the MILP's view of a campaign."""

import time
from collections.abc import Sequence

from pulseplan.solvers.exact.incumbent import Incumbent
from pulseplan.solvers.exact.protocol import Report, SolveRequest
from pulseplan.solvers.milp.view.pools import fits_of
from pulseplan.solvers.milp.view.rooms import rooms_of
from pulseplan.solvers.milp.view.runs import Run, to_runs, to_schedule


class MilpIncumbent(Incumbent):
    def __init__(self, request: SolveRequest, report: Report) -> None:
        super().__init__(request, report)
        self.rooms = rooms_of(self.campaign)
        self.fits = fits_of(self.campaign, self.rooms)
        self.checking_s = 0.0  # how long the latest replay took
        self.runs: list[Run] = []  # of the best schedule
        if request.start is not None:
            self.offer(to_runs(self.campaign, self.fits, request.start))

    def offer(self, runs: Sequence[Run]) -> bool:
        """Replay a run for every job, and report them if they are the best so far. False if they break a rule."""
        began_s = time.monotonic()
        checked = self.check(to_schedule(self.campaign, runs))
        self.checking_s = time.monotonic() - began_s
        if checked is self.best:
            self.runs = list(runs)
        return checked.replay.valid
