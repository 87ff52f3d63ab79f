"""The incumbent of the MILP search, which also says what the search minimises and with which solver."""

from typing import NamedTuple

from pulseplan.solvers.exact.incumbent import ExactIncumbent
from pulseplan.solvers.milp.builder import Expression, ModelBuilder
from pulseplan.solvers.milp.model.formulation import Formulation
from pulseplan.solvers.milp.program import HighsProgram, Program


class Goals(NamedTuple):
    """What a model minimises, in the order of the ranking. A goal that is a plain number needs no solve."""

    excess: Expression  # by how much a user's constraints are broken
    late_weight: Expression
    lateness_slots: Expression  # weighted
    objective: Expression


class MilpIncumbent(ExactIncumbent):
    """An incumbent for the campaign as it stands. A subclass adds a user's constraints and objective."""

    is_extended = False  # whether the model has additions, under which equal jobs, nodes and clocks may differ
    is_proved_infeasible = False  # whether it is proved that the model has no solution, even with late jobs

    @property
    def is_acceptable(self) -> bool:
        """Whether there is a best schedule, with nothing wrong that ranks before lateness."""
        return self.best is not None and not self.best.slowed_jobs

    def goals(self, model: Formulation) -> Goals:
        """Add what the model's goals need, and return them."""
        # Lateness that has a price is part of the value, and does not rank before it.
        late_weight, lateness_slots = (0, 0) if self.campaign.lateness_price else model.objective.lateness()
        return Goals(0, late_weight, lateness_slots, model.value)

    def program(self, builder: ModelBuilder) -> Program:
        """Return a complete model, ready to be solved."""
        return HighsProgram(builder)

    def jobs_at_fault(self) -> list[int]:
        """Return the jobs that keep the best schedule from being on time."""
        jobs: list[int] = (self.plan.replay.jobs["lateness_s"].to_numpy() > 0).nonzero()[0].tolist()
        return sorted(self.plan.slowed_jobs) or jobs
