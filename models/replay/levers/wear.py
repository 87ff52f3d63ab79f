"""Thermal ageing (Arrhenius) and thermal cycling (rainflow counts, Coffin-Manson) of each node's hottest die.

A replay's heat comes in *blocks* of intervals. In each interval a die moves along an exponential towards its steady
temperature.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import rainflow

from pulseplan.models.arrays import Floats, Ints
from pulseplan.models.campaign import Campaign
from pulseplan.models.levers.wear import BOLTZMANN_EV_PER_K, CYCLE_RESOLUTION_K, ZERO_C_K, WearModel
from pulseplan.models.replay.heat import HeatBlock, heat_blocks
from pulseplan.models.replay.load import SiteLoad

_HOUR_S = 3600
_GAUSS_POINTS, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(4)
_HOT_SPOTS = 5  # how many of the nodes with the least headroom are listed
_MOST_EXPONENT = 100  # keeps the ageing factor finite
_DAMAGES = ("ageing_h", "cycles", "wear")


def node_wear(campaign: Campaign, loads: Sequence[SiteLoad]) -> pd.DataFrame:
    """Return a table of each node's temperatures, ageing, cycles, and the share of its life that these use."""
    model = campaign.wear or WearModel()
    table = pd.concat([_site_wear(campaign, load, model) for load in loads])
    return table.assign(wear=table["ageing_h"] / model.life_h + table["cycles"] / model.life_cycles)


def beside_baseline(table: pd.DataFrame, baseline: pd.DataFrame) -> pd.DataFrame:
    """Return a table of `node_wear` with the ratios of its ageing, cycles and wear to a baseline's added."""
    return table.join((table / baseline.where(baseline > 0))[list(_DAMAGES)].add_suffix("_to_baseline"))


def describe_health(campaign: Campaign, table: pd.DataFrame, baseline: pd.DataFrame | None) -> dict[str, Any]:
    """Summarise a table of `node_wear`: totals, ratios to any baseline, spreads, hot spots and assumptions."""
    sums = table[list(_DAMAGES)].sum()
    hottest = table.nsmallest(_HOT_SPOTS, "headroom_k")
    figures: dict[str, Any] = {name: float(sums[name]) for name in _DAMAGES}
    if baseline is not None:
        for name in _DAMAGES:
            before = float(baseline[name].sum())
            figures[f"{name}_to_baseline"] = figures[name] / before if before else None
    return figures | {
        "spread_k": float(np.ptp(table["mean_c"])),
        "peak_spread_k": float(np.ptp(table["peak_c"])),
        "hot_spots": hottest[["peak_c", "headroom_k"]].reset_index().to_dict("records"),
        "assumptions": (campaign.wear or WearModel())._asdict(),
    }


def _site_wear(campaign: Campaign, load: SiteLoad, model: WearModel) -> pd.DataFrame:
    nodes = campaign.cluster.nodes
    lengths_s = np.diff(load.events_s)
    tau_s = nodes.tau_s[load.nodes]
    trace = _TemperatureTrace()
    aged_s, degree_s = np.zeros((2, len(tau_s)))  # the integrals of the Arrhenius factor and of the temperature
    peak_c = np.full(len(tau_s), -np.inf)
    for block in heat_blocks(campaign, load):
        length_s = lengths_s[block.intervals, None]
        # Arrays are [interval, node]. The die heads for its sink's steady temperature plus its own rise above the sink,
        # and `settled` is the share of the way that it covers in the interval.
        steady_c = block.sink_steady_c + block.die_rise_k
        settled = -np.expm1(-length_s / tau_s)
        aged_s += _aged_s(model, block.die_start_c, steady_c, length_s, settled, tau_s).sum(axis=0)
        degree_s += (steady_c * length_s + (block.die_start_c - steady_c) * tau_s * settled).sum(axis=0)
        peak_c = np.maximum(peak_c, np.maximum(block.die_start_c, block.die_end_c).max(axis=0))
        trace.add_block(block)
    # These are equivalent cycles with a range of `cycle_k`. Rainflow gives a `count` of 0.5 for a half cycle.
    cycles = [
        sum(count * (range_k / model.cycle_k) ** model.cycle_exponent for range_k, _, count, _, _ in counted)
        for counted in map(rainflow.extract_cycles, trace.by_node())
    ]
    figures = {
        "peak_c": peak_c,
        "headroom_k": nodes.limit_c[load.nodes] - peak_c,
        "mean_c": degree_s / campaign.horizon_s,
        "ageing_h": aged_s / _HOUR_S,
        "cycles": np.array(cycles, float),
    }
    return pd.DataFrame(figures, pd.Index(nodes.names[load.nodes], name="node"))


def acceleration(model: WearModel, die_c: Floats) -> Floats:
    """Return the Arrhenius factor: how much faster a die ages than at the reference temperature."""
    coldness = 1 / (model.reference_c + ZERO_C_K) - 1 / (die_c + ZERO_C_K).clip(1)
    return np.asarray(np.exp((model.activation_ev / BOLTZMANN_EV_PER_K * coldness).clip(max=_MOST_EXPONENT)))


def _aged_s(
    model: WearModel, start_c: Floats, steady_c: Floats, length_s: Floats, settled: Floats, tau_s: Floats
) -> Floats:
    """The integral of the acceleration over each interval, by Gauss-Legendre quadrature.

    The variable is the share of the way to the steady temperature that is left, in which the integrand is smooth
    enough. `settled` is the share that is covered by the interval's end.
    """
    steady_rate = acceleration(model, steady_c)
    aged_s = steady_rate * length_s
    for abscissa, weight in zip(_GAUSS_POINTS, _GAUSS_WEIGHTS, strict=True):
        # With left = exp(-t / tau), dt is tau / left for each unit of `left`. Only the excess over the steady rate is
        # integrated, since that stays finite when it is divided by a `left` near 0.
        left = 1 - settled * (1 + abscissa) / 2
        excess_rate = acceleration(model, steady_c + left * (start_c - steady_c)) - steady_rate
        aged_s += tau_s * settled * weight / 2 * excess_rate / left
    return aged_s


class _TemperatureTrace:
    """Collects each node's rounded temperatures for rainflow counting, without those that repeat the one before."""

    def __init__(self) -> None:
        self._last: Floats | None = None
        self._kept: list[tuple[Ints, Floats]] = []

    def add_block(self, block: HeatBlock) -> None:
        # The rows are in order of time: the start and the end of the first interval, then of the second, and so on.
        ends_c = np.stack([block.die_start_c, block.die_end_c], axis=1).reshape(-1, block.die_end_c.shape[1])
        rounded = np.rint(ends_c / CYCLE_RESOLUTION_K)
        if self._last is None:  # a job that starts at once warms the die from rest
            self._last = np.rint(block.resting_die_c / CYCLE_RESOLUTION_K)
            self._kept.append((np.arange(len(self._last)), self._last))
        rows, nodes = np.nonzero(np.diff(rounded, axis=0, prepend=self._last[None]))
        self._kept.append((nodes, rounded[rows, nodes]))
        self._last = rounded[-1]

    def by_node(self) -> list[list[float]]:
        nodes, rounded = (np.concatenate(column) for column in zip(*self._kept, strict=True))
        series = np.split(
            rounded[np.argsort(nodes, kind="stable")] * CYCLE_RESOLUTION_K, np.bincount(nodes).cumsum()[:-1]
        )
        # The library drops a last point that follows the first directly, so that one is given twice.
        return [[*own.tolist(), float(own[-1])] for own in series]
