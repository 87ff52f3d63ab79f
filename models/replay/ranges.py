"""Sums and maxima over overlapping index ranges, in memory that does not grow with how much they overlap.

Replay uses them for the spans of time that pulses cover. The `spread_` methods go from a value for each range to one
for each position, and the `_of` methods the other way.
"""

from typing import NamedTuple

import numpy as np

from pulseplan.models.arrays import Floats, Ints


class Ranges(NamedTuple):
    """Non-empty ranges `first <= position < end` among `size` positions."""

    first: Ints
    end: Ints
    size: int

    def spread_sum(self, values: Floats | Ints) -> Floats:
        """At each position, the sum of the values of the ranges that cover it."""
        sums, covers = self._running_sum(values), self._running_sum(None)
        # Restarting at each uncovered position keeps rounding errors from travelling along the array.
        last_uncovered = np.maximum.accumulate(np.where(covers == 0, np.arange(self.size), -1))
        return sums - np.where(last_uncovered < 0, 0.0, sums[last_uncovered])

    def spread_argmax(self, values: Floats) -> Ints:
        """At each position, the covering range with the greatest value, or -1."""
        by_value = np.argsort(values, kind="stable")
        first, end = self.first[by_value], self.end[by_value]
        # A sparse table in reverse: two blocks of 2**level positions cover a range, and each pass halves the blocks.
        # For example, positions 2 to 6 are covered by the blocks of 4 that begin at 2 and at 3. In each pass,
        # `best_rank[p]` is the highest rank by value among the ranges that cover the block which begins at p.
        levels = np.frexp(end - first)[1] - 1  # floor(log2(length))
        best_rank = np.full(self.size, -1)
        for level in range(levels.max(initial=0), -1, -1):
            ranks = np.flatnonzero(levels == level)
            np.maximum.at(best_rank, first[ranks], ranks)
            np.maximum.at(best_rank, end[ranks] - 2**level, ranks)
            if half := 2**level // 2:
                best_rank[half:] = np.maximum(best_rank[half:], best_rank[:-half])
        # An uncovered position still has the rank -1, which picks the appended -1.
        return np.append(by_value, -1).take(best_rank)

    def sum_of(self, values: Floats) -> Floats:
        """For each range, the sum of the values at its positions."""
        before: Floats = np.concatenate([[0.0], np.cumsum(values)])
        return before.take(self.end) - before.take(self.first)

    def max_of(self, values: Floats) -> Floats:
        """For each range, the greatest value at its positions."""
        order = np.argsort(self.first)  # reduceat also visits what lies between two ranges
        bounds = np.column_stack([self.first[order], self.end[order]]).ravel()
        maxima = np.empty(len(order))
        maxima[order] = np.maximum.reduceat(np.append(values, -np.inf), bounds)[::2]
        return maxima

    def _running_sum(self, values: Floats | Ints | None) -> Floats:
        """The prefix sum of a difference array. With None, each range counts as 1."""
        steps = np.bincount(self.first, values, self.size + 1) - np.bincount(self.end, values, self.size + 1)
        return np.cumsum(steps[:-1], dtype=np.float64)
