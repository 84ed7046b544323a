"""`jacobian`, in the tangent space of each group."""

import numpy as np
import oracles
import pytest
from helpers import SAMPLE, assert_close, sampled_calls, several

import smallmat as sm
from call_table import CALLS
from call_table.fused import residual

PER_RECORD = [name for name in CALLS if not name.startswith(("accumulate", "forward", "depth_to", "reproject"))]


def group_of(record, x):
    if record is None or not (record.rigid or record.group):
        return None
    return record.group or ("so3" if x.shape[-1] == 3 else "se3")


def moved(x, record, delta):
    if (group := group_of(record, x)) is None:
        return x + delta.reshape(x.shape[1:])
    step = getattr(oracles, f"{group}_exp")(delta[None])
    return oracles.se2_compose(x, step) if group == "se2" else x @ step


def difference(after, before, record):
    if (group := group_of(record, after)) is None:
        return (after - before).reshape(len(after), -1)
    step = oracles.se2_between(before, after) if group == "se2" else np.linalg.inv(before) @ after
    return getattr(oracles, f"{group}_log")(step)


NAMES = [name for name in PER_RECORD if name not in ("compose-rotations", "where")]
QUICK = {*SAMPLE, "between", "se3_exp", "so3_log", "se2_compose", "sim3_transform", "quat_rotate"}


@sampled_calls(*QUICK.intersection(NAMES), among=NAMES)
def test_jacobians_against_finite_differences_of_the_oracle(call):
    arrays, function = call.arguments(4), call.function._dispatcher
    value, jacobians = sm.jacobian(call.function, wrt=tuple(call.makers))(
        **dict(zip(call.makers, arrays)), **call.options
    )
    assert_close(value, oracles.expected(call, arrays))
    for r, (result, by_input) in enumerate(zip(several(value), jacobians if isinstance(value, tuple) else [jacobians])):
        assert (by_input is None) == (result.dtype == bool)
        annotation = function.results[r] if r < len(function.results) else None
        for k, (key, J) in enumerate(zip(call.makers, by_input or ())):
            delta = 1e-6 * np.random.default_rng(k).standard_normal(J.shape[-1])
            if key == "K":  # only these are read, and OpenCV takes no skew
                delta *= [1, "dist" not in call.makers, 1, 0, 1, 1, 0, 0, 0]
            record = function.parameters[function.names.index(key)].record
            ends = ([*arrays[:k], moved(arrays[k], record, d), *arrays[k + 1 :]] for d in (delta, -delta))
            change = difference(*(several(oracles.expected(call, x))[r] for x in ends), annotation)
            np.testing.assert_allclose(J @ delta, change / 2, rtol=0, atol=1e-11 * max(1, np.abs(J).max()))


def test_the_forms_of_a_jacobian():
    T, points = np.eye(4), np.ones((2, 7, 3))
    assert sm.jacobian(sm.transform_points, wrt="T")(np.stack([T, T]), points)[1].shape == (2, 7, 3, 6)
    assert [J.shape for J in sm.jacobian(sm.transform_points, wrt=("points",))(T, points[0, 0])[1]] == [(3, 3)]
    assert [J.shape for J in sm.jacobian(sm.pose_error, wrt="b")(T, T)[1]] == [(1, 6), (1, 6)]
    assert_close(sm.jacobian(sm.se3_log, wrt="T")(T)[1], np.eye(6))
    with pytest.raises(ValueError, match="wrt is 'x'"):
        sm.jacobian(sm.se3_log, wrt="x")
    with pytest.raises(ValueError, match="dist is None"):
        sm.jacobian(sm.project, wrt="dist")(points, np.eye(3))
    for f in (sm.accumulate, moved):
        with pytest.raises(TypeError, match="per-record function"):
            sm.jacobian(f, wrt="T")


def test_a_jacobian_is_differentiable():
    torch = pytest.importorskip("torch")
    tensors = [torch.from_numpy(x).requires_grad_() for x in CALLS["residual"].arguments(2)]
    assert torch.autograd.gradcheck(lambda *x: sm.jacobian(residual, wrt="a")(*x), tensors, fast_mode=True)


def test_a_position_for_wrt_is_refused_by_name():
    with pytest.raises(TypeError, match="jacobian: wrt is 0, but it takes a parameter's name"):
        sm.jacobian(sm.norm, wrt=0)
