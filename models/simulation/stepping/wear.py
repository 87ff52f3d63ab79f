"""Replay's measures of wear, counted as a run goes."""

import math

from pulseplan.models.control.layout import Array, Record
from pulseplan.models.levers.goals import BOLTZMANN_EV_PER_K, CYCLE_RESOLUTION_K, ZERO_C_K

_SAME_K, _STEEP_K = 0.05, 2.0
_GAUSS = 0.5 / math.sqrt(3)


def age(setting: Record, node: Record, first_c: float, steady_c: float, step_s: float) -> None:
    """Over a step from `first_c` to the node's present temperature. A steep one takes Gauss's rule."""
    if abs(node.die_c - first_c) < _STEEP_K:
        _age_at(setting, node, (first_c + node.die_c) / 2, step_s)
        return
    for place in (0.5 - _GAUSS, 0.5 + _GAUSS):
        _age_at(setting, node, steady_c + (first_c - steady_c) * math.exp(-place * step_s / node.tau_s), step_s / 2)


def _age_at(setting: Record, node: Record, die_c: float, step_s: float) -> None:
    if abs(die_c - node.ageing_c) > _SAME_K:
        coldness = 1 / (setting.reference_c + ZERO_C_K) - 1 / max(die_c + ZERO_C_K, 1.0)
        node.ageing_c, node.ageing = die_c, math.exp(min(setting.activation_ev / BOLTZMANN_EV_PER_K * coldness, 100.0))
    node.aged_s += node.ageing * step_s


def turn(setting: Record, node: Record, stack: Array, die_c: float) -> None:
    """One more point for the rainflow count (ASTM E1049). The stack holds the reversals that are still open."""
    point_c, depth = math.floor(die_c / CYCLE_RESOLUTION_K + 0.5) * CYCLE_RESOLUTION_K, node.depth
    if depth > 0 and point_c == node.turn_c:
        return
    if depth > 1 and (point_c > stack[depth - 1]) == (stack[depth - 1] > stack[depth - 2]):
        depth -= 1
    stack[depth], node.turn_c, depth = point_c, point_c, depth + 1
    while depth > 2 and (
        abs(point_c - stack[depth - 2]) >= abs(stack[depth - 2] - stack[depth - 3]) or depth == len(stack)
    ):
        node.cycles += (0.5 if depth == 3 else 1.0) * _damage(setting, stack[depth - 2] - stack[depth - 3])
        if depth == 3:
            stack[0], stack[1], depth = stack[1], point_c, 2
        else:
            stack[depth - 3], depth = point_c, depth - 2
    node.depth = depth


def close_cycles(setting: Record, node: Record, stack: Array) -> None:
    for index in range(1, node.depth):
        node.cycles += 0.5 * _damage(setting, stack[index] - stack[index - 1])


def _damage(setting: Record, range_k: float) -> float:
    return float((abs(range_k) / setting.cycle_k) ** setting.cycle_exponent)
