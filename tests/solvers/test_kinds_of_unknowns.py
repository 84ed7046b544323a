"""Problems on tensors, JAX arrays and Dask arrays give the answers that NumPy arrays do."""

import numpy as np
import pytest
from backends import on

import smallmat as sm
from smallmat import Scalar, Term, Unknown, Vec2, least_squares, take

RNG = np.random.default_rng(0)
IDS, T = RNG.integers(0, 4, 120), RNG.uniform(0, 2, 120)
Y = (1 + IDS) * np.exp(-T) + RNG.normal(0, 0.05, 120)
Y[7] = np.nan


@sm.fuse
def decay(p: Vec2, t: Scalar, y: Scalar) -> Scalar:
    return p[0] * np.exp(-p[1] * t) - y


def fit(is_sparse, as_start=np.asarray, as_data=np.asarray):
    start = as_start(np.ones((4, 2) if is_sparse else (4, 1, 2)))
    p, shape = Unknown(start, upper=[3.5, 9], held=[1]), (-1,) if is_sparse else (4, 30)
    ids, t, y = (as_data(x[np.argsort(IDS)].reshape(shape)) for x in (IDS, T, Y))
    term = Term(decay, take(p, ids) if is_sparse else p, t, y, loss="huber", loss_scale=0.1)
    solution = least_squares(term, tolerance=1e-5)
    assert (start == 1).all()
    return solution[p], solution


both = pytest.mark.parametrize("is_sparse", [False, True])


@both
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32])
def test_the_answer_has_the_dtype_of_its_start(is_sparse, dtype):
    expected = fit(is_sparse)[0].astype(float if dtype is np.int32 else dtype)
    np.testing.assert_array_equal(fit(is_sparse, lambda x: x.astype(dtype))[0], expected, strict=True)


@both
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_tensors(is_sparse, device):
    torch = pytest.importorskip("torch")
    expected, theirs = fit(is_sparse)
    for dtype in (torch.float64, torch.bfloat16):
        found, solution = fit(is_sparse, lambda x, dtype=dtype: torch.tensor(x, dtype=dtype, device=device))
        torch.testing.assert_close(found, torch.tensor(expected, dtype=dtype, device=device))
        assert isinstance(solution.cost, float if is_sparse else torch.Tensor)
        np.testing.assert_allclose(torch.as_tensor(solution.cost, dtype=float).cpu(), theirs.cost)
    found, _ = fit(is_sparse, as_data=lambda x: torch.tensor(x, device=device))
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert type(found) is np.ndarray


@pytest.mark.slow
@both
@on("interpreter")
def test_the_kernels_of_a_gpu(is_sparse, backend):
    found, _ = fit(is_sparse, backend.put, backend.put)
    np.testing.assert_allclose(backend.get(found), fit(is_sparse)[0], rtol=1e-9)


def test_a_tensor_that_needs_a_gradient_is_refused_outside_no_grad():
    torch = pytest.importorskip("torch")
    one, learnt = torch.ones(2), torch.ones(2, requires_grad=True)
    for start, y, name in ((learnt, one, "p"), (one, learnt, "y")):
        term = Term(decay, p := Unknown(start), [0, 1], y)
        with pytest.raises(ValueError, match=f"{name} of decay needs a gradient.*Differentiating through a solution"):
            least_squares(term)
        with torch.no_grad():
            assert least_squares(term)[p].tolist() == pytest.approx([1, 0])
    with pytest.raises(ValueError, match="upper of p of decay needs a gradient"):
        least_squares(Term(decay, Unknown(one, upper=learnt), [0, 1], one))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ValueError, match="y of decay needs a gradient"):
        least_squares(Term(decay, Unknown(one), [0, 1], torch.autograd.forward_ad.make_dual(one, one)))


@pytest.mark.slow
@both
def test_jax_arrays(is_sparse):
    jnp = pytest.importorskip("jax.numpy")
    found, _ = fit(is_sparse, lambda x: jnp.asarray(x, "float32"), jnp.asarray)
    assert isinstance(found, jnp.ndarray) and found.dtype == np.float32
    np.testing.assert_allclose(found, fit(is_sparse)[0], rtol=1e-3)


@pytest.mark.parametrize("processes", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_dask_arrays_are_linearised_on_their_cluster(processes):
    da, distributed = pytest.importorskip("dask.array"), pytest.importorskip("distributed")

    def on_a_worker(block):
        distributed.get_worker()
        return block

    def lazy(x):
        return da.from_array(x, chunks=-1 if x.ndim == 3 else (*x.shape[:-1], 60 // x.ndim**2)).map_blocks(
            on_a_worker, meta=x
        )

    local = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=processes, **local) as cluster,
        distributed.Client(cluster),
    ):
        for is_sparse in (False, True) if processes else (True,):
            found, solution = fit(is_sparse, da.from_array, lazy)
            expected, theirs = fit(is_sparse)
            assert isinstance(found, da.Array) and (np.asarray(solution.used) == theirs.used).all()
            np.testing.assert_allclose(found.compute(), expected, rtol=1e-6)
