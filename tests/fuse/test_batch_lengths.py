"""With `batched=True`, code whose arithmetic depends on the length of the batch is refused."""

import functools
import math
import types

import numpy as np
import pytest

import smallmat as sm

LIMIT, SETTINGS, TABLE = 100, types.SimpleNamespace(most=1e3), np.ones(64)


def is_long(count):
    return count > 100


def rows_of(x):
    return x.shape[0]


def unpacked(x):
    y = x + 1
    rows, _ = y.shape
    rows -= 5
    return rows > 9


def tail_cleared(x):
    y = np.ones_like(x)
    y[100:] = 0
    return y


def by_place(x):
    weights = []
    for k in range(len(x)):
        weights.append([2 if k > 50 else 1])
    return np.array(weights)


def lagged(x):
    y = np.ones_like(x)
    for k in range(50, len(x)):
        y[k] = x[k - 50]
    return y


def one_hot(x):
    y = np.zeros_like(x)
    y[np.arange(len(x)), x.argmax(1)] = 1
    return y


DEPENDS = {
    "small": lambda x: len(x) > 4,
    "one": lambda x: len(x) == 1,
    "reversed": lambda x: 1000 < x.shape[0],  # noqa: SIM300
    "remainder": lambda x: len(x) % 7 == 0,
    "truth": lambda x: 1 if len(x) % 7 else 0,
    "quotient": lambda x: len(x) // 8,
    "product": lambda x: 3 * len(x) > 20,
    "greatest": lambda x: max(len(x), 50),
    "rounded": lambda x: math.floor(len(x) * 0.125),
    "rounded late": lambda x: math.floor(len(x) / 100),
    "chained": lambda x: 0 < len(x) < 500,
    "member": lambda x: len(x) in (8, 16),
    "elements": lambda x: x.size > 3000,
    "of a result": lambda x: (2 * x).shape[0] > 100,
    "global": lambda x: len(x) > LIMIT,
    "attribute": lambda x: len(x) > SETTINGS.most,
    "default": lambda x, most=9: len(x) > most,
    "passed on": lambda x: is_long(len(x)),
    "returned": lambda x: rows_of(x) > 100,
    "unpacked": unpacked,
    "sliced": lambda x: x[:100],
    "sliced with another axis": lambda x: x[-100:, :1],
    "assigned": tail_cleared,
    "places": lambda x: np.arange(len(x))[:, None] > 50,
    "places as floats": lambda x: np.arange(len(x), dtype=float).reshape(-1, 1) * 2 > 15,
    "places in a ufunc": lambda x: np.maximum(np.arange(x.shape[0]), 50)[:, None],
    "places in a method": lambda x: np.arange(len(x)).clip(min=LIMIT)[:, None],
    "places added up": lambda x: np.ones(len(x)).cumsum()[:, None] > 50,
    "places in a loop": by_place,
    "places in a comprehension": lambda x: np.array([[k > 50] for k, _ in enumerate(x)]),
    "a late loop": lagged,
    "chunks": lambda x: len(range(0, len(x), 256)),
    "a schedule": lambda x: np.interp(np.r_[: len(x)], [50, 60], [1, 0])[:, None],
    "a short table": lambda x: np.repeat([1.0, 2.0], [50, 50])[: len(x), None],
    "through NumPy": lambda x: np.maximum(len(x), 100),
    "through a product": lambda x: math.prod(x.shape) > 1000,
    "as an array": lambda x: np.array(len(x)) > 50,
}
DOES_NOT = {
    "another axis": lambda x: x.shape[-1] < 100 and x.shape[1] % 64,
    "axes": lambda x: len(x.shape) < 100,
    "a constant's": lambda x: len(TABLE) > 50 and TABLE.shape[0] > 50,
    "other slices": lambda x: x[:, :100] * TABLE[:50].sum() * len(x.shape[:40]),
    "each other": lambda x: len(x) == x.shape[0],
    "a size": lambda x: np.zeros(len(x) * 64).ndim,
    "squeezed": lambda x: x[:, None].squeeze()[:, :1] * (len(x) >= 1),
    "places as indices": lambda x: x[np.arange(len(x)), x.argmin(1)][:, None],
    "a range of places": lambda x: x[range(len(x)), x.argmax(1)][:, None],
    "places that are written": one_hot,
    "places along another axis": lambda x: np.arange(x.shape[1]) * 40 < 100,
    "a sum of values": lambda x: x.cumsum(1) < 100,
    "filled": lambda x: np.full((len(x), 1), 50.0) < 100,
    "both sides agree": lambda x: 2 if len(x) % 7 else 2,  # noqa: RUF034
}


@pytest.mark.parametrize("test", DEPENDS.values(), ids=DEPENDS)
def test_a_test_of_the_length_is_refused(test):
    with pytest.raises(ValueError, match=r"test_batch_lengths.py, line .*how many records"):
        sm.fuse(lambda x: x * test(x), shapes=[sm.Vec3], batched=True)


@pytest.mark.parametrize("test", DOES_NOT.values(), ids=DOES_NOT)
def test_other_lengths_may_be_tested(test):
    x = np.random.default_rng(0).random((7, 3))
    assert np.array_equal(sm.fuse(lambda x: x * test(x), shapes=[sm.Vec3], batched=True)(x), x * test(x))


@pytest.mark.parametrize(
    "test", [lambda x: (n := x.size(0)) and n == 8, lambda x: x.numel() > 300, lambda x: x.size()[0] % 7 == 0]
)
def test_so_is_one_in_torchs_words(test):
    pytest.importorskip("torch")
    with pytest.raises(ValueError, match="how many records"):
        sm.fuse(lambda x: x.clamp(0) * test(x), shapes=[sm.Vec3], batched=True)


@pytest.mark.parametrize(
    "test",
    [
        lambda torch, x: torch.arange(len(x)) > 50,
        lambda torch, x: torch.ones_like(x[:, 0]).cumsum(0).gt(5000),
        lambda torch, x: torch.ones_like(x[:, 0]).double().cumsum(0).clamp_min(50),
        lambda torch, x: (torch.nonzero(x.new_ones(len(x)))[:, 0] * 1e-3).long(),
        lambda torch, x: torch.sigmoid(1000 * (x.new_tensor([len(x)]) - 50)),
        lambda torch, x: torch.cat([torch.full((len(part),), k) for k, part in enumerate(x.split(256))]),
        lambda torch, x: torch.isin(torch.arange(len(x)), torch.tensor([50, 70])),
        lambda torch, x: torch.bucketize(torch.arange(len(x)), torch.tensor([50, 500])),
    ],
)
def test_so_is_a_test_of_a_tensor_that_counts_the_records(test):
    torch = pytest.importorskip("torch")
    with pytest.raises(ValueError, match="how many records"):
        sm.fuse(lambda x: torch.abs(x) * test(torch, x)[:, None], shapes=[sm.Vec3], batched=True)


def test_torch_code_may_index_by_place_and_test_other_constants():
    torch = pytest.importorskip("torch")
    mask = functools.cache(lambda: torch.arange(3) > 0)

    def f(x):
        rows = torch.arange(len(x), device=x.device)
        picked = x[rows, x.argmax(1)] + x.flatten()[3 * rows + 1]
        return picked[:, None] * mask() * torch.ones_like(x).clamp(max=0.5)

    fused, x = sm.fuse(f, shapes=[sm.Vec3], batched=True), torch.rand(100, 3)
    torch.testing.assert_close(fused(x), f(x))
