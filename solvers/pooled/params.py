"""The tuning parameters of the pooled models: exact models that count interchangeable nodes instead of naming them.

They work on the *reduction*, which is the campaign on groups of such nodes. A *plan* is a group and a start for each
job, and a *proof* is a run of branch and bound that raises the lower bound.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class PooledParams:
    """Which campaigns the pooled models take, and how a search divides its budget between plans and proofs.

    A brief local search gives a start. The exact search then alternates between improving its plan and proving a bound,
    in phases that double in length. Local search polishes the result if a gap and some time are left.
    """

    most_cells: int = 2_000_000  # of a reduction: jobs times kinds of node
    start_share: float = 0.03  # of the time or the iterations, for the local search that gives the start
    most_start_s: float = 0.5
    start_time_share: float = 0.5  # of the time, at most, for that local search under a budget of iterations
    least_polish_s: float = 1.0  # with less time left, a plan that has no late jobs is not polished
    first_plan_share: float = 0.5  # of the time; without a plan by then, a search that allows late jobs does better
    first_phase_s: float = 0.5  # of improving, and of proving, where they alternate on one thread
    tree_nodes_per_iteration: int = 50  # for the proof, under a budget of iterations


@dataclass(frozen=True)
class FlowParams:
    """The size limits of the arc-flow model, and the settings of its dive and its fix-and-optimise.

    The model is for energy, cost or carbon. An *arc* is a variable: how many of a class of equal jobs start in one
    group and slot. A *dive* rounds the LP's arcs one at a time. Fix-and-optimise re-solves a *neighbourhood* of freed
    jobs, which is *exhausted* once it is proved to hold nothing better.
    """

    most_arcs: int = 150_000
    most_rows: int = 20_000

    dive_share: float = 0.5  # of the time left, at most
    jobs_after_dive: int = 25  # the jobs that a dive leaves to branch and bound, which places them in about a second
    dive_retries: int = 20  # how often an arc may be rounded down instead, when rounding it up fails

    first_freed: int = 30  # jobs in a neighbourhood
    fewest_freed: int = 10
    freed_growth: float = 1.05  # multiplies the number of freed jobs, after a neighbourhood exhausted without a gain
    freed_shrinkage: float = 1.2  # divides the number of freed jobs, after a neighbourhood too hard to exhaust
    repair_tree_nodes: int = 200  # the limits of branch and bound on a neighbourhood
    repair_s: float = 3.0

    # The proof first branches only on the arcs that could be in a plan within this *margin* of the LP bound, in the
    # model's units of cost.
    first_margin: float = 0.5
    margin_growth: float = 4  # multiplies the margin, each time that the arcs within it are exhausted


@dataclass(frozen=True)
class AssignmentParams:
    """The size limit of the assignment model, and the settings of its search. The annealing kernel has its own too.

    The model is for makespan. A *machine* is a node, or a part of one, that holds one job at a time, and a job's
    *weighted length* there is its slots times the machine's dual price. An *attempt* is one annealing towards a target
    makespan, with a *penalty* on each machine's overload. The *natural temperature* is that at which random choices
    just use up the room that the target leaves.
    """

    most_pairs: int = 500_000  # of a job and a machine
    greedy_bias: float = 4  # how much a job's weighted length counts beside its finish, in the greedy assignment

    # The moves of an attempt grow with each failure, since one slow annealing gets further than many quick ones.
    first_moves_per_job: int = 500
    most_moves_per_job: int = 50_000
    most_moves: int = 30_000_000
    moves_growth: float = 1.3
    # The share of attempts that start with each job on its best machine. The best assignment so far, from which the
    # others start, can have long jobs in places that no small move gets them out of.
    restart_share: float = 0.5
    first_temperature_range: tuple[float, float] = (0.3, 1.1)  # as shares of the natural temperature
    penalty_growth_range: tuple[float, float] = (10, 100)  # the factor by which a penalty can grow in one attempt
    # A job tries the machines where its weighted length exceeds its least by at most this multiple of the temperature.
    reach: float = 8
    least_machines_tried: int = 3

    # The *core problem* has only the most promising pairs of a job and a machine, and is solved by branch and bound.
    core_after_moves_per_job: int = 2_000  # the core problem follows a failed attempt once attempts are this long
    core_pairs_per_machine: int = 8  # in the core problem, besides each job's best machine
    core_tree_nodes: int = 300  # this and `core_s` limit branch and bound on the core problem
    core_s: float = 3.0


@dataclass(frozen=True)
class IntervalParams:
    """The size limit and the budget of the CP-SAT model.

    The model is for makespan. It has an optional *interval* of time for each job in each group that could run it.
    """

    most_intervals: int = 1_000  # pairs of a job and a group; CP-SAT beat local search on 500, and lost on 2,000
    work_per_iteration: float = 0.05  # in CP-SAT's deterministic seconds


POOLED = PooledParams()
FLOW = FlowParams()
ASSIGNMENT = AssignmentParams()
INTERVALS = IntervalParams()
