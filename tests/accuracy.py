"""Rounding errors against mpmath: how they are measured, and their bounds.

A case is our function, the same on mpmath's numbers for one record, and the batches of arguments.
"""

import mpmath as mp
import numpy as np
import pytest

mp.mp.dps = 130
STEP = mp.mpf(10) ** -35
VALUE_BOUND, DERIVATIVE_BOUND = 8, 100
STABLE_BOUND = 16  # for the values of factorisations and of what solves equations
# The cut-offs: the exponential's series (1), the logarithm's (2 atan(1/8)), and the reductions of atan2 and sin.
CUT_OFFS = np.array([1, 2 * np.arctan(1 / 8), np.pi / 4, np.pi / 2, 2 * np.pi / 3, 3 * np.pi / 4])
ANGLES = np.concatenate(
    [
        np.logspace(-12, 0, 13),
        np.linspace(0.2, 3.1, 9),
        np.pi - np.logspace(-6, -2, 3),
        *(CUT_OFFS * (1 + x) for x in (-1e-6, 1e-6)),
    ]
)
some_then_all = pytest.mark.parametrize(
    "step", [pytest.param(4, id="some"), pytest.param(1, id="all", marks=pytest.mark.slow)]
)


def exact(x):
    return np.frompyfunc(mp.mpf, 1, 1)(np.asarray(x, np.float64))


def length(x):
    return mp.sqrt(sum(item**2 for item in np.ravel(x)))


def hat(w):
    return np.array([[0, -w[2], w[1]], [w[2], 0, -w[0]], [-w[1], w[0], 0]])


def directions(x, rigid):
    """Tangent directions of a rotation or pose, and else each element's."""
    if not rigid or x.ndim != 2:
        return list(np.eye(x.size).reshape(-1, *x.shape))
    turns = [hat(axis) for axis in np.eye(3)]
    if len(x) == 4:
        turns = [np.pad(turn, (0, 1)) for turn in turns] + [np.outer(axis, np.eye(4)[3]) for axis in np.eye(4)[:3]]
    return [x @ turn for turn in turns]


def in_epsilons(actual, expected, dtype, scale=None):
    return float(length(exact(actual) - expected) / length(expected if scale is None else scale)) / np.finfo(dtype).eps


def errors(case, dtype, backend, rigid=False, terms=None, step=1):
    """For every `step`-th record, the errors of the value and of the Jacobian.

    Where the inputs can cancel, `terms` takes their magnitudes and gives the scale of the value.
    """
    ours, reference, *arrays = case
    arrays = [x[::step].astype(dtype) for x in arrays]
    tensors = [backend.put(x).requires_grad_() for x in arrays]
    results = ours(*tensors)
    assert results.dtype == tensors[0].dtype
    columns = results.reshape(len(results), -1).unbind(1)
    rows = [backend.get(backend.torch.autograd.grad(column.sum(), tensors, retain_graph=True)) for column in columns]
    for n, result in enumerate(backend.get(results)):
        args = [np.asarray(exact(x[n])) for x in arrays]
        value = reference(*(x[()] for x in args))
        found, expected = [], []
        for k, x in enumerate(args):
            for direction in directions(x, rigid):
                moved = [y[()] for y in args[:k]] + [x[()] + direction[()] * STEP] + [y[()] for y in args[k + 1 :]]
                expected.append(np.ravel((reference(*moved) - value) / STEP))
                found.append(
                    [np.sum(row[k][n].astype(np.longdouble) * direction.astype(np.longdouble)) for row in rows]
                )
        scale = terms(*(abs(x[()]) for x in args)) if terms else None
        yield in_epsilons(result, value, dtype, scale), in_epsilons(np.array(found), np.array(expected), dtype)


def assert_accurate(case, dtype, backend, bound=VALUE_BOUND, **options):
    for n, (of_value, of_derivatives) in enumerate(errors(case, dtype, backend, **options)):
        assert of_value <= bound and of_derivatives <= DERIVATIVE_BOUND, f"record {n}"
