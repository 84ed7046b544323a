"""Small steps that are repeated, and a search for the nearest point: `scan`, `iterate` and `reduced`."""

import functools

import numpy as np

import smallmat as sm
from smallmat import Pose, Rot3, Scalar, Shape, Vec3

from ._contest import Contest, Rival, as_tensors, on_one_openmp_thread, own
from ._data_sets import _folder

_Joints, _Covariance = Shape(7), Shape(9, 9)
_DT = 0.005


def _panda():
    """The published arm, with its hand riding along."""
    path = _folder("urdf") / "panda.urdf"
    return sm.Robot.from_urdf(path, tip="panda_hand_tcp"), path


def _rollouts():
    (robot, path), rng = _panda(), np.random.default_rng(0)

    @sm.fuse
    def step(q: _Joints, v: _Joints, tau: _Joints) -> tuple[_Joints, _Joints]:
        v = v + _DT * robot.forward_dynamics(q, v, tau)
        return q + _DT * v, v

    q, v = (robot.lower + robot.upper) / 2, np.zeros(7)
    torques = robot.inverse_dynamics(q, v, v) + rng.normal(0, 0.5, (1000, 50, 7))
    return {"roll": sm.scan(step, state=("q", "v"), last=True), "q": q, "v": v, "torques": torques, "path": path}


def _pinocchio_rollouts(names):
    """It is given the torques with time first, which is the layout that it reads with no copy."""
    import pinocchio as pin

    whole = pin.buildModelFromUrdf(str(names["path"]))
    pool = pin.ModelPool(pin.buildReducedModel(whole, [8, 9], pin.neutral(whole)), 1)

    def roll(q, v, by_time):
        q, v = (np.tile(x, (by_time.shape[1], 1)).T for x in (q, v))
        a = np.empty_like(q)
        for tau in by_time:
            pin.abaInParallel(1, pool, q, v, tau.T, a)
            v += _DT * a
            q += _DT * v
        return q.T, v.T

    return {"by_pinocchio": roll, "by_time": names["torques"].swapaxes(0, 1).copy()}


_GYRO_VARIANCE, _ACCEL_VARIANCE = 4e-8, 4e-6


def _preintegration():
    @sm.fuse
    def step(
        R: Rot3, p: Vec3, v: Vec3, P: _Covariance, accel: Vec3, gyro: Vec3
    ) -> tuple[Rot3, Vec3, Vec3, _Covariance]:
        """The step of Forster and others, with the errors in the body's latest axes, as GTSAM has them."""
        turn, slope = sm.jacobian(sm.so3_exp, wrt="rotvec")(gyro * _DT)
        F, Q = np.zeros((9, 9), like=v), np.zeros((9, 9), like=v)
        F[:3, :3] = F[3:6, 3:6] = F[6:, 6:] = turn.T
        F[6:, :3] = turn.T @ sm.hat(accel * -_DT)
        F[3:6, :3], F[3:6, 6:] = F[6:, :3] * (_DT / 2), turn.T * _DT
        Q[:3, :3] = slope @ slope.T * (_GYRO_VARIANCE * _DT)
        Q[3:, 3:] = np.kron([[_DT**2 / 4, _DT / 2], [_DT / 2, 1]], np.eye(3)) * (_ACCEL_VARIANCE * _DT)
        change = R @ accel * _DT
        return R @ turn, p + (v + change / 2) * _DT, v + change, sm.transform_covariance(F, P) + Q

    rng = np.random.default_rng(0)
    return {
        "preintegrate": sm.scan(step, state=("R", "p", "v", "P"), last=True),
        "start": (np.eye(3), np.zeros(3), np.zeros(3), np.zeros((9, 9))),
        "accel": rng.normal([0, 0, 9.81], 1, (100_000, 3)),
        "gyro": rng.normal(0, 0.5, (100_000, 3)),
    }


def _gtsam_preintegration(names):
    import gtsam

    params = gtsam.PreintegrationParams.MakeSharedU(9.81)
    params.setGyroscopeCovariance(_GYRO_VARIANCE * np.eye(3))
    params.setAccelerometerCovariance(_ACCEL_VARIANCE * np.eye(3))
    params.setIntegrationCovariance(np.zeros((3, 3)))

    def preintegrate(accel, gyro):
        total = gtsam.PreintegratedImuMeasurementsManifold(params)
        add = total.integrateMeasurement
        for force, rate in zip(accel, gyro):
            add(force, rate, _DT)
        return total.deltaRij().matrix(), total.deltaPij(), total.deltaVij(), total.preintMeasCov()

    return {"by_gtsam": preintegrate}


# Every contender takes this many steps from a seed, and then tries the next seed for the targets that are left.
_STEPS, _TOLERANCE = 20, 1e-10


def _with_restarts(search, seeds, targets):
    found, left = np.empty((len(targets), 7)), np.arange(len(targets))
    for seed in seeds:
        found[left], done = search(seed, targets[left])
        left = left[~done]
        if not len(left):
            return found
    raise AssertionError("some targets were not reached")


def _reaching():
    (robot, _), rng = _panda(), np.random.default_rng(0)

    @sm.fuse
    def step(q: _Joints, target: Pose) -> tuple[_Joints, bool]:
        error = sm.se3_log(sm.between(robot.pose(q, "panda_hand_tcp"), target))
        J = robot.jacobian(q, "panda_hand_tcp", frame="local")
        moved = q + J.T @ sm.solve(J @ J.T + (0.05 * (error @ error) + 1e-9) * np.eye(6), error, assume="spd")
        return np.clip(moved, robot.lower, robot.upper), error @ error < _TOLERANCE**2

    @sm.fuse
    def search(seed: _Joints, target: Pose) -> tuple[_Joints, bool]:
        return sm.iterate(lambda q: step(q, target), seed, max_steps=_STEPS)

    def by_steps(q, targets):
        """A target leaves the batch as soon as it is reached."""
        found, reached, left = np.empty((len(targets), 7)), np.zeros(len(targets), bool), np.arange(len(targets))
        for _ in range(_STEPS):
            q, done = step(q, targets)
            if done.any():
                found[left[done]], reached[left[done]] = q[done], True
                q, targets, left = q[~done], targets[~done], left[~done]
        return found, reached

    seeds, goals = rng.uniform(robot.lower, robot.upper, (2, 1000, 7))
    targets = robot.pose(goals, "panda_hand_tcp")

    def solve(search):
        """The contenders may find different joint positions, so it is the poses which they reach that are compared."""
        return robot.pose(_with_restarts(search, seeds, targets), "panda_hand_tcp")

    return {"solve": solve, "search": search, "by_steps": by_steps, "robot": robot}


def _jax_search(names):
    from ..jax_peers import jax, jnp, reach

    robot = names["robot"]

    def step(state, target):
        moved, squared = reach(robot, lambda squared: 0.05 * squared + 1e-9, state[0], target)
        return jnp.clip(moved, robot.lower, robot.upper), squared < _TOLERANCE**2, state[2] + 1

    def one(seed, target):
        return jax.lax.while_loop(lambda x: ~x[1] & (x[2] < _STEPS), lambda x: step(x, target), (seed, False, 0))[:2]

    compiled = jax.jit(jax.vmap(one, (None, 0)))

    def search(seed, targets):
        """Each size of batch is compiled by itself, so it is padded to a power of four."""
        with jax.enable_x64():
            padded = np.resize(targets, (4 ** (((len(targets) - 1).bit_length() + 1) // 2), 4, 4))
            return [np.asarray(x)[: len(targets)] for x in compiled(seed, padded)]

    return {"by_jax": search}


def _dead_reckoning():
    @sm.fuse
    def step(R: Rot3, v: Vec3, p: Vec3, accel: Vec3, gyro: Vec3) -> tuple[Rot3, Vec3, Vec3]:
        change = (R @ accel - np.array([0, 0, 9.81])) * _DT
        return R @ sm.so3_exp(gyro * _DT), v + change, p + (v + change / 2) * _DT

    def by_steps(R, v, p, accel, gyro):
        import torch

        path = []
        for force, rate in zip(accel.unbind(1), gyro.unbind(1)):
            R, v, p = step(R, v, p, force, rate)
            path.append(p)
        return torch.stack(path, 1)

    rng = np.random.default_rng(0)
    arrays = {"R": sm.so3_exp(rng.normal(size=(64, 3))), "v": rng.normal(size=(64, 3)), "p": np.zeros((64, 3))}
    arrays |= {name: rng.normal(size=(64, 200, 3)) for name in ("accel", "gyro", "cotangent")}
    scanned = sm.scan(step, state=("R", "v", "p"))
    return {"scanned": scanned, "by_steps": by_steps, **{name: x.astype(np.float32) for name, x in arrays.items()}}


def _jax_reckoning(names):
    from ..jax_peers import dead_reckoning, jax, jnp

    def gradients(R, v, p, accel, gyro, cotangent):
        return jax.vjp(functools.partial(dead_reckoning, _DT, R, v, p), accel, gyro)[1](cotangent)

    given = [jnp.asarray(names[x].detach()) for x in ("R", "v", "p", "accel", "gyro", "cotangent")]
    jitted = jax.jit(jax.vmap(gradients))
    return {"by_jax": lambda: jax.block_until_ready(jitted(*given))}


def _kd_trees(names):
    """The trees find the nearest points, and autograd sees only those."""
    from pykdtree.kdtree import KDTree

    torch = names["torch"]

    def one_way(a, b):
        pairs = zip(a.detach().numpy(), b.detach().numpy())
        ids = np.stack([KDTree(among).query(points, sqr_dists=True)[1] for points, among in pairs]).astype(int)
        return (a - b.gather(1, torch.from_numpy(ids)[..., None].expand_as(a))).square().sum(-1).mean()

    return {"by_trees": on_one_openmp_thread(lambda a, b: one_way(a, b) + one_way(b, a))}


def _clouds():
    @sm.fuse
    def squared_distance(a: Vec3, b: Vec3) -> Scalar:
        return (a - b) @ (a - b)

    nearest = sm.reduced(squared_distance, "min", batch_axis=-1)

    def chamfer(a, b):
        return nearest(a[:, :, None], b[:, None]).mean() + nearest(b[:, :, None], a[:, None]).mean()

    def by_cdist(a, b):
        import torch

        table = torch.cdist(a, b)
        return table.min(2).values.square().mean() + table.min(1).values.square().mean()

    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 4, 2048, 3)).astype(np.float32)
    return {"a": a, "b": b, "chamfer": chamfer, "by_cdist": by_cdist}


def _loops():
    rival = Rival("Pinocchio", "by_pinocchio(q, v, by_time)", 0.04, _pinocchio_rollouts, is_slow=True)
    yield Contest("rollouts of an arm, 1,000 of 50 steps", _rollouts, "roll(q, v, torques)", [rival], 50_000)

    rival = Rival("GTSAM", "by_gtsam(accel, gyro)", 0.15, _gtsam_preintegration, is_slow=True)
    ours = "preintegrate(*start, accel, gyro)"
    yield Contest("IMU preintegration, 100,000 samples", _preintegration, ours, [rival], 100_000)

    rivals = [
        own("a loop of fused steps", "solve(by_steps)", 0.7, is_slow=True),
        Rival("jitted JAX", "solve(by_jax)", None, _jax_search, is_slow=True),
    ]
    yield Contest("inverse kinematics, 1,000 targets", _reaching, "solve(search)", rivals, 1000)

    by_steps = "grad(by_steps(R, v, p, accel, gyro), (accel, gyro), cotangent)"
    rivals = [
        own("a loop of fused steps", by_steps, 0.2, is_slow=True),
        Rival("jitted JAX", "by_jax()", None, _jax_reckoning, is_slow=True),
    ]
    setup = as_tensors(_dead_reckoning, "accel", "gyro")
    ours = "grad(scanned(R, v, p, accel, gyro)[2], (accel, gyro), cotangent)"
    yield Contest("a scan and its gradient, 64 of 200 steps", setup, ours, rivals, 64 * 200)

    rivals = [
        Rival("torch.cdist", "grad(by_cdist(a, b), (a, b))", 0.03, is_slow=True),
        Rival("pykdtree and torch", "grad(by_trees(a, b), (a, b))", None, _kd_trees, is_slow=True),
    ]
    setup = as_tensors(_clouds, "a", "b")
    yield Contest("chamfer distance and its gradient", setup, "grad(chamfer(a, b), (a, b))", rivals, 4 * 2048**2)


GROUPS = [_loops]
