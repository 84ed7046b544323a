"""An order of elimination that keeps a Cholesky factor sparse."""

from __future__ import annotations

import numpy as np

from ..._core.locking import importing

_FEW_TIES = 64  # eliminating a node ties all its neighbours to each other
_FEW_NODES = 32  # the order of so few cannot matter enough to import SciPy


def _minimum_degree(count: int, a: np.ndarray, b: np.ndarray, groups: np.ndarray, members: np.ndarray) -> np.ndarray:
    """The order for the graph with edges from `a` to `b`, and between all the members of each group."""
    with importing():
        from scipy import sparse
        from scipy.sparse.linalg import spilu

    def incidence(rows: np.ndarray, columns: np.ndarray, height: int) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), (height, count))

    graph = incidence(np.concatenate([a, b]), np.concatenate([b, a]), count)
    if len(groups):
        membership = incidence(groups, members, groups.max() + 1)
        graph = graph + membership.T.tocsr() @ membership
    # A node that is tied to most others would make the search take quadratic time, so it is put last, as AMD does.
    is_hub = np.diff(graph.indptr) > 10 * np.sqrt(count)
    hubs, rest = np.flatnonzero(is_hub), np.flatnonzero(~is_hub)
    if len(rest) <= _FEW_NODES:
        return np.concatenate([rest, hubs])
    graph = graph[rest][:, rest] if len(hubs) else graph
    # SciPy gives its ordering only with a factorisation. This one drops everything off the diagonal, so it is cheap.
    dominant = (graph + 10.0 * count * sparse.identity(len(rest), format="csr")).T
    dominant.indices, dominant.indptr = dominant.indices.astype(np.intc), dominant.indptr.astype(np.intc)
    found = spilu(dominant, 0.5, 1, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return np.concatenate([rest[np.argsort(found.perm_c)], hubs])


def elimination_order(count: int, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The nodes of the graph with an edge from each of `a` to the same element of `b`, in the order to eliminate them.

    First come those with far fewer edges than any of their neighbours, like the points of a bundle adjustment. No two
    of them are tied, so to eliminate them is to form the Schur complement. The rest follow by minimum degree.
    """
    degrees = np.bincount(a, minlength=count) + np.bincount(b, minlength=count)
    is_early, of_a, of_b = degrees <= _FEW_TIES, degrees.take(a), degrees.take(b)
    is_early[a[2 * of_a >= of_b]] = is_early[b[2 * of_b >= of_a]] = False
    early, late = np.flatnonzero(is_early), np.flatnonzero(~is_early)
    if len(late) <= _FEW_NODES:
        return np.concatenate([early, late[np.argsort(degrees[late], kind="stable")]])
    place = np.cumsum(~is_early) - 1
    from_a, from_b = is_early.take(a), is_early.take(b)
    between = ~(from_a | from_b)
    groups, members = np.concatenate([a[from_a], b[from_b]]), np.concatenate([b[from_a], a[from_b]])
    order = _minimum_degree(len(late), place[a[between]], place[b[between]], groups, place.take(members))
    return np.concatenate([early, late[order]])
