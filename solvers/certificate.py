"""What has been proved about a campaign."""

import math
from dataclasses import dataclass, field

DEFAULT_GAP = 1e-6


@dataclass(eq=False)
class Certificate:
    """The best lower bound so far. Every solver that proves one raises it."""

    gap: float = DEFAULT_GAP  # a search may end once its plan is this close to the bound
    lower_bound: float = -math.inf  # no valid schedule without late jobs has a lower value
    rules_out_on_time: bool = False  # every valid schedule has a late job
    # The bound's shadow prices, as value saved. They are estimates, and empty where there are none.
    node_worth: dict[tuple[int, int], float] = field(default_factory=dict)  # by the keys of Cluster.pools
    kilowatt_worth: dict[int, float] = field(default_factory=dict)  # by site

    def raise_to(self, lower_bound: float) -> None:
        """Take a proved bound. An infinite one says that no schedule is free of late jobs."""
        if lower_bound == math.inf:
            self.rules_out_on_time = True
        else:
            self.lower_bound = max(self.lower_bound, lower_bound)

    def is_met_by(self, value: float) -> bool:
        """Whether a valid schedule with this value and no late job is good enough."""
        return value - self.lower_bound <= self.gap * abs(value)
