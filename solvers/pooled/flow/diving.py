"""A diving heuristic that rounds the LP relaxation of the flow model.

An *arc* is a way to run one of a class of equal jobs: a group of interchangeable nodes and a start. Its flow is the
number of jobs that take it.
"""

import numpy as np

from pulseplan.models.arrays import Floats
from pulseplan.solvers.pooled.flow.arcs import Arcs
from pulseplan.solvers.pooled.linear import LpRelaxation, LpSolution, Program
from pulseplan.solvers.pooled.params import FLOW
from pulseplan.solvers.runtime.interface import Stop

_TOLERANCE = 1e-6  # a flow this close below an integer counts as that integer


def dive(
    arcs: Arcs,
    program: Program,
    relaxation: LpRelaxation,
    first_solution: LpSolution,
    rng: np.random.Generator,
    stop: Stop,
) -> Floats:
    """Return lower bounds on the program's columns that fix all but a few jobs, or as many as the dive could.

    From the LP solution `first_solution`, it keeps the integer part of each arc's flow, rounds one arc up, solves again
    and repeats. Long jobs go first, since short ones fill the holes that they leave. The bounds of `relaxation` are
    changed in place.
    """
    # The arcs' flows are the program's first columns. `of_job` has the class of each job.
    columns = np.arange(len(arcs))
    jobs = len(arcs.classes.of_job)
    lower = program.lower.copy()
    upper = program.upper[columns]
    flows = first_solution.values[columns]
    lengths = arcs.end - arcs.start
    retries = FLOW.dive_retries
    # By arc: from about 1 for a short one to 2 for the longest, with noise so that dives differ.
    preference = (1 + lengths / lengths.max()) * rng.uniform(1, 1.1, len(arcs))
    while True:
        lower[columns] = np.floor(flows + _TOLERANCE)
        if jobs - lower.sum() <= FLOW.jobs_after_dive or stop():
            return lower
        # Round up the arc with the largest fractional flow, weighted towards long jobs.
        arc = np.argmax((flows - lower[columns]) * preference)
        relaxation.set_bounds(columns, lower[columns] + (columns == arc), upper)
        lp_solution = relaxation.solve(stop.remaining_s)
        # If the LP then has no solution, round that arc down instead.
        if lp_solution is None and retries:
            upper[arc] = lower[arc]
            retries = retries - 1
            relaxation.set_bounds(columns, lower[columns], upper)
            lp_solution = relaxation.solve(stop.remaining_s)
        if lp_solution is None:
            return lower
        flows = lp_solution.values[columns]
