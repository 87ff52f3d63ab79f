"""The tuning parameters of the MILP searches.

The *full model* holds the whole campaign. *Fix-and-optimise* re-solves a *neighbourhood* of a few jobs at a time,
around one *seed* job. An *assignment* is one job's mode, nodes, first slot and clock in each slot. A *relaxed* model
rounds heat in the jobs' favour and gives bounds, and a *strict* one gives valid schedules.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class FullModelParams:
    """When the full model is worth solving, and how it is built and solved.

    Two short searches first find a good schedule, from which HiGHS then solves the relaxed model. If its best solution
    breaks a limit, a strict model tries to mend it.

    Its size is counted in *cells*. A cell is one job on one set of nodes in one slot at one clock.

    A *group* is a set of interchangeable nodes, and an *allocation* takes a job's nodes from some groups. A
    *breakpoint* is an instant within a slot at which heat is checked.
    """

    most_cells: int = 12_000
    cells_per_iteration: int = 150  # under a budget of iterations
    groups_per_cell: int = 3  # this many groups in one allocation take about as much memory as a cell
    couplings_per_cell: int = 20  # this many groups in the row of one temperature limit count as one more cell
    warm_start_share: float = 0.2  # of the time left, for each of the two searches that give it a good start
    checks_per_iteration: int = 5  # the times that HiGHS may ask whether to stop, under a budget of iterations
    least_patience_s: float = 2.0  # the least time for which HiGHS may go on while its best solution is invalid
    strict_share: float = 0.1  # of the time left, to make an invalid solution valid by changing only its clocks
    settled_taus: float = 6  # time constants until a slot's first breakpoint; a sink is then within 0.25% of steady
    most_states: int = 2_000  # of the dynamic programme that finds a job's windows
    most_states_for_all_starts: int = 60_000  # a limit on the states of the dynamic programme, times the job's starts


@dataclass(frozen=True)
class FixAndOptimiseParams:
    """How fix-and-optimise chooses its neighbourhoods, and when it ends.

    Each step draws a seed job, frees it and a few others, and solves a small MILP for them while all other jobs stay
    fixed. The schedule is checked by replay only from time to time.

    A *patience* is a number of attempts in a row that bring no gain.
    """

    least_patience: int = 50
    patience_per_job: int = 5
    warm_start_patience_per_job: int = 2  # where the full model follows
    search_time_per_replay: float = 15  # the time between two replays, as a multiple of what one replay takes
    neighbourhoods_per_replay: int = 50  # between two replays, under a budget of iterations

    other_job_counts: tuple[int, ...] = (0, 2, 5, 5, 10, 16)  # one is drawn: how many jobs are freed with the seed job
    most_relatives: int = 3  # the most of the freed jobs that are chosen as the seed's parents and children
    most_new_jobs: int = 6  # the most jobs without an assignment that are placed together
    late_seed_chance: float = 0.5  # that the seed is a late job, if there is one
    last_seed_chance: float = 0.3  # for the makespan: the chance that a seed not drawn as late is the last to finish
    reach_slots: int = 150  # how far a job may move at once, beyond its own length

    restart_patience: int = 6  # in restarts, each of which removes many jobs and places them again
    iterations_per_restart: int = 50
    restart_gap: float = 0.005  # a schedule within this share of the lower bound gets no restarts


@dataclass(frozen=True)
class RepairParams:
    """How one neighbourhood of fix-and-optimise is solved: its candidate assignments, and its MILP.

    Each freed job gets a list of candidate assignments, from a few sets of nodes and a sweep over paces. The MILP picks
    one candidate for each job.

    A *pace* is a multiplier on a job's work, which decides its clocks. *Lazy constraints* are the limits on power and
    heat, which are added in rounds, only where a solution breaks them.
    """

    most_slots: int = 20_000  # a larger neighbourhood is passed over, to bound the memory
    most_node_slots: int = 4_000_000
    forgetting_taus: float = 25  # time constants added on each side; a sink then holds 1e-11 of its earlier heat

    node_sets: int = 4  # new sets of nodes tried for each freed job
    most_levels: int = 8  # clocks tried on each set
    paces: int = 12  # about how many paces one sweep tries
    cheapest_starts: int = 2  # kept for each set of nodes
    random_starts: int = 3  # drawn for each set of nodes, besides the cheapest

    most_rounds: int = 6  # of lazy constraints
    most_rows_per_kind: int = 8  # about how many rows one round adds for each kind of limit
    most_tree_nodes: int = 20  # of branch and bound, in each round
    gap: float = 1e-3  # the relative gap at which the MILP counts as solved
    next_rank_weight: float = 1e-2  # the weight of lateness against late jobs, and of value against lateness


@dataclass(frozen=True)
class LeverModelParams:
    """How the MILP of a campaign with levers is solved, in full and by fix-and-optimise.

    A small campaign gets a short fix-and-optimise for a start, and then the full model. Sizes are counted in binary
    variables. Fields that `FullModelParams` or `FixAndOptimiseParams` also has mean the same here.
    """

    most_binaries: int = 4000  # of the full model
    binaries_per_iteration: int = 20  # under a budget of iterations
    auto_share: float = 0.25  # of the most binaries: the largest model that the solver `auto` tries
    least_auto_s: float = 5.0  # `auto` does not try with less time left

    warm_start_share: float = 0.25
    full_model_share: float = 0.7  # of the time left, for each solve of the full model
    checks_per_iteration: int = 20
    settled_taus: float = 6
    most_transfer_lead_slots: int = 24  # how long before its window a job's transfers may begin, in a strict model

    least_patience: int = 20
    patience_per_job: int = 5
    warm_start_patience_per_job: int = 2
    late_seed_chance: float = 0.5
    last_seed_chance: float = 0.3
    most_freed_jobs: int = 3
    spare_nodes: int = 2  # in each pool, besides those that the freed jobs use
    neighbourhood_binaries: int = 300  # the most binary variables in one neighbourhood
    neighbourhood_s: float = 1.5  # the time limit of each solve of a neighbourhood
    # Replaces `neighbourhood_s` under a budget of iterations: how often HiGHS may ask whether to stop.
    neighbourhood_checks: int = 60
    neighbourhood_gap: float = 1e-4


FULL_MODEL = FullModelParams()
FIX_AND_OPTIMISE = FixAndOptimiseParams()
REPAIR = RepairParams()
LEVER_MODEL = LeverModelParams()
