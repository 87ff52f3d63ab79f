"""Figures about a search, as opposed to the plan that it found."""

from dataclasses import dataclass


@dataclass
class SearchStatistics:
    """What the population search of `auto`, `ga` or `aco` did. The counts are 0 if none ran.

    Attributes:
        device: Where it ran: "cpu", or the name of the GPU.
        why_not_gpu: Why a GPU that is there was not used, or None.
        population: The number of individuals of `ga`. For `aco`, where each ant rebuilds just one range of slots of the
            best packing, it is the number of ants for each such range.
        generations: How many it made.
        insertions: How many times it looked for a job's best window.
    """

    device: str = "cpu"
    why_not_gpu: str | None = None
    population: int = 0
    generations: int = 0
    insertions: int = 0

    def add(self, later: "SearchStatistics") -> None:
        """Count a later search in too, and take its device and its population."""
        self.device, self.population = later.device, later.population
        self.why_not_gpu = later.why_not_gpu
        self.generations += later.generations
        self.insertions += later.insertions
