"""The nodes' part of the full model: GPU capacity, hosts that are on, and power."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from pulseplan.models.campaign import Campaign
from pulseplan.solvers.milp.algebra import Expression, ModelBuilder, Variable, total
from pulseplan.solvers.milp.whole.jobs import Choice, Step


class Visit(NamedTuple):
    """A step's use of one group of nodes: how many of them it takes, and what each draws."""

    step: Step
    nodes: int
    node_w: float  # above idle


Visits = dict[tuple[int, int], list[Visit]]  # by a group's first node and the slot


class Draw(NamedTuple):
    """One term of a group's power above idle, `watts * amount`. The amount is never negative."""

    node: int
    watts: float
    amount: Variable


def visits_of(choices: Iterable[Choice]) -> Visits:
    """Index the steps by the group of nodes and the slot that they use."""
    visits: Visits = defaultdict(list)
    for choice in choices:
        for (node, count), node_w in zip(choice.option.seats, choice.option.node_w.tolist(), strict=True):
            for step in choice.steps:
                visits[node, step.slot].append(Visit(step, count, node_w[step.level]))
    return dict(visits)


def _sharers(visits: Iterable[Visit]) -> dict[int, list[Step]]:
    """Return, by job, the steps of the jobs that can share a node."""
    steps = defaultdict(list)
    for step, _, _ in visits:
        if step.option.fit.shares:
            steps[step.option.jobs[0]].append(step)
    return steps


def _nodes_taken(campaign: Campaign, node: int, visit: Visit) -> float:
    """Return how many nodes a step takes: its share of the GPUs, or whole nodes if it can share with no other job."""
    option = visit.step.option
    if not option.fit.shares:
        return visit.nodes
    return float(campaign.jobs.gpus_per_node[option.jobs[0]] / campaign.cluster.nodes.gpus[node])


def gpu_capacity(algebra: ModelBuilder, campaign: Campaign, node: int, visits: list[Visit]) -> None:
    """Add the capacity constraint of one group in one slot, if it can bind. `node` is the group's first."""
    size = len(visits[0].step.option.fit.pool.groups[node])
    terms, most = [], defaultdict[tuple[int, ...], float](float)
    for visit in visits:
        jobs, needed = visit.step.option.jobs, _nodes_taken(campaign, node, visit)
        terms.append(needed * visit.step.taken)
        most[jobs] = max(most[jobs], needed * len(jobs))
    if sum(most.values()) > size:
        algebra.require("gpu_capacity", total(terms) <= size)


def load_floors(algebra: ModelBuilder, campaign: Campaign, visits: Visits, makespan_slots: Variable) -> None:
    """Add valid inequalities that tighten the LP: a group is busy for no longer than the makespan."""
    busy: dict[int, list[Expression]] = defaultdict(list)
    for (node, _), visiting in visits.items():
        size = len(visiting[0].step.option.fit.pool.groups[node])
        busy[node] += [_nodes_taken(campaign, node, visit) / size * visit.step.share for visit in visiting]
    for terms in busy.values():
        algebra.require("load_floor", makespan_slots >= total(terms))


def shared_host(
    algebra: ModelBuilder, campaign: Campaign, where: tuple[int, int], visits: list[Visit], cost: float
) -> Expression:
    """Return the cost of a host that stays on as long as the longest of the jobs that share it in a slot.

    `where` is the node and the slot, and `cost` is that of the host for the whole slot.
    """
    shares = {job: total(step.share for step in steps) for job, steps in _sharers(visits).items()}
    if len(shares) < 2 or not cost:
        return cost * total(shares.values())
    if cost > 0:
        host = algebra.real("host_on", where, 0, 1)
        for share in shares.values():
            algebra.require("host", host >= share)
        busy = total(int(campaign.jobs.gpus_per_node[job]) * share for job, share in shares.items())
        algebra.require("host", int(campaign.cluster.nodes.gpus[where[0]]) * host >= busy)
        return cost * host
    # Power earns money here, so just one job may claim the host.
    claims, earned = [], []
    for job, share in shares.items():
        claims.append(algebra.integer("claims_host", (*where, job)))
        earned.append(algebra.real("host_claimed", (*where, job), 0, 1))
        algebra.require("host", earned[-1] <= share)
        algebra.require("host", earned[-1] <= claims[-1])
    algebra.require("host", total(claims) <= 1)
    return cost * total(earned)


def draws(algebra: ModelBuilder, campaign: Campaign, when: tuple[int, int, int], visits: list[Visit]) -> list[Draw]:
    """Return a group's power at a breakpoint, split by sign. `when` is the node, the slot and the breakpoint."""
    nodes, (node, _, checkpoint) = campaign.cluster.nodes, when
    running = [visit for visit in visits if visit.step.checkpoint >= checkpoint]
    found = []
    for family, watts in (("drawn_kw", 1000.0), ("saved_kw", -1000.0)):
        if terms := [count * node_w / watts * step.taken for step, count, node_w in running if node_w * watts > 0]:
            found.append(Draw(node, watts, algebra.real(family, when)))
            algebra.require("node_power", found[-1].amount == total(terms))
    if present := [total(step.taken for step in steps) for steps in _sharers(running).values()]:
        host = algebra.real("host_running", when, 0, 1)
        for each in present:
            algebra.require("host_power", host >= each)
        algebra.require("host_power", host <= total(present))
        found.append(Draw(node, float(nodes.host_extra_w[node]), host))
    return found


def hottest_gpu_w(
    algebra: ModelBuilder, campaign: Campaign, when: tuple[int, int, int], visits: list[Visit]
) -> Expression:
    """Return an expression for at least the watts above idle of a node's hottest GPU. `when` is as for `draws`."""
    idle_w = float(campaign.cluster.nodes.gpu_idle_w[when[0]])
    running = [visit for visit in visits if visit.step.checkpoint >= when[2]]
    if not running:
        return 0

    def heat_kw(steps: Iterable[Step]) -> Expression:
        return total(max(float(step.option.fit.gpu_w[step.level]) - idle_w, 0) / 1000 * step.taken for step in steps)

    hottest_kw = algebra.real("hottest_gpu_kw", when)
    alone_kw = heat_kw(visit.step for visit in running if not visit.step.option.fit.shares)
    for steps in _sharers(running).values() or [[]]:
        algebra.require("hottest_gpu", hottest_kw >= alone_kw + heat_kw(steps))
    return 1000 * hottest_kw
