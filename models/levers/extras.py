"""What a job may have beyond the plain columns."""

import math
from typing import NamedTuple

from pulseplan.models.levers.reserve import Reserve


class Extras(NamedTuple):
    widths: tuple[tuple[int, float], ...] = ()  # other node counts, each with its speed-up over the job's `nodes`
    restart_s: float = math.inf  # finite for a job that checkpoints
    data_gb: tuple[float, ...] = ()  # by site
    is_divisible: bool = False
    cores: int = 0  # on each node
    mips: float = math.inf  # of each core; inf takes what the node has
    fixed_start_s: float | None = None
    # The rest is set only by solvers: the first for whole jobs too, the others for the pieces into which they cut one.
    reserve: Reserve | None = None
    site: int | None = None
    setup_s: float = 0.0  # run time that no width shortens
    is_resumed: bool = False  # its data has been sent for an earlier piece
    stops_on_grid: bool = False
    finish_cost_per_s: float = 0.0

    @property
    def checkpoints(self) -> bool:
        return self.restart_s < math.inf

    def speed_up(self, width: int) -> float:
        return dict(self.widths).get(width, 1.0)


NO_EXTRAS = Extras()
