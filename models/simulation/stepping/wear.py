"""Hardware wear in the simulator: Arrhenius ageing and rainflow-counted thermal cycles, added up step by step.

These are replay's measures, in a form that keeps no history. `node` is one node's state in a simulated run, and
`setting` has the constants of the wear model.
"""

import math

from pulseplan.models.control.layout import Array, Record
from pulseplan.models.levers.wear import BOLTZMANN_EV_PER_K, CYCLE_RESOLUTION_K, ZERO_C_K

_SAME_K = 0.05  # within this the last ageing factor is used again, which saves an exponential
_STEEP_K = 2.0  # a step that changes the temperature by this much is integrated by quadrature
_GAUSS = 0.5 / math.sqrt(3)  # the distance of the two Gauss points from the middle of a step, as a share of it
_MOST_EXPONENT = 100.0  # keeps the ageing factor finite


def add_ageing(setting: Record, node: Record, first_c: float, steady_c: float, step_s: float) -> None:
    """Add a step's Arrhenius ageing, as the die went from `first_c` to its present temperature towards `steady_c`.

    A small change takes the mean temperature, and a steep one two-point Gauss quadrature.
    """
    if abs(node.die_c - first_c) < _STEEP_K:
        _age_at(setting, node, (first_c + node.die_c) / 2, step_s)
        return
    for place in (0.5 - _GAUSS, 0.5 + _GAUSS):
        _age_at(setting, node, steady_c + (first_c - steady_c) * math.exp(-place * step_s / node.tau_s), step_s / 2)


def _age_at(setting: Record, node: Record, die_c: float, step_s: float) -> None:
    """Add the ageing of `step_s` at one temperature."""
    if abs(die_c - node.ageing_c) > _SAME_K:
        coldness = 1 / (setting.reference_c + ZERO_C_K) - 1 / max(die_c + ZERO_C_K, 1.0)
        node.ageing_c = die_c
        node.ageing = math.exp(min(setting.activation_ev / BOLTZMANN_EV_PER_K * coldness, _MOST_EXPONENT))
    node.aged_s += node.ageing * step_s


def add_to_rainflow(setting: Record, node: Record, stack: Array, die_c: float) -> None:
    """Add a temperature to a node's rainflow count (ASTM E1049). The stack holds the reversals that are still open."""
    rounded_c = math.floor(die_c / CYCLE_RESOLUTION_K + 0.5) * CYCLE_RESOLUTION_K
    depth = node.depth
    if depth > 0 and rounded_c == node.rainflow_c:
        return
    if depth > 1 and (rounded_c > stack[depth - 1]) == (stack[depth - 1] > stack[depth - 2]):
        depth -= 1  # the temperature goes on in the same direction, so the last one was no reversal
    stack[depth] = rounded_c
    node.rainflow_c = rounded_c
    depth += 1
    # The range before the newest is closed once the newest is at least as large, or when the stack is full.
    while depth > 2 and (
        abs(rounded_c - stack[depth - 2]) >= abs(stack[depth - 2] - stack[depth - 3]) or depth == len(stack)
    ):
        damage = _damage(setting, stack[depth - 2] - stack[depth - 3])
        if depth == 3:  # a range from the starting point is half a cycle, and only that point is dropped
            node.cycles += 0.5 * damage
            stack[0], stack[1] = stack[1], rounded_c
            depth = 2
        else:
            node.cycles += damage
            stack[depth - 3] = rounded_c
            depth -= 2
    node.depth = depth


def close_cycles(setting: Record, node: Record, stack: Array) -> None:
    """Count the reversals that are still open at the end of a run as half cycles."""
    for index in range(1, node.depth):
        node.cycles += 0.5 * _damage(setting, stack[index] - stack[index - 1])


def _damage(setting: Record, range_k: float) -> float:
    """The number of reference cycles that one cycle of this range is worth (Coffin-Manson)."""
    return float((abs(range_k) / setting.cycle_k) ** setting.cycle_exponent)
