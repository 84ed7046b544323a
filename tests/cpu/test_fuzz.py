"""Random shapes, strides, dtypes, overlaps and non-finite values, with every array set against a guard page.

`SMALLMAT_FUZZ_EXAMPLES` sets the number of examples for each row of the table of calls.
"""

import functools
import os
import random

import numpy as np
import oracles
import pytest
from guarded import against_a_guard_page, guarded_copy, strides_for
from helpers import assert_close, assert_same, native_entry_only, python_path_only, several, some_calls
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from call_table import CALLS

EXAMPLES = int(os.environ.get("SMALLMAT_FUZZ_EXAMPLES", 12))
POOL = 64


@functools.cache
def records(name):
    """Values that float32 holds exactly, so that any mixture of dtypes has the same answer."""
    return [x.astype(np.float64) for x in CALLS[name].arguments(POOL, np.float32)]


@functools.cache
def answers(name, shared):
    return several(oracles.expected(CALLS[name], [x[[0] * POOL] if s else x for x, s in zip(records(name), shared)]))


def random_layout(rng, shape, dtype, may_be_odd):
    ndim, order = len(shape), list(range(len(shape)))
    steps, pads = [1] * ndim, [0] * ndim
    if may_be_odd and rng.random() < 0.6:
        steps, pads = rng.choices([1, 1, 1, -1, 2], k=ndim), rng.choices([0, 0, 0, 1], k=ndim)
        if rng.random() < 0.3:
            rng.shuffle(order)
    return against_a_guard_page(shape, strides_for(shape, order, steps, pads), dtype, rng.random() < 0.7)


@some_calls
@settings(
    max_examples=EXAMPLES, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(seed=st.integers(0, 2**63))
def test_the_native_entry_the_python_path_and_the_oracle_agree(call, seed):
    rng = random.Random(seed)
    batch = tuple(rng.choices([0, 1, 2, 3, 4, 5], [1, 6, 6, 6, 6, 6], k=rng.randrange(4)))
    if rng.random() < 0.25:
        batch = (*batch[:1], rng.randrange(32, 50))
    # Each new layout of a large batch compiles a kernel, so few of those are odd.
    is_large = np.prod(batch) * 15 ** ("depth" in call.name or call.name.startswith(("acc", "forward"))) >= 32
    odd = rng.random() < (0.004 if is_large else 0.7) and np.prod(batch) != 1
    dtype = rng.choice(["f4", "f8"])
    shared = (False, *([rng.random() < 0.4] * (len(call.makers) - 1)))
    index = np.array(rng.choices(range(POOL), k=int(np.prod(batch))), int).reshape(batch)
    spoiled = (index % 7 == 0) & (rng.random() < 0.3)

    arrays = []
    for values, is_shared in zip(records(call.name), shared):
        values = values[0] if is_shared else values[index]
        array, _ = random_layout(rng, values.shape, rng.choice(["f4", "f8", ">f8"]) if odd else dtype, odd)
        array[...] = values
        arrays.append(array)
    is_pose = records(call.name)[0].shape[1:][-2:] == (4, 4) and not records(call.name)[0][..., 3, :3].any()
    (arrays[0][..., :3, :] if is_pose else arrays[0])[spoiled] = rng.choice([np.nan, np.inf, -np.inf])

    with python_path_only():
        expected = several(call(*arrays))
    # The oracles repair a rotation rounded to float32, each in its own way.
    assert_close(
        tuple(x[~spoiled] for x in expected), tuple(x[index][~spoiled] for x in answers(call.name, shared)), np.float32
    )
    for _ in range(2):
        assert_same(several(call(*arrays)), expected)

    if len(expected) == 1:
        out, memory = random_layout(rng, expected[0].shape, expected[0].dtype, odd)
        for _ in range(2):
            assert_same(call(*arrays, out=out), np.asarray(expected[0]))
        out[...] = np.frombuffer(b"\x5a" * 8, out.dtype)[0]
        assert out.dtype == bool or (memory == 0x5A).all()
        first = arrays[0]
        if (first.shape, first.dtype) == (out.shape, out.dtype) and first.ndim:
            out = first[::-1] if rng.random() < 0.5 else first
            assert_same(call(*arrays, out=out), expected[0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "pad"),
    [
        *(
            (name, 0)
            for name in ("matmul-2x2", "matmul-3x3", "matmul-4x4", "compose-3x4", "project", "se3_log", "is_pose")
        ),
        *((name, pad) for name in ("transform_points", "transform_homogeneous-2d", "se3_exp") for pad in (0, 1, 2)),
    ],
)
def test_every_tail_length_stays_within_its_arrays(name, pad, dtype):
    call = CALLS[name]
    arrays = call.arguments(50, dtype)
    expected = call(*arrays)
    for count in range(1, 50):
        for at_end in (False, True):
            *inputs, out = (guarded_copy(x[:count], at_end, pad) for x in (*arrays, np.zeros_like(expected)))
            assert_same(call(*inputs, out=out), expected[:count])
            with native_entry_only():
                assert_same(call(*inputs, out=out), expected[:count])
