"""Ordinary forms of an argument, against the friendliest form of the same call."""

import collections
import functools
import itertools

import numpy as np

import smallmat as sm
from call_table import makers

from ._contest import Contest, Rival, arrays, as_tensors, camera_scene, own, pair_of

_Point = collections.namedtuple("_Point", "x y z")


class _Subclass(np.ndarray):
    pass


def _friendliest(expression, goal, as_ours="result", tolerance=None):
    return [own("friendliest", expression, goal, as_ours=as_ours, tolerance=tolerance)]


def _forms_of(count):
    names = camera_scene(count, float)
    K, point, mask = names["K"].round(), np.array([1.0, 2, 3]), np.array(names["points"][..., 0] > 0)
    poses, whole = arrays(count, float, poses=makers.poses), (100 * names["points"]).astype(int)
    return names | poses | {
        "K": K, "whole_K": K.astype(int), "listed_K": K.astype(int).tolist(), "point": point,
        "named": _Point(1.0, 2.0, 3.0), "mask": mask, "float_mask": mask.astype(float),
        "x": np.array(names["points"][..., 0]), "subclass": names["points"].view(_Subclass), "empty": np.ones((0, 3)),
        "listed": point.tolist(), "whole": whole, "round": whole.astype(float),
    }  # fmt: skip


def _arguments():
    for count, size in ((None, "one"), (100, "100")):
        for form, ours, friendliest in (
            ("a list", "transform_points(poses, listed)", "transform_points(poses, point)"),
            ("a tuple", "transform_points(poses, (1.0, 2.0, 3.0))", "transform_points(poses, point)"),
            ("a named tuple", "transform_points(poses, named)", "transform_points(poses, point)"),
            ("K as a list", "project(points, listed_K)", "project(points, K)"),
            ("K of integers", "project(points, whole_K)", "project(points, K)"),
            ("integer points", "transform_points(T, whole)", "transform_points(T, round)"),
            ("a bool mask", "where(mask, x, 0.0)", "where(float_mask, x, 0.0)"),
            ("a subclass", "transform_points(T, subclass)", "transform_points(T, points)"),
        ):
            yield Contest(
                f"form: {form}, {size}", functools.partial(_forms_of, count), ours, _friendliest(friendliest, 2)
            )
        for half in ("float16", "bfloat16"):

            def halves(half=half, count=count):
                names = as_tensors(pair_of(makers.poses, count, np.float32))()
                return names | {f"half_{k}": names[k].to(getattr(names["torch"], half)) for k in "ab"}

            yield Contest(
                f"form: {half} tensors, {size}",
                halves,
                "compose(half_a, half_b)",
                _friendliest("compose(a, b)", 2, tolerance=0.02),
            )
    rivals = _friendliest("transform_points(T, points)", 2, None)
    yield Contest("form: an empty batch", functools.partial(_forms_of, None), "transform_points(T, empty)", rivals)


def _clouds(trained):
    """Views of one block: of a thousand sizes, and as many of their mean size."""
    names = as_tensors(functools.partial(camera_scene, 1100, np.float32), *["T"] * trained)()
    sizes = np.random.default_rng(0).permutation(1001) + 32
    points = names["points"]
    return names | {
        "fresh": itertools.cycle([points[:n] for n in sizes]),
        "same": itertools.cycle([points[:532] for _ in sizes]),
    }


def _images(trained):
    def scene():
        return camera_scene(None, np.float32) | {"depth": np.ones((80, 80), np.float32)}

    names = as_tensors(scene, "K")() if trained else scene()
    depth, sides = names["depth"], list(itertools.product(range(33, 64), repeat=2))
    fresh, same = ([depth[: h or 48, : w or 48] for h, w in np.multiply(sides, k)] for k in (1, 0))
    return names | {"fresh": itertools.cycle(fresh), "same": itertools.cycle(same)}


def _product():
    def product(a: sm.Pose, b: sm.Pose) -> sm.Pose:
        return sm.compose(a, b)

    return sm.fuse(product)


def _history(count=100):
    names = pair_of(makers.poses, count)() | {"used": _product(), "fresh": _product()}
    patterns = [
        (np.array(np.eye(rows, 4), ndmin=first + 2), np.array(np.eye(4), dtype, ndmin=first + 2))
        for first in range(25)
        for rows, dtype in itertools.product((3, 4), ("f4", "f8"))
    ]
    sm.warmup(names["used"])
    for a, b in [
        *patterns,
        (names["a"][..., ::-1, :].copy()[..., ::-1, :], names["b"].swapaxes(-1, -2).copy().swapaxes(-1, -2)),
    ]:
        names["used"](a, b)
    return names | {"in_turn": [(names["used"], *x) for x in patterns], "apart": [(_product(), *x) for x in patterns]}


def _permuted():
    names = camera_scene(1080 * 1920, np.float32)
    image = np.resize(names["points"], (1080, 1920, 3))
    return names | {
        "image": image,
        "fortran": np.asfortranarray(image),
        "permuted": image.swapaxes(0, 1).copy().swapaxes(0, 1),
    }


def _without_entry():
    unconnected = type(sm.compose)(sm.compose.__wrapped__, *sm.compose._definition)
    unconnected._can_connect = False
    return pair_of(makers.poses)() | {"unconnected": unconnected}


def _sizes_and_layouts():
    for trained, call in (
        (False, "transform_points(T, next({}))"),
        (True, "grad(transform_points(T, x := next({})), T, x)"),
    ):
        rivals = _friendliest(call.format("same"), 1.3, None)
        yield Contest(
            f"form: a new size{', with backward' * trained}",
            functools.partial(_clouds, trained),
            call.format("fresh"),
            rivals,
        )
    for trained, call in (
        (False, "depth_to_points(next({}), K)"),
        (True, "grad(x := depth_to_points(next({}), K), K, x)"),
    ):
        name, rivals = (
            f"form: a new image size{', with backward' * trained}",
            _friendliest(call.format("same"), 1.3, None),
        )
        yield Contest(name, functools.partial(_images, trained), call.format("fresh"), rivals)
    for count, size in ((None, "one"), (100, "100")):
        setup, rivals = functools.partial(_history, count), _friendliest("fresh(a, b)", 1.15)
        yield Contest(f"form: after warmup and other calls, {size}", setup, "used(a, b)", rivals)
    rivals = _friendliest("[f(a, b) for f, a, b in apart]", 2)
    yield Contest("form: 100 patterns in turn", _history, "[f(a, b) for f, a, b in in_turn]", rivals)
    for order in ("fortran", "permuted"):
        rivals = _friendliest("transform_points(T, image)", 3)
        yield Contest(f"form: 1080 x 1920, {order}", _permuted, f"transform_points(T, {order})", rivals, 1080 * 1920)
    yield Contest("form: the Python path", _without_entry, "unconnected(a, b)", [Rival("a.dot(b)", "a.dot(b)", 40)])


def _wrapped(library, count):
    names = camera_scene(count, np.float32 if library == "jax" else float)
    points = names["points"]
    if library == "lists":
        return names | {"x": points.tolist(), "xp": np}
    module = __import__(library)
    if library == "jax":
        return names | {"x": module.numpy.asarray(points), "T": module.numpy.asarray(names["T"]), "xp": module.numpy}
    return names | {"x": (module.DataFrame if library == "pandas" else module.DataArray)(points), "xp": np}


def _other_libraries():
    for library, count in itertools.product(("lists", "pandas", "xarray", "jax"), (1, 100, 1000)):
        wait = ".block_until_ready()" * (library == "jax")
        rival = Rival("the plain one-liner", f"(xp.asarray(x) @ T[:3, :3].T + T[:3, 3]){wait}", 1.2, allowance=1e-5)
        yield Contest(
            f"form: {count:,} point{'s' * (count > 1)}, {library}",
            functools.partial(_wrapped, library, count),
            f"transform_points(T, x){wait}",
            [rival],
            count,
        )


GROUPS = [_arguments, _sizes_and_layouts, _other_libraries]
