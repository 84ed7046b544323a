"""One record at a time, and starting up."""

import numpy as np

from .. import makers, peers
from ._contest import MATRICES, PROJECT, Contest, Rival, arrays, as_tensors, camera_scene, pair_of, panda


def _one_call():
    for function, size, make in (("compose", 4, makers.poses), ("matmul", 3, MATRICES[3])):
        glm = Rival("PyGLM, on its own types", "glm_a * glm_b", None, peers.pyglm, "np.array(result)")
        yield Contest(
            f"one {function} {size}x{size}",
            pair_of(make),
            f"{function}(a, b)",
            [Rival("a.dot(b)", "a.dot(b)", 0.45), glm],
        )
        rival = Rival("a.dot(b, out)", "a.dot(b, out)", 0.40)
        yield Contest(f"one {function} {size}x{size}, out=", pair_of(make), f"{function}(a, b, out=out)", [rival])
    pair = pair_of(makers.poses)
    yield Contest("one compose, torch", as_tensors(pair), "compose(a, b)", [Rival("torch.mm", "torch.mm(a, b)", 0.6)])
    rival = Rival("torch.mm", "grad(torch.mm(a, b), (a, b), g)", 1.5, None, "peers.without_last_rows(result)")
    with_g = as_tensors(lambda: {**pair(), "g": np.diag([1.0, 1, 1, 0])}, "a", "b")
    yield Contest("one compose and backward", with_g, "grad(compose(a, b), (a, b), g)", [rival])
    rival = Rival("Pinocchio", "pin.exp6(x).homogeneous", 0.5, peers.pinocchio)
    yield Contest("one se3_exp", lambda: arrays(None, float, x=makers.twists), "se3_exp(x)", [rival])
    rival = Rival("OpenCV", "cv2.projectPoints(points, rvec, tvec, K, dist)", 0.1, peers.opencv, "result[0].ravel()")
    yield Contest("one project, distorted", lambda: camera_scene(None, float), PROJECT, [rival])
    expression = "pin.forwardKinematics(model, data, q) or data.oMi[7].homogeneous"
    rival = Rival("Pinocchio", expression, 0.4, peers.pinocchio_panda, "[x.homogeneous for x in data.oMi][1:]")
    yield Contest("one forward_kinematics", lambda: panda(None, float), "forward_kinematics(origins, axes, q)", [rival])
    lists = Rival("NumPy", "T[:3, :3] @ [1.0, 2.0, 3.0] + T[:3, 3]")
    yield Contest(
        "one transform_points, list", lambda: camera_scene(None, float), "transform_points(T, [1.0, 2.0, 3.0])", [lists]
    )


def _start_up():
    for state, goal in (("warm", 1.8), ("empty", 30)):
        rival = Rival("import numpy", "python('import numpy')", goal, as_ours=None)
        yield Contest(
            f"start-up, {state} cache", peers.processes, f"python(FIRST_CALL, warm={state == 'warm'})", [rival]
        )


GROUPS = [_one_call, _start_up]
