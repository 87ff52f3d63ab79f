"""The public plots. Each takes optional matplotlib axes, and returns the axes that it drew on."""

from pulseplan.reports.comparisons import plot_convergence, plot_front, plot_quality, plot_spread
from pulseplan.reports.learning import plot_learning
from pulseplan.reports.schedules.energy import plot_energy
from pulseplan.reports.schedules.gantt import plot_gantt
from pulseplan.reports.schedules.heatmap import plot_heat_map
from pulseplan.reports.schedules.power import plot_power
from pulseplan.reports.schedules.rates import plot_rates
from pulseplan.reports.schedules.temperatures import plot_temperatures

__all__ = [
    "plot_convergence",
    "plot_energy",
    "plot_front",
    "plot_gantt",
    "plot_heat_map",
    "plot_learning",
    "plot_power",
    "plot_quality",
    "plot_rates",
    "plot_spread",
    "plot_temperatures",
]
