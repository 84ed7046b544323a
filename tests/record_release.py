"""Pin what this checkout offers: `python tests/record_release.py VERSION` writes tests/released/VERSION/.

test_released.py holds every later commit to those files, so they are only ever added to.
"""

import inspect
import json
import pickle
import sys
from pathlib import Path

import numpy as np

import smallmat as sm
from call_table import CALLS


def signature_of(value):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(value).parameters.values()
    ]


def geometry(T: sm.Pose, m: sm.Mat3, pixel: sm.Vec2, *, k: sm.Scalar = -0.2) -> tuple[sm.Twist, sm.Rot3, sm.Vec3]:
    """Its graph has loops, series, stopped gradients and choices by precision."""
    ray = sm.pixel_rays(pixel / 9, np.eye(3), dist=np.stack([k, 0.05, 0.001, -0.002, 0.01]))
    return sm.se3_log(T), sm.orthonormalize(m + 4 * np.eye(3)), ray


def logic(x: sm.Vec3) -> tuple[bool, bool, sm.Scalar]:
    return ((x[0] <= x[1]) | ~(x[2] == 0)) & (x[1] < 1), True, -x[0] / x[1]


def large(m: sm.Shape(11, 11)) -> sm.Shape(11, 11):
    """Its product and its elimination are single instructions."""
    return sm.inv(m @ m.T + np.eye(11))


def record(folder):
    folder.mkdir(parents=True)
    names = {name: getattr(sm, name) for name in sm.__all__}
    signatures = {name: signature_of(x) if name.islower() or inspect.isclass(x) else None for name, x in names.items()}
    calls, arrays = {}, {}

    def keep(name, inputs, results):
        arrays.update({f"{name} argument {k}": x for k, x in enumerate(inputs)})
        arrays.update({f"{name} result {k}": x for k, x in enumerate(results if type(results) is tuple else [results])})

    for name, call in CALLS.items():
        keep(name, inputs := call.arguments(3), call(*inputs))
        calls[name] = {"function": call.function.__name__, "arrays": list(call.makers), "options": call.options}
    for f in (
        geometry,
        logic,
        large,
        *{x.function.__wrapped__ for x in CALLS.values() if x.function.__name__ not in names},
    ):
        (folder / f"{f.__name__}.pickle").write_bytes(pickle.dumps(sm.fuse(f), protocol=4))
    T, rng = CALLS["se3_log"].arguments(3)[0], np.random.default_rng(0)
    for f, inputs in (
        (geometry, [T, rng.random((3, 3, 3)), rng.random((3, 2))]),
        (logic, [rng.random((3, 3))]),
        (large, [rng.random((3, 11, 11))]),
    ):
        keep(f.__name__, inputs, sm.fuse(f)(*inputs))
        calls[f.__name__] = {
            "function": f.__name__,
            "arrays": list(f.__code__.co_varnames[: len(inputs)]),
            "options": {},
        }
    for name, table in (("signatures", signatures), ("calls", calls)):
        rows = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in table.items())
        (folder / f"{name}.json").write_text(f"{{\n{rows}\n}}\n")
    # Every kind of object that 0.2.0 could pickle, as this checkout pickles it, and the newer kinds.
    objects = pickle.loads((folder.parent / "0.2.0/objects.pkl").read_bytes())
    objects |= {"Int": sm.Int, "scan": sm.scan(sm.matvec, state="v"), "reduced": sm.reduced(sm.norm, "max")}
    (folder / "objects.pkl").write_bytes(pickle.dumps(objects, protocol=4))
    np.savez_compressed(folder / "arrays.npz", **arrays)


if __name__ == "__main__":
    record(Path(__file__).parent / "released" / sys.argv[1])
