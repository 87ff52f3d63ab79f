"""What the pipeline hands to a solver: the campaign with its levers, ready to be planned at their defaults.

A solver that tries other settings lowers the campaign again for each.
"""

from dataclasses import dataclass

from pulseplan.solvers.levers.finishing import SettingsResult
from pulseplan.solvers.levers.lowering import Lowered
from pulseplan.solvers.search.context import SolveContext
from pulseplan.solvers.search.incumbent import Incumbent


@dataclass(frozen=True, eq=False)
class PlanContext:
    """A campaign made ready for a solver, which gives its schedules to `incumbent`."""

    incumbent: Incumbent  # has the campaign and its bound, and any baseline or start that the solver must beat
    default_lowering: Lowered  # the campaign with each lever at its default; a plain one is its own lowering
    default_context: SolveContext  # what a search of `default_lowering` needs: baselines, options, threads and so on
    start: SettingsResult | None  # the schedule to start from, with the settings that it uses
