"""Fit one GPU's thermal figures to its log, by least squares on the temperature that the model simulates.

The model is a heat sink that approaches `inlet + base_c + r_k_per_w * watts` with the time constant `tau_s`, and a die
that is `r_fast_k_per_w * watts` above it. For a given time constant it is linear in the other three.
"""

import math
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_banded
from scipy.ndimage import uniform_filter1d
from scipy.optimize import minimize_scalar

from pulseplan.data.telemetry import Series
from pulseplan.models import physics
from pulseplan.models.arrays import Bools, Floats
from pulseplan.models.errors import PulseplanWarning

FITTED_SHARE = 0.6  # of the readings; the rest is held out
# An inlet sensor whose reading never changes counts as stuck if the reading is more than this from the air temperature
# that other evidence, such as the fit, implies.
STUCK_INLET_K = 5.0
_LEAST_READINGS = 50
_LEAST_SPAN_S = 120.0
_LEAST_TAUS = 3  # time constants that the log must span
# The log's high and low levels of power must differ by this share of the high one, and by this many watts.
_LEAST_SWING, _LEAST_SWING_W = 0.2, 10.0
_LEVEL_S = 20.0  # power is averaged over this time first, so that a short dip or burst does not count as a level
_HOT_QUANTILE = 0.9  # the margin covers every reading above this quantile of the temperature
_LEAST_EXPLAINED = 0.6  # the share of the temperature's variance that a fit must explain
_GAP_STEPS, _LEAST_GAP_S = 10, 10.0  # a pause is a gap if it exceeds both this many usual steps and this time
_TAUS = 24  # time constants tried on a logarithmic grid, before the best is refined


class UnidentifiedError(Exception):
    """The log cannot identify the figures. The message says why, and what would help."""


class Figures(NamedTuple):
    """The parameters of one GPU's thermal model: the fast and the slow resistance, the time constant and the base."""

    r_fast_k_per_w: float
    r_k_per_w: float
    tau_s: float
    base_c: float  # where the die would settle at no power; above the inlet, if that was logged


@dataclass(frozen=True, eq=False)
class ThermalFit:
    """One GPU's fitted figures, their error on the held-out readings, and the readings themselves for plotting."""

    series: Series
    figures: Figures  # from the whole log, if that identifies them too
    holdout_rmse_c: float  # the error of `predicted_c` on the held-out readings
    # The worst under-prediction: of `predicted_c` on the held-out readings, or of `figures` on the hottest readings.
    margin_c: float
    times_s: Floats
    power_w: Floats
    measured_c: Floats
    predicted_c: Floats  # by figures that were fitted without the held-out readings
    is_held_out: Bools


class _Log:
    """The usable readings of one GPU, and the thermal model's prediction for them.

    After each gap in the log, the model restarts from the first reading, since the power in between is unknown.
    """

    def __init__(self, series: Series) -> None:
        # `series.readings` is indexed by time in seconds, with power in watts and temperatures in degrees Celsius.
        readings = series.readings.dropna(subset=["power", "temperature"])
        if readings["power"].any():
            readings = readings[readings["power"] > 0]  # a GPU that answers draws power, so 0 W is a failed reading
        self.times_s = readings.index.to_numpy(np.float64)
        self.power_w, self.die_c = readings["power"].to_numpy(), readings["temperature"].to_numpy()
        # Without an inlet sensor the inlet counts as 0 C, so the fitted base includes the air's temperature.
        inlet_c = readings["inlet"].ffill().bfill().fillna(0) if "inlet" in readings else 0 * readings["power"]
        self._inlet_c = inlet_c.to_numpy()
        if len(readings) < _LEAST_READINGS:
            if len(series.readings) >= _LEAST_READINGS and series.readings["temperature"].isna().all():
                raise UnidentifiedError("the temperature sensor is stuck at 0 C, or gives no readings; check it")
            raise UnidentifiedError(
                f"it is too short: {len(readings)} readings have power and temperature; log {_LEAST_READINGS}"
            )
        steps_s = np.diff(self.times_s, prepend=-np.inf)  # the first step is infinite, so the model starts there
        self.step_s = float(np.median(steps_s))
        is_restart = steps_s > max(_GAP_STEPS * self.step_s, _LEAST_GAP_S)
        self.steps_s = np.where(is_restart, 0.0, steps_s)  # since the reading before, or 0 where the model restarts
        # For each reading, the row at which the model last restarted.
        self._restart_row = np.maximum.accumulate(np.where(is_restart, np.arange(len(is_restart)), 0))

    def terms(self, tau_s: float) -> tuple[Floats, Floats]:
        """Return `known` and `terms` such that, for this time constant, the die is `known + terms @ (r_fast, r, base)`.

        A reading of power holds for the interval before it.
        """
        # `sink_decay` is `exp(-step / tau)`. At a restart both `gain` and `kept` are 0, so the lag begins again from 0.
        decay = physics.sink_decay(self.steps_s, tau_s)
        gain = 1 - decay
        kept = np.where(self.steps_s > 0, decay, 0.0)
        # The first-order lag `y[i] = kept[i] * y[i - 1] + gain[i] * x[i]`, solved as one bidiagonal system.
        bands = np.array([np.ones(len(gain)), np.append(-kept[1:], 0)])
        lagged_w, lagged_c = solve_banded((1, 0), bands, np.array([self.power_w * gain, self._inlet_c * gain]).T).T
        # The model starts from the first reading after each gap. `left` is the share of that reading's influence that
        # remains at each later one.
        left = physics.sink_decay(self.times_s - self.times_s[self._restart_row], tau_s)
        # At a restart the sink is the die's reading less `r_fast * watts`. What is left of the reading is known, and
        # what is left of the watts comes off the column of `r_fast`. The base takes effect as that start fades.
        terms = np.column_stack([self.power_w - self.power_w[self._restart_row] * left, lagged_w, 1 - left])
        return self.die_c[self._restart_row] * left + lagged_c, terms

    def predict_c(self, figures: Figures) -> Floats:
        known_c, terms = self.terms(figures.tau_s)
        return known_c + terms @ [figures.r_fast_k_per_w, figures.r_k_per_w, figures.base_c]


def fit_thermal(series: Series) -> ThermalFit:
    """Fit a GPU's figures, and leave out its inlet temperature if that sensor is stuck.

    Raises UnidentifiedError if the log cannot identify the figures.
    """
    fit = _fit_with_holdout(series)
    if not series.has_inlet or series.readings["inlet"].nunique() > 1 or abs(fit.figures.base_c) <= STUCK_INLET_K:
        return fit
    # A constant inlet only shifts the base, so the fit stands.
    inlet_c = float(series.readings["inlet"].mean())
    figures = fit.figures._replace(base_c=fit.figures.base_c + inlet_c)
    warnings.warn(
        f"{series.path}: the inlet of {series.node_name} reads {inlet_c:g} C throughout, while GPU {series.gpu} "
        f"implies air of {figures.base_c:.0f} C; the sensor is taken for stuck, and is not used",
        PulseplanWarning,
        stacklevel=2,
    )
    return replace(fit, figures=figures, series=replace(series, readings=series.readings.drop(columns="inlet")))


def _fit_with_holdout(series: Series) -> ThermalFit:
    """Fit the first part of the log, or failing that the last, and measure the error on the rest.

    The model runs through the held-out part without seeing its temperatures, except to restart after a gap.
    """
    if series.cards > 1:
        raise UnidentifiedError(f"{series.cards} different cards go by this number (see their Bus-Id); log one card")
    log = _Log(series)
    order = np.arange(len(log.times_s))
    whole = np.ones(len(order), np.bool_)
    _check_variety(log, whole)
    reasons = []
    for is_fitted in (order < FITTED_SHARE * len(order), order >= (1 - FITTED_SHARE) * len(order)):
        try:
            figures = _fit(log, is_fitted)
        except UnidentifiedError as error:
            reasons.append(error)
            continue
        predicted_c = log.predict_c(figures)
        # Prefer figures from the whole log. If that fit fails, as when the room's air drifts, keep those of the part.
        with suppress(UnidentifiedError):
            figures = _fit(log, whole)
        errors_k = (log.die_c - predicted_c)[~is_fitted]
        when_hot_k = (log.die_c - log.predict_c(figures))[log.die_c >= np.quantile(log.die_c, _HOT_QUANTILE)]
        margin_c = math.ceil(10 * max(errors_k.max(), when_hot_k.max(), 0)) / 10  # rounded up to 0.1 K
        readings = (log.times_s, log.power_w, log.die_c, predicted_c, ~is_fitted)
        return ThermalFit(series, figures, float(np.sqrt(np.mean(errors_k**2))), margin_c, *readings)
    # Neither part could be fitted. If the whole log cannot be either, this call raises with the more useful reason.
    _fit(log, whole)
    raise UnidentifiedError(f"too little is left once a part is held out: {reasons[0]}")


def _fit(log: _Log, rows: Bools) -> Figures:
    """Fit the figures to these rows: a search over the time constant, with linear least squares for the others."""
    span_s = float(log.steps_s[rows].sum())
    _check_variety(log, rows)

    def solve(log_tau: float) -> tuple[float, Figures]:
        """Return the mean squared error and the best figures, for the time constant `exp(log_tau)`."""
        known_c, terms = log.terms(math.exp(log_tau))
        wanted_c, terms = (log.die_c - known_c)[rows], terms[rows]
        r_fast, r, base_c = np.linalg.lstsq(terms, wanted_c)[0]
        if r_fast < 0:  # which is not physical, so it is fixed at 0
            r_fast = 0.0
            r, base_c = np.linalg.lstsq(terms[:, 1:], wanted_c)[0]
        figures = Figures(float(r_fast), float(r), math.exp(log_tau), float(base_c))
        return float(np.mean((wanted_c - terms @ [r_fast, r, base_c]) ** 2)), figures

    def squared_error(log_tau: float) -> float:
        error, _ = solve(log_tau)
        return error

    grid = np.linspace(math.log(log.step_s / 4), math.log(span_s), _TAUS)
    best = int(np.argmin([squared_error(log_tau) for log_tau in grid]))
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, _TAUS - 1)]
    unexplained, figures = solve(minimize_scalar(squared_error, bounds=bounds, options={"xatol": 1e-4}).x)
    if figures.r_k_per_w <= 0 or unexplained > (1 - _LEAST_EXPLAINED) * log.die_c[rows].var():
        raise UnidentifiedError(
            "the temperature does not follow the power, as when a sensor sticks or a fan changes speed; log again"
        )
    if _LEAST_TAUS * figures.tau_s > span_s:
        raise UnidentifiedError(
            f"{span_s:.0f} s are too short for a time constant of about {figures.tau_s:.0f} s; log for ten times that"
        )
    if figures.tau_s < log.step_s:
        raise UnidentifiedError(f"readings {log.step_s:.3g} s apart miss how the heat sink warms; log every second")
    return figures


def _check_variety(log: _Log, rows: Bools) -> None:
    """Raise UnidentifiedError if these rows are too short, have one level of load, or come from a stuck sensor."""
    power_w, die_c, span_s = log.power_w[rows], log.die_c[rows], log.steps_s[rows].sum()
    if not np.ptp(power_w) and np.ptp(die_c) > 2:
        raise UnidentifiedError(
            f"the power sensor is stuck at {power_w[0]:g} W, while the GPU spans {die_c.min():g} to {die_c.max():g} C"
        )
    if span_s < _LEAST_SPAN_S:
        raise UnidentifiedError(f"{span_s:.0f} s are too short, since a heat sink takes minutes; log for 15 minutes")
    low_w, high_w = np.quantile(uniform_filter1d(power_w, math.ceil(_LEVEL_S / log.step_s)), [0.02, 0.98])
    if high_w - low_w < max(_LEAST_SWING * high_w, _LEAST_SWING_W):
        raise UnidentifiedError(
            f"there is only one level of load, {low_w:.0f} to {high_w:.0f} W; log minutes of both idle and full load"
        )
    if not np.ptp(die_c):
        raise UnidentifiedError(
            f"the temperature sensor is stuck at {die_c[0]:g} C, while the power spans {low_w:.0f} to {high_w:.0f} W"
        )
