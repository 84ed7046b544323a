"""What a fused function takes besides arrays: options, which it is traced for, and constants, which may not change."""

import functools
import io
import pickle
import types
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from helpers import assert_close, assert_same

import smallmat as sm
from smallmat import Int, Scalar, Vec3

V = np.array([[1.0, 2, 3], [4, 5, 6]])
GAIN = 2.0


def picked(v, axis=0, *, scale=None):
    return v[axis] if scale is None else v[axis] * scale


def test_a_function_is_traced_for_each_value_of_an_option():
    fused = sm.fuse(picked, shapes={"v": Vec3})
    for _ in range(3):
        assert (fused(V).tolist(), fused(V, 2).tolist(), fused(V, axis=1, scale=2).tolist()) == (
            [1, 4],
            [3, 6],
            [4, 10],
        )
    assert sm.summed(fused)(V, 1) == 7
    assert sm.jacobian(fused, wrt="v")(V[0], 1, scale=3)[1].tolist() == [[0, 3, 0]]
    with pytest.raises(TypeError, match=r"scale is a ndarray, but it is an option.*give the parameter a shape"):
        fused(V, scale=np.ones(2))


def test_equal_options_of_other_types_are_kept_apart():
    @sm.fuse
    def times(i: Int, factor: float):
        return i * factor

    assert [times(np.arange(2), x).dtype for x in (2, 2.0) * 3] == [np.int64, np.float64] * 3


def test_an_option_that_takes_too_many_values_is_an_error(monkeypatch):
    monkeypatch.setattr("smallmat._fuse.source.MOST_VALUES", 3)
    fused = sm.fuse(lambda x, unused=0: x, shapes=[Scalar])
    assert [fused(1.0, k) for k in range(3)] == [1] * 3
    with pytest.raises(ValueError, match=r"unused is an option.*make it a Scalar"):
        fused(1.0, 3)


class Pair(NamedTuple):
    first: object
    rest: object


def test_results_keep_their_containers():
    found = sm.fuse(lambda v: {"pair": Pair(v[:, 0], [v[:, 1:], None])}, shapes=[Vec3], batched=True)(V)["pair"]
    assert type(found) is Pair and found.rest[1] is None
    assert_same((found.first, found.rest[0]), (V[:, 0], V[:, 1:]))


def helper(v):
    return GAIN * v


@pytest.mark.parametrize("name", ["GAIN", "offset", "K", "camera.focal", "table"])
@pytest.mark.parametrize("through", [lambda f: f, functools.partial(sm.jacobian, wrt="v")], ids=["call", "jacobian"])
def test_a_constant_that_has_changed_is_named(name, through, monkeypatch):
    offset, K, camera, table = 1.0, np.eye(3), types.SimpleNamespace(focal=3.0), [1.0, 2.0]

    def f(v: Vec3):
        return K @ helper(v) * camera.focal + offset + sum(table)

    fused = through(sm.fuse(f))
    K, offset = K.copy(), float("1")  # Other objects with the same values change nothing.
    for _ in range(3):
        assert_same(np.asarray(fused(V)[0]).ravel()[:3], f(V[0]))
    monkeypatch.setitem(globals(), "GAIN", GAIN + (name == "GAIN"))
    offset += name == "offset"
    K[1, 2] += name == "K"
    camera.focal += name == "camera.focal"
    table[1] += name == "table"
    with pytest.raises(ValueError, match=rf"`{name}` has changed.*make it an argument or an option, or fuse again"):
        fused(V)
    assert_close(sm.fuse(f)(V[0]), f(V[0]))


def test_a_robot_that_is_replaced_is_named():
    def arm(axis):
        joint = f'<joint name="j" type="prismatic"><parent link="a"/><child link="b"/><axis xyz="{axis}"/>'
        limit = '<limit lower="0" upper="2"/>'
        urdf = f'<robot name="r"><link name="a"/><link name="b"/>{joint}{limit}</joint></robot>'
        return sm.Robot.from_urdf(io.StringIO(urdf))

    robot = arm("1 0 0")
    fused = sm.fuse(lambda q: robot.pose(q, "b")[:3, 3], shapes=[(1,)])
    for _ in range(3):
        assert fused(np.ones(1)).tolist() == [1, 0, 0]
    robot = arm("0 1 0")
    with pytest.raises(ValueError, match="`robot` has changed"):
        fused(np.ones(1))


def test_a_constant_of_an_inner_fused_function_is_watched_too():
    scale = np.ones(3)
    inner = sm.fuse(lambda v: v * scale, shapes=[Vec3])
    outer = sm.fuse(lambda v: inner(v) + 1, shapes=[Vec3])
    assert_same(outer(V), V + 1)
    scale[0] = 2
    with pytest.raises(ValueError, match="`scale` has changed"):
        outer(V)


def test_options_and_dtypes_inside_njit():
    numba = pytest.importorskip("numba")
    fused = sm.fuse(lambda v, axis=0: v[axis] * v.dtype.itemsize, shapes=[Vec3])
    assert numba.njit(lambda v: (fused(v), fused(v, 2)))(V[0].astype(np.float32)) == (4, 12)
    with pytest.raises(numba.TypingError, match="axis must be a constant"):
        numba.njit(lambda v: fused(v, len(v) - 1))(V[0])


def test_warmup_takes_whole_numbers_and_the_defaults_of_options():
    fused = sm.fuse(lambda i, v, axis=1: i * v[axis], shapes=[Int, Vec3])
    sm.warmup(fused, dtypes=["float64"])
    assert fused(2, V).tolist() == [4, 10]
    with pytest.raises(TypeError, match=r"the option axis .* has no default"):
        sm.warmup(sm.fuse(lambda v, axis: v[axis], shapes=[Vec3]))


def test_options_on_dask():
    da = pytest.importorskip("dask.array")
    assert_same(sm.fuse(picked, shapes=[Vec3])(da.from_array(V, (1, 3)), 2, scale=2).compute(), 2 * V[:, 2])


def test_a_pickle_has_the_options_so_far_or_else_the_functions_name():
    local, named = sm.fuse(lambda v, axis=0: v[axis], shapes=[Vec3]), sm.fuse(picked, shapes=[Vec3])
    local(V, 1)
    local, named = pickle.loads(pickle.dumps((local, named)))
    assert (local(V, 1).tolist(), named(V, 2).tolist()) == ([2, 5], [3, 6])
    with pytest.raises(ValueError, match="pickled before any call with the options"):
        local(V, 2)


def test_a_pickle_of_format_3_opens():
    """It gives `t + 1`, `v[axis]` in float64 and `v.std()`, and has traces for NumPy and torch and for two axes."""
    fused = pickle.loads((Path(__file__).parents[1] / "released/fused_format_3.pickle").read_bytes())
    t, v = np.array([2**62, 1]), V.astype(np.float32)
    found = fused(t, v, 2)
    assert_same((found["next"], found["part"]), (t + 1, V[:, 2]))
    assert_close(found["spread"], v.std(1), np.float32)
    torch = pytest.importorskip("torch")
    torch.testing.assert_close(fused(torch.tensor(t), torch.tensor(v))["spread"], torch.ones(2))


def test_a_repeated_call_on_one_record_notices_each_change_of_an_option():
    def f(v: sm.Vec3, gain: float, offset: float = 0.5):
        return gain * v + offset

    fused, v = sm.fuse(f), np.arange(3.0)
    for options in [(2.0,), (float("2"),), (3.0,), (3.0, 1.0), (3.0,), (3.0, 0.5), (3, 0.5), (0.5, 3.0)] * 2:
        for _ in range(3):
            assert np.array_equal(fused(v, *options), f(v, *options))
    with pytest.raises(TypeError, match="gain"):
        fused(v)


def test_the_two_zeros_are_different_options():
    fused = sm.fuse(
        lambda x, sign=0.0, more=(0.0,): np.copysign(x, sign) + np.copysign(2 * x, more[0]), shapes=[sm.Scalar]
    )
    for options, expected in [((0.0,), 3), ((-0.0,), 1), ((0.0, (-0.0,)), -1), ((np.float64(-0.0),), 1)] * 2:
        assert fused(np.ones(1), *options) == expected
