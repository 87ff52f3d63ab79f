"""The arguments of `plan` that only some solvers take."""

from dataclasses import dataclass

from pulseplan.models.control.policy import Policy

MOST_POPULATION = 65_536


@dataclass(frozen=True)
class Options:
    """None leaves the choice to the solver."""

    device: str = "auto"
    clock_mhz: float | None = None
    population: int | None = None
    crossover_rate: float | None = None
    mutation_rate: float | None = None
    evaporation_rate: float | None = None
    knowledge: bool = True
    seeding: bool = True
    local_search: bool = True
    scheduler: str | None = None
    policy: Policy | None = None
