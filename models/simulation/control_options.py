"""The user's choices on how a plan is run: its controller, the errors to guard against, and the wall time margins.

The defaults are those of `export`, `simulate` and `--robust` alike.
"""

import math
from typing import NamedTuple

from pulseplan.models.campaign import Campaign
from pulseplan.models.control.layout import FOLLOW, TRACKER
from pulseplan.models.simulation.disturbances import Disturbances
from pulseplan.models.walltime import MARGIN_S

USUAL_ERRORS = Disturbances(runtime_error=0.1, thermal_error_k=3)


class ControlOptions(NamedTuple):
    """The choice of controller, the errors that it guards against, and the margins on wall times."""

    controller: int = TRACKER  # the best in the benchmarks
    expected: Disturbances = USUAL_ERRORS  # what the controllers are told, which may not be what happens
    margin: float | None = None  # added share of the planned time; None covers the job's own limit, or twice that time
    margin_s: float = MARGIN_S  # added to every wall time
    assumes_fans: bool = False  # whether fans can be set even where a site names no command for it
    has_probes: bool = False  # whether the inlet air and the heat sinks are measured
    on_grid: bool = False  # whether jobs start and decide only at slot boundaries, as in a schedule


def default_controller(campaign: Campaign) -> int:
    """Return the controller for a user who names none.

    With `pulses = false` no agent runs, so nothing can correct the plan, and the controller is `follow`.
    """
    return FOLLOW if campaign.min_pulse_s == math.inf else ControlOptions().controller
