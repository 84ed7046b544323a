"""Under torch.func, torch.compile and jax.jit."""

import functools

import numpy as np

import smallmat as sm
from call_table import makers

from .. import peers
from ._contest import Contest, Rival, arrays, as_tensors, camera_scene, pair_of


def _by_hand(names):
    """One record each, as people write them for vmap. The logarithm is the plain one, for angles away from 0 and pi."""
    torch = names["torch"]

    def edge(a, b):
        R, t = a[:3, :3].T @ b[:3, :3], a[:3, :3].T @ (b[:3, 3] - a[:3, 3])
        axis = torch.stack([R[2, 1] - R[1, 2], R[0, 2] - R[2, 0], R[1, 0] - R[0, 1]])
        angle = torch.atan2(axis.norm(), R.diagonal().sum() - 1)
        w = axis * (angle / axis.norm())
        swept = torch.linalg.cross(w, t)
        return torch.cat(
            [t - swept / 2 + (1 - angle / 2 / torch.tan(angle / 2)) / angle**2 * torch.linalg.cross(w, swept), w]
        )

    def pixel(T, point, K=names["K"]):
        seen = T[:3, :3] @ point + T[:3, 3]
        return seen[:2] / seen[2] * K.diagonal()[:2] + K[:2, 2]

    return {"plain_edge": edge, "plain_pixel": pixel}


def _scene(count):
    names = camera_scene(count, np.float32) | arrays(count, np.float32, T=makers.small_poses)
    twists = np.random.default_rng(0).uniform(0.3, 0.8, (count, 6)).astype(np.float32)
    names = as_tensors(lambda: names | {"other": sm.compose(names["T"], sm.se3_exp(twists))})()
    func = names["torch"].func
    return names | {
        "edge": lambda a, b: sm.se3_log(sm.between(a, b)),
        "pixel": lambda T, point: sm.project(point, names["K"], cam_from_world=T),
        "vmap_grad": lambda f: func.vmap(func.grad(lambda *args: f(*args).square().sum())),
        "vmap_jacrev": lambda f: func.vmap(func.jacrev(f)),
        "on_the_group": _on_the_group,
    }


def _generator(twist):
    return np.block([[sm.hat(twist[3:]), twist[:3, None]], [np.zeros(4)]])


def _on_the_group(slopes, T):
    """The derivatives along the group. Off it, two formulas need not agree."""
    directions = T.numpy()[:, None] @ np.stack([_generator(x) for x in np.eye(6)])
    return np.einsum("n...ij,nkij->n...k", slopes.numpy(), directions.astype(np.float32))


def _func():
    for count, goal in ((16, 1.1), (10_000, 0.3)):
        for transform in ("vmap_grad", "vmap_jacrev"):
            for f, second in (("edge", "other"), ("pixel", "points")):
                ours, theirs = (f"{transform}({own})(T, {second})" for own in (f, f"plain_{f}"))
                rival = Rival(
                    "hand-written torch", theirs, goal, _by_hand, "on_the_group(result, T)", "on_the_group(ours, T)"
                )
                name = (
                    f"{transform.replace('_', '(')}) of {'project' if f == 'pixel' else 'se3_log(between)'}, {count:,}"
                )
                yield Contest(name, functools.partial(_scene, count), ours, [rival], count)


def _compiled_chains():
    names = as_tensors(pair_of(makers.poses))()

    def chain(f):
        def run(a, b):
            for _ in range(100):
                a = f(a, b)
            return a

        return run

    return names | {
        name: names["torch"].compile(chain(f), fullgraph=True)
        for name, f in (("ours", sm.compose), ("theirs", names["torch"].mm))
    }


def _compiled():
    rival = Rival("compiled torch.mm", "theirs(a, b)", 2, is_slow=True)
    yield Contest("100 composes, compiled", _compiled_chains, "ours(a, b)", [rival], 100)


def _jitted(name, with_gradient, make):
    import jax

    names = arrays(10_000, np.float32, x=make)
    theirs = peers.jaxlie(name)(names)
    start = theirs["jax_x"]

    def prepared(f):
        if not with_gradient:
            return jax.jit(f)
        if name == "se3_exp":
            return jax.jit(jax.grad(lambda x: (f(x) ** 3).sum()))
        # By the translation alone, where the two agree off the group too.
        return jax.jit(lambda x: jax.grad(lambda x: (f(x) ** 2).sum())(x)[:, :3, 3])

    return names | {"ours": prepared(getattr(sm, name)), "theirs": prepared(theirs["jitted"]), "jax_x": start}


# In float32, jaxlie's gradient loses every digit at angles of a few milliradians.
_AWAY_FROM_ZERO = "np.where(norm(x[:, 3:])[:, None] < 0.05, ours, result)"


def _jax():
    for name, make in (("se3_exp", makers.twists), ("se3_log", makers.poses)):
        for with_gradient in (False, True):
            rival = Rival(
                "jitted jaxlie",
                "theirs(jax_x).block_until_ready()",
                0.15,
                as_ours=_AWAY_FROM_ZERO if name == "se3_exp" and with_gradient else "result",
            )
            setup = functools.partial(_jitted, name, with_gradient, make)
            title = f"jax.jit of {'the gradient of ' * with_gradient}{name}, 10,000"
            yield Contest(title, setup, "ours(jax_x).block_until_ready()", [rival], 10_000)


GROUPS = [_func, _compiled, _jax]
