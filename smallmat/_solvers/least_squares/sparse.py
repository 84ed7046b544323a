"""The linear solve of one problem whose unknowns are tied together. It runs on the CPU."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from ...cpu._cholesky import LANES, Blocks, Cholesky
from .ordering import elimination_order
from .problem import Problem
from .variables import Variable
from .workspace import Local, on_host


class _Strip(NamedTuple):
    """A run of directions from `first` on. `panels` numbers it in each record, and is -1 where it cannot move.

    It has one more element, which is also -1, so that a missing record has no panel.
    """

    first: int
    panels: np.ndarray


class _Piece(NamedTuple):
    """Blocks of one part of H, with the panels of their rows and of their columns, and where each starts in it."""

    part: int
    rows: np.ndarray
    columns: np.ndarray
    offsets: np.ndarray


def _panels(problem: Problem) -> tuple[dict[Variable, list[_Strip]], np.ndarray, np.ndarray]:
    """Each variable's strips, and each panel's first position in a flat array and its width."""
    strips: dict[Variable, list[_Strip]] = {x: [] for x in problem.variables}
    firsts, widths, count = [], [], 0
    for x in problem.variables:
        for first in range(0, x.n, LANES):
            is_fixed = x.is_fixed.reshape(x.count, x.n)[:, first : first + LANES]
            free, panels = np.flatnonzero(~is_fixed.all(1)), np.full(x.count + 1, -1, np.int64)
            panels[free] = np.arange(count, count + len(free))
            count += len(free)
            strips[x].append(_Strip(first, panels))
            firsts.append(problem.spans[x].start + first + free * x.n)
            widths.append(np.full(len(free), is_fixed.shape[1]))
    return strips, np.concatenate(firsts, dtype=np.int64), np.concatenate(widths, dtype=np.int64)


def _pieces(problem: Problem, strips: dict[Variable, list[_Strip]]) -> list[_Piece]:
    pieces, records = [], {term: list(map(term.records, term.uses)) for term in problem.terms}
    for part, (term, i, j) in enumerate(problem.pairs):
        a, b = term.uses[i].variable, term.uses[j].variable
        ends = [np.arange(a.count)] * 2 if i == j else np.broadcast_arrays(records[term][i], records[term][j])
        for down, across in itertools.product(strips[a], strips[b]):
            if i != j or down.first >= across.first:
                rows, columns = down.panels.take(ends[0].ravel()), across.panels.take(ends[1].ravel())
                kept = np.flatnonzero(np.minimum(rows, columns) >= 0)
                rows, columns = (x if len(kept) == len(x) else x.take(kept) for x in (rows, columns))
                pieces.append(_Piece(part, rows, columns, kept * (a.n * b.n) + (down.first * b.n + across.first)))
    return pieces


class SparseSolver:
    """Each part of H gives the factorisation two sources: itself, and its transpose for blocks above the diagonal."""

    def __init__(self, problem: Problem) -> None:
        strips, firsts, widths = _panels(problem)
        pieces = _pieces(problem, strips)
        parts = np.repeat([piece.part for piece in pieces], [len(piece.rows) for piece in pieces]).astype(np.int64)
        rows, columns, offsets = (np.concatenate([piece[k] for piece in pieces], dtype=np.int64) for k in (1, 2, 3))
        is_tie = rows != columns
        order = elimination_order(len(widths), rows[is_tie], columns[is_tie])
        places = np.empty(len(order), np.int64)
        places[order] = np.arange(len(order))
        rows, columns = places.take(rows), places.take(columns)
        blocks = Blocks(np.maximum(rows, columns), np.minimum(rows, columns), 2 * parts + (rows < columns), offsets)
        # Where two uses read one record, their block and its transpose both belong on the diagonal.
        is_cross = np.array([i != j for _, i, j in problem.pairs])
        if len(twice := np.flatnonzero(is_cross.take(parts) & ~is_tie)):
            again = Blocks(rows[twice], rows[twice], 2 * parts[twice] + 1, offsets[twice])
            blocks = Blocks(*map(np.concatenate, zip(blocks, again)))
        across = [term.uses[j].variable.n for term, _, j in problem.pairs]
        steps = np.array([pair for n in across for pair in ((n, 1), (1, n))])
        self._space, self._cholesky = problem.space, Cholesky(problem.size, firsts[order], widths[order], blocks, steps)

    def solve(self, blocks: list[Local], damping: Local, right: Local) -> Local:
        parts = [np.ascontiguousarray(on_host(x), float) for x in blocks]
        sources = [part for part in parts for _ in range(2)]
        return self._space.array(self._cholesky.solve(sources, on_host(damping), on_host(right)))
