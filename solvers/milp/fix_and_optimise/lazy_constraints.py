"""Lazy constraints for the power cap and the temperature limits, in the MILP of one step of fix-and-optimise.

There could be one for each node and slot, so only those that a solution violates are generated. An *assignment* is one
job's mode, nodes, first slot and clock in each slot. A `Load` is what a set of them uses in one site, by [slot, node].

A load's rows count from `slots.start`, and `spare` holds its headroom under each limit, negative where that is broken.
"""

from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Floats
from pulseplan.solvers.milp.fix_and_optimise.load import Load
from pulseplan.solvers.milp.inputs.assignments import Assignment
from pulseplan.solvers.milp.params import REPAIR

_NOISE = 1e-9  # K or W


class _LinearLimit(NamedTuple):
    """One limit in one slot, as a linear function of the power that assignments add to the fixed jobs' load.

    The limited quantity is the added watts of each rack and slot times both their weights. For a die, the watts added
    to its node's hottest GPU count too.
    """

    spare: float  # the headroom that the fixed jobs leave, in kW or K
    rack_weights: Floats  # [rack]
    slot_weights: Floats  # [slot]: how much each slot's rack power counts
    node: int  # -1 unless the limit is a die's
    own_k_per_w: Floats  # [slot], of the node's hottest GPU


def violated_constraints(
    chosen_load: Load, fixed_load: Load, assignments: list[Assignment], from_slot: int
) -> list[tuple[Floats, float]]:
    """Return constraints that cut off the worst violations in one site, from `from_slot` on.

    `fixed_load` is the load of the fixed jobs, and `chosen_load` is that load plus the solution's assignments. Each
    constraint is a pair: what each of the candidate `assignments` adds to the limited quantity, and the headroom that
    the fixed jobs leave, in kW or K.
    """
    limits = _most_violated(chosen_load, fixed_load, from_slot - fixed_load.slots.start)
    if not limits:
        return []
    spare, rack_weights, slot_weights, node, own_k_per_w = map(np.array, zip(*limits, strict=True))
    effects = np.zeros((len(limits), len(assignments)))
    for index, assignment in enumerate(assignments):
        if assignment.mode.pool.site == fixed_load.site:
            rows, columns = fixed_load.place_of(assignment)
            node_w, hottest_w = fixed_load.added_w(
                assignment.job, rows, columns, assignment.mode.gpu_w[assignment.levels, None]
            )
            # `node_w` and `hottest_w` are [slot, node] over the assignment's own slots and nodes. Summing over the
            # slots leaves [limit, node]: the effect through each node's rack, and that on the limit's own die.
            through_air = (slot_weights[:, rows] @ node_w) * rack_weights[:, fixed_load.rack[columns]]
            direct = (own_k_per_w[:, rows] @ hottest_w) * (node[:, None] == columns)
            effects[:, index] = (through_air + direct).sum(axis=1)
    return list(zip(effects, np.maximum(spare, 0).tolist(), strict=True))


def _most_violated(chosen_load: Load, fixed_load: Load, from_row: int) -> list[_LinearLimit]:
    """Return the most violated limits. Where the fixed jobs alone seem to break one, any increase is a violation."""
    limits = []
    # The cap has one column, the inlets one for each rack, and the dies one for each node. A die is checked at both the
    # start and the end of each slot.
    for kind in ("cap_w", "inlet_k", "die_at_start_k", "die_at_end_k"):
        before = getattr(fixed_load.spare, kind)
        excess = (np.minimum(before, 0) - getattr(chosen_load.spare, kind))[from_row:]
        rows, columns = np.nonzero(excess > _NOISE)
        worst_first = np.argsort(-excess[rows, columns], kind="stable")
        # Neighbouring slots would give much the same row, so the picks are spread out.
        for at in worst_first[:: len(rows) // REPAIR.most_rows_per_kind + 1].tolist():
            row = int(rows[at]) + from_row
            column = int(columns[at])
            limits.append(_linear_limit(fixed_load, kind, row, column, float(before[row, column])))
    return limits


def _linear_limit(load: Load, kind: str, row: int, column: int, spare: float) -> _LinearLimit:
    """Express one limit as a linear function. `kind` names the [row, column] array of `load.spare` that it is in."""
    is_this_slot = (np.arange(len(load.free_gpus)) == row).astype(np.float64)
    if kind == "cap_w":
        return _LinearLimit(
            spare / 1000, np.full(len(load.warming_k_per_w), 1e-3), is_this_slot, -1, np.zeros(len(is_this_slot))
        )
    if kind == "inlet_k":
        return _LinearLimit(spare, load.warming_k_per_w[column], is_this_slot, -1, np.zeros(len(is_this_slot)))
    # At a slot's start the sink has felt only the slots before it, while the die already feels this slot's watts.
    last_heating_row = row - 1 if kind == "die_at_start_k" else row
    slots_ago = last_heating_row - np.arange(len(is_this_slot))
    decay = load.decay[column]
    # The sink follows its steady state with a lag, so each earlier slot counts by a weight that decays with age.
    share_in_sink = np.where(slots_ago >= 0, (1 - decay) * decay ** slots_ago.clip(min=0), 0.0)
    own_k_per_w = load.r_k_per_w[column] * share_in_sink + load.r_fast_k_per_w[column] * is_this_slot
    return _LinearLimit(spare, load.warming_k_per_w[load.rack[column]], share_in_sink, column, own_k_per_w)
