"""The pooled search in this process, and searches that misbehave for the second process to import."""

import math
import threading
from dataclasses import replace

import pulseplan as pp
from pulseplan.solvers.exact.protocol import Improvement, SolveRequest
from pulseplan.solvers.pooled.search import search


def searched(campaign, *, iterations=20, threads=1):
    """The replays of the schedules that the search reports, and its bound."""
    improvements = []
    search(SolveRequest(campaign, None, -math.inf, 1e-9, math.inf, iterations, threads, seed=0), improvements.append)
    replays = [
        pp.replay(campaign, improvement.schedule) for improvement in improvements if improvement.schedule is not None
    ]
    return replays, max(improvement.lower_bound for improvement in improvements)


def never_returns(request, report):
    threading.Event().wait()


def finds_the_best_and_never_returns(request, report):
    """It withholds its bounds, so the planner has no reason to stop."""
    search(replace(request, iterations=20), lambda improvement: report(Improvement(improvement.schedule)))
    never_returns(request, report)


def fails(request, report):
    raise MemoryError("no room")
