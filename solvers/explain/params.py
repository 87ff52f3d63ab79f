"""The tuning parameters of the explanations. They decide how much is found, never whether a proof holds.

A *descent* is a short local search that accepts no worse schedule. It runs in *rounds* of *moves*, each of which
removes a few jobs and inserts them again. A *shadow price* is what the lower bound says that a unit of a limit is
worth. An *overload* is an interval of time that cannot hold the work of the jobs that are due in it.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReviewParams:
    """The time for explaining a finished plan, or a failure to find one. Each share is of the time that is left."""

    time_share: float = 0.03
    useful_s: float = 0.4  # with much less time, even a campaign of a few jobs gets no estimates of worth
    most_share: float = 0.15  # the most that is taken in order to reach `useful_s`
    least_s: float = 0.05  # enough for a small campaign's late jobs, even when planning has overrun
    lateness_share: float = 0.6  # of the review, for the late jobs, if estimates of worth follow
    least_failure_s: float = 0.1  # for finding what keeps jobs out of an invalid schedule
    most_failure_s: float = 1.0
    trial_s: float = 0.25  # of that, for planning one job alone


@dataclass(frozen=True)
class LatenessParams:
    """The budgets for finding why jobs are late.

    Work is counted in *cells*, the array elements processed, so that the findings do not depend on the machine.
    """

    proof_share: float = 0.6  # of the time, for proofs; the rest is for examining the plan
    alone_share: float = 0.5  # of that, for the proofs about single jobs
    alone_cells: float = 8e7
    overload_cells: float = 3e7  # for each of the three kinds of overload
    examining_cells: float = 1e8
    cells_per_call: int = 3000  # the overhead of a few numpy calls
    air_levels: int = 12  # to which the slots' inlet temperatures are rounded down
    hull_lines: int = 6  # kept of each lower hull of power against speed
    examined_points: int = 6  # operating points tried for each mode of a late job


@dataclass(frozen=True)
class WorthParams:
    """How the worth of one more node, degree or kilowatt is estimated: by a shadow price, or by a short descent."""

    most_pools: int = 3  # for which a node is estimated
    most_sites: int = 3  # and a kilowatt

    # Shadow prices hold only for a plan near the bound, and with enough jobs for one node to be a small step.
    most_priced_gap: float = 0.05
    least_priced_jobs: int = 100

    most_moves_per_job: int = 200
    least_moves_per_job: float = 0.25  # with fewer, there is no estimate
    moves_per_iteration: float = 1 / 16  # for each job, under a budget of iterations
    least_counted_jobs: int = 1000  # a smaller campaign gets as many moves for an iteration as one of this size
    rounds_per_pass: int = 4  # this many rounds of a descent make about one move for each job
    least_round_moves: int = 60
    moves_per_seed: int = 2  # reseeding keeps the descents on the same moves, so that their luck cancels out
    least_replays: int = 4  # the shortest useful descent takes longer than this many replays
    finishing_replays: int = 3  # the time to lift and finish a schedule of a lowered campaign

    noise_share: float = 0.5  # of what the unchanged campaign gains by the same moves: a smaller difference is noise
    negligible_noise: float = 1e-3  # a share of the figure; with less noise, finding no gain means that there is none


REVIEW = ReviewParams()
LATENESS = LatenessParams()
WORTH = WorthParams()
