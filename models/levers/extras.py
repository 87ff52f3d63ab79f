"""What a job may have beyond the plain columns."""

import math
from typing import NamedTuple

from pulseplan.models.levers.reserve import Reserve


class Running(NamedTuple):
    """What a replan must keep of a job that is running at the campaign's start."""

    nodes: tuple[int, ...]  # indices into the cluster's nodes
    latest_finish_s: float  # it has its wall time already, so only a limit may make it last longer
    held_point: tuple[float, str] | None = None  # the clock and the variant, if it cannot change them


class Extras(NamedTuple):
    """A job's optional attributes, which the levers read. The defaults describe a plain job."""

    widths: tuple[tuple[int, float], ...] = ()  # other node counts, each with its speed-up over the job's `nodes`
    restart_s: float = math.inf  # finite for a job that checkpoints
    data_gb: tuple[float, ...] = ()  # the size of its input data at each site
    is_divisible: bool = False  # its work may be split among sites, in proportion to the data at each
    cores: int = 0  # on each node
    mips: float = math.inf  # of each core; inf takes what the node has
    fixed_start_s: float | None = None
    # The rest is set only by solvers: the first two for whole jobs too, the others for a job's segments.
    reserve: Reserve | None = None
    running: Running | None = None
    site: int | None = None  # the only site in which it may run
    setup_s: float = 0.0  # run time that no width shortens
    is_resumed: bool = False  # its data has been sent for an earlier segment
    stops_on_grid: bool = False  # it runs to the end of its last slot
    finish_cost_per_s: float = 0.0  # what each second until its finish adds to the value

    @property
    def checkpoints(self) -> bool:
        """Whether the job can stop and resume, and so run in several segments."""
        return self.restart_s < math.inf

    @property
    def held_point(self) -> tuple[float, str] | None:
        """The clock and the variant of a running job that cannot change them, and otherwise None."""
        return self.running.held_point if self.running else None

    @property
    def required_start_s(self) -> float | None:
        """The time at which the job must start, which for a running job is 0. None if the start is free."""
        return 0.0 if self.running else self.fixed_start_s

    def speed_up(self, width: int) -> float:
        """Return how much faster the job runs on `width` nodes than on its own number of nodes."""
        return dict(self.widths).get(width, 1.0)


NO_EXTRAS = Extras()
