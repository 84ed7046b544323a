"""Eigenvectors of symmetric matrices, and singular vectors.

A 3x3 needs no iteration. Its characteristic polynomial gives only one eigenvalue accurately, the one that lies
farthest from the others. That one's vector splits the matrix, and a plane rotation finishes the 2x2 block that is left.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from .._graph.arrays import Symbolic, elementwise, traced, where, with_derivative
from .._graph.derivatives import undefined
from .._graph.graph import iterate
from .._graph.nodes import SINGLE
from .._graph.special import by_precision, epsilon, polynomial
from .linear import adjugate, cross, mirrored, pairwise_sum
from .scaling import balance
from .solutions import largest_row

# A Chebyshev fit of the largest root of x^3 - 3x = 2r, for r from 0 to 1.
_LARGEST_ROOT = (1.732050811199128, 0.33333274228918625, -0.09620888290923511, 0.0492085936098953,
                 -0.03021455041887654, 0.018766661345241544, -0.009859382585859748, 0.0035297138954317577,
                 -0.0006057084405458874)  # fmt: skip
_MOST_SWEEPS = 12


def _negligible() -> Symbolic:
    """Added to a sum of squares of a balanced matrix, it keeps the root from zero and changes nothing else."""
    return by_precision(2.0**-120, 2.0**-1000)


def _tangent(a: Symbolic, b: Symbolic, d: Symbolic) -> Symbolic:
    """The tangent t of the smaller angle that takes [[a, b], [b, d]] to the diagonal (a - t b, d + t b)."""
    half = (d - a) * 0.5
    return b / (half + np.copysign(np.sqrt(half * half + (b * b + _negligible())), half))


def _turned(x: Symbolic, y: Symbolic, tangent: Symbolic) -> tuple[Symbolic, Symbolic]:
    cosine = 1 / np.sqrt(1 + tangent * tangent)
    sine = tangent * cosine
    return x * cosine - y * sine, y * cosine + x * sine


def _rotate(a: Symbolic, vectors: Symbolic, p: int, q: int) -> None:
    """Jacobi's step, which zeroes a[p, q]. The vectors are rows."""
    tangent = _tangent(a[p, p], a[p, q], a[q, q])
    diagonal = a[p, p] - tangent * a[p, q], a[q, q] + tangent * a[p, q]
    a[p], a[q] = a[:, p], a[:, q] = _turned(a[p], a[q], tangent)
    a[p, q], a[q, p], (a[p, p], a[q, q]) = 0, 0, diagonal
    vectors[p], vectors[q] = _turned(vectors[p], vectors[q], tangent)


def frame_along(v: Symbolic) -> Symbolic:
    """A rotation whose last row is the unit vector `v`. See Duff et al., "Building an Orthonormal Basis" (2017)."""
    x, y, z = v
    sign = np.copysign(1, z)
    k = -1 / (sign + z)
    return traced([[1 + sign * x * x * k, sign * x * y * k, -(sign * x)], [x * y * k, sign + y * y * k, -y], v])


def _isolated(a: Symbolic) -> tuple[Symbolic, Symbolic]:
    """The unit eigenvector of the eigenvalue that lies farthest from the others, and whether that is the largest."""
    first, second = a[0, 0] - a[2, 2], a[1, 1] - a[2, 2]  # differences keep the digits that a shift would lose
    mean = (first + second) * (1 / 3)
    b = traced(a)
    b[0, 0], b[1, 1], b[2, 2] = first - mean, second - mean, -mean
    diagonal, off = np.diagonal(b), b[(1, 2, 2), (0, 0, 1)]
    b = b * (1 / np.sqrt(diagonal @ diagonal * (1 / 6) + (off @ off * (1 / 3) + _negligible())))
    twice = b[0] @ adjugate(b)[0]  # the eigenvalues are now the roots of x^3 - 3x = twice
    root = polynomial(abs(twice) * 0.5, _LARGEST_ROOT)
    polished = root - (root * (root * root - 3) - abs(twice)) / (3 * (root * root) - 3)
    root = np.copysign(where(SINGLE, root, polished), twice)
    row, _ = largest_row(adjugate(b - root * np.eye(3)), (2, 0, 1))  # That is a positive multiple of v v'.
    return row / np.sqrt(row @ row), root > 0


def _sweep(*state: Symbolic) -> tuple[Symbolic, Symbolic]:
    """Each round turns two disjoint pairs, which the processor overlaps."""
    a, vectors = traced(np.zeros((4, 4))), traced(state[10:]).reshape(4, 4)
    a[np.tril_indices(4)] = state[:10]
    a = mirrored(a)
    for p, q in ((0, 1), (2, 3), (0, 2), (1, 3), (0, 3), (1, 2)):
        a[p, q] = where(abs(a[p, q]) < epsilon() ** 2, 0, a[p, q])  # or it would dwindle to slow subnormal numbers
        _rotate(a, vectors, p, q)
    unfinished = pairwise_sum(abs(a[np.tril_indices(4, -1)])) > epsilon() * 0.125 * pairwise_sum(abs(np.diagonal(a)))
    return np.append(a[np.tril_indices(4)], vectors), ~unfinished


def _diagonalised(a: Symbolic) -> tuple[Symbolic, Symbolic]:
    """The eigenvalues of a balanced matrix in any order, and its vectors as rows."""
    if len(a) == 4:
        state = traced(iterate(_sweep, np.append(a[np.tril_indices(4)], np.eye(4)), _MOST_SWEEPS))
        return state[[0, 2, 5, 9]], state[10:].reshape(4, 4)
    vectors = traced(np.eye(len(a)))
    if len(a) == 3:
        vectors = frame_along(_isolated(a)[0])
        a = mirrored(vectors @ (a @ vectors.T))
    if len(a) > 1:
        block = a[:2, :2]
        _rotate(block, vectors, 0, 1)
    return np.diagonal(a), vectors


def _ascending(rows: Symbolic) -> Symbolic:
    """The rows, sorted by their first elements."""
    rows = traced(rows)
    for p, q in ([], [(0, 1)], [(0, 1), (1, 2), (0, 1)], [(0, 1), (2, 3), (0, 2), (1, 3), (1, 2)])[len(rows) - 1]:
        swap = rows[p, 0] > rows[q, 0]
        rows[p], rows[q] = where(swap, rows[q], rows[p]), where(swap, rows[p], rows[q])
    return rows


def _signs(vectors: Symbolic) -> Symbolic:
    """A column of the signs of each row's largest element, so that nearby matrices get nearby vectors."""
    largest = vectors[:, 0]
    for column in vectors.T[1:]:
        largest = where(abs(column) > abs(largest), column, largest)
    return np.copysign(1, largest)[:, None]


def _is_tied(gap: Symbolic, size: Symbolic) -> Symbolic:
    """Whether a gap is no more than the rounding in a matrix of that size."""
    return abs(gap) <= 8 * epsilon() * size


def _over_gap(x: Symbolic, gap: Symbolic, size: Symbolic) -> Symbolic:
    return where(_is_tied(gap, size), 0, x / gap)


def _undefined(is_so: Symbolic, *changes: Symbolic) -> Symbolic:
    return elementwise(undefined, is_so, sum(abs(change).sum() for change in changes))


def _eigh_change(_: Symbolic, values: Symbolic, vectors: Symbolic, moved: Symbolic) -> list[Symbolic]:
    """A change that couples the vectors of a repeated value makes them jump, so their derivative is NaN."""
    inner, size = vectors.T @ (moved @ vectors), np.maximum(values[-1], -values[0])
    turn, jumps = traced(np.zeros(vectors.shape)), traced(np.zeros(len(values)))
    for i, j in itertools.combinations(range(len(values)), 2):
        turn[i, j] = _over_gap(inner[i, j], values[j] - values[i], size)
        jumps[[i, j]] += _undefined(_is_tied(values[j] - values[i], size), inner[i, j])
    return [np.diagonal(inner), vectors @ (turn - turn.T) + jumps]


def _eigh_gradient(
    _: Symbolic, values: Symbolic, vectors: Symbolic, of_values: Symbolic, of_vectors: Symbolic
) -> list[Symbolic]:
    """NaN if the vectors of a repeated value matter.

    What was made of them may be smooth, but that cannot be seen here.
    """
    along, size = vectors.T @ of_vectors, np.maximum(values[-1], -values[0])
    inner = traced(np.diag(of_values))
    for i, j in itertools.combinations(range(len(values)), 2):
        gap = values[j] - values[i]
        lost = _undefined(_is_tied(gap, size), of_vectors[:, [i, j]])
        inner[i, j] = _over_gap(along[i, j] - along[j, i], gap, size) + lost
    return [vectors @ (inner @ vectors.T)]


def eigh(m: Symbolic) -> tuple[Symbolic, Symbolic]:
    """Ascending values, and vectors as columns, from the lower triangle of a matrix of up to 4x4."""
    m = mirrored(m)
    down, up = balance(m[np.tril_indices(len(m))])
    rows = _ascending(np.column_stack(_diagonalised(m * down)))
    values, vectors = with_derivative(
        m, [rows[:, 0] * up, (rows[:, 1:] * _signs(rows[:, 1:])).T], _eigh_change, _eigh_gradient
    )
    return values, vectors


def direction(v: Symbolic, otherwise: Symbolic) -> Symbolic:
    """The unit vector along `v`, which comes from a balanced matrix."""
    squared = v @ v
    return where(squared < _negligible(), otherwise, v / np.sqrt(squared))


class Split(NamedTuple):
    """`m = left.T @ [[block, 0], [0, corner]] @ right`, with rotations on both sides.

    The corner is the largest singular value, or else it is the smallest and has the sign of the determinant.
    """

    left: Symbolic
    block: Symbolic
    corner: Symbolic
    right: Symbolic


def split(m: Symbolic) -> Split:
    """Split a balanced 3x3. Only the isolated vector comes from m' m, whose other digits are lost."""
    v, is_largest = _isolated(mirrored(m.T @ m))
    right = frame_along(v)
    images = right @ m.T
    left = frame_along(direction(where(is_largest, images[2], cross(images[0], images[1])), v))
    return Split(left, left[:2] @ images[:2].T, left[2] @ images[2], right)


def _plane_svd(m: Symbolic) -> tuple[Symbolic, Symbolic, Symbolic]:
    """Left vectors as rows, values of which the second is smaller in size and may be negative, and right vectors."""
    down, up = balance(m)
    m = m * down
    gram, right = mirrored(m.T @ m), traced(np.eye(2))
    _rotate(gram, right, 0, 1)
    right = where(gram[1, 1] > gram[0, 0], right[::-1], right)
    images = right @ m.T
    x, y = direction(images[0], right[0])
    left = traced([[x, y], [-y, x]])
    return left, (left * images).sum(1) * up, right


def _svd_change(_: Symbolic, U: Symbolic, S: Symbolic, Vh: Symbolic, moved: Symbolic) -> list[Symbolic]:
    inner = U.T @ (moved @ Vh.T)
    (together, apart), jumps = traced(np.zeros((2, *U.shape))), traced(np.zeros(len(S)))
    for i, j in itertools.combinations(range(len(S)), 2):
        for turn, change, gap in (
            (together, inner[i, j] + inner[j, i], S[j] - S[i]),
            (apart, inner[i, j] - inner[j, i], S[j] + S[i]),
        ):
            turn[i, j] = _over_gap(change * 0.5, gap, S[0])
            jumps[[i, j]] += _undefined(_is_tied(gap, S[0]), change)
    left, right = together + apart, together - apart
    return [U @ (left - left.T) + jumps, np.diagonal(inner), (right.T - right) @ Vh + jumps[:, None]]


def _svd_gradient(_: Symbolic, U: Symbolic, S: Symbolic, Vh: Symbolic, *cotangents: Symbolic) -> list[Symbolic]:
    """At a repeated value, U and V may turn together freely. That is harmless only if nothing changes as they do.

    It must not matter to first order, as in U Vh, and the values must be unused, or they might be what weighs the
    vectors.
    """
    of_U, of_S, of_Vh = cotangents
    # A cotangent may be zero by chance. Only that of an unused value is a constant, whose product with NaN is dropped.
    is_unused = of_S * (S[0] * math.nan) == 0
    left, right, inner = U.T @ of_U, Vh @ of_Vh.T, traced(np.diag(of_S))
    for i, j in itertools.combinations(range(len(S)), 2):
        a, b = left[i, j] - left[j, i], right[i, j] - right[j, i]
        size = abs(of_U[:, [i, j]]).sum() + abs(of_Vh[[i, j]]).sum()
        is_harmless = (abs(a + b) <= 64 * epsilon() * size) & is_unused[i] & is_unused[j]
        together = _over_gap((a + b) * 0.5, S[j] - S[i], S[0])
        apart = _over_gap((a - b) * 0.5, S[j] + S[i], S[0])
        lost = _undefined((_is_tied(S[j] - S[i], S[0]) & ~is_harmless) | _is_tied(S[j] + S[i], S[0]), size)
        inner[i, j], inner[j, i] = together + apart + lost, together - apart
    return [U @ (inner @ Vh)]


def svd(m: Symbolic) -> tuple[Symbolic, Symbolic, Symbolic]:
    """U, descending S and Vh, of a 2x2 or a 3x3."""
    size = len(m)
    if size == 2:
        left, values, right = _plane_svd(m)
    else:
        down, up = balance(m)
        parts = split(m * down)
        left, values, right = _plane_svd(parts.block)
        left, right = (np.vstack([x @ frame[:2], frame[2]]) for x, frame in ((left, parts.left), (right, parts.right)))
        values = np.append(values, parts.corner) * up
    signs = _signs(right)
    left = left * (signs * np.copysign(1, values)[:, None])
    rows = _ascending(np.column_stack([abs(values), left, right * signs])[::-1])[::-1]
    U, S, Vh = with_derivative(
        m, [rows[:, 1 : size + 1].T, rows[:, 0], rows[:, size + 1 :]], _svd_change, _svd_gradient
    )
    return U, S, Vh
