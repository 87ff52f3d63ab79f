"""The interface that a population search needs of its device, and allocating a population on one."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from pulseplan.solvers.compiled.instance import Instance
from pulseplan.solvers.compiled.layout import SCORE, Array, Problem
from pulseplan.solvers.compiled.population import GENES, SURVIVAL, Population


class Device(Protocol):
    """A processor and its memory, on which a population is stored, varied and decoded."""

    instance: Instance
    problem: Problem  # in the device's memory
    width: int  # how many genomes it decodes at once

    def put(self, array: Array) -> Array:
        """Move an array to the device's memory. The result may share memory with it, so do not use it again."""

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """Allocate a zeroed array in the device's memory."""

    def get(self, array: Array) -> Array:
        """Copy an array to the host's memory."""

    def run(self, step: Any, items: int, *arguments: object) -> None:
        """Run a compiled step (see `compiled.population`) on all of its `items` items."""

    def decode(self, population: Population, give_up: Callable[[], bool]) -> None:
        """Decode and score the population's newcomers in place, until `give_up()` becomes true."""


def new_population(device: Device, survivors: int, newcomers: int) -> Population:
    """Allocate a population on the device. Every row starts with the worst score, and the newcomers come last."""
    problem, rows = device.instance.problem, survivors + newcomers
    scores = np.zeros(rows, SCORE)
    scores["unplaced"] = np.inf
    return Population(
        genomes=device.zeros((rows, len(problem.segments), GENES), np.float32),
        contributions=device.zeros((rows, len(problem.segments)), np.float64),
        best=device.put(scores[:1].copy()),
        scores=device.put(scores),
        survivals=device.zeros((rows,), SURVIVAL),
        ranked=device.put(np.arange(rows)),
        streams=device.zeros((newcomers, 1), np.uint64),
        survivors=survivors,
        fault=_fault_penalty(problem),
    )


def row_bytes(problem: Problem) -> int:
    """Return the memory that one individual takes: its genes and its cost contributions."""
    return len(problem.segments) * (4 * GENES + 8)


def _fault_penalty(problem: Problem) -> float:
    """Return the penalty that marks a late or unplaced segment: twice a bound on the value of any segment."""
    modes, nodes = problem.modes, problem.nodes
    node_w = modes["gpus"].max() * max(problem.points["load_w"].max(), 1) + np.abs(nodes["host_extra_w"]).max()
    node_slots = (
        problem.segments["most_slots"] * np.maximum.reduceat(modes["width"], problem.segments["first_mode"])
    ).max()
    value = node_slots * node_w * np.abs(problem.tariff).max() + modes["finish_cost"].max() * problem.slots
    return float(2 * value) or 1.0
