"""The essential matrices of five matches.

This follows Nister, "An Efficient Solution to the Five-Point Relative Pose Problem" (2004). The matches leave
E = x X + y Y + z Z + W. Ten cubics say that E is essential, and elimination turns them into one polynomial in z, of
degree ten. That loses digits, so Newton's method on the five original equations polishes each root.
"""

import itertools

import numpy as np

from .._graph.arrays import Symbolic, traced, where, with_derivative
from .._graph.graph import iterate
from .._graph.routines import trace
from .._graph.special import by_precision, epsilon, polynomial
from .linear import cross, hat, mirrored, unit
from .polynomials import RealRoots, difference, product
from .solutions import inserted, longest

_Form = dict[str, Symbolic]
"""A homogeneous polynomial in w, x, y and z. A monomial is spelt by its letters, in that order."""

# The cubics' monomials in Nister's order, where w = 1. The first ten are eliminated.
_MONOMIALS = "xxx yyy xxy xyy xxz wxx yyz wyy xyz wxy wwx wxz xzz wwy wyz yzz www wwz wzz zzz".split()  # noqa: SIM905
# Orthogonal rows with no pattern. Otherwise a plain motion, such as one straight ahead, could have w = 0.
_MIXTURE = np.array([[2, 3, 5, 7], [-3, 2, -7, 5], [-5, 7, 2, -3], [-7, -5, 3, 2]]) / np.sqrt(87)


class _Householder:
    """The factors Q R of a matrix with no more columns than rows. They need no pivots, and so no selections."""

    def __init__(self, m: Symbolic) -> None:
        self.R, self._mirrors = traced(m), []
        for k in range(min(m.shape[1], len(m) - 1)):
            normal = self.R[k:, k].copy()
            length = np.copysign(np.sqrt(normal @ normal), normal[0])
            normal[0] = normal[0] + length
            self._mirrors.append((normal, 1 / (length * normal[0])))
            self._reflect(self.R[:, k + 1 :], k)
            self.R[k, k] = -length

    def _reflect(self, columns: Symbolic, k: int) -> None:
        normal, weight = self._mirrors[k]
        columns[k:] -= np.outer(normal, normal @ columns[k:] * weight)

    def times(self, columns: Symbolic) -> Symbolic:
        """The product of Q and these columns."""
        columns = traced(columns)
        for k in reversed(range(len(self._mirrors))):
            self._reflect(columns, k)
        return columns

    def solve(self, columns: Symbolic) -> Symbolic:
        x = traced(columns)
        for k in range(len(self._mirrors)):
            self._reflect(x, k)
        for k in reversed(range(len(x))):
            x[k] = (x[k] - self.R[k, k + 1 :] @ x[k + 1 :] if k + 1 < len(x) else x[k]) * (1 / self.R[k, k])
        return x


def _dot(first: list[_Form], second: list[_Form]) -> _Form:
    total: _Form = {}
    for a, b in zip(first, second):
        for (p, x), (q, y) in itertools.product(a.items(), b.items()):
            monomial = "".join(sorted(p + q))
            total[monomial] = total.get(monomial, 0) + x * y
    return total


def _cubics(basis: Symbolic) -> Symbolic:
    """The coefficients of det E and of (E E' - trace(E E') / 2) E, from `basis[i, j]`, which is (X, Y, Z, W)[i, j]."""
    E = [[dict(zip("xyzw", element)) for element in row] for row in basis]
    gram = {(i, j): _dot(E[i], E[j]) for i, j in itertools.combinations_with_replacement(range(3), 2)}
    half_trace = {m: (gram[0, 0][m] + gram[1, 1][m] + gram[2, 2][m]) * 0.5 for m in gram[0, 0]}
    for i in range(3):
        gram[i, i] = {m: x - half_trace[m] for m, x in gram[i, i].items()}
    negated = [{m: -x for m, x in element.items()} for element in E[1]]
    cofactors = [_dot([E[1][j], negated[k]], [E[2][k], E[2][j]]) for j, k in ((1, 2), (2, 0), (0, 1))]
    cubics = [_dot(cofactors, E[0])]
    for i, j in itertools.product(range(3), repeat=2):
        cubics.append(_dot([gram[min(i, k), max(i, k)] for k in range(3)], [row[j] for row in E]))
    return traced([[cubic[m] for m in _MONOMIALS] for cubic in cubics])


def _in_z(cubics: Symbolic) -> list[list[Symbolic]]:
    """A 3x3 matrix of polynomials in z, which takes (x, y, 1) to zero."""
    rows = _Householder(cubics[:, :10]).solve(cubics[:, 10:])
    parts = slice(0, 3), slice(3, 6), slice(6, 10)
    return [[difference(rows[k, part], np.append(0, rows[k + 1, part])) for part in parts] for k in (4, 6, 8)]


def _determinant(m: list[list[Symbolic]]) -> Symbolic:
    minors = [product(m[j][0], m[k][1]) - product(m[k][0], m[j][1]) for j, k in ((1, 2), (2, 0), (0, 1))]
    return traced(sum(product(minor, row[2]) for minor, row in zip(minors, m)))


def _null_vector(m: Symbolic) -> Symbolic:
    """The unit vector that a 3x3 of rank two takes to zero."""
    normals = np.stack([cross(m[1], m[2]), cross(m[2], m[0]), cross(m[0], m[1])])
    normal, squared = longest(normals, (normals * normals).sum(1))
    return normal * (1 / np.sqrt(squared))


def _change(E: Symbolic, a: Symbolic, b: Symbolic, wanted: Symbolic) -> Symbolic:
    """The change hat(u) E + E hat(v), which keeps E essential, that changes each b' E a by `wanted`.

    Turning both cameras about the baseline changes nothing, so u is taken at right angles to it, as E's columns are.
    """
    first, _ = longest(E.T, (E * E).sum(0))
    second = cross(first, _null_vector(E.T))
    rows = [np.append(traced([first, second]) @ cross(E @ p, q), cross(p, q @ E)) for p, q in zip(a, b)]
    step = _Householder(np.stack(rows)).solve(wanted[:, None])[:, 0]
    return hat(step[0] * first + step[1] * second) @ E + E @ hat(step[2:])


def _made_essential(E: Symbolic) -> Symbolic:
    """Rank two and norm 1, and then one Newton-Schulz step towards equal singular values."""
    t = _null_vector(E.T)
    E = E - np.outer(t, t @ E)
    E = E * (1 / np.sqrt((E * E).sum()))
    return 1.5 * E - mirrored(E @ E.T) @ E


def _polished(E: Symbolic, a: Symbolic, b: Symbolic) -> Symbolic:
    """E after Newton's method, with its largest element positive. It is NaN unless that converges."""

    def step(*state: Symbolic) -> tuple[Symbolic, Symbolic]:
        start = traced(state[:9]).reshape(3, 3)
        E = _made_essential(start)
        E = E + _change(E, a, b, traced([-(q @ (E @ p)) for p, q in zip(a, b)]))
        moved = ((E - start) * (E - start)).sum()
        return np.append(E, moved), ~(moved > epsilon())

    *elements, moved = iterate(step, np.append(E, 1), limit=8)
    found = traced(elements)
    return found * where(moved < by_precision(1e-5, 1e-14), np.copysign(1, longest(found, abs(found))[0]), np.nan)


def _solutions(a: Symbolic, b: Symbolic) -> Symbolic:
    equations = _Householder(np.stack([np.outer(q, p).ravel() for p, q in zip(a, b)], axis=1))
    are_independent = (abs(np.diagonal(equations.R)) > 8 * epsilon()).all()
    basis = equations.times(np.vstack([np.zeros((5, 4)), _MIXTURE])).reshape(3, 3, 4)
    in_z = _in_z(_cubics(basis))
    roots = RealRoots(_determinant(in_z))

    def add_one(index: Symbolic, *found: Symbolic) -> tuple[Symbolic, Symbolic]:
        z = np.divide(*roots.at(index))
        x, y, w = _null_vector(traced([[polynomial(z, p) for p in row] for row in in_z]))
        weights = traced([x, y, z * w, w])
        is_root = are_independent & (index < roots.count)
        E = _polished(basis @ (weights * where(is_root, 1 / np.sqrt(weights @ weights), np.nan)), a, b)
        return np.append(index + 1, inserted(traced(found).reshape(10, 9), E)), ~(index + 1 < roots.count)

    return traced(iterate(add_one, [0, *[np.nan] * 90], limit=10)[1:]).reshape(10, 3, 3)


def _through_the_matches(rays: Symbolic, E: Symbolic, moved: Symbolic) -> list[Symbolic]:
    drift = traced([dq @ (E @ p) + (q @ E) @ dp for p, q, dp, dq in zip(*rays, *moved)])
    return [_change(E, rays[0], rays[1], -drift)]


def essential_matrices(rays_a: Symbolic, rays_b: Symbolic) -> Symbolic:
    """Ten matrices, by rising first element, of which the last may be NaN."""
    rays = traced([[unit(ray) for ray in view] for view in (rays_a, rays_b)])
    # Tracing the rule once, and not for each solution, shortens the first call.
    ruled = trace("essential_5pt", lambda x, E: with_derivative(x, [E], _through_the_matches)[0], [rays.shape, (3, 3)])
    found = [ruled.inline(rays, E)[0] for E in _solutions(*rays)]
    return np.stack([where(np.isnan(E[0, 0]), np.nan, E) for E in found])
