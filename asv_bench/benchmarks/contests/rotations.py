"""Rotations in float64, against SciPy and numpy-quaternion."""

import functools

from scipy.spatial.transform import Rotation

from call_table import makers

from ._contest import Contest, Rival, arrays


def _scipy(names):
    return {"Rotation": Rotation, "rotations": Rotation.from_matrix(names["R"])}


def _quaternion(names):
    import quaternion

    return {"quaternion": quaternion, **{f"own_{x}": quaternion.as_quat_array(names[x]) for x in "ab"}}


def _quaternions(count):
    """Of unit length and with `w` first and positive, so that every library agrees on signs."""
    names = arrays(count, float, a=makers.mild_poses, b=makers.mild_poses, v=makers.vec3, s=makers.uniform(0, 1))
    a, b = (Rotation.from_matrix(names[x][..., :3, :3]) for x in "ab")
    quaternions = {x: turn.as_quat(canonical=True, scalar_first=True) for x, turn in zip("ab", (a, b))}
    more = {"R": a.as_matrix(), "w": a.as_rotvec(), "noisy": a.apply(names["v"]) + names["v"]}
    return names | quaternions | more | {"Rotation": Rotation, "scipy_a": a, "scipy_b": b}


_FLOATS, _POSITIVE = (
    "quaternion.as_float_array(result)",
    "(x := quaternion.as_float_array(result)) * np.sign(x[..., :1])",
)
_SCIPY_FLOATS = "result.as_quat(scalar_first=True)"
# Our call; then SciPy's and numpy-quaternion's, each with its result in our form. Each rival is handed its own type
# and may return it, which spares it the conversions.
_RACES = {
    "quat_multiply(a, b, order='wxyz')": (("scipy_a * scipy_b", _SCIPY_FLOATS), ("own_a * own_b", _FLOATS)),
    "quat_rotate(a, v, order='wxyz')": (
        ("scipy_a.apply(v)", "result"),
        ("quaternion.as_vector_part(own_a * quaternion.from_vector_part(v) * own_a.conjugate())", "result"),
    ),
    "quat_to_matrix(a, order='wxyz')": (
        ("scipy_a.as_matrix()", "result"),
        ("quaternion.as_rotation_matrix(own_a)", "result"),
    ),
    "matrix_to_quat(R, order='wxyz')": (
        ("Rotation.from_matrix(R, assume_valid=True)", "result.as_quat(canonical=True, scalar_first=True)"),
        ("quaternion.from_rotation_matrix(R, nonorthogonal=False)", _POSITIVE),
    ),
    "rotvec_to_quat(w, order='wxyz')": (
        ("Rotation.from_rotvec(w)", _SCIPY_FLOATS),
        ("quaternion.from_rotation_vector(w)", _FLOATS),
    ),
    "quat_to_rotvec(a, order='wxyz')": (
        ("scipy_a.as_rotvec()", "result"),
        ("quaternion.as_rotation_vector(own_a)", "result"),
    ),
    "slerp(a, b, s)": (
        ("scipy_a * Rotation.from_rotvec(s[..., None] * (scipy_a.inv() * scipy_b).as_rotvec())", _SCIPY_FLOATS),
        ("np.slerp_vectorized(own_a, own_b, s)", _FLOATS),
    ),
    "so3_exp(w)": (("Rotation.from_rotvec(w).as_matrix()", "result"),),
    "so3_log(R)": (("Rotation.from_matrix(R, assume_valid=True).as_rotvec()", "result"),),
}
_ALSO_SINGLY = ("quat_multiply", "quat_rotate", "quat_to_matrix", "so3_exp")


def _conversions_and_products():
    many, libraries = functools.partial(_quaternions, 10_000), {"SciPy": None, "numpy-quaternion": _quaternion}
    for ours, theirs in _RACES.items():
        name = ours.partition("(")[0]
        rivals = [Rival(x, call, None, libraries[x], as_ours) for x, (call, as_ours) in zip(libraries, theirs)]
        if name in _ALSO_SINGLY:
            yield Contest(f"one {name}", functools.partial(_quaternions, None), ours, rivals)
        yield Contest(f"{name} float64, 10,000", many, ours, rivals, 10_000)
    for ours, theirs in (
        ("mean_rotation(R)", "scipy_a.mean()"),
        ("fit_rotation(v, noisy)", "Rotation.align_vectors(noisy, v)[0]"),
    ):
        rival = Rival("SciPy", theirs, as_ours="result.as_matrix()")
        yield Contest(f"{ours.partition('(')[0]} of 10,000", many, ours, [rival], 10_000)


def _euler_angles():
    setup = functools.partial(arrays, 10_000, float, angles=makers.uniform(-3, 3, 3), R=makers.rotations)
    rival = Rival("SciPy", "Rotation.from_euler('ZYX', angles).as_matrix()", 1 / 20, _scipy)
    yield Contest("euler_to_matrix, 10,000", setup, "euler_to_matrix(angles, seq='ZYX')", [rival], 10_000)
    rivals = [
        Rival("SciPy", "Rotation.from_matrix(R, assume_valid=True).as_euler('ZYX')", 1 / 20, _scipy),
        Rival("SciPy, from its own type", "rotations.as_euler('ZYX')", None, _scipy),
    ]
    yield Contest("matrix_to_euler, 10,000", setup, "matrix_to_euler(R, seq='ZYX')", rivals, 10_000)


GROUPS = [_conversions_and_products, _euler_angles]
