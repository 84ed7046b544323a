"""Calls of every kind that must be fit for a CUDA graph once they have run. Each takes poses, points and ids."""

import numpy as np
import pytest
from helpers import several
from robots.robot_samples import ROBOT, chain, read

import smallmat as sm
from call_table import CALLS

torch = pytest.importorskip("torch")

K = np.float32([[500, 0, 320, 0], [0, 500, 240, 0], [0, 0, 1, 0]])[:, :3]
LONG_ROBOT = read(chain(100))


@sm.fuse
def miss(T: sm.Pose, src: sm.Vec3, dst: sm.Vec3) -> sm.Vec3:
    return sm.transform_points(T, src) - dst


@sm.fuse
def distance(a: sm.Vec3, b: sm.Vec3) -> sm.Scalar:
    return sm.norm(a - b)


@sm.fuse
def drift(x: sm.Vec3, push: sm.Vec3, damping: sm.Scalar) -> sm.Vec3:
    return damping * x + sm.cross(x, push) / 8


def with_gradients(f):
    def step(T, p, ids):
        inputs = T.detach().requires_grad_(), p.detach().requires_grad_()
        results = [y for y in several(f(*inputs, ids)) if y.requires_grad]
        found = torch.autograd.grad(results, inputs, [y.detach().cos() for y in results], allow_unused=True)
        return *(y.detach() for y in results), *(x for x in found if x is not None)

    return step


def bundle(T, p, ids):
    equations = sm.normal_equations(miss, wrt=("T", "src"), loss="huber", loss_scale=2.5)
    H, g, *rest = equations(sm.take(T[:7], ids), sm.take(p[:9], ids.flip(0)), p)
    return *H[0], H[1][1], *g, *rest


def joints(p):
    return p.view(-1)[: 20 * len(ROBOT.joint_names)].view(20, -1)


WHOLE_CALLS = {
    "one pose for many points": with_gradients(lambda T, p, ids: sm.transform_points(T[0], p)),
    "host records and lists": lambda T, p, ids: (
        sm.project(p, K, fill=np.inf),
        sm.dot(sm.take(p, 3), sm.take(p, [5, -1, 2])),
    ),
    "equations by index": bundle,
    "equations": lambda T, p, ids: sm.normal_equations(miss, wrt="T")(np.eye(4, dtype="f4"), p, sm.take(p, ids)),
    "summed into out": lambda T, p, ids: sm.summed(sm.cross)(p, T[:, 0, :3], out=p.new_empty(3)),
    "groups": with_gradients(lambda T, p, ids: sm.summed(sm.dot, groups=ids, num_groups=7)(p, T[:, 0, :3])),
    "take": with_gradients(lambda T, p, ids: sm.transform_points(sm.take(T[:7], ids), p)),
    "a small NumPy batch": lambda T, p, ids: sm.cross(p[:200], np.arange(600.0).reshape(200, 3)),
    "covariance": lambda T, p, ids: sm.covariance(sm.take(p, ids.view(-1, 20))),
    "align_points": lambda T, p, ids: sm.align_points(p, T[:, :3, 3], scale=True),
    "interpolate_trajectory": lambda T, p, ids: sm.interpolate_trajectory(p[:, 0].exp().cumsum(0), T, 40.5),
    "tree": with_gradients(lambda T, p, ids: sm.accumulate(T.view(-1, 4, 4, 4), axis=1, parents=[-1, 0, 0, 1])),
    "scan": with_gradients(
        lambda T, p, ids: sm.scan(drift, state="x", last=True)(p[:150], p.view(150, -1, 3), T[0, 0, 0])
    ),
    "reduced": with_gradients(
        lambda T, p, ids: sm.reduced(distance, "min", batch_axis=-1)(T[:3, None, 0, :3], p[None])
    ),
    "logsumexp": lambda T, p, ids: sm.reduced(distance, "logsumexp")(p, T[0, 0, :3]),
    "dynamics": lambda T, p, ids: ROBOT.inverse_dynamics(*[joints(p)] * 3),
    "Robot.jacobian": lambda T, p, ids: ROBOT.jacobian(joints(p), "e", frame="local"),
    "a robot too large for one kernel": lambda T, p, ids: LONG_ROBOT.pose(p.view(-1)[:90], "100"),
}
_QUICK = ("one pose for many points", "host records and lists")
whole_calls = pytest.mark.parametrize(
    "call",
    [pytest.param(f, id=name, marks=[pytest.mark.slow] * (name not in _QUICK)) for name, f in WHOLE_CALLS.items()],
)


def scene(seed, count=600):
    """Enough records for a sum to be shared among programs. The ids come in runs of many lengths."""
    rng, (T, points) = np.random.default_rng(seed), CALLS["transform_points"].arguments(count, np.float32)
    return rng.permutation(T), rng.permutation(points), np.cumsum(rng.random(count) < 0.2) % 7
