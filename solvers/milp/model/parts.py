"""A *part* is a job in the model, or what a divisible job does at one site. Times are in slots.

It has a *choice* for each way to place it, and each choice has *steps*: variables for one slot at one operating point.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from pulseplan.models.levers.extras import Extras
from pulseplan.solvers.milp.builder import Expression, total
from pulseplan.solvers.milp.model.choices import Choice, Step


@dataclass(eq=False)
class Part:
    """The choices of one job, of several interchangeable ones, or of a divisible job at one site.

    Attributes:
        jobs: The jobs. If there are several, each expression is a sum over them.
        extras: Their optional attributes.
        slots: The slots in which they may run.
        work_share: The part's share of the job's work, which is 1 unless the job is divisible.
    """

    jobs: tuple[int, ...]
    extras: Extras
    slots: range
    choices: list[Choice]
    work_share: Expression = 1.0

    @property
    def sites(self) -> list[int]:
        """The sites at which it may run."""
        return sorted({choice.mode.site for choice in self.choices})

    def at_site(self, site: int) -> "Part":
        """Return the part with only its choices at one site."""
        here = [choice for choice in self.choices if choice.mode.site == site]
        return Part(self.jobs, self.extras, self.slots, here, self.work_share)

    def exists(self) -> Expression:
        """Return whether it runs at all."""
        return total(choice.is_chosen() for choice in self.choices)

    def starts_in(self, slot: int) -> Expression:
        """Return whether this is its first slot."""
        return total(choice.starts.get(slot, 0) for choice in self.choices)

    def begins(self, slot: int) -> Expression:
        """Return whether any segment of it begins in the slot."""
        return total(choice.begins(slot) for choice in self.choices)

    def runs_in(self, slot: int) -> Expression:
        """Return whether it runs in the slot."""
        return total(choice.runs_in(slot) for choice in self.choices)

    def share_of(self, slot: int) -> Expression:
        """Return the share of the slot for which it runs."""
        return total(choice.share_of(slot) for choice in self.choices)

    def ending_steps(self) -> Iterator[Step]:
        """Yield the steps in which it finishes."""
        return (step for choice in self.choices for step in choice.all_steps() if step.ends)

    def finish(self) -> Expression:
        """Return the instant of its finish, such as 7.25 for a quarter into slot 7. It is 0 if it does not exist."""
        return total(step.slot * step.taken + step.share for step in self.ending_steps())
