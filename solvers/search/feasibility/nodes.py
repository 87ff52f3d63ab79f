"""The kernel that gives real nodes to segments whose times are fixed.

Taken in order of start, segments on whole nodes always find enough free ones. But a hot segment needs cool nodes, and
segments that share nodes must fit together. So a segment may *overuse* a node, by taking GPUs that it lacks. The weight
of each overused slot rises, and the segments there choose again, until none is overused.
"""

from pathlib import Path
from typing import NamedTuple

from pulseplan.solvers.kernels.core import draws, heap, records
from pulseplan.solvers.kernels.core.draws import uniform
from pulseplan.solvers.kernels.core.heap import push, replace_first
from pulseplan.solvers.kernels.core.records import GPUS, Array, Record, record
from pulseplan.solvers.runtime.jit import foreign_entry_point, kernel

_TAKE, _RELEASE = 1, -1
_HEAT_COST = 1000.0  # for each kelvin by which a node is expected to be too warm; overusing a slot costs at least 1
# These only break ties, in this order: a segment keeps its nodes, fills used nodes, and leaves the cool ones to others.
_CHANGE_COST, _VACANCY_COST, _COOLNESS_COST = 0.1, 0.01, 0.001

# What a segment asks for.
REQUEST = record(
    load_w="f8",  # the most that it heats a die with
    start="i8",
    end="i8",
    first_node="i8",  # of its pool
    end_node="i8",
    width="i8",
    gpus="i8",  # on each node
    nodes_at="i8",  # where its entries start in `NodeSearch.chosen`
    is_placed="?",  # whether it holds its chosen nodes
    is_proven="?",  # whether its chosen nodes are known to stand its heat
    is_running="?",  # if so, it keeps its nodes
)


class NodeSearch(NamedTuple):
    """The state of the search."""

    requests: Array  # [segment] REQUEST
    order: Array  # segment numbers, by start
    nodes: Array  # as in `Problem`: coolest first
    air_c: Array  # [rack, slot]: the inlet to expect
    chosen: Array  # each segment's nodes, as in `Placements`
    free: Array  # [node, slot]: GPUs; negative where it is overused
    penalties: Array  # [node, slot]: what the weight of an overuse has gained
    is_own: Array  # [node]: working memory that marks the nodes of the segment being moved
    cheapest: Array  # HEAP_ENTRY: working memory for the best nodes so far, the worst of them on top
    stream: Array  # [1] the state of its random numbers


def _choose_nodes(search: NodeSearch, sweeps: int, halt: Array) -> bool:
    """Give every segment nodes, and return whether none is overused after at most `sweeps` passes over them."""
    for request in search.requests:
        if request.is_placed:
            _update_free(search, request, _TAKE)
    for _ in range(sweeps):
        has_moved = False
        for number in search.order:
            request = search.requests[number]
            if halt[0]:
                return False
            if not request.is_running and (not request.is_placed or _penalise_overuse(search, request)):
                _move(search, request)
                has_moved = True
        if not has_moved:
            return True
    return False


@kernel
def _penalise_overuse(search: NodeSearch, request: Record) -> bool:
    """Raise the weights where the segment's nodes are overused, and return whether any is."""
    is_overused = False
    for index in range(request.nodes_at, request.nodes_at + request.width):
        for slot in range(request.start, request.end):
            if search.free[search.chosen[index], slot] < 0:
                search.penalties[search.chosen[index], slot] += uniform(search.stream)
                is_overused = True
    return is_overused


@kernel
def _move(search: NodeSearch, request: Record) -> None:
    """Give the segment the nodes that cost least."""
    chosen = search.chosen[request.nodes_at : request.nodes_at + request.width]
    if request.is_placed:
        _update_free(search, request, _RELEASE)
    for node in chosen:
        search.is_own[node] = True
    size = 0
    for node in range(request.first_node, request.end_node):
        cost = _node_cost(search, request, node)
        if size < request.width:
            size = push(search.cheapest, size, -cost, node)
        elif -cost > search.cheapest[0].key:
            replace_first(search.cheapest, size, -cost, node)
    for index in range(size):
        request.is_proven &= search.is_own[search.cheapest[index].number]
    for index in range(size):
        search.is_own[chosen[index]] = False
        chosen[index] = search.cheapest[index].number
    request.is_placed = True
    _update_free(search, request, _TAKE)


@kernel
def _node_cost(search: NodeSearch, request: Record, node: int) -> float:
    """Return the weighted overuse that the segment would add on this node, with the cost of its being too warm."""
    spec = search.nodes[node]
    cost = 0.0
    air_c = search.air_c[spec.rack, request.start]
    for slot in range(request.start, request.end):
        air_c = max(air_c, search.air_c[spec.rack, slot])
        if search.free[node, slot] < request.gpus:
            cost += 1 + search.penalties[node, slot]
    if not (request.is_proven and search.is_own[node]):
        rise_k = (spec.r_k_per_w + spec.r_fast_k_per_w) * (request.load_w - spec.gpu_idle_w)
        cost += _HEAT_COST * max(air_c + rise_k - spec.idle_ceiling_c, 0.0)
    cost += _CHANGE_COST * (not search.is_own[node])
    cost += _VACANCY_COST * search.free[node, request.start] / spec.capacity[GPUS]
    return float(cost + _COOLNESS_COST * (request.end_node - node) / (request.end_node - request.first_node))


@kernel
def _update_free(search: NodeSearch, request: Record, sign: int) -> None:
    for index in range(request.nodes_at, request.nodes_at + request.width):
        for slot in range(request.start, request.end):
            search.free[search.chosen[index], slot] -= sign * request.gpus


choose_nodes = foreign_entry_point(
    _choose_nodes, map(Path, (__file__, draws.__file__, heap.__file__, records.__file__))
)
