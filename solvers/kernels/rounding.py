"""Rounding to whole numbers. On a GPU `math.ceil` and `math.floor` return floats, which cannot index an array."""

import math

from pulseplan.solvers.compiled.jit import kernel


@kernel
def round_up(number: float) -> int:
    """Return the ceiling as an integer."""
    return int(math.ceil(number))  # noqa: RUF046


@kernel
def round_down(number: float) -> int:
    """Return the floor as an integer."""
    return int(math.floor(number))  # noqa: RUF046
