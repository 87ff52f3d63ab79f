"""The planner's side of an exact search. It accepts a bound as reported, and a schedule only after replaying it."""

from typing import Self

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.solvers.bounds.certificate import Certificate
from pulseplan.solvers.exact.background import Background
from pulseplan.solvers.exact.protocol import SolveRequest
from pulseplan.solvers.runtime.interface import Progress, ProgressCallback, Stop
from pulseplan.solvers.search.evaluated import Evaluated

_POLL_S = 0.05
_HANDOVER_S = 0.3  # a solver that keeps its limit needs this long to report


class Session:
    """A context manager that starts an exact search in a worker process and collects its findings.

    `search` names the function to run, as `module:function`. `start` is the warm start, and is used only if it is
    valid. Reported bounds raise `certificate` in place, and `best` holds the best valid schedule.
    """

    def __init__(
        self,
        search: str,
        campaign: Campaign,
        start: Evaluated | None,
        certificate: Certificate,
        threads: int,
        rng: np.random.Generator,
        stop: Stop,
    ) -> None:
        self.campaign, self.certificate, self.stop = campaign, certificate, stop
        self.best = start if start and start.replay.valid else None
        self.latest_invalid: Evaluated | None = None  # from a relaxed model; local search may repair it
        request = SolveRequest(
            campaign=campaign,
            start=self.best.schedule if self.best else None,
            lower_bound=certificate.lower_bound,
            gap=certificate.gap,
            time_limit_s=max(stop.remaining_s - _HANDOVER_S, 0.0),
            iterations=stop.iterations,
            threads=threads,
            seed=int(rng.integers(2**30)),
        )
        self._background = Background(search, request)

    @property
    def is_over(self) -> bool:
        """Whether the search has ended, time is up, or (without a budget of iterations) the gap is closed."""
        closed = self.best and self.best.is_on_time and self.certificate.is_met_by(self.best.replay.value)
        # Under a budget of iterations the search ends by itself, so that timing cannot change what it has found.
        return not self._background.running or self.stop() or bool(closed and self.stop.iterations is None)

    def poll(self, wait_s: float = 0.0) -> None:
        """Update the certificate, `best` and `latest_invalid` from new findings, waiting up to `wait_s` for one."""
        findings = self._background.findings(wait_s)
        for finding in findings:
            self.certificate.raise_to(finding.lower_bound)
        schedules = [finding.schedule for finding in findings if finding.schedule is not None]
        # Later schedules are usually better, so those go first in case time runs out.
        for schedule in schedules if self.stop.iterations else reversed(schedules):
            evaluated = Evaluated.of(self.campaign, schedule)
            if not evaluated.replay.valid:
                self.latest_invalid = evaluated
            elif self.best is None or evaluated.rank() < self.best.rank():
                self.best = evaluated
            if self.stop():
                break

    def finish(self, stage: str, progress: ProgressCallback) -> Evaluated | None:
        """Wait until the search ends, the gap is closed or time is up, and return the best valid schedule."""
        while not self.is_over:
            self.poll(_POLL_S)
            replay = self.best.replay if self.best else None
            progress(Progress(stage, 0, replay.value, replay.late_jobs) if replay else Progress(stage))
        self.poll()
        return self.best

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._background.__exit__()
