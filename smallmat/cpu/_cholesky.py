"""The Cholesky factorisation of a sparse matrix of small blocks, whose sizes may differ.

The columns come in *panels* of up to eight, so that one row of a panel is one vector. A panel keeps a list of the
single rows that it has below its diagonal block, and the heights of its blocks therefore never matter. The right-hand
side is one more row of every panel, which makes the forward substitution a part of the factorisation.

The method is left-looking, and the pattern comes from the elimination tree, as in T. Davis, Direct Methods for Sparse
Linear Systems (2006), chapter 4.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ._procedures import Call, Memory, Value, Writer

LANES = 8
_AHEAD = 6  # how many blocks ahead their memory is asked for
_ROWS_AT_ONCE = 2**24  # Python takes over after about this many updates of a row, so that Ctrl-C is prompt
_ROWS_IN_CACHE, _ROWS_IN_WORK = 2**13, 2**18  # what the panels of a group may use together, and may spread over
_UPDATE, _BLOCK, _SOURCE = 5, 3, 3  # the columns of these tables


class Blocks(NamedTuple):
    """Blocks on or below the diagonal, whose sum is the matrix. Each is found `offsets` into one of the sources."""

    rows: np.ndarray
    columns: np.ndarray
    sources: np.ndarray
    offsets: np.ndarray


def _place_by_key(w: Writer, _: None, keys: Memory, count: Value, cursors: Memory, order: Memory) -> None:
    with w.loop(0, count) as k:
        key = keys[k]
        order[cursors[key]] = k
        cursors[key] += 1


def _starts(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)], dtype=np.int64)


def _grouped(keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each key starts in a stable order, and that order. NumPy has no counting sort for such integers."""
    starts, order = _starts(np.bincount(keys, minlength=count)), np.empty(len(keys), np.int64)
    Call(_place_by_key, None, keys=keys, count=len(keys), cursors=starts.copy(), order=order).run()
    return starts, order


def _walk_tree(w: Writer, is_filling: bool, count: Value, **a: Memory) -> None:
    """Visit each block (i, k) of the factor, row by row: first to count them, and then to list them."""
    with w.loop(0, count) as i:
        a["seen_by"][i], height = i, a["widths"][i]
        with w.loop(a["row_at"][i], a["row_at"][i + 1]) as block:
            panel = w.variable(a["columns"][block])
            with w.repeat(lambda: a["seen_by"][panel[0]].compared("!=", i)):
                k = panel[0]
                with w.when(a["parents"][k].compared("<", 0)):
                    a["parents"][k] = i
                if is_filling:
                    width, first = a["widths"][k], a["rows_at"][k] + a["heights"][k]
                    with w.loop(0, height) as r:
                        a["rows"][first + r] = a["tops"][i] + r
                    at = a["values_at"][k] + (width + a["heights"][k]) * width
                    for column, x in enumerate((at, first, a["rows_at"][k + 1], width, a["work_at"][i])):
                        a["updates"][(a["updates_at"][i] + a["lengths"][i]) * _UPDATE + column] = x
                a["heights"][k] += height
                a["lengths"][i] += 1
                a["seen_by"][k], panel[0] = i, a["parents"][k]


def _each_width(w: Writer, width: Value, known: Sequence[int]) -> Iterator[int]:
    """The body of a loop over this is written once for each width, which it can then treat as a constant."""
    for constant in known:
        with w.when(width.compared("==", constant)):
            yield constant


def _assemble(w: Writer, j: Value, width: int, size: Value, a: dict[str, Memory]) -> None:
    """Put the matrix's own panel j in `work`, which has a vector for every row of the matrix."""
    work, first, zero = a["work"].after(a["work_at"][j]), a["firsts"][j], w.number(0.0)
    with w.loop(a["rows_at"][j], a["rows_at"][j + 1]) as p:
        work[a["rows"][p] * LANES] = w.vector([], LANES)
    for r in range(width):
        work[(a["tops"][j] + r) * LANES] = w.vector([*[zero] * r, a["diagonal"][first + r]], LANES)
    work[size * LANES] = w.vector([a["right"][first + r] for r in range(width)], LANES)

    def values_of(block: Value) -> Memory:
        return w.doubles_at(a["sources"][a["blocks"][block * _BLOCK] * _SOURCE] + a["blocks"][block * _BLOCK + 1] * 8)

    with w.loop(a["blocks_at"][j], a["blocks_at"][j + 1]) as block:
        for line in range(0, width * LANES, 8):
            values_of(block + _AHEAD).prefetch(w.number(line))
        source, i, values = a["blocks"][block * _BLOCK], a["blocks"][block * _BLOCK + 2], values_of(block)
        down, across, top = a["sources"][source * _SOURCE + 1], a["sources"][source * _SOURCE + 2], a["tops"][i]
        with w.loop(0, a["widths"][i]) as p:
            row = w.vector([values[p * down + across * c] for c in range(width)], LANES)
            work[(top + p) * LANES] = work.vector((top + p) * LANES, LANES) + row


def _update(w: Writer, at: Value, first: Value, last: Value, width: int, work: Memory, a: dict[str, Memory]) -> None:
    """Subtract what an earlier panel contributes. Lanes past this panel's width hold nothing that is ever used."""
    values = a["values"]
    top = values.vector(at, LANES * width)
    columns = [top.lanes(range(c, LANES * width, width)) for c in range(width)]
    with w.loop(0, last - first) as p:
        target = a["rows"][first + p] * LANES
        row = work.vector(target, LANES)
        for c, column in enumerate(columns):
            row = row.minus_product(values[at + p * width + c], column)
        work[target] = row


def _inverse_of_factor(w: Writer, block: list[list[Value]]) -> list[list[Value]]:
    """The inverse of the block's Cholesky factor. An infinite diagonal entry gives a row and a column of zeros."""
    lower, inverse, zero = [row.copy() for row in block], list[list[Value]](), w.number(0.0)
    for k, row in enumerate(lower):
        scale = w.number(1.0) / row[k].sqrt()
        for i in range(k + 1, len(lower)):
            lower[i][k] *= scale
            for c in range(k + 1, i + 1):
                lower[i][c] = lower[i][c].minus_product(lower[i][k], lower[c][k])
        sums = [zero] * k
        for c, s in itertools.combinations_with_replacement(range(k), 2):
            sums[c] = sums[c].minus_product(row[s], inverse[s][c])
        inverse.append([*(x * scale for x in sums), scale, *[zero] * (len(lower) - k - 1)])
    return inverse


def _finish(w: Writer, j: Value, width: int, a: dict[str, Memory]) -> None:
    """Store the columns of the diagonal block's inverse factor, and then the rows below, divided by that factor."""
    work, values, first, at = a["work"].after(a["work_at"][j]), a["values"], a["tops"][j], a["values_at"][j]
    inverse = _inverse_of_factor(w, [[work[(first + r) * LANES + c] for c in range(r + 1)] for r in range(width)])
    lanes = 1 << (width - 1).bit_length()  # the spare ones spill into the next row, which is written later
    columns = [w.vector([row[c] for row in inverse], lanes) for c in range(width)]
    for c, column in enumerate(columns):
        values[at + c * width] = column
    negated, top = [w.vector([], lanes) - column for column in columns], a["rows_at"][j]
    with w.loop(0, a["rows_at"][j + 1] - top) as p:
        source, row = a["rows"][top + p] * LANES, w.vector([], lanes)
        for c, column in enumerate(negated):
            row = row.minus_product(work[source + c], column)
        values[at + (p + width) * width] = row


def _factor(w: Writer, known: tuple[int, ...], start: Value, stop: Value, size: Value, **a: Memory) -> None:
    with w.loop(start, stop) as j:
        with w.loop(j, j + a["leads"][j]) as member:
            for width in _each_width(w, a["widths"][member], known):
                _assemble(w, member, width, size, a)
        with w.loop(a["updates_at"][j], a["updates_at"][j + 1]) as u:
            for line in range(0, 80, 8):
                a["values"].prefetch(a["updates"][(u + _AHEAD) * _UPDATE] + line)
            a["rows"].prefetch(a["updates"][(u + _AHEAD) * _UPDATE + 1])
            at, first, last, earlier, work_at = (a["updates"][u * _UPDATE + column] for column in range(_UPDATE))
            for width in _each_width(w, earlier, known):
                _update(w, at, first, last, width, a["work"].after(work_at), a)
        for width in _each_width(w, a["widths"][j], known):
            _finish(w, j, width, a)


def _substitute(w: Writer, known: tuple[int, ...], count: Value, **a: Memory) -> None:
    """Back substitution. The element of `x` for the right-hand side's row is -1."""
    with w.loop(0, count) as done:
        j = count - 1 - done
        at, top = a["values_at"][j], a["rows_at"][j]
        for width in _each_width(w, a["widths"][j], known):
            lanes = 1 << (width - 1).bit_length()
            rest = w.variable(w.vector([], lanes))
            with w.loop(0, a["rows_at"][j + 1] - top) as p:
                row = a["values"].vector(at + (p + width) * width, lanes)
                rest[0] = rest[0].minus_product(a["x"][a["rows"][top + p]], row)
            for c in range(width):
                terms = [a["values"][at + (c * width + r)] * rest[0].lane(r) for r in range(c, width)]
                a["x"][a["tops"][j] + c] = a["answer"][a["firsts"][j] + c] = sum(terms[1:], terms[0])


def _groups(tops: np.ndarray, heights: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first panel of each panel's group, and where in `work` each panel has its row 0.

    The panels of a group take their updates together, in the order in which the earlier panels lie in memory. So those
    are fetched once for the group, and fetching them is what limits a large factorisation.
    """
    spans = tops[-1] + 1 - tops[:-1]
    shares = np.where(lengths < 16, 1, np.maximum(heights / _ROWS_IN_CACHE, spans / _ROWS_IN_WORK))
    is_first = np.diff(np.cumsum(shares) // 1, prepend=-1) > 0
    leaders = np.flatnonzero(is_first)[np.cumsum(is_first) - 1]
    ends = np.cumsum(spans)
    return leaders, (ends - ends[leaders]) * LANES


def _aligned_zeros(count: int) -> np.ndarray:
    """A vector that straddles two cache lines takes twice as long to store."""
    padded = np.zeros(count + LANES)
    return padded[-padded.ctypes.data % 64 // 8 :][:count]


class Cholesky:
    """Solves systems of one pattern, in `size` unknowns.

    Panel j, in the order of elimination, has the `widths[j]` unknowns from `firsts[j]` on. Those in no panel are 0.
    `steps` has a row for each source, with the distances in it from one element of a block to the next down and across.
    """

    def __init__(self, size: int, firsts: np.ndarray, widths: np.ndarray, blocks: Blocks, steps: np.ndarray) -> None:
        count, known = len(widths), tuple(np.flatnonzero(np.bincount(widths)).tolist())
        row_at, by_row = _grouped(blocks.rows, count)
        tops = _starts(widths)  # each panel's first row, since rows are numbered in the order of elimination
        pattern = {"tops": tops, "widths": widths, "row_at": row_at, "columns": blocks.columns.take(by_row)}

        def walk(**lists: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            heights, lengths, seen_by = np.zeros((3, count), np.int64)
            counters = {"heights": heights, "lengths": lengths, "seen_by": seen_by, "parents": np.full(count, -1)}
            Call(_walk_tree, bool(lists), count=count, **pattern, **counters, **lists).run()
            return heights + 1, lengths

        heights, lengths = walk()
        rows_at, values_at, updates_at = map(_starts, (heights, (widths + heights) * widths, lengths))
        rows, updates = np.full(rows_at[-1], tops[-1], np.int32), np.zeros((updates_at[-1] + _AHEAD, _UPDATE), np.int64)
        leaders, work_at = _groups(tops, heights, lengths)
        lists = {"rows_at": rows_at, "rows": rows, "values_at": values_at, "work_at": work_at}
        walk(**lists, updates_at=updates_at, updates=updates)
        own, owners, leading = updates[:-_AHEAD], np.arange(count).repeat(lengths), leaders.repeat(lengths)
        owners = np.where(own[:, 0] < values_at.take(leading), leading, owners)
        own[:] = own.take(np.argsort(owners * values_at[-1] + own[:, 0], kind="stable"), 0)
        updates_at = _starts(np.bincount(owners, minlength=count))

        blocks_at, by_column = _grouped(blocks.columns, count)
        table = np.zeros((len(by_column) + _AHEAD, _BLOCK), np.int64)
        for column, part in enumerate((blocks.sources, blocks.offsets, blocks.rows)):
            table[: len(by_column), column] = part.take(by_column)
        self._sources = np.zeros((len(steps), _SOURCE), np.int64)
        self._sources[:, 1:] = steps
        self._diagonal, self._right, self._answer = np.zeros((3, size))
        x = np.full(tops[-1] + 1, -1.0)
        values = np.zeros(values_at[-1] + LANES**2)
        factor = {**lists, "firsts": firsts, "tops": tops, "widths": widths, "values": values}
        system = {"sources": self._sources, "diagonal": self._diagonal, "right": self._right}
        plan = {"updates_at": updates_at, "updates": updates, "blocks_at": blocks_at, "blocks": table}
        plan["leads"] = np.bincount(leaders, minlength=count)
        work = _aligned_zeros(work_at.max(initial=0) + len(x) * LANES)
        effort = _starts(updates[:, 2] - updates[:, 1])[updates_at] // _ROWS_AT_ONCE
        self._calls = [
            Call(_factor, known, start=start, stop=stop, size=len(x) - 1, work=work, **factor, **system, **plan)
            for start, stop in itertools.pairwise([0, *np.flatnonzero(np.diff(effort)).tolist(), count])
        ]
        self._calls.append(Call(_substitute, known, count=count, x=x, answer=self._answer, **factor))

    def solve(self, sources: Sequence[np.ndarray], diagonal: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The x with `(matrix + diag(diagonal)) @ x = right`. It is not finite unless that sum is positive definite.

        Each source is a contiguous float64 array. An infinite element of `diagonal` makes its unknown 0.
        """
        self._sources[:, 0] = [source.ctypes.data for source in sources]
        self._diagonal[:], self._right[:] = diagonal, right
        for call in self._calls:
            call.run()
        return self._answer.copy()
