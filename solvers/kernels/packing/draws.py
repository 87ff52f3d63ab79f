"""Random whole numbers for the search over packings, which a GPU draws to the bit as the CPU does.

The generator's state is `state.random`. Each *task*, the work on one range of slots of one packing, seeds its own, so
the order in which tasks run does not matter. Probabilities and shares are in fixed point: ONE, which is 2 to the power
ONE_BITS, stands for 1.
"""

import numpy as np

from pulseplan.solvers.kernels.core.records import Record
from pulseplan.solvers.kernels.packing.layout import ONE, ONE_BITS
from pulseplan.solvers.runtime.jit import kernel

# Knuth's 64-bit linear congruential generator, of which only the high half is used.
_MULTIPLIER, _INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)
_HALF = np.uint64(32)
_LOW_HALF = 0xFFFFFFFF


@kernel
def below(state: Record, count: int) -> int:
    """Draw a number from 0 to `count - 1`."""
    state.random = state.random * _MULTIPLIER + _INCREMENT
    # The high half is a fraction out of 2**32, so multiplying and shifting scales it without a division.
    return int(np.int64(((state.random >> _HALF) * np.uint64(count)) >> _HALF))


@kernel
def chance(state: Record, probability: int) -> bool:
    """Return True with a probability out of ONE."""
    return below(state, ONE) < probability


@kernel
def cubed_share(state: Record) -> int:
    """Draw a share out of ONE as the cube of a uniform one, so that it is mostly small."""
    share = below(state, ONE)
    return (share * share * share) >> (2 * ONE_BITS)


@kernel
def skewed_up_to(state: Record, most: int) -> int:
    """Draw a number from 0 to `most`, with smaller ones more likely."""
    return below(state, below(state, most + 1) + 1)


@kernel
def hashed(key: int, index: int) -> int:
    """Return a random number below ONE for each index. A GPU draws these for many indices at once."""
    # A 32-bit multiply and xor-shift hash, of which the top bits are used.
    bits = ((key + index) * 0x2C1B3C6D) & _LOW_HALF
    bits = ((bits ^ (bits >> 15)) * 0x297A2D39) & _LOW_HALF
    return bits >> (32 - ONE_BITS)


@kernel
def new_key(state: Record) -> int:
    """Draw a key for `hashed`."""
    return below(state, 1 << 30)
