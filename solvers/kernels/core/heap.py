"""A binary min-heap for the kernels, which cannot use `heapq`.

It lives in an array of records with a `key` and a `number`, and the caller keeps its size. Equal keys leave in order of
number.
"""

from pulseplan.solvers.kernels.core.records import Array, Record
from pulseplan.solvers.runtime.jit import kernel


@kernel
def _is_before(entry: Record, key: float, number: int) -> bool:
    # `|` and `&` need no branch, unlike `or` and `and`. A branch here would be mispredicted half the time.
    return bool((entry.key < key) | ((entry.key == key) & (entry.number < number)))


@kernel
def push(heap: Array, size: int, key: float, number: int) -> int:
    """Add an entry and return the new size."""
    hole = size
    while hole > 0:
        parent = (hole - 1) >> 1
        if _is_before(heap[parent], key, number):
            break
        heap[hole] = heap[parent]
        hole = parent
    heap[hole].key = key
    heap[hole].number = number
    return size + 1


@kernel
def drop_first(heap: Array, size: int) -> int:
    """Remove `heap[0]`, the least entry, and return the new size."""
    replace_first(heap, size - 1, heap[size - 1].key, heap[size - 1].number)
    return size - 1


@kernel
def replace_first(heap: Array, size: int, key: float, number: int) -> None:
    """Replace `heap[0]`, the least entry, by a new one and restore the heap's order."""
    hole, child = 0, 1
    while child < size:
        sibling = min(child + 1, size - 1)
        child += _is_before(heap[sibling], heap[child].key, heap[child].number)
        if not _is_before(heap[child], key, number):
            break
        heap[hole] = heap[child]
        hole, child = child, 2 * child + 1
    heap[hole].key = key
    heap[hole].number = number
