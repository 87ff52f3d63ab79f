"""The plot of a fitted thermal model against the log that it was fitted to."""

from matplotlib.axes import Axes

from pulseplan.models.arrays import Bools, Floats
from pulseplan.reports.style import BLUE, GRID, INK, VERMILION, legend_above, prepare


def plot_fit(
    times_s: Floats, measured_c: Floats, predicted_c: Floats, is_held_out: Bools, ax: Axes | None = None
) -> Axes:
    """Plot a GPU's measured and modelled die temperatures, shading the readings that were held out of the fit."""
    ax = prepare(ax)
    minutes = (times_s - times_s[0]) / 60
    ax.axvspan(minutes[is_held_out][0], minutes[is_held_out][-1], color=GRID, label="Held out")
    ax.plot(minutes, measured_c, color=INK, linewidth=1, label="Measured")
    for rows, colour, label in ((~is_held_out, BLUE, "Fitted"), (is_held_out, VERMILION, "Predicted")):
        ax.plot(minutes[rows], predicted_c[rows], color=colour, linewidth=1, alpha=0.75, label=label)
    ax.set(xlim=(0, minutes[-1]), xlabel="Time in the log (minutes)", ylabel="Die temperature (°C)")
    legend_above(ax)
    return ax
