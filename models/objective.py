"""The objective: a weighted sum of a schedule's figures, and the ranking in which it comes last."""

from typing import Literal, NamedTuple

from pulseplan.models.lateness import Lateness

Objective = Literal["energy", "cost", "carbon", "makespan", "weighted"]


class Weights(NamedTuple):
    """What one unit of each figure adds to the value."""

    energy_kwh: float = 0.0
    cost: float = 0.0
    carbon_kg: float = 0.0
    makespan_s: float = 0.0
    completion_s: float = 0.0  # the sum of the jobs' finishes
    peak_power_kw: float = 0.0
    peak_temperature_c: float = 0.0
    wear: float = 0.0  # in node lifetimes
    lateness_s: float = 0.0  # the sum of each job's lateness times its weight; with it, lateness does not rank first

    @property
    def terms(self) -> dict[str, float]:
        """The weights that are not 0, by the name of their figure."""
        return {name: weight for name, weight in self._asdict().items() if weight}


# Each named objective is a weight of 1 on one figure.
FIGURE_OF: dict[Objective, str] = {
    "energy": "energy_kwh",
    "cost": "cost",
    "carbon": "carbon_kg",
    "makespan": "makespan_s",
}
VALUE_UNITS: dict[Objective, str] = {
    "energy": "kWh",
    "cost": "currency",
    "carbon": "kg CO2",
    "makespan": "s",
    "weighted": "weighted sum",
}


class Rank(NamedTuple):
    """A schedule's place among others of its campaign. Ranks compare field by field, and less is better."""

    violations: int  # of hard rules
    slowed_jobs: int  # those planned so close to a site's wall time limit that too little is left for an overrun
    lateness: Lateness
    value: float

    @property
    def fault_counts(self) -> tuple[float, ...]:
        """The fields up to the first criterion of lateness: how much is wrong or late, but not by how long."""
        return self.violations, self.slowed_jobs, self.lateness.criteria[0]
