"""The full time-indexed model of a campaign, and conversions between its variables and assignments.

An *allocation* is one way to place a job: a mode, and a number of nodes from each *group* of interchangeable ones. A
*choice* is an allocation with its variables. An *assignment* is one job's mode, nodes, first slot and clock in each
slot. Power and heat are checked at a few *breakpoints* in each slot.

A choice has a variable for each of its `windows`, and one for each *step*, which is one slot at one clock. `visits`
lists the steps that use each group in each slot. The keys of `allocations` are sets of interchangeable jobs, which
share their variables.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from pulseplan.models.campaign import Campaign
from pulseplan.solvers.milp.builder import Expression, ModelBuilder, Variable, total
from pulseplan.solvers.milp.full_model import jobs, nodes
from pulseplan.solvers.milp.full_model.allocations import Allocation
from pulseplan.solvers.milp.full_model.breakpoints import Breakpoints
from pulseplan.solvers.milp.full_model.limits import SiteLimits
from pulseplan.solvers.milp.inputs.assignments import Assignment
from pulseplan.solvers.milp.inputs.modes import NodeCounts
from pulseplan.solvers.milp.inputs.sites import SiteModel


class FullModel:
    """The full MILP, in a relaxed or a strict form.

    In the relaxed form every valid schedule has an equal or better solution, so its bound holds for the campaign. In
    the `strict` form every solution is a valid schedule. `value` is the objective.
    """

    def __init__(
        self,
        campaign: Campaign,
        site_models: list[SiteModel],
        allocations: dict[tuple[int, ...], list[Allocation]],
        breakpoints: Breakpoints,
        *,
        strict: bool = False,
    ) -> None:
        self._campaign = campaign
        self.builder = ModelBuilder()
        self._job_sets = list(allocations)
        self.choices: list[jobs.Choice] = []
        self._of_job: dict[int, list[jobs.Choice]] = {}
        for job_set, each in allocations.items():
            own = [jobs.declare(self.builder, len(self.choices) + at, one, breakpoints) for at, one in enumerate(each)]
            self.choices += own
            self._of_job |= dict.fromkeys(job_set, own)
            jobs.one_window_each(self.builder, len(job_set), own)
        self._add_job_rules()
        visits = nodes.visits_of(self.choices)
        # A group goes by its first node, so `node` here and below stands for its whole group.
        for (node, _), visiting in visits.items():
            nodes.gpu_capacity(self.builder, campaign, node, visiting)
        for site, site_model in enumerate(site_models):
            # Each breakpoint is given as a share of its slot.
            shares = [breakpoints.of(site, slot) for slot in range(campaign.slots)]
            site_limits = SiteLimits(self.builder, campaign, site_model, visits, shares, strict=strict)
            site_limits.power_cap()
            site_limits.inlet_limit()
            # `die_binds` marks the site's nodes that some schedule could overheat.
            for node in np.flatnonzero(site_model.die_binds).tolist():
                site_limits.die_limit(node)
        self.value = self._makespan_s(visits) if campaign.objective == "makespan" else self._cost(site_models, visits)
        self.builder.minimise(self.value)

    def _add_job_rules(self) -> None:
        for number, choice in enumerate(self.choices):
            jobs.one_clock_in_each_slot(self.builder, choice)
            jobs.long_pulses(self.builder, number, choice, self._campaign.pulse_slots)
            jobs.work_is_done(self.builder, choice, self._campaign.slot_s)
            jobs.cost_floors(self.builder, choice)
        for child, parents in enumerate(self._campaign.jobs.after):
            for parent in dict.fromkeys(parents):
                jobs.precedence(self.builder, (parent, child), self._of_job[parent], self._of_job[child])

    def _cost(self, site_models: list[SiteModel], visits: nodes.Visits) -> Expression:
        """Return the objective for energy, cost or carbon: the steps' costs, plus those of hosts that jobs share."""
        node_table = self._campaign.cluster.nodes
        terms = [choice.cost() for choice in self.choices]
        for (node, slot), visiting in visits.items():
            cost = site_models[node_table.site[node]].value_per_w[slot] * node_table.host_extra_w[node]
            terms.append(nodes.shared_host(self.builder, self._campaign, (node, slot), visiting, float(cost)))
        return total(terms)

    def _makespan_s(self, visits: nodes.Visits) -> Expression:
        """Add the makespan, with inequalities that tighten its LP bound, and return it in seconds."""
        makespan = self.builder.real("makespan_slots", (0,))
        for job_set in self._job_sets:
            jobs.finish_by(self.builder, job_set, self._of_job[job_set[0]], makespan)
        for choice in self.choices:
            jobs.finish_floors(self.builder, choice)
        nodes.load_floors(self.builder, self._campaign, visits, makespan)
        return self._campaign.slot_s * makespan

    def add_lateness(self) -> tuple[Expression, Expression]:
        """Add the lateness variables, and return the weight of the late jobs and their weighted lateness in slots."""
        late_weights, weighted_slots = [], []
        for job_set in self._job_sets:
            late, slots = jobs.lateness(self.builder, self._campaign, job_set, self._of_job[job_set[0]])
            weight = self._campaign.jobs.weight.item(job_set[0])
            late_weights.append(weight * late)
            weighted_slots.append(weight * slots)
        return total(late_weights), total(weighted_slots)

    def ruled_out_by(self, assignments: Iterable[Assignment], *, clocks: bool = True) -> list[Variable]:
        """Return the variables to fix at zero so that these jobs keep their nodes, windows and, if `clocks`, clocks."""
        assignments_in: dict[jobs.Choice, list[Assignment]] = defaultdict(list)
        all_choices: dict[jobs.Choice, None] = {}
        for assignment in assignments:
            all_choices |= dict.fromkeys(self._of_job[assignment.job])
            counts = _node_counts_of(assignment)
            for choice in self._of_job[assignment.job]:
                if choice.allocation.node_counts == counts:
                    assignments_in[choice].append(assignment)
        zero = []
        for choice in all_choices:
            windows = {(assignment.first, assignment.end - 1) for assignment in assignments_in[choice]}
            zero += [variable for slots, variable in choice.windows.items() if slots not in windows]
            if clocks:
                steps = {
                    each
                    for assignment in assignments_in[choice]
                    for each in enumerate(assignment.levels.tolist(), assignment.first)
                }
                zero += [step.taken for step in choice.steps if (step.slot, step.level) not in steps]
        return zero

    def assignments(self, value_of: Callable[[Variable], float]) -> list[Assignment]:
        """Decode a solution. Nodes are assigned in order of start, so each job finds enough in its groups."""
        taken = [
            (first, last, choice)
            for choice in self.choices
            for (first, last), window in choice.windows.items()
            for _ in range(round(value_of(window)))
        ]
        unassigned_jobs = {choice.allocation.jobs: list(choice.allocation.jobs) for choice in self.choices}
        # This has, for each node, the slot after the last job that was given it.
        free_from: dict[int, int] = defaultdict(int)
        assignments = []
        for first, last, choice in sorted(taken, key=lambda each: each[0]):
            allocation, chosen = choice.allocation, []
            for node, count in allocation.node_counts:
                # Free nodes sort first.
                chosen += sorted(allocation.mode.pool.groups[node], key=lambda each: free_from[each] > first)[:count]
            free_from |= dict.fromkeys(chosen, last + 1)
            # In each slot the step with the highest value comes last, and so sets the level.
            level = {step.slot: step.level for step in sorted(choice.steps, key=lambda step: value_of(step.taken))}
            levels = np.array([level[slot] for slot in range(first, last + 1)])
            job = unassigned_jobs[allocation.jobs].pop(0)
            assignments.append(
                Assignment.until_done(job, allocation.mode, tuple(chosen), first, levels, self._campaign.slot_s)
            )
        return assignments


def _node_counts_of(assignment: Assignment) -> NodeCounts:
    group_of = {node: first for first, group in assignment.mode.pool.groups.items() for node in group}
    return tuple(sorted(Counter(group_of[node] for node in assignment.nodes).items()))
