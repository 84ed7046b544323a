"""With `batched=True`, code whose arithmetic depends on the length of the batch is refused."""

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


DEPENDS = {
    "small": lambda x: len(x) > 4,
    "one": lambda x: len(x) == 1,
    "reversed": lambda x: 1000 < x.shape[0],  # noqa: SIM300
    "remainder": lambda x: len(x) % 7 == 0,
    "truth": lambda x: 1 if len(x) % 7 else 0,
    "quotient": lambda x: len(x) // 8,
    "product": lambda x: 3 * len(x) > 20,
    "greatest": lambda x: max(len(x), 50),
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
}
DOES_NOT = {
    "another axis": lambda x: x.shape[-1] < 100 and x.shape[1] % 64,
    "axes": lambda x: len(x.shape) < 100,
    "a constant's": lambda x: len(TABLE) > 50 and TABLE.shape[0] > 50,
    "other slices": lambda x: x[:, :100] * TABLE[:50].sum() * len(x.shape[:40]),
    "each other": lambda x: len(x) == x.shape[0],
    "a size": lambda x: np.zeros(len(x) * 64).ndim,
    "squeezed": lambda x: x[:, None].squeeze()[:, :1] * (len(x) >= 1),
    "both sides agree": lambda x: 2 if len(x) % 7 else 2,  # noqa: RUF034
}


@pytest.mark.parametrize("test", DEPENDS.values(), ids=DEPENDS)
def test_a_test_of_the_length_is_refused(test):
    with pytest.raises(ValueError, match=r"test_batch_lengths.py, line .*how many records"):
        sm.fuse(lambda x: x * test(x), shapes=[sm.Vec3], batched=True)


@pytest.mark.parametrize("test", DOES_NOT.values(), ids=DOES_NOT)
def test_other_lengths_may_be_tested(test):
    x = np.ones((7, 3))
    assert np.array_equal(sm.fuse(lambda x: x * test(x), shapes=[sm.Vec3], batched=True)(x), x * test(x))


@pytest.mark.parametrize(
    "test", [lambda x: (n := x.size(0)) and n == 8, lambda x: x.numel() > 300, lambda x: x.size()[0] % 7 == 0]
)
def test_so_is_one_in_torchs_words(test):
    pytest.importorskip("torch")
    with pytest.raises(ValueError, match="how many records"):
        sm.fuse(lambda x: x.clamp(0) * test(x), shapes=[sm.Vec3], batched=True)
