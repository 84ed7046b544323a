"""The Panda arm, read from URDF, and the first calls of the largest robots."""

import functools
import io

import numpy as np

import smallmat as sm
from call_table import makers

from .. import peers
from ._contest import Contest, Rival, arrays, as_tensors, new_process

_DAMPING = 1e-2 * np.eye(6)


def _panda(count, dtype):
    robot = sm.Robot.from_urdf(io.StringIO(peers.PANDA_URDF))
    return {"robot": robot, **arrays(count, dtype, q=makers.normal(7))}


def _reaching(count):
    names = _panda(count, float)
    robot = names["robot"]

    @sm.fuse
    def step(q: sm.Shape(7), target: sm.Pose) -> sm.Shape(7):
        error = sm.se3_log(sm.between(robot.pose(q, "link7"), target))
        J = robot.jacobian(q, "link7", frame="local")
        return q + J.T @ sm.solve(J @ J.T + _DAMPING, error, assume="spd")

    return {**names, "step": step, "target": robot.pose(np.linspace(-1, 1, 7), "link7")}


def _pinocchio_steps(names):
    pin, model, data = peers.pinocchio_panda(names).values()
    target = pin.SE3(names["target"])

    def linearised(q):
        pin.forwardKinematics(model, data, q)
        return pin.computeJointJacobian(model, data, q, 7), pin.log6(data.oMi[7].actInv(target)).vector

    def one(q):
        J, error = linearised(q)
        return q + J.T.dot(np.linalg.solve(J.dot(J.T) + _DAMPING, error))

    def many(q):
        J, error = map(np.array, zip(*map(linearised, q)))
        transposed = J.swapaxes(1, 2)
        return q + (transposed @ np.linalg.solve(J @ transposed + _DAMPING, error[..., None]))[..., 0]

    return {"one": one, "many": many}


def _jax_steps(names):
    from ..jax_peers import jax, jnp, reach

    jitted = jax.jit(
        jax.vmap(lambda q, target: reach(names["robot"], lambda _: _DAMPING[0, 0], q, target)[0], (0, None))
    )
    with jax.enable_x64():
        given = jnp.asarray(names["q"]), jnp.asarray(names["target"])

    def steps():
        with jax.enable_x64():
            return jitted(*given).block_until_ready()

    return {"by_jax": steps}


def _jax_jacobians(names):
    from ..jax_peers import jacobian, jax, jnp, link_poses

    def at_the_tip(q):
        poses = link_poses(peers.PANDA_ORIGINS, q)
        return jacobian(poses, poses[-1])

    return {"jitted": jax.jit(jax.vmap(at_the_tip)), "jax_q": jnp.asarray(names["q"])}


def _robots():
    expression = "pin.forwardKinematics(model, data, q) or data.oMi[7].homogeneous"
    rival = Rival("Pinocchio", expression, 0.4, peers.pinocchio_panda)
    yield Contest("one Robot.pose", functools.partial(_panda, None, float), "robot.pose(q, 'link7')", [rival])

    rivals = [
        Rival("pytorch_kinematics", "chain.jacobian(q)", 1 / 50, peers.torch_panda),
        Rival("jitted JAX", "jitted(jax_q).block_until_ready()", None, _jax_jacobians, is_slow=True),
    ]
    setup, ours = functools.partial(_panda, 10_000, np.float32), "robot.jacobian(q, 'link7', frame='world_aligned')"
    yield Contest("Robot.jacobian, 10,000", as_tensors(setup), ours, rivals, 10_000)

    rival = Rival("Pinocchio", "one(q)", 1 / 9, _pinocchio_steps)
    yield Contest("one step of inverse kinematics", functools.partial(_reaching, None), "step(q, target)", [rival])
    rivals = [
        Rival("Pinocchio", "many(q)", 1 / 50, _pinocchio_steps),
        Rival("jitted JAX", "by_jax()", None, _jax_steps, is_slow=True),
    ]
    setup = functools.partial(_reaching, 4096)
    yield Contest("a step of inverse kinematics, 4,096", setup, "step(q, target)", rivals, 4096)


# A robot's file is written inside the new process. Its axes are slanted, which makes its kernels as long as any.
_ROBOT = """
import io
link = '<link name="{0}"><inertial><origin xyz=".1 .2 .3"/><mass value="1"/>'
link += '<inertia ixx="2" iyy="3" izz="4" ixy=".1" ixz=".2" iyz=".3"/></inertial></link>'
joint = '<joint name="{0}" type="continuous"><parent link="{1}"/><child link="{0}"/>'
joint += '<origin xyz=".1 .2 .3" rpy=".3 .2 .1"/><axis xyz="1 2 3"/></joint>'
text = link.format(0) + "".join((link + joint).format(k + 1, k) for k in range(JOINTS))
robot, q = sm.Robot.from_urdf(io.StringIO(f"<robot>{text}</robot>")), np.ones((100, JOINTS))
"""
# These are the largest chains for which each method writes one kernel, and the largest that the reader accepts.
_FIRST_CALLS = [
    ("link_poses(q)", 34),
    ("link_poses(q)", 1023),
    ("jacobian(q, '1023', frame='local')", 1023),
    ("inverse_dynamics(q, q, q)", 40),
    ("forward_dynamics(q, q, q)", 18),
]


def _first_calls():
    for call, joints in _FIRST_CALLS:
        name = f"first call, {call.partition('(')[0]} of {joints:,} joints"
        yield new_process(name, f"JOINTS = {joints}{_ROBOT}robot.{call}")


GROUPS = [_robots, _first_calls]
