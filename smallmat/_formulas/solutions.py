"""Choosing among a few candidates, and putting them in order, without branches."""

import itertools
from collections.abc import Sequence

import numpy as np

from .._graph.arrays import Symbolic, traced, where


def longest(rows: Symbolic, sizes: Symbolic) -> tuple[Symbolic, Symbolic]:
    """The first of the rows whose size is greatest, and that size."""
    best, most = rows[0], sizes[0]
    for row, size in zip(rows[1:], sizes[1:]):
        best, most = where(size > most, row, best), where(size > most, size, most)
    return best, most


def largest_row(m: Symbolic, order: Sequence[int]) -> tuple[Symbolic, Symbolic]:
    """The row with the largest diagonal element, and that element. The earliest in `order` wins a tie."""
    return longest(m[list(order)], m[order, order])


def _precedes(key: Symbolic, other: Symbolic) -> Symbolic:
    return (key < other) | np.isnan(other)


def in_order(rows: Symbolic, keys: Symbolic) -> Symbolic:
    """The rows by rising key, with NaN last."""
    rows = traced(np.column_stack([keys, rows]))
    for p, q in itertools.combinations(range(len(rows)), 2):
        swap = _precedes(rows[q, 0], rows[p, 0])
        rows[p], rows[q] = where(swap, rows[q], rows[p]), where(swap, rows[p], rows[q])
    return rows[:, 1:]


def inserted(rows: Symbolic, new: Symbolic) -> Symbolic:
    """Rows that rise by their first elements, with NaN last, after `new` has pushed the last of them out."""
    is_before = [_precedes(new[0], row[0]) for row in rows]
    arriving = [new, *(where(test, row, new) for test, row in zip(is_before, rows))]
    return np.stack([where(test, incoming, row) for test, incoming, row in zip(is_before, arriving, rows)])
