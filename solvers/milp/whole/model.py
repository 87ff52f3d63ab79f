"""The full time-indexed model of a campaign, and conversions between its variables and runs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.solvers.milp.algebra import Expression, ModelBuilder, Variable, total
from pulseplan.solvers.milp.view.pools import NodeCounts
from pulseplan.solvers.milp.view.rooms import SiteModel
from pulseplan.solvers.milp.view.runs import Run
from pulseplan.solvers.milp.whole import jobs, nodes
from pulseplan.solvers.milp.whole.breakpoints import Breakpoints
from pulseplan.solvers.milp.whole.limits import SiteLimits
from pulseplan.solvers.milp.whole.options import Option


class FullModel:
    """The full MILP, in a relaxed or a strict form.

    In the relaxed form every valid schedule has an equal or better solution, so its bound holds for the campaign. In
    the `strict` form every solution is a valid schedule. `value` is the objective.
    """

    def __init__(
        self,
        campaign: Campaign,
        rooms: list[SiteModel],
        options: dict[tuple[int, ...], list[Option]],
        checkpoints: Breakpoints,
        *,
        strict: bool = False,
    ) -> None:
        self._campaign, self.algebra = campaign, ModelBuilder()
        self._alike = list(options)
        self.choices: list[jobs.Choice] = []
        self._of_job: dict[int, list[jobs.Choice]] = {}
        for alike, each in options.items():
            own = [jobs.declare(self.algebra, len(self.choices) + at, one, checkpoints) for at, one in enumerate(each)]
            self.choices += own
            self._of_job |= dict.fromkeys(alike, own)
            jobs.one_window_each(self.algebra, len(alike), own)
        self._add_job_rules()
        visits = nodes.visits_of(self.choices)
        for (node, _), visiting in visits.items():
            nodes.gpu_capacity(self.algebra, campaign, node, visiting)
        for site, room in enumerate(rooms):
            shares = [checkpoints.of(site, slot) for slot in range(campaign.slots)]
            limits = SiteLimits(self.algebra, campaign, room, visits, shares, strict=strict)
            limits.power_cap()
            limits.inlet_limit()
            for node in np.flatnonzero(room.die_binds).tolist():
                limits.die_limit(node)
        self.value = self._makespan_s(visits) if campaign.objective == "makespan" else self._cost(rooms, visits)
        self.algebra.minimise(self.value)

    def _add_job_rules(self) -> None:
        for number, choice in enumerate(self.choices):
            jobs.one_clock_in_each_slot(self.algebra, choice)
            jobs.long_pulses(self.algebra, number, choice, self._campaign.pulse_slots)
            jobs.work_is_done(self.algebra, choice, self._campaign.slot_s)
            jobs.cost_floors(self.algebra, choice)
        for child, parents in enumerate(self._campaign.jobs.after):
            for parent in dict.fromkeys(parents):
                jobs.precedence(self.algebra, (parent, child), self._of_job[parent], self._of_job[child])

    def _cost(self, rooms: list[SiteModel], visits: nodes.Visits) -> Expression:
        figures = self._campaign.cluster.nodes
        terms = [choice.cost() for choice in self.choices]
        for (node, slot), visiting in visits.items():
            cost = rooms[figures.site[node]].value_per_w[slot] * figures.host_extra_w[node]
            terms.append(nodes.shared_host(self.algebra, self._campaign, (node, slot), visiting, float(cost)))
        return total(terms)

    def _makespan_s(self, visits: nodes.Visits) -> Expression:
        makespan = self.algebra.real("makespan_slots", (0,))
        for alike in self._alike:
            jobs.finish_by(self.algebra, alike, self._of_job[alike[0]], makespan)
        for choice in self.choices:
            jobs.finish_floors(self.algebra, choice)
        nodes.load_floors(self.algebra, self._campaign, visits, makespan)
        return self._campaign.slot_s * makespan

    def add_lateness(self) -> tuple[Expression, Expression]:
        """Add the lateness variables, and return the number of late jobs and their total lateness in slots."""
        each = [jobs.lateness(self.algebra, self._campaign, alike, self._of_job[alike[0]]) for alike in self._alike]
        return total(late for late, _ in each), total(slots for _, slots in each)

    def ruled_out_by(self, runs: Iterable[Run], *, clocks: bool = True) -> list[Variable]:
        """Return the variables to fix at zero so that these runs keep their nodes, windows and, if `clocks`, clocks."""
        kept: dict[jobs.Choice, list[Run]] = defaultdict(list)
        held: dict[jobs.Choice, None] = {}
        for run in runs:
            held |= dict.fromkeys(self._of_job[run.job])
            seats = _seats_of(run)
            for choice in self._of_job[run.job]:
                if choice.option.seats == seats:
                    kept[choice].append(run)
        zero = []
        for choice in held:
            windows = {(run.first, run.end - 1) for run in kept[choice]}
            zero += [variable for slots, variable in choice.windows.items() if slots not in windows]
            if clocks:
                steps = {each for run in kept[choice] for each in enumerate(run.levels.tolist(), run.first)}
                zero += [step.taken for step in choice.steps if (step.slot, step.level) not in steps]
        return zero

    def runs(self, value_of: Callable[[Variable], float]) -> list[Run]:
        """Decode a solution into runs. Nodes are assigned in order of start, so each run finds enough in its groups."""
        taken = [
            (first, last, choice)
            for choice in self.choices
            for (first, last), window in choice.windows.items()
            for _ in range(round(value_of(window)))
        ]
        unnamed = {choice.option.jobs: list(choice.option.jobs) for choice in self.choices}
        free_from: dict[int, int] = defaultdict(int)
        runs = []
        for first, last, choice in sorted(taken, key=lambda each: each[0]):
            option, chosen = choice.option, []
            for node, count in option.seats:
                chosen += sorted(option.fit.pool.groups[node], key=lambda each: free_from[each] > first)[:count]
            free_from |= dict.fromkeys(chosen, last + 1)
            level = {step.slot: step.level for step in sorted(choice.steps, key=lambda step: value_of(step.taken))}
            levels = np.array([level[slot] for slot in range(first, last + 1)])
            job = unnamed[option.jobs].pop(0)
            runs.append(Run.until_done(job, option.fit, tuple(chosen), first, levels, self._campaign.slot_s))
        return runs


def _seats_of(run: Run) -> NodeCounts:
    group_of = {node: first for first, group in run.fit.pool.groups.items() for node in group}
    return tuple(sorted(Counter(group_of[node] for node in run.nodes).items()))
