"""The feasibility search's model of a campaign, and the conversions between its choices and schedules.

The model counts each pool's GPUs and each site's power. Heat only limits the operating points, by an estimate. A
segment has an *option* for each mode and speed, and one more that runs it just as the *given* schedule does, from which
the search starts. A *choice* is an option and a start. Times are in slots.

Cores, bandwidth, storage and links are left out. So a schedule made from choices must be checked, as `Island` does.
"""

import numpy as np

from pulseplan.models import physics
from pulseplan.models.arrays import Floats, Ints
from pulseplan.solvers.bounds.ceilings import ceilings_for_search
from pulseplan.solvers.kernels.core.records import (
    FULLEST_C,
    GPUS,
    HEAP_ENTRY,
    INLET_C,
    NONE,
    Array,
    Placements,
    Problem,
)
from pulseplan.solvers.problem.instance import Instance
from pulseplan.solvers.problem.memory import copy_placements
from pulseplan.solvers.search.feasibility.nodes import REQUEST, NodeSearch
from pulseplan.solvers.search.feasibility.timing import CHOICE, GOAL, OPTION, TimingModel, TimingState
from pulseplan.solvers.search.island import Island

_CAUTION = 0.15  # the air to expect lies this share of the way from the given schedule's to that at full power
_FIRST_PRICE = 4.0  # of a late segment of mean weight, as a multiple of the GPU-slots of a mean segment


def top_load_w(problem: Problem, placed: Placements) -> Floats:
    """Return the most watts that a GPU of each segment draws."""
    segments, assignments = problem.segments, placed.assignments
    ends = np.repeat(segments["pulses_at"] + assignments["end"] - assignments["start"], segments["most_slots"])
    load_w = problem.points["load_w"][placed.points] * (np.arange(len(ends)) < ends)  # later entries are not in use
    return np.asarray(np.maximum.reduceat(load_w, segments["pulses_at"]))


class FeasibilityModel:
    """The options of every segment, and the capacities that the given schedule leaves.

    With `spares_value` it keeps the slow options that only save energy, with which a search is several times slower.

    Attributes:
        timing: What the search for times reads.
    """

    def __init__(self, instance: Instance, given: Placements, spares_value: bool) -> None:
        self._instance = instance
        problem = instance.problem
        segments, modes = problem.segments, problem.modes
        island = Island(instance, given)
        self._given = island.placed
        self._spare_w = island.profile.spare[: len(problem.tariff)]  # the first rows are the sites' power
        inlet_c, fullest_c = (island.profile.air[:-1, row].T for row in (INLET_C, FULLEST_C))
        self._air_c = np.ascontiguousarray(inlet_c + _CAUTION * (fullest_c - inlet_c))
        node_gpus = problem.nodes["capacity"][problem.pools["first_node"][modes["pool"]], GPUS]
        # By mode: the GPUs that it takes of each of its nodes, and their share of the node's.
        self._gpus = np.where(modes["shares"], problem.needs[modes["need"], GPUS], node_gpus)
        self._node_share = self._gpus / node_gpus
        all_modes = np.arange(len(modes))
        top_w = self._added_w(all_modes, modes["end_point"] - 1)
        self._mean_gpu_w = max(top_w.sum() / max((self._gpus * modes["width"]).sum(), 1), 1.0)

        # The segment of each entry of `Placements.points`.
        self._owners = np.repeat(np.arange(len(segments)), segments["most_slots"])
        given_w = self._added_w(self._given.assignments["mode"][self._owners], self._given.points)
        options, owners = self._steady_options(spares_value)
        self.timing = TimingModel(
            segments=segments,
            relatives=problem.relatives,
            options=np.concatenate([self._given_options(), options]).view(OPTION),
            first_option=len(segments) + np.searchsorted(owners, np.arange(len(segments) + 1)),
            given_power=given_w / self._mean_gpu_w,
            lookahead_slots=problem.lookahead_slots,
            epsilon=problem.epsilon,
        )

    @property
    def can_place_all(self) -> bool:
        """Whether every segment that the given schedule lacks has an option."""
        return bool(np.diff(self.timing.first_option)[self._given.assignments["mode"] == NONE].all())

    def timing_state(self, rng: np.random.Generator) -> TimingState:
        """Return a search for times that starts from the given schedule. Its goal has no figures to beat yet."""
        problem, given, options = self._instance.problem, self._given.assignments, self.timing.options
        count, is_placed = len(given), given["mode"] != NONE
        choices = np.zeros(count, CHOICE)
        choices["option"], choices["start"] = np.where(is_placed, np.arange(count), NONE), given["start"]
        own = options[:count][is_placed]
        changes = np.zeros((len(problem.pools), problem.slots + 1))
        np.add.at(changes, (own["pool"], given["start"][is_placed]), own["gpus"])
        np.add.at(changes, (own["pool"], given["end"][is_placed]), -own["gpus"])
        free_gpus = np.add.reduceat(self._node_gpus(), problem.pools["first_node"], dtype=float)
        free = np.vstack([free_gpus - changes.cumsum(axis=1)[:, :-1], self._spare_w.clip(0) / self._mean_gpu_w])
        goal = np.zeros(1, GOAL)
        goal["price"] = _FIRST_PRICE * (options["gpus"] * options["length"]).mean() / problem.segments["weight"].mean()
        return TimingState(
            choices=choices,
            best=choices.copy(),
            goal=goal,
            free=free,
            weights=np.ones(free.shape),
            wait_weights=np.ones(count),
            order=np.arange(count),
            cost_before=np.zeros(problem.slots + 1),
            stream=rng.integers(2**64, size=1, dtype=np.uint64),
        )

    def placements_of(self, choices: Array) -> Placements:
        """Return the choices as a schedule, in which every segment still has its nodes from the given one."""
        placed = copy_placements(self._given)
        options = self.timing.options[choices["option"]]
        is_changed = options["point"] != NONE
        starts, changed = choices["start"][is_changed], options[is_changed]
        ends = starts + changed["length"]
        columns = {"mode": changed["mode"], "start": starts, "end": ends, "sent": starts}
        for name, column in (columns | {"finish": np.minimum(starts + changed["run"], ends)}).items():
            placed.assignments[name][is_changed] = column
        placed.points[:] = np.where(is_changed[self._owners], options["point"][self._owners], placed.points)
        return placed

    def node_search(self, placed: Placements, choices: Array, keeps: bool, rng: np.random.Generator) -> NodeSearch:
        """Return a search that writes the nodes into `placed`, the schedule of these choices.

        With `keeps`, the segments that run as in the given schedule begin on their nodes. Running ones always do.
        """
        problem, assignments = self._instance.problem, placed.assignments
        segments, modes = problem.segments, problem.modes[assignments["mode"]]
        requests = np.zeros(len(segments), REQUEST)
        for source, names in (
            (assignments, ("start", "end")),
            (problem.pools[modes["pool"]], ("first_node", "end_node")),
            (segments, ("nodes_at", "is_running")),
            (modes, ("width",)),
        ):
            for name in names:
                requests[name] = source[name]
        requests["gpus"] = self._gpus[assignments["mode"]]
        requests["load_w"] = top_load_w(problem, placed) - modes["off_die_w"]
        requests["is_proven"] = choices["option"] < len(segments)
        requests["is_placed"] = requests["is_proven"] if keeps else segments["is_running"]
        free = self._node_gpus()
        return NodeSearch(
            requests=requests,
            order=np.lexsort((-requests["load_w"], requests["start"])),  # of those that start together, hottest first
            nodes=problem.nodes,
            air_c=self._air_c,
            chosen=placed.nodes,
            free=free,
            penalties=np.zeros(free.shape, np.float32),
            is_own=np.zeros(len(free), np.bool_),
            cheapest=np.zeros(len(free), HEAP_ENTRY),
            stream=rng.integers(2**64, size=1, dtype=np.uint64),
        )

    def _node_gpus(self) -> Array:
        """Return the GPUs that jobs may take, by [node, slot]."""
        instance = self._instance
        gpus = np.repeat(instance.problem.nodes["capacity"][:, GPUS, None], instance.problem.slots, axis=1)
        for node, taken in instance.taken_gpus.items():
            gpus[node] -= taken.astype(gpus.dtype)
        for node, first, end in instance.down_spans:
            gpus[node, first:end] = 0
        return gpus

    def _added_w(self, modes: Ints, points: Ints) -> Floats:
        """Return the watts that each mode adds at its operating point, with its share of the hosts."""
        problem = self._instance.problem
        pools, width, gpus = (problem.modes[name][modes] for name in ("pool", "width", "gpus"))
        gpus_w = gpus * (problem.points["load_w"][points] - problem.pools["gpu_idle_w"][pools])
        return np.asarray(width * (gpus_w + self._node_share[modes] * problem.pools["host_extra_w"][pools]))

    def _heat(self, options: Array, load_w: Floats) -> Floats:
        """Return each option's GPU-slots, times the share of its pool that cannot stand its load in the warmest air."""
        nodes = self._instance.problem.nodes
        headroom_k = nodes["idle_ceiling_c"] - self._air_c.max(axis=1)[nodes["rack"]]
        allowed_w = nodes["gpu_idle_w"] + physics.sustainable_w(physics.die_k_per_w(nodes), headroom_k)
        die_w = load_w - self._instance.problem.modes["off_die_w"][options["mode"]]
        warm_share = np.zeros(len(options))
        for index, pool in enumerate(self._instance.problem.pools):
            own_w, is_here = np.sort(allowed_w[pool.first_node : pool.end_node]), options["pool"] == index
            warm_share[is_here] = np.searchsorted(own_w, die_w[is_here]) / len(own_w)
        return np.asarray(warm_share * options["gpus"] * options["length"])

    def _new_options(self, modes: Ints) -> Array:
        """Return an option for each of these modes, with what it takes of its pool."""
        problem = self._instance.problem
        options = np.zeros(len(modes), OPTION)
        options["mode"], options["pool"] = modes, problem.modes["pool"][modes]
        options["gpus"] = self._gpus[modes] * problem.modes["width"][modes]
        sites = problem.pools["site"][options["pool"]]
        is_capped = np.isfinite(self._spare_w.min(axis=1))
        options["power_row"] = np.where(is_capped[sites], len(problem.pools) + sites, NONE)
        return options

    def _given_options(self) -> Array:
        """Return each segment's place in the given schedule as an option. It means nothing for a missing segment."""
        given = self._given.assignments
        options = self._new_options(given["mode"])
        options["point"] = NONE
        options["run"], options["length"] = given["finish"] - given["start"], given["end"] - given["start"]
        options["heat"] = self._heat(options, top_load_w(self._instance.problem, self._given))
        return options

    def _steady_options(self, spares_value: bool) -> tuple[Array, Ints]:
        """Return the options that hold one operating point throughout, in order of segment, and the segment of each."""
        problem = self._instance.problem
        counts = problem.modes["end_point"] - problem.modes["first_point"]
        options = self._new_options(np.repeat(np.arange(len(counts)), counts))
        options["point"] = np.arange(len(options)) + np.repeat(problem.modes["end_point"] - counts.cumsum(), counts)
        owners = np.searchsorted(problem.segments["end_mode"], options["mode"], side="right")
        modes, segments = problem.modes[options["mode"]], problem.segments[owners]
        run = modes["work"] / problem.points["speed"][options["point"]]
        options["length"] = np.ceil(run - problem.epsilon).clip(1, problem.slots + 1)
        options["run"] = np.where(modes["stops_on_grid"], options["length"], run)
        options["last_start"] = np.minimum(modes["last_start"], problem.slots - options["length"])
        options["power"] = self._added_w(options["mode"], options["point"]) / self._mean_gpu_w
        options["heat"] = self._heat(options, problem.points["load_w"][options["point"]])
        fits = (options["last_start"] >= segments["earliest"]) & (options["run"] <= modes["longest"])
        is_allowed = fits & self._is_cool_enough(options, segments) & ~segments["is_running"]
        # A hotter point is of use only if it saves a slot, or lets the segment start later and yet be on time.
        last_timely_start = np.floor(
            segments["deadline"].clip(max=2 * problem.slots) - options["run"] + problem.epsilon
        )
        effects = np.column_stack([options["mode"], options["length"], last_timely_start])
        repeats = np.append(False, is_allowed[:-1] & (effects[1:] == effects[:-1]).all(axis=1))
        options, owners = options[is_allowed & ~repeats], owners[is_allowed & ~repeats]
        # Without a cap, a slow option has nothing but its lower value over the next faster one that any node can stand.
        is_needless = (options["power_row"] == NONE) & (not spares_value)
        is_needless &= (np.diff(options["mode"], append=NONE) == 0) & (np.roll(options["heat"], -1) == 0)
        return options[~is_needless], owners[~is_needless]

    def _is_cool_enough(self, options: Array, segments: Array) -> Array:
        """Return whether heat is likely to allow each option while its segment is due. A mode's coolest always is."""
        problem, ceilings = self._instance.problem, ceilings_for_search(self._instance)
        derating_before = np.pad(ceilings.derating_w.cumsum(axis=1), ((0, 0), (1, 0)))
        first = segments["earliest"].clip(max=problem.slots - 1)
        end = np.maximum(np.ceil(segments["due"]).astype(np.int64), first + 1)
        derating_w = (derating_before[options["pool"], end] - derating_before[options["pool"], first]) / (end - first)
        is_cool = problem.points["gpu_w"][options["point"]] <= ceilings.gpu_w[options["mode"]] - derating_w + 1e-6
        return np.asarray(is_cool | (options["point"] == problem.modes["first_point"][options["mode"]]))
