"""The tuning parameters of the MILP searches.

The *full model* holds the whole campaign. *Fix-and-optimise* re-solves a *neighbourhood* of a few jobs at a time,
around one *seed* job. An *assignment* is one job's mode, nodes, first slot and clock in each slot. A *relaxed* model
rounds heat in the jobs' favour and gives bounds, and a *strict* one gives valid schedules.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class FullModelParams:
    """When the full model is worth solving, and how it is built and solved.

    Its size is counted in *cells*. A cell is one job on one set of nodes in one slot at one clock.

    A *group* is a set of interchangeable nodes, and an *allocation* takes a job's nodes from some groups. A
    *breakpoint* is an instant within a slot at which heat is checked.
    """

    most_cells: int = 12_000
    cells_per_iteration: int = 150  # under a budget of iterations
    groups_per_cell: int = 3  # so many groups of nodes in one allocation take about as much memory as a cell
    couplings_per_cell: int = 20  # and so do so many groups in the constraint of one temperature limit
    warm_start_share: float = 0.2  # of the time left, for each of the two searches that give it a good start
    checks_per_iteration: int = 5  # the times that HiGHS may ask whether to stop, under a budget of iterations
    least_patience_s: float = 2.0  # for which HiGHS may go on while its best solution is invalid
    strict_share: float = 0.1  # of the time left, to make an invalid solution valid by changing only its clocks
    settled_taus: float = 6  # time constants until a slot's first breakpoint; a sink is then within 0.25% of steady
    most_states: int = 2_000  # of the dynamic program that finds a job's windows
    most_states_for_all_starts: int = 60_000  # its states times the job's starts


@dataclass(frozen=True)
class FixAndOptimiseParams:
    """How fix-and-optimise chooses its neighbourhoods, and when it ends.

    A *patience* is a number of attempts in a row that bring no gain.
    """

    least_patience: int = 50
    patience_per_job: int = 5
    warm_start_patience_per_job: int = 2  # where the full model follows
    search_time_per_replay: float = 15  # between two replays it searches so many times as long as one takes
    neighbourhoods_per_replay: int = 50  # or, under a budget of iterations, so many neighbourhoods

    other_job_counts: tuple[int, ...] = (0, 2, 5, 5, 10, 16)  # one is drawn: how many jobs are freed with the seed job
    most_relatives: int = 3  # of those, the seed's parents and children
    most_new_jobs: int = 6  # that have no assignment yet, and are placed together
    late_seed_chance: float = 0.5  # that the seed is a late job, if there is one
    last_seed_chance: float = 0.3  # that it is otherwise the last to finish, if the objective is the makespan
    reach_slots: int = 150  # how far a job may move at once, beyond its own length

    restart_patience: int = 6  # in restarts, each of which removes many jobs and places them again
    iterations_per_restart: int = 50
    restart_gap: float = 0.005  # a schedule this close to the bound is not ruined


@dataclass(frozen=True)
class RepairParams:
    """How one neighbourhood of fix-and-optimise is solved: its candidate assignments, and its MILP.

    A *pace* is a multiplier on a job's work, which decides its clocks. *Lazy constraints* are the limits on power and
    heat, which are added in rounds, only where a solution breaks them.
    """

    most_slots: int = 20_000  # a larger neighbourhood is passed over, to bound the memory
    most_node_slots: int = 4_000_000
    forgetting_taus: float = 25  # time constants added on each side; a sink then holds 1e-11 of its earlier heat

    node_sets: int = 4  # new sets of nodes tried for each freed job
    most_levels: int = 8  # clocks tried on each set
    paces: int = 12  # in one sweep, roughly
    cheapest_starts: int = 2  # kept for each set of nodes
    random_starts: int = 3

    most_rounds: int = 6  # of lazy constraints
    most_rows_per_kind: int = 8  # of limit, added in each round
    most_tree_nodes: int = 20  # of branch and bound, in each round
    gap: float = 1e-3
    next_rank_weight: float = 1e-2  # the weight of lateness against late jobs, and of value against lateness


@dataclass(frozen=True)
class LeverModelParams:
    """How the MILP of a campaign with levers is solved, in full and by fix-and-optimise.

    Fields that `FullModelParams` or `FixAndOptimiseParams` also has mean the same here.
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
    neighbourhood_s: float = 1.5  # the time limit of each of its solves
    neighbourhood_checks: int = 60  # takes the place of that under a budget of iterations
    neighbourhood_gap: float = 1e-4


FULL_MODEL = FullModelParams()
FIX_AND_OPTIMISE = FixAndOptimiseParams()
REPAIR = RepairParams()
LEVER_MODEL = LeverModelParams()
