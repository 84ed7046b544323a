"""Products and eliminations of arrays of nodes. A large one is a single instruction, which a back end runs as loops.

Written out, its arithmetic would take seconds to compile, and would not fit in the registers. A small or a sparse one
is written out, so that its zeros cost nothing and several records can share each vector instruction.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from . import rows
from .arrays import Symbolic, is_boolean, plain, traced, where
from .graph import Graph, MatrixKind, MatrixOperation, freeze, placeholders
from .nodes import Node, build, cast, common_type, is_literal, lift, number
from .opcodes import Opcode
from .session import current
from .special import by_precision

# These are sizes in multiplications and elements together. An elimination's loops are slower than its written-out steps
# on a batch, so they start only where those would take seconds to compile.
_LEAST_PRODUCT, _LEAST_SPARSE_PRODUCT, _LEAST_ELIMINATION = 1200, 3000, 2600
_LEAST_ELEMENTS = 320  # of a product with so little arithmetic, such as a matrix times a vector
_SPARSE = 0.25  # Loops do several multiplications at once, so they lose only where zeros spare all but this share.
_THIN = 4


class Eliminated(NamedTuple):
    """`upper` is the triangular factor, and `sign` is -1 after an odd number of exchanges of rows."""

    solution: Symbolic
    upper: Symbolic
    sign: Symbolic


def _shaped(nodes: Iterable[Node], height: int, width: int) -> np.ndarray:
    return np.fromiter(nodes, object, height * width).reshape(height, width)


def _operands(operation: MatrixOperation, args: Iterable[Node]) -> tuple[np.ndarray, np.ndarray]:
    rest = iter(args)
    return _shaped(rest, operation.rows, operation.inner), _shaped(rest, operation.inner, operation.columns)


def _is_nonzero(matrix: np.ndarray) -> np.ndarray:
    return np.array([not x.equals(0) for x in matrix.flat]).reshape(matrix.shape)


def _is_long_product(operation: MatrixOperation, args: Sequence[Node]) -> bool:
    work = max(operation.elements + operation.work, _LEAST_PRODUCT * (operation.elements >= _LEAST_ELEMENTS))
    if work < _LEAST_PRODUCT:
        return False
    a, b = map(_is_nonzero, _operands(operation, args))
    density = a.sum(0) @ b.sum(1) / operation.work
    return bool(density * work >= (_LEAST_PRODUCT if density >= _SPARSE else _LEAST_SPARSE_PRODUCT))


def _is_long_elimination(operation: MatrixOperation, args: Sequence[Node]) -> bool:
    kind, size, _, columns = operation
    if kind != "definite":  # Exchanges of rows double the instructions, and fill in the zeros.
        return operation.elements + 2 * operation.work >= _LEAST_ELIMINATION
    # A Cholesky factor has few instructions, but its derivative has three times as many.
    work = operation.elements + size**3 // 2 + size**2 * columns
    return bool(work * _is_nonzero(_operands(operation, args)[0]).mean() ** 2 >= _LEAST_ELIMINATION)


def is_worth_loops(operation: MatrixOperation, args: Sequence[Node]) -> bool:
    is_long = _is_long_product if operation.kind == "product" else _is_long_elimination
    return is_long(operation, args) and not all(x.opcode is Opcode.CONST for x in args)


def _by_reciprocal(pivot: Symbolic) -> Callable[[Symbolic], Symbolic]:
    """A subnormal pivot must not make its reciprocal overflow."""
    up = where(abs(pivot) < by_precision(2.0**-126, 2.0**-1022), 2.0**60, 1)
    reciprocal = 1 / (pivot * up)
    return lambda x: (x * up) * reciprocal


def _written_out(operation: MatrixOperation, args: Sequence[Node]) -> list[Node]:
    a, b = _operands(operation, args)
    if operation.kind == "product":
        if operation.work < _LEAST_PRODUCT:
            return list(np.matmul(a, b).flat)
        # Even to fold away the zeros of a large product would take a while.
        terms = _is_nonzero(a)[:, None] & _is_nonzero(b).T
        return [lift(a[i, terms[i, j]] @ b[terms[i, j], j]) for i, j in np.ndindex(terms.shape[:2])]
    # A few divisions are cheaper than a guarded reciprocal, and only they make equal rows cancel exactly.
    divides = operation.kind == "adjugate" or (b.size <= 6 and operation.columns == 1)
    division = rows.by_dividing if divides else _by_reciprocal
    done = rows.Elimination(operation.kind, list(traced(a)), list(traced(b)) if b.size else [], where, division)
    return [lift(x) for row in (*done.substituted(), *done.upper, [done.sign]) for x in row]


def expansion(operation: MatrixOperation, args: Sequence[Node]) -> Graph:
    """The arithmetic of an instruction with these arguments, in which those that are constants are folded."""
    given = placeholders(0, len(args))
    known = [lift(x.value) if x.opcode is Opcode.CONST else own for x, own in zip(args, given)]
    return freeze([_written_out(operation, known)], [given])


def _results(kind: MatrixKind, a: Symbolic, b: Symbolic) -> list[Node]:
    operation = MatrixOperation(kind, len(a), len(b), b.shape[1])
    args = [number(x) for own in (a, b) for x in plain(own).flat]
    if not (is_worth_loops(operation, args) and (type := common_type(args)).is_float):
        return _written_out(operation, args)
    whole = build(Opcode.MATRIX, *(cast(x, type) for x in args), detail=(kind, len(a), len(b), b.shape[1]), type=type)
    return [build(Opcode.ITEM, whole, detail=k) for k in range(operation.results)]


def product(a: Symbolic, b: Symbolic) -> Symbolic:
    return traced(_shaped(_results("product", a, b), len(a), b.shape[1]))


def stacked_product(a: Symbolic, b: Symbolic) -> np.ndarray:
    """`np.matmul`. A thin product, such as a network's layer, is quicker written out for several records at once."""
    a, b = plain(a), plain(b)
    is_thin = min(a.ndim, b.ndim) < 2 or min(*a.shape[-2:], b.shape[-1]) < _THIN
    # Where a whole batch is being traced, the rows of a plain matrix may belong to different records.
    may_mix = is_literal() and current.session is not None and current.session.is_batched and a.ndim == b.ndim == 2
    if is_thin or may_mix or a.shape[-1] != b.shape[-2] or is_boolean(a) or is_boolean(b):
        return np.matmul(a, b)
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (np.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b))
    return plain([_results("product", a[k], b[k]) for k in np.ndindex(stack)]).reshape(*a.shape[:-1], b.shape[-1])


def eliminated(kind: MatrixKind, a: Symbolic, b: Symbolic | None = None) -> Eliminated:
    """Only the solution of a "solve" or a "definite" may be differentiated. For the rest, the caller gives a rule."""
    b = np.empty((len(a), 0)) if b is None else b
    *found, sign = _results(kind, a, b)
    upper = plain(np.zeros(a.shape))
    upper[np.triu_indices(len(a))] = np.fromiter(found[b.size :], object)
    return Eliminated(traced(_shaped(found, *b.shape)), traced(upper), traced(sign))


def _solution(operation: MatrixOperation, whole: Node) -> Symbolic:
    found = (build(Opcode.ITEM, whole, detail=k) for k in range(operation.results))
    return _shaped(found, operation.rows, operation.columns)


def changes(operation: MatrixOperation, whole: Node, moved: Sequence[Node]) -> list[Node]:
    """The tangents of an instruction's solution or product, from those of its arguments."""
    (a, b), (da, db) = _operands(operation, whole.args), _operands(operation, moved)
    if operation.kind == "product":
        return list((product(da, b) + product(a, db)).flat)
    return list(eliminated(operation.kind, a, traced(db) - product(da, _solution(operation, whole))).solution.flat)


def shares(
    operation: MatrixOperation,
    whole: Node,
    totals: Mapping[int, Node],
    is_used: Mapping[int, Node],
    wanted: Collection[int],
) -> dict[int, Node]:
    """The gradients of the `wanted` arguments, given each result's cotangent and when that matters."""
    (a, b), shape = _operands(operation, whole.args), (operation.rows, operation.columns)
    g, used = (_shaped(map(own.__getitem__, range(operation.results)), *shape) for own in (totals, is_used))
    wants_a, wants_b = min(wanted) < a.size, max(wanted) >= a.size
    if operation.kind == "product":
        # A row or a column that matters to no result may hold NaN, and zero times that would spoil a gradient.
        of_a = product(g, where(traced(used).any(0), b, 0).T).flat if wants_a else ()
        of_b = product(where(traced(used).any(1), a.T, 0), g).flat if wants_b else ()
    else:
        right = eliminated(operation.kind, a.T, g).solution
        of_a, of_b = product(-right, _solution(operation, whole).T).flat if wants_a else (), right.flat
    return dict(enumerate(of_a)) | dict(enumerate(of_b, a.size))
