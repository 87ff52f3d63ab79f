"""What a search needs of its device, and a new population on one."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from pulseplan.solvers.compiled.instance import Instance
from pulseplan.solvers.compiled.layout import SCORE, Array, Problem
from pulseplan.solvers.compiled.population import GENES, SURVIVAL, Population


class Device(Protocol):
    instance: Instance
    problem: Problem  # in the device's memory
    width: int  # how many genomes it decodes at once

    def put(self, array: Array) -> Array:
        """An array in the device's memory. The caller gives up the original."""

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array: ...

    def get(self, array: Array) -> Array:
        """A copy in the host's memory."""

    def run(self, step: Any, items: int, *arguments: object) -> None: ...

    def decode(self, population: Population, give_up: Callable[[], bool]) -> None:
        """Score the newcomers."""


def new_population(device: Device, survivors: int, newcomers: int) -> Population:
    """No row has been scored, and the last rows are the newcomers."""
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
        fault=_fault(problem),
    )


def row_bytes(problem: Problem) -> int:
    return len(problem.segments) * (4 * GENES + 8)


def _fault(problem: Problem) -> float:
    modes, nodes = problem.modes, problem.nodes
    node_w = modes["gpus"].max() * max(problem.points["load_w"].max(), 1) + np.abs(nodes["host_extra_w"]).max()
    node_slots = (
        problem.segments["most_slots"] * np.maximum.reduceat(modes["width"], problem.segments["first_mode"])
    ).max()
    value = node_slots * node_w * np.abs(problem.tariff).max() + modes["finish_cost"].max() * problem.slots
    return float(2 * value) or 1.0
