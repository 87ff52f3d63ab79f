"""Random numbers for the kernels, from the counter-based generator SplitMix64.

A *stream* is the generator's state: a one-element array that one thread owns. The constants and shifts are SplitMix64's
own.
"""

import numpy as np

from pulseplan.solvers.kernels.core.records import Array
from pulseplan.solvers.runtime.jit import kernel

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MIX = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MIX = np.uint64(0x94D049BB133111EB)


@kernel
def start_stream(stream: Array, key: int, index: int) -> None:
    """Seed a stream, so that its numbers depend only on the key and the index. Indices lie 2**32 draws apart."""
    stream[0] = np.uint64(key) + (np.uint64(index) << np.uint64(32)) * _INCREMENT


@kernel
def uniform(stream: Array) -> float:
    """Draw a number in [0, 1)."""
    stream[0] += _INCREMENT
    bits = (stream[0] ^ (stream[0] >> np.uint64(30))) * _FIRST_MIX
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_MIX
    # The top 53 bits fill a double's mantissa.
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@kernel
def below(stream: Array, count: int) -> int:
    """Draw a whole number in [0, count)."""
    return int(uniform(stream) * count)


@kernel
def chance(stream: Array, probability: float) -> bool:
    """Return True with the given probability."""
    return uniform(stream) < probability
