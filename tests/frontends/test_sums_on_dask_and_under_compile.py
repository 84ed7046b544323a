"""`take`, `summed`, `normal_equations` and the fits on a Dask cluster and under `torch.compile`.

The other files check the plain NumPy calls against oracles, so these are held to those calls.
"""

import numpy as np
import pytest
from helpers import assert_close

import smallmat as sm
from call_table import makers


@sm.fuse
def miss(T: sm.Pose, src: sm.Vec3, dst: sm.Vec3) -> sm.Vec3:
    return sm.transform_points(T, src) - dst


@sm.fuse
def is_near(src: sm.Vec3, dst: sm.Vec3) -> sm.Scalar:
    return sm.norm(src - dst) < 2


def arguments():
    """T and the times are small. The rest have a row for each record."""
    rng = np.random.default_rng(0)
    small = makers.mild_poses(rng, 5), np.arange(5.0)
    return *small, *rng.standard_normal((2, 40, 3)), rng.random(40), rng.integers(-1, 5, 40)


def flat(result):
    return tuple(x for part in result for x in flat(part)) if isinstance(result, tuple) else (result,)


JOBS = {
    "take": lambda T, times, src, dst, w, ids: miss(sm.take(T, ids, missing=-1), src, dst),
    "sum": lambda T, times, src, dst, w, ids: sm.summed(miss)(sm.take(T, ids), src, dst),
    "count": lambda T, times, src, dst, w, ids: sm.summed(is_near, batch_axis=-1)(src[:, None], dst[None]),
    "groups": lambda T, times, src, dst, w, ids: sm.summed(miss, groups=ids, num_groups=6)(T[0], src, dst),
    "jacobian": lambda T, times, src, dst, w, ids: sm.summed(sm.jacobian(miss, wrt="T"))(T[0], src, dst),
    "equations": lambda T, times, src, dst, w, ids: sm.normal_equations(miss, wrt="T")(T[0], src, dst),
    "blocks": lambda T, times, src, dst, w, ids: sm.normal_equations(
        miss, wrt=("T", "src"), loss="cauchy", loss_scale=0.5
    )(sm.take(T, ids, missing=-1), src, dst),
    "covariance": lambda T, times, src, dst, w, ids: sm.covariance(src, weights=w),
    "neighbours": lambda T, times, src, dst, w, ids: sm.covariance(sm.take(T[:, :3, 3], ids.reshape(4, 10))),
    "align_points": lambda T, times, src, dst, w, ids: sm.align_points(src, dst, weights=w, scale=True),
    "fit_rotation": lambda T, times, src, dst, w, ids: sm.fit_rotation(src, dst),
    "mean_rotation": lambda T, times, src, dst, w, ids: sm.mean_rotation(sm.take(T, ids), weights=w),
    "triangulate": lambda T, times, src, dst, w, ids: sm.triangulate(
        sm.take(T, ids), sm.transform_points(sm.take(sm.invert_pose(T), ids), src * 0.01 + 5), return_valid=True
    ),
    "interpolate_trajectory": lambda T, times, src, dst, w, ids: sm.interpolate_trajectory(times, T, 5 * w),
    "tree": lambda T, times, src, dst, w, ids: sm.accumulate(
        sm.so3_exp(src.reshape(4, 10, 3))[:, :3], parents=(-1, 0, 0)
    ),
}


def some_jobs(*quick):
    """The rest are left to the slow tests."""
    return pytest.mark.parametrize("name", [pytest.param(x, marks=[pytest.mark.slow] * (x not in quick)) for x in JOBS])


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@some_jobs("take", "sum", "count", "groups", "blocks", "covariance", "align_points", "interpolate_trajectory")
def test_on_a_dask_cluster(name, client):
    import dask.array as da

    T, times, *rows = arguments()
    lazy = flat(JOBS[name](T, times, *(da.from_array(x, chunks) for x, chunks in zip(rows, [(10, 2), 17, 13, 10]))))
    expected = flat(JOBS[name](T, times, *rows))
    assert all(isinstance(x, da.Array) for x in lazy)
    computed = da.compute(*lazy, scheduler=client)
    forms = [[(x.shape, x.dtype) for x in results] for results in (lazy, computed, expected)]
    assert forms[0] == forms[1] == forms[2]
    assert_close(computed, expected)


def test_a_bad_lazy_index_raises_when_it_is_computed(client):
    import dask.array as da

    lazy = sm.norm(sm.take(np.ones((3, 2)), da.from_array(np.array([0, 1, 2, 3]), 2)))
    with pytest.raises(IndexError, match="3"):
        lazy.compute(scheduler=client)


def test_dask_chunks_that_are_empty_and_a_lazy_source():
    da = pytest.importorskip("dask.array")
    T, times, src, dst, w, ids = arguments()
    lazy = da.from_array(T, 2), times, da.from_array(src, ((0, 39, 0, 1), 3)), dst, w, ids
    for name in ("sum", "groups", "blocks", "covariance", "interpolate_trajectory"):
        computed = da.compute(*flat(JOBS[name](*lazy)), scheduler="synchronous")
        assert_close(computed, flat(JOBS[name](T, times, src, dst, w, ids)))


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    return torch


def check_compiled(torch, job, counts=(40,), **options):
    def results_and_gradients(f, count):
        T, times, *rows = arguments()
        tensors = [torch.tensor(x) for x in (T, times, *(x[:count] for x in rows))]
        trained = [tensors[k].requires_grad_() for k in (0, 2, 3, 4)]
        results = flat(f(*tensors))
        loss = sum(x.nan_to_num().sin().sum() for x in results) + sum(0 * x.sum() for x in trained)
        return tuple(x.detach() for x in (*results, *torch.autograd.grad(loss, trained)))

    compiled = torch.compile(job, backend="aot_eager", fullgraph=True, **options)
    for count in counts:
        assert_close(results_and_gradients(compiled, count), results_and_gradients(job, count))


@some_jobs("groups", "blocks", "align_points", "interpolate_trajectory")
def test_with_the_transforms_inside_torch_compile(name, torch):
    check_compiled(torch, JOBS[name])


def test_with_the_transforms_outside_torch_compile_and_changing_sizes(torch):
    total, grouped = sm.summed(miss), sm.summed(sm.norm, groups=torch.tensor([1, 0, 1, -1, 0]), num_groups=2)
    plain, robust = sm.normal_equations(miss, wrt="T"), sm.normal_equations(miss, wrt=("T", "dst"), loss="huber")

    def job(T, times, src, dst, w, ids):
        H, g, cost, _ = plain(T[0], src, sm.take(dst, ids, missing=len(dst)))
        step = sm.solve(H, -g, assume="spd")
        return step, cost, total(T[1], src, dst), grouped(T[:, 0]), robust(sm.take(T, ids), src, dst).g

    check_compiled(torch, job, (40, 33))


def test_a_transformed_function_compiled_by_itself(torch):
    T, _, src, dst, *_ = map(torch.tensor, arguments())
    for f in (sm.summed(miss), sm.normal_equations(miss, wrt="T"), sm.normal_equations(miss, wrt="T", loss="tukey")):
        assert_close(
            flat(torch.compile(f, backend="aot_eager", fullgraph=True)(T[0], src, dst)), flat(f(T[0], src, dst))
        )


def test_an_annealed_scale_under_torch_compile(torch):
    def cost(T, src, dst, scale):
        return sm.normal_equations(miss, wrt="T", loss="huber", loss_scale=scale)(T[0], src, dst).cost

    T, _, src, dst, *_ = map(torch.tensor, arguments())
    compiled = torch.compile(cost, backend="aot_eager", fullgraph=True)
    for scale in 0.9 ** torch.arange(12):  # more often than it would compile afresh
        assert_close(compiled(T, src, dst, scale), cost(T, src, dst, scale))
