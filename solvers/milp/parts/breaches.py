"""Rows for the cap and the heat limits. There could be one for each node and slot, so only broken ones are made."""

from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Floats
from pulseplan.solvers.milp.parts.load import Load
from pulseplan.solvers.milp.view.runs import Run

_MOST_OF_A_KIND = 8
_NOISE = 1e-9  # K or W


class _Spot(NamedTuple):
    """A figure as a linear function of what runs add to the background."""

    spare: float
    per_rack_w: Floats  # [rack]
    air: Floats  # [slot]: the weight of that effect
    node: int  # -1 unless the figure is a die's
    own_k_per_w: Floats  # [slot], of the node's hottest GPU


def rows_broken_by(chosen: Load, background: Load, runs: list[Run], from_slot: int) -> list[tuple[Floats, float]]:
    """For the worst breaches in `chosen`: what each of `runs` adds to the figure, and what the background leaves."""
    assignments = _worst_spots(chosen, background, from_slot - background.slots.start)
    if not assignments:
        return []
    spare, per_rack_w, air, node, own_k_per_w = map(np.array, zip(*assignments, strict=True))
    effects = np.zeros((len(assignments), len(runs)))
    for index, run in enumerate(runs):
        if run.fit.pool.site == background.site:
            rows, columns = background.place_of(run)
            node_w, hottest_w = background.added_w(run.job, rows, columns, run.fit.gpu_w[run.levels, None])
            through_air = (air[:, rows] @ node_w) * per_rack_w[:, background.rack[columns]]
            direct = (own_k_per_w[:, rows] @ hottest_w) * (node[:, None] == columns)
            effects[:, index] = (through_air + direct).sum(axis=1)
    return list(zip(effects, np.maximum(spare, 0).tolist(), strict=True))


def _worst_spots(chosen: Load, background: Load, from_row: int) -> list[_Spot]:
    """A limit that the background alone seems to break may not be pressed further."""
    assignments = []
    for kind in ("cap_w", "inlet_k", "die_at_start_k", "die_at_end_k"):
        before = getattr(background.spare, kind)
        excess = (np.minimum(before, 0) - getattr(chosen.spare, kind))[from_row:]
        rows, columns = np.nonzero(excess > _NOISE)
        worst_first = np.argsort(-excess[rows, columns], kind="stable")
        # Neighbouring slots would give much the same row, so the picks are spread out.
        for at in worst_first[:: len(rows) // _MOST_OF_A_KIND + 1].tolist():
            row, column = int(rows[at]) + from_row, int(columns[at])
            assignments.append(_spot(background, kind, row, column, float(before[row, column])))
    return assignments


def _spot(load: Load, kind: str, row: int, column: int, spare: float) -> _Spot:
    now = (np.arange(len(load.free_gpus)) == row).astype(np.float64)
    if kind == "cap_w":
        return _Spot(spare / 1000, np.full(len(load.warming_k_per_w), 1e-3), now, -1, 0 * now)
    if kind == "inlet_k":
        return _Spot(spare, load.warming_k_per_w[column], now, -1, 0 * now)
    ago = row - (kind == "die_at_start_k") - np.arange(len(now))
    lag = (ago >= 0) * (1 - load.kept[column]) * load.kept[column] ** ago.clip(min=0)
    own_k_per_w = load.r_k_per_w[column] * lag + load.r_fast_k_per_w[column] * now
    return _Spot(spare, load.warming_k_per_w[load.rack[column]], lag, column, own_k_per_w)
