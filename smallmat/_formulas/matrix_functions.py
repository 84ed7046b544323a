"""V f(w) V' of a symmetric matrix, with derivatives that are right at repeated eigenvalues.

They are Daleckii and Krein's, in terms of divided differences of f; see Higham, "Functions of Matrices", chapter 3.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from .._graph.arrays import Symbolic, plain, traced
from .._graph.derivatives import push_forward
from .._graph.graph import closure, freeze, placeholders_like, replay, with_tangents
from .._graph.nodes import Node, Real, cast, select
from .._graph.routines import computed_in
from .._graph.special import epsilon
from . import spectral
from .linear import mirrored

_Scalar: TypeAlias = Callable[[Node, Sequence[Node]], Node]
"""A function of an eigenvalue and of the outside values that it uses."""


def _slope(f: _Scalar, by: int = 0) -> _Scalar:
    """Its derivative by the eigenvalue, which is number 0, or by one of the outside values, which follow."""

    def slope(x: Node, outside: Sequence[Node]) -> Node:
        own = placeholders_like(0, [x, *outside])
        graph = freeze([[f(own[0], own[1:])]], [own])
        return push_forward(graph, graph.values([[x, *outside]], replay), {(0, by): 1})[0][0]

    return slope


def _differences(f: _Scalar, w: Sequence[Node], outside: Sequence[Node], order: int) -> dict[tuple[int, ...], Node]:
    """f[w_i, ..., w_k], for ascending indices.

    A quotient cancels where the values are close, and a quadrature of the derivative is exact there. The quadrature is
    taken wherever it agrees with the quotient to within the quotient's own rounding.
    """
    (rounding,) = computed_in(w[0].type, lambda _: 4 * epsilon(), w[0])
    found: dict[tuple[int, ...], Node] = {(i,): f(x, outside) for i, x in enumerate(w)}
    errors, derivative = {key: rounding * abs(value) for key, value in found.items()}, f
    for count in range(2, order + 2):
        derivative = _slope(derivative)
        for key in itertools.combinations_with_replacement(range(len(w)), count):
            a, b, gap = w[key[0]], w[key[-1]], w[key[-1]] - w[key[0]]
            if key[0] == key[-1]:
                found[key] = derivative(a, outside) * (1 / (count - 1))
                errors[key] = rounding * abs(found[key])
                continue
            gauss = [a + gap * (0.5 + side * 12**-0.5) for side in (-1, 1)]
            points = gauss if count == 2 else [(w[i] + w[j]) * 0.5 for i, j in itertools.combinations(key, 2)]
            near = sum(derivative(x, outside) for x in points) * (1 / (len(points) * (count - 1)))
            far = (found[key[1:]] - found[key[:-1]]) / gap
            errors[key] = (errors[key[1:]] + errors[key[:-1]] + rounding * abs(near) * (abs(a) + abs(b))) / gap
            is_near = (gap == 0) | (abs(near - far) <= errors[key])
            found[key] = select(is_near, near, far)
            # A quadrature over a gap this small is good to its last digits, whatever the quotient would have been.
            is_exact = gap * gap * gap * gap <= rounding * (a * a) * (b * b)
            errors[key] = select(is_near & (is_exact | (gap == 0)), rounding * abs(near), errors[key])
    return found


def _along(f: _Scalar, m: Symbolic, outside: Sequence[Node], directions: Sequence[Symbolic]) -> Symbolic:
    """The function's value, or its derivative along one or two directions."""
    w, V = computed_in(m.flat[0].type, spectral.eigh, m)
    table, turned = _differences(f, list(w), outside, len(directions)), [mirrored(V.T @ (x @ V)) for x in directions]

    def element(i: int, j: int) -> Real:
        if not turned:
            return table[i,] if i == j else 0
        if len(turned) == 1:
            return table[min(i, j), max(i, j)] * turned[0][i, j]
        (A, B), places = turned, range(len(w))
        return sum(table[tuple(sorted((i, k, j)))] * (A[i, k] * B[k, j] + B[i, k] * A[k, j]) for k in places)

    return mirrored(V @ (mirrored(traced([[element(i, j) for j in range(len(w))] for i in range(len(w))])) @ V.T))


def _ruled(f: _Scalar, m: Symbolic, outside: Sequence[Node], directions: Sequence[Symbolic], orders: int) -> Symbolic:
    """`_along`, with a rule for so many further derivatives."""
    found = _along(f, m, outside, directions)
    if not orders:
        return found

    def matrices(nodes: Sequence[Node]) -> list[Symbolic]:
        return [mirrored(x) for x in traced(nodes[: m.size * (1 + len(directions))]).reshape(-1, *m.shape)]

    def forward(x: list[Node], _: list[Node], dx: list[Node]) -> list[Node]:
        (A, *given), (dA, *moved), first = matrices(x), matrices(dx), len(x) - len(outside)
        total = _ruled(f, A, x[first:], [*given, dA], orders - 1)
        for own in moved:
            total = total + _ruled(f, A, x[first:], [own], orders - 1)
        for k, change in enumerate(dx[first:]):
            total = total + _ruled(_slope(f, k + 1), A, x[first:], given, orders - 1) * change
        return list(total.flat)

    def backward(x: list[Node], _: list[Node], gy: list[Node]) -> list[Real]:
        """The first derivative is its own adjoint.

        Its transpose would lose the rule that the second derivative needs.
        """
        (A,), G, own = matrices(x), traced(gy).reshape(m.shape), x[m.size :]
        gradient = _ruled(f, A, own, [mirrored((G + G.T) * 0.5)], orders - 1)
        shares = [(_ruled(_slope(f, k + 1), A, own, [], orders - 1) * G).sum() for k in range(len(own))]
        return [*(gradient * (np.tri(len(m)) * 2 - np.eye(len(m)))).flat, *shares]

    inputs = [*(node for matrix in (m, *directions) for node in matrix.flat), *outside]
    results = with_tangents(inputs, list(found.flat), forward, backward if orders == 2 else None)
    return traced(results).reshape(m.shape)


def map_eigenvalues(f: Callable[[Node], object], m: Symbolic) -> Symbolic:
    """Only the lower triangle is read. `f` may use other traced values, which get their derivatives too."""
    (x,) = own = placeholders_like(0, [m.flat[0]])
    value = plain(traced(f(x)))
    if value.shape:
        raise ValueError(f"f gives shape {value.shape} for one eigenvalue, but it takes a scalar")
    body, outside = closure([[cast(value[()], x.type)]], own)
    return _ruled(lambda x, outside: body.evaluate([[x], outside], replay)[0][0], m, outside, [], 2)
