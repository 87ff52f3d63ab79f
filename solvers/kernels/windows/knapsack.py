"""Solving many small 0-1 knapsack problems exactly, by dynamic programming over their capacity."""

from typing import NamedTuple

from pulseplan.solvers.kernels.core.records import Array
from pulseplan.solvers.runtime.jit import entry_point, kernel


class Knapsacks(NamedTuple):
    """Knapsacks that each have items of their own. Sizes and capacities are whole numbers."""

    capacities: Array  # [knapsack]
    first_items: Array  # [knapsack + 1]: a knapsack's items run from its entry up to the next
    sizes: Array  # [item]
    best: Array  # working memory, by [number of items considered, capacity]: the highest value that fits
    considered: Array  # working memory: the items of one knapsack that have a value


@entry_point
def pack(knapsacks: Knapsacks, values: Array, is_packed: Array) -> float:
    """Fill each knapsack with the most value. Sets `is_packed` for each item, and returns the value of all."""
    total = 0.0
    for number in range(len(knapsacks.capacities)):
        capacity = knapsacks.capacities[number]
        count, size, value = 0, 0, 0.0
        for item in range(knapsacks.first_items[number], knapsacks.first_items[number + 1]):
            is_packed[item] = values[item] > 0 and knapsacks.sizes[item] <= capacity
            if is_packed[item]:
                knapsacks.considered[count] = item
                count, size, value = count + 1, size + knapsacks.sizes[item], value + values[item]
        total += value if size <= capacity else _pack_some(knapsacks, values, is_packed, count, capacity)
    return total


@kernel
def _pack_some(knapsacks: Knapsacks, values: Array, is_packed: Array, count: int, capacity: int) -> float:
    """Choose among the first `count` considered items, which do not all fit, and return the value of those kept."""
    best = knapsacks.best  # its first row stays 0
    for row in range(count):
        item = knapsacks.considered[row]
        size = knapsacks.sizes[item]
        before, after = best[row], best[row + 1]
        for room in range(size):
            after[room] = before[room]
        _keep_better(after[size : capacity + 1], before[size:], before, values[item])
    room = capacity
    for row in range(count - 1, -1, -1):
        item = knapsacks.considered[row]
        is_packed[item] = best[row + 1, room] > best[row, room]
        if is_packed[item]:
            room -= knapsacks.sizes[item]
    return float(best[count, capacity])


@kernel
def _keep_better(best: Array, without_item: Array, beside_item: Array, value: float) -> None:
    """Set each `best` to the better of leaving an item out, and adding its `value` to what fits beside it."""
    for index in range(len(best)):
        with_item = beside_item[index] + value
        best[index] = with_item if with_item > without_item[index] else without_item[index]
