"""The drop-in modules against the installed RoMa and kornia."""

import functools
import importlib
import inspect
import itertools
import pickle

import pytest
from helpers import run_python

from asv_bench.benchmarks import drop_ins

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

KORNIA_MODULES = ("conversions", "linalg", "camera.perspective", "depth")
EVERY = [(peer, call) for peer, calls in drop_ins.CALLS.items() for call in calls]
OPTIONS = [
    *(("roma", call) for call in (
        "unitquat_to_rotvec(q, shortest_arc=False)",
        "unitquat_slerp(u, u2, steps, shortest_arc=False)",
        "unitquat_slerp(u[None], u2[None], steps.expand(2, 3))",
        "rotmat_slerp(R[0], R2[0], steps[1])",
        "quat_action(q[:, None], p, is_normalized=True)",
        "quat_composition([q, q2], normalize=True)",
        "rotmat_composition([M, R, R2], normalize=True)",
        "rotmat_geodesic_distance(R, R2, clamping=0.7)",
        "rotmat_to_unitquat(M)",
        "is_rotation_matrix(-R)",
        "is_rotation_matrix(M)",
        "special_gramschmidt(M[..., :2], epsilon=1.5)",
        "special_procrustes(M, regularization=0.3)",
        "special_procrustes(M, return_singular_values=True)",
        "procrustes(M[:, :2, :2], return_singular_values=True)",
        "special_procrustes(M[:, :2, :2], 0.1, return_singular_values=True)",
        "rigid_points_registration(cloud[..., :2], pixels, weights, compute_scaling=True)",
        "rigid_points_registration(cloud[0] + 100, cloud2[0], weights[0])",
        "euler_to_unitquat('zyxzz', ten[:, :5] * 100, degrees=True)",
        "euler_to_rotmat('XZ', [s, 0.5], dtype=torch.float64)",
        "euler_to_rotvec('y', [90], degrees=True)",
        "unitquat_to_euler('YZY', q2, as_tuple=True, degrees=True)",
        "random_unitquat((2, 3), torch.float64, generator=torch.Generator().manual_seed(5))",
        "random_rotmat()",
    )),
    *(("kornia", call) for call in (
        "transform_points(S[0], cloud)",
        "transform_points(M[:1], uv)",
        "transform_points(T[:, None], cloud[:, None].expand(n, 2, 6, 3))",
        "transform_points(A3, cloud)",
        "transform_points(T, cloud[:, :0])",
        "transform_points(T, cloud.float())",
        "project_points(p, K[0])",
        "project_points(cloud.expand(2, n, 6, 3), K)",
        "project_points(p * p.new_tensor([1, 1, 0]), K)",
        "unproject_points(pixels, d[:, None], K, normalize=True)",
        "depth_to_3d_v2(depth[0, 0], K, normalize_points=True)",
        "depth_to_3d_v2(depth, K)",
        "depth_to_3d_v2(flat_depth, K, xyz_grid=depth[0, 0, ..., None].expand(4, 5, 3))",
        "depth_to_normals(depth, K[:1], normalize_points=True)",
        "depth_from_plane_equation(p, d, pixels[:1], K, eps=0.5)",
        "depth_warp(pinhole(K, near), pinhole(K, near2), depth, image, 4, 5, align_corners=False)",
        "warp_frame_depth(image, depth, near[:1], K[:1], normalize_points=True)",
        "normalize_pixel_coordinates(uv, 1, 7, align_corners=False)",
        "normal_transform_pixel(1, 7, dtype=torch.float64, align_corners=False)",
        "normal_transform_pixel(*torch.tensor([4, 7]).numpy())",
        "point_line_distance(p, p.flip(0))",
        "euclidean_distance(p, p[:1], keepdim=True)",
        "rotation_matrix_to_quaternion(M)",
        "rotation_matrix_to_axis_angle(R, check_rotation=True)",
        "normalize_quaternion(q, eps=1.0)",
        "cart2pol(s * 0, s2 * 0)",
    )),
]  # fmt: skip
SAMPLE = ("rotmat_to_rotvec(R)", "special_procrustes(M, regularization=0.3)", "project_points(cloud, K)",
          "rigid_points_registration(cloud, cloud2)", "warp_frame_depth(image, depth, near, K)")  # fmt: skip
SAMPLED = [pytest.param(*case, marks=[pytest.mark.slow] * (case[1] not in SAMPLE)) for case in EVERY + OPTIONS]

inputs = functools.cache(functools.partial(drop_ins.inputs, len(drop_ins.ANGLES)))


def modules(peer):
    pytest.importorskip(peer)
    return drop_ins.modules(peer)


def run(module, call, names):
    torch.manual_seed(0)
    return eval(f"module.{call}", {**names, "module": module})


def assert_agree(ours, theirs, tolerance):
    assert type(ours) is type(theirs)
    for a, b in zip(drop_ins.parts(ours), drop_ins.parts(theirs), strict=True):
        limit = max(tolerance, 1e-5) if getattr(b, "dtype", None) == torch.float32 else tolerance
        torch.testing.assert_close(a, b, rtol=limit, atol=limit)


def their_functions(peer):
    if peer == "roma":
        sources = [modules(peer)[1]]
    else:
        sources = [importlib.import_module(f"kornia.geometry.{name}") for name in KORNIA_MODULES]
    return {
        name: f
        for source in sources
        for name, f in inspect.getmembers(source, inspect.isfunction)
        if f.__module__.startswith(source.__name__) and name[0] != "_" and "normalize_homography" not in name
    }


@pytest.mark.parametrize("peer", drop_ins.PEERS)
def test_every_function_has_the_peers_signature_and_a_call(peer):
    def parameters(f):
        return [(p.name, p.kind, p.default) for p in inspect.signature(f).parameters.values()]

    ours, theirs = modules(peer)[0], their_functions(peer)
    assert sorted(ours.__all__) == sorted(theirs) == sorted(call.partition("(")[0] for call in drop_ins.CALLS[peer])
    assert {name: parameters(getattr(ours, name)) for name in theirs} == {n: parameters(f) for n, f in theirs.items()}


def test_kornias_functions_are_also_in_the_modules_where_it_has_them():
    ours = modules("kornia")[0]
    for name, f in their_functions("kornia").items():
        path = f.__module__.removeprefix("kornia.geometry.")
        assert getattr(importlib.import_module(f"{ours.__name__}.{path}"), name) is getattr(ours, name)


@pytest.mark.parametrize(("peer", "call"), EVERY + [pytest.param(*case, marks=pytest.mark.slow) for case in OPTIONS])
def test_values(peer, call):
    assert_agree(*(run(module, call, inputs()) for module in modules(peer)), 1e-9)


@pytest.mark.parametrize(("peer", "call"), SAMPLED)
def test_float32(peer, call):
    assert_agree(*(run(module, call, inputs("float32")) for module in modules(peer)), 3e-4)


@pytest.mark.parametrize(("peer", "call"), SAMPLED)
def test_gradients(peer, call):
    names = inputs(requires_grad=True)
    sources = {name: x for name, x in names.items() if isinstance(x, torch.Tensor)}

    def gradients(module):
        results = [x for x in drop_ins.parts(run(module, call, names)) if getattr(x, "requires_grad", False)]
        weights = [torch.arange(x.numel()).cos().reshape(x.shape).to(x) for x in results]
        if not results:
            return {}
        found = dict(zip(sources, torch.autograd.grad(results, [*sources.values()], weights, materialize_grads=True)))
        # Slerp normalises, so only the parts along the sphere agree.
        for name in {"u", "u2"} & set(found) if "slerp" in call else ():
            found[name] = found[name] - names[name] * (found[name] * names[name]).sum(-1, keepdim=True)
        return found

    torch.testing.assert_close(*map(gradients, modules(peer)), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("peer", "call"),
    [
        ("roma", "rotmat_to_unitquat(R)"),
        ("roma", "rotmat_to_rotvec(R)"),
        ("kornia", "rotation_matrix_to_quaternion(R)"),
        ("kornia", "rotation_matrix_to_axis_angle(R)"),
    ],
)
def test_signs_where_the_largest_elements_tie(peer, call):
    axes = [torch.eye(3, dtype=torch.float64)[list(order)] for order in itertools.permutations(range(3))]
    cube = torch.stack([m * torch.tensor(signs) for m in axes for signs in itertools.product((1, -1), repeat=3)])
    assert_agree(*(run(module, call, {"R": cube[cube.det() > 0]}) for module in modules(peer)), 1e-12)


@pytest.mark.parametrize(
    ("peer", "call"),
    [
        ("roma", "unitquat_to_rotvec(q)"),
        ("kornia", "quaternion_to_axis_angle(q)"),
        ("kornia", "quaternion_exp_to_log(q)"),
        ("kornia", "quaternion_to_rotation_matrix(q)"),
        ("kornia", "euler_from_quaternion(*locked.T)"),
        ("roma", "unitquat_to_euler('xyz', locked[:, [1, 2, 3, 0]])"),
    ],
)
def test_zero_whole_turns_half_turns_and_gimbal_lock(peer, call):
    eye = torch.eye(4, dtype=torch.float64)
    locked = eye.new_tensor([[0.8, 0.6, 0.8, -0.6], [0.6, 0.8, -0.6, 0.8]])
    names = {"q": torch.cat([eye, -eye, 0 * eye]), "locked": locked}
    assert_agree(*(run(module, call, names) for module in modules(peer)), 1e-12)


@pytest.mark.parametrize(
    ("peer", "call"),
    [
        *(("roma", call) for call in (
            "rotvec_to_rotmat(q)", "rotmat_to_unitquat(T)", "unitquat_to_rotmat(p)", "quat_xyzw_to_wxyz(p)",
            "quat_product(q, q[:3])", "quat_composition([q])", "unitquat_slerp(u, u[:1], steps)",
            "special_procrustes(A2)", "special_procrustes(M.long())", "special_procrustes(M, method='qr')",
            "procrustes(M, method='horn')", "special_procrustes_unitquat(S)", "symmatrixvec_to_unitquat(q)",
            "euler_to_rotmat('xy', w)", "euler_to_rotmat('xYz', w)", "euler_to_rotmat('abc', w)",
            "rotmat_to_euler('xxy', R)", "rigid_vectors_registration_unitquat(pixels, pixels)",
            "rigid_points_registration(cloud, cloud2[:, :4])",
        )),
        *(("kornia", call) for call in (
            "pol2cart(1.0, s)", "quaternion_to_rotation_matrix([1, 0, 0, 0])",
            "quaternion_to_axis_angle(quaternion=None)",
            "axis_angle_to_rotation_matrix(q)", "convert_points_from_homogeneous(s)", "Rt_to_matrix4x4(R, t[:1])",
            "Rt_to_matrix4x4(R[0], t[0])", "compose_transformations(T, T[0])", "compose_transformations(T, T[:3])",
            "inverse_transformation(A3)", "inverse_transformation(T.numpy())", "transform_points(T, cloud[:1])",
            "transform_points(T, p)", "transform_points(T, pixels)", "unproject_points(uv, uv, K)",
            "rotation_matrix_to_quaternion(-R, check_rotation=True)", "worldtocam_to_camtoworld_Rt(M, t, True)",
            "normalize_pixel_coordinates(uv, 0, 4)", "normalize_pixel_coordinates(p, 4, 4)",
            "quaternion_from_euler(s, s, s[:1])", "depth_to_3d(flat_depth, K)", "depth_to_3d_v2(flat_depth, K[0])",
            "depth_to_normals(depth[..., :1], K)", "warp_frame_depth(image[..., :3], depth, T, K)",
            "depth_from_disparity(depth, steps, 1.0)", "depth_from_disparity(depth, 1.0, [1.0])",
            "ARKitQTVecs_to_ColmapQTVecs(q.long(), t)", "convert_affinematrix_to_homography(A3)",
            "depth_warp(K, K, depth, image, 4, 5)",
        )),
    ],
)  # fmt: skip
def test_what_the_peer_refuses_is_refused_with_its_exception(peer, call):
    ours, theirs = modules(peer)
    with pytest.raises(Exception) as refusal:
        run(theirs, call, inputs())
    with pytest.raises(refusal.type, match=f"^{call.partition('(')[0]}: ") as restated:
        run(ours, call, inputs())
    assert type(pickle.loads(pickle.dumps(restated.value))) is restated.type  # as from a DataLoader's worker


@pytest.mark.parametrize(
    ("peer", "call"),
    [
        ("roma", "special_procrustes(M.bfloat16())"),
        ("kornia", "quaternion_to_rotation_matrix(q.bfloat16())"),
        pytest.param("roma", "symmatrixvec_to_unitquat(ten.bfloat16())", marks=pytest.mark.slow),
        pytest.param("kornia", "transform_points(T, cloud.bfloat16())", marks=pytest.mark.slow),
    ],
)
def test_halves_under_autocast(peer, call):
    with torch.autocast("cpu"):
        torch.testing.assert_close(*(run(module, call, inputs("float32")) for module in modules(peer)))


def test_a_dimension_with_no_kernel_is_a_clear_error():
    from smallmat.compat import kornia, roma

    with pytest.raises(ValueError, match=r"special_procrustes: M has shape \(5, 5\), but it takes .*2, 2"):
        roma.special_procrustes(torch.eye(5))
    with pytest.raises(ValueError, match=r"euclidean_distance: x has shape \(33,\), .* 1 to 32"):
        kornia.euclidean_distance(torch.ones(33), torch.ones(33))


def test_registration_skips_points_of_no_weight_and_does_not_scale_one_point():
    ours, theirs = modules("roma")
    x, y, weights = (inputs()[name].clone() for name in ("cloud", "cloud2", "weights"))
    x[:, 0], weights[:, 0] = torch.nan, 0
    expected = theirs.rigid_points_registration(x[:, 1:], y[:, 1:], weights[:, 1:], True)
    assert_agree(ours.rigid_points_registration(x, y, weights, True), expected, 1e-9)
    assert (ours.rigid_points_registration(torch.full_like(x, 0.1), y, weights, True)[2] == 1).all()


def test_the_long_arc_between_opposite_quaternions_is_a_whole_turn_about_x():
    x, _, _, w = torch.eye(4, dtype=torch.float64)
    path = modules("roma")[0].unitquat_slerp(2 * w, -w, w.new_tensor([0, 0.5, 1]), shortest_arc=False)
    torch.testing.assert_close(path, torch.stack([w, x, -w]))


@pytest.mark.parametrize(("peer", "call"), [pytest.param(*case, marks=pytest.mark.slow) for case in EVERY])
@pytest.mark.parametrize("count", [0, 1])
def test_batches_of_none_and_of_one(peer, call, count):
    names = {name: x[:count] if torch.is_tensor(x) and name != "steps" else x for name, x in inputs().items()}
    ours, theirs = modules(peer)
    try:
        expected = run(theirs, call, {**names, "n": count})
    except Exception:
        assert count == 0
        pytest.skip("the peer takes no empty batch")
    assert_agree(run(ours, call, {**names, "n": count}), expected, 1e-9)


def test_gradients_are_finite_where_the_peers_are_not():
    from smallmat.compat import roma

    R = torch.diag_embed(torch.tensor([[1.0, 1, 1], [1, -1, -1]], dtype=torch.float64)).requires_grad_()
    for distance in (roma.rotmat_geodesic_distance, roma.rotmat_geodesic_distance_naive):
        angles = distance(R, R[0].detach())
        assert angles.tolist() == pytest.approx([0, torch.pi], abs=1e-7)
        assert torch.autograd.grad(angles.sum(), R)[0].isfinite().all()


@pytest.mark.slow
@pytest.mark.parametrize("outer", [torch.func.jacfwd, torch.func.jacrev])
def test_second_derivatives_include_the_regularization(outer):
    def hessians(module, outer):
        gradient = torch.func.grad(lambda M: module.special_procrustes(M, regularization=0.3)[0, 1])
        return torch.func.vmap(outer(gradient))(inputs()["M"])

    ours, theirs = modules("roma")
    assert_agree(hessians(ours, outer), hessians(theirs, torch.func.jacrev), 1e-6)  # RoMa's two modes disagree


def test_a_model_compiles_to_one_graph():
    from smallmat.compat import kornia, pytorch3d, roma

    def model(w, cloud, K):
        R = pytorch3d.so3_exp_map(roma.rotvec_composition([w, w]))
        return kornia.project_points(kornia.transform_points(kornia.Rt_to_matrix4x4(R, w[..., None]), cloud), K)

    args = [inputs()[name] for name in ("w", "cloud", "K")]
    torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="aot_eager")(*args), model(*args))


def test_importing_traces_nothing_and_loads_no_peer():
    code = """if True:
        import sys
        from smallmat._dispatch.public import by_key
        from smallmat.compat import kornia, pytorch3d, roma
        print([key for key, group in by_key.items() for f in group if "_dispatcher" in vars(f)])
        print({"kornia", "pytorch3d", "roma"} & set(sys.modules))
    """
    assert run_python(code).split() == ["[]", "set()"]
