"""The breakpoints inside a slot at which the full model evaluates power and heat. A finish is rounded to one of them.

The code calls them checkpoints. They have nothing to do with a job's checkpoint and restart.
"""

from pulseplan.models.campaign import Campaign
from pulseplan.solvers.milp.view.rooms import SiteModel
from pulseplan.solvers.milp.view.runs import Run

_SETTLED_TAUS = 6  # a sink is then within 0.25% of its steady state
_MARGIN = 1e-4  # of a slot: well above the solver's tolerance, so that a finish falls on a definite side


class Breakpoints:
    """The breakpoints of each site and slot: a default set, refined with the finishes of solutions."""

    def __init__(self, campaign: Campaign, rooms: list[SiteModel]) -> None:
        self._rooms = rooms
        self._added: dict[tuple[int, int], set[float]] = {}
        self._default = [{0.0, 1.0} for _ in rooms]
        for room, default in zip(rooms, self._default, strict=True):
            if room.die_binds.any():
                settled_s = _SETTLED_TAUS * float(campaign.cluster.nodes.tau_s[room.die_binds].max())
                default.add(min(settled_s / campaign.slot_s, 0.5))

    def of(self, site: int, slot: int) -> list[float]:
        """Return a slot's breakpoints as shares of the slot, rising from 0 to 1."""
        return sorted(self._default[site].union(self._added.get((site, slot), ())))

    def add_finishes(self, runs: list[Run], *, strict: bool) -> bool:
        """Add breakpoints that make a relaxed or a strict model exact for these runs, and return whether any is new."""
        before = sum(map(len, self._added.values()))
        for run in runs:
            site = run.fit.pool.site
            room = self._rooms[site]
            if room.heat_binds or not room.only_warms:
                sides = [1 if strict else -1] if room.only_warms else [-1, 1]
                shares = {round(run.last_share + side * _MARGIN, 6) for side in sides}
                self._added.setdefault((site, run.end - 1), set()).update(each for each in shares if 0 < each < 1)
        return sum(map(len, self._added.values())) > before
