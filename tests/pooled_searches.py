"""The pooled search in this process, and searches that misbehave for the second process to import."""

import math
import threading
from dataclasses import replace

import pulseplan as pp
from pulseplan.solvers.exact.protocol import Finding, SolveRequest
from pulseplan.solvers.pooled.search import search


def searched(campaign, *, iterations=20, threads=1):
    """The replays of the schedules that the search reports, and its bound."""
    findings = []
    search(SolveRequest(campaign, None, -math.inf, 1e-9, math.inf, iterations, threads, seed=0), findings.append)
    replays = [pp.replay(campaign, finding.schedule) for finding in findings if finding.schedule is not None]
    return replays, max(finding.lower_bound for finding in findings)


def never_returns(request, report):
    threading.Event().wait()


def finds_the_best_and_never_returns(request, report):
    """It withholds its bounds, so the planner has no reason to stop."""
    search(replace(request, iterations=20), lambda finding: report(Finding(finding.schedule)))
    never_returns(request, report)


def fails(request, report):
    raise MemoryError("no room")
