"""Operations on sets of nodes, which are stored as bits in rows of 64-bit words.

A set covers one pool, and a node's *index* is its place in that pool. With such sets, the kernels find the nodes that
are free throughout a range of slots by one AND for every 64 nodes.
"""

import numpy as np

from pulseplan.solvers.kernels.core.records import Array
from pulseplan.solvers.runtime.jit import kernel

WORD_BITS = 64
NO_BITS = np.uint64(0)
ALL_BITS = ~NO_BITS
_ONE = np.uint64(1)
_PAIRS, _NIBBLES, _BYTES, _BYTE_ONES = (np.uint64(byte * 0x0101010101010101) for byte in (0x55, 0x33, 0x0F, 0x01))


@kernel
def count_bits(word: np.uint64) -> int:
    """Return the number of set bits (the population count)."""
    # LLVM recognises this exact form and emits one instruction.
    word = word - ((word >> _ONE) & _PAIRS)
    word = (word & _NIBBLES) + ((word >> np.uint64(2)) & _NIBBLES)
    word = (word + (word >> np.uint64(4))) & _BYTES
    return int(np.int64((word * _BYTE_ONES) >> np.uint64(56)))


@kernel
def word_of(index: int) -> int:
    """Return the number of the word that holds an index."""
    return index >> 6


@kernel
def bit_of(index: int) -> np.uint64:
    """Return the mask of an index within its word."""
    return _ONE << np.uint64(index & 63)


@kernel
def lowest_bit(word: np.uint64) -> int:
    """Return the position of the lowest set bit, by counting the zeros below it."""
    return count_bits(~word & (word - _ONE))


@kernel
def highest_bit(word: np.uint64) -> int:
    """Return the position of the highest set bit."""
    # Set every bit below the highest, and then count them.
    for doubling in range(6):
        word |= word >> np.uint64(1 << doubling)
    return count_bits(word) - 1


@kernel
def fill_row(masks: Array, row: int, words: int, value: np.uint64) -> None:
    """Set the first `words` words of a row of `masks` to `value`."""
    for word in range(words):
        masks[row, word] = value


# Loops from 0 over whole rows need no check for negative indices, and so are vectorised.
@kernel
def intersect(target: Array, one: Array, other: Array) -> None:
    """Write the intersection of two sets into `target`."""
    for word in range(len(other)):
        target[word] = one[word] & other[word]


@kernel
def narrow(target: Array, other: Array) -> None:
    """Intersect `target` with `other`, in place."""
    for word in range(len(other)):
        target[word] &= other[word]


@kernel
def have_in_common(one: Array, other: Array, third: Array, wanted: int) -> bool:
    """Return whether at least `wanted` bits are set in all three sets."""
    for word in range(len(third)):
        wanted -= count_bits(one[word] & other[word] & third[word])
        if wanted <= 0:
            return True
    return False
