"""Setting up other libraries to do the same work. Each function takes a contest's names and returns more."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile

import numpy as np
from scipy.spatial.transform import Rotation

import smallmat as sm
from smallmat.cpu import _cache as cache

# The Franka Emika Panda's joint origins: x, y, z, and the roll in quarter turns.
_PANDA = [
    (0, 0, 0.333, 0),
    (0, 0, 0, -1),
    (0, -0.316, 0, 1),
    (0.0825, 0, 0, 1),
    (-0.0825, 0.384, 0, -1),
    (0, 0, 0, 1),
    (0.088, 0, 0, 1),
]
PANDA_ORIGINS = np.tile(np.eye(4), (7, 1, 1))
PANDA_ORIGINS[:, :3, :3] = Rotation.from_rotvec([(roll * np.pi / 2, 0, 0) for *_, roll in _PANDA]).as_matrix()
PANDA_ORIGINS[:, :3, 3] = [joint[:3] for joint in _PANDA]
PANDA_URDF = '<robot name="panda"><link name="link0"/>{}</robot>'.format(
    "".join(
        f'<link name="link{j + 1}"/><joint name="joint{j + 1}" type="revolute"><parent link="link{j}"/>'
        f'<child link="link{j + 1}"/><origin xyz="{x} {y} {z}" rpy="{roll * np.pi / 2} 0 0"/><axis xyz="0 0 1"/>'
        '<limit lower="-9" upper="9" effort="1" velocity="1"/></joint>'
        for j, (x, y, z, roll) in enumerate(_PANDA)
    )
)


def as_torch(names):
    import torch

    return {"torch": torch, "torch_a": torch.from_numpy(names["a"]), "torch_b": torch.from_numpy(names["b"])}


def without_last_rows(gradients):
    """smallmat never reads a pose's last row, so its gradient there is 0."""
    return [g * g.new_tensor([[1], [1], [1], [0]]) for g in gradients]


def pyglm(names):
    from pyglm import glm

    kind = glm.dmat4 if len(names["a"]) == 4 else glm.dmat3
    return {f"glm_{name}": kind(*names[name].T.ravel()) for name in "ab"}


def pinocchio(names):
    import pinocchio

    return {"pin": pinocchio}


def pinocchio_panda(names):
    pin = pinocchio(names)["pin"]
    model = pin.buildModelFromXML(PANDA_URDF)
    return {"pin": pin, "model": model, "data": model.createData()}


def torch_panda(names):
    import pytorch_kinematics

    return {"chain": pytorch_kinematics.build_serial_chain_from_urdf(PANDA_URDF, "link7")}


def links(transforms):
    return np.stack([transforms[f"link{j + 1}"].get_matrix() for j in range(7)], axis=1)


def opencv(names):
    import cv2

    return {"cv2": cv2, "rvec": cv2.Rodrigues(names["T"][:3, :3])[0], "tvec": names["T"][:3, 3].copy()}


def kornia(names):
    from kornia import geometry

    def warp(depth, K, T):
        points = geometry.transform_points(T[:, None], geometry.depth_to_3d_v2(depth, K))
        return geometry.project_points(points, K[:, None, None])

    return {"geometry": geometry, "warp": warp}


def roma(names):
    import roma

    return {"roma": roma}


def clear_of_the_ends(results_and_gradients, ours):
    (angles,), _ = ours
    return [x[(angles - np.pi / 2).abs() < 1.5] for part in results_and_gradients for x in part]


def roma_comparison(name):
    """Near 0 and pi, float32 leaves no right digits in the gradients of RoMa's distances between matrices."""
    parts = {"as_ours": "peers.clear_of_the_ends(result, ours)", "our_part": "peers.clear_of_the_ends(ours, ours)"}
    return parts if name.startswith("rotmat_geodesic_distance") else {}


def jaxlie(name):
    def setup(names):
        import jax
        import jaxlie

        group = jaxlie.SO3 if name.startswith("so3") else jaxlie.SE3
        f = (lambda x: group.exp(x).as_matrix()) if name.endswith("exp") else (lambda x: group.from_matrix(x).log())
        return {"jitted": jax.jit(f), "jax_x": jax.numpy.asarray(names["x"])}

    return setup


def plain_matmul(a, b):
    return (a[..., :, :, None] * b[..., None, :, :]).sum(-2)


def plain_project(points, K):
    xy = points[..., :2] / points[..., 2:]
    return xy[..., :1] * K[:2, 0] + xy[..., 1:] * K[:2, 1] + K[:2, 2]


def jax_matmul(names):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    return {"jitted": jax.jit(plain_matmul), **{f"jax_{name}": jax.dlpack.from_dlpack(names[name]) for name in "ab"}}


def torch_linearise(names):
    torch = names["torch"]

    def hat(w):
        return torch.linalg.cross(torch.eye(3), w.expand(3, 3))

    def moved(T, d):  # to first order, which is all that a Jacobian at 0 sees
        return T[:3, :3] + T[:3, :3] @ hat(d[3:]), T[:3, 3] + T[:3, :3] @ d[:3]

    def residual(da, db, Z, a, b):
        (Ra, ta), (Rb, tb) = moved(a, da), moved(b, db)
        R, t = Z[:3, :3].T @ Ra.T @ Rb, Z[:3, :3].T @ (Ra.T @ (tb - ta) - Z[:3, 3])
        axis = torch.stack([R[2, 1] - R[1, 2], R[0, 2] - R[2, 0], R[1, 0] - R[0, 1]])
        angle = torch.atan2(axis.norm(), R.diagonal().sum() - 1)
        w = axis * (angle / axis.norm())
        second = torch.where(angle < 0.1, 1 / 12 + angle**2 / 720, (1 - angle / 2 / torch.tan(angle / 2)) / angle**2)
        r = torch.cat([t - hat(w) @ t / 2 + second * (hat(w) @ (hat(w) @ t)), w])
        return r, r

    batched, zero = (
        torch.func.vmap(torch.func.jacrev(residual, (0, 1), has_aux=True), (None, None, 0, 0, 0)),
        torch.zeros(6),
    )
    return {"torch_linearise": lambda Z, a, b: batched(zero, zero, Z, a, b)[::-1]}


def numba_matmul(names, parallel=False):
    import numba

    size = names["a"].shape[-1]

    @numba.njit(fastmath=True, parallel=parallel)
    def loop(a, b, out):
        for n in numba.prange(len(a)):
            for i in range(size):
                for j in range(size):
                    total = a[n, i, 0] * b[n, 0, j]
                    for k in range(1, size):
                        total += a[n, i, k] * b[n, k, j]
                    out[n, i, j] = total
        return out

    return {"numba_matmul": loop}


def numba_transform(names):
    import numba

    @numba.njit(fastmath=True)
    def loop(T, points):
        out = np.empty_like(points)
        for n in range(len(points)):
            x, y, z = points[n, 0], points[n, 1], points[n, 2]
            for i in range(3):
                out[n, i] = T[i, 0] * x + T[i, 1] * y + T[i, 2] * z + T[i, 3]
        return out

    return {"numba_transform": loop}


def numba_project(names):
    import numba

    @numba.njit(fastmath=True, error_model="numpy")
    def loop(points, K, T, dist):
        out, one, two = np.empty((len(points), 2), points.dtype), np.float32(1), np.float32(2)
        k1, k2, p1, p2, k3 = dist
        for n in range(len(points)):
            a, b, c = points[n, 0], points[n, 1], points[n, 2]
            scale = one / (T[2, 0] * a + T[2, 1] * b + T[2, 2] * c + T[2, 3])
            x = (T[0, 0] * a + T[0, 1] * b + T[0, 2] * c + T[0, 3]) * scale
            y = (T[1, 0] * a + T[1, 1] * b + T[1, 2] * c + T[1, 3]) * scale
            r = x * x + y * y
            radial = one + r * (k1 + r * (k2 + r * k3))
            out[n, 0] = K[0, 0] * (x * radial + two * p1 * x * y + p2 * (r + two * x * x)) + K[0, 2]
            out[n, 1] = K[1, 1] * (y * radial + two * p2 * x * y + p1 * (r + two * y * y)) + K[1, 2]
        return out

    return {"numba_project": loop}


def numba_loops():
    import numba

    @numba.njit
    def with_dot(a, b, out):
        for n in range(len(a)):
            np.dot(a[n], b[n], out[n])
        return out

    @numba.njit
    def with_smallmat(a, b, out):
        for n in range(len(a)):
            sm.matmul(a[n], b[n], out=out[n])
        return out

    return {"numba_dot_loop": with_dot, "numba_smallmat_loop": with_smallmat}


def numba_batch():
    import numba

    return {"numba_batch": numba.njit(lambda T, points: sm.transform_points(T, points))}


def device_copy(moved_bytes):
    def setup(names):
        source = names["torch"].randn(moved_bytes // 8, device="cuda")
        return {"source": source, "target": source.clone()}

    return setup


# Left alone, each cold run's child would still be compiling the native entry during the runs that follow.
_STOP_THE_CHILD = "\nif child := sm._native.loading._loader._child: child._process.kill()"


def _run(code, kept, warm):
    with tempfile.TemporaryDirectory() as empty:
        # Both sides run from bytecode, as an installed package does.
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": kept.name}
        environment["SMALLMAT_CACHE_DIR"] = kept.name if warm else empty
        command = [sys.executable, "-c", code + _STOP_THE_CHILD * (not warm)]
        return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout


@functools.cache
def _kept():
    """The folder with the warm cache, and with the bytecode of all that a cold call imports."""
    kept = tempfile.TemporaryDirectory()
    if cache.folder().exists():
        shutil.copytree(cache.folder(), kept.name, dirs_exist_ok=True)
    call = "import numpy as np, smallmat as sm; sm.compose(np.eye(4), np.eye(4))"
    _run(f"{call}; sm.warmup(calls=[(sm.compose, [np.eye(4)] * 2, {{}})])", kept, warm=True)
    _run(call, kept, warm=False)
    return kept


def python(code, warm=True):
    """What a new process prints. With an empty cache, the code must import smallmat as `sm`."""
    return _run(code, _kept(), warm)
