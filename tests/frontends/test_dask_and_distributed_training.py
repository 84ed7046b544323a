"""Dask on a cluster of processes, and DistributedDataParallel."""

import oracles
import pytest
from helpers import assert_close, run_python, several, some_calls

import smallmat as sm
from call_table import CALLS


@some_calls
def test_dask_arrays_stay_lazy(call):
    da = pytest.importorskip("dask.array")
    arrays = call.arguments(7)
    lazy = [da.from_array(x, (3 + k, -1, *[2] * x.ndim)[: x.ndim]) if k != 1 else x for k, x in enumerate(arrays)]
    results = several(call(*lazy))
    assert all(isinstance(x, da.Array) and x.numblocks[0] > 1 for x in results)
    computed = da.compute(*results, scheduler="synchronous")
    assert [(x.shape, x.dtype) for x in results] == [(x.shape, x.dtype) for x in computed]
    assert_close(computed, several(oracles.expected(call, arrays)))


def test_dask_images_and_scans_across_chunks():
    da = pytest.importorskip("dask.array")
    depth, K, T = CALLS["depth_to_points"].arguments(3)
    assert_close(sm.depth_to_points(da.from_array(depth, 2), K).compute(), sm.depth_to_points(depth, K))
    with pytest.raises(ValueError, match=r"2 chunks along the scanned axis.*rechunk\(\{0: -1\}\)"):
        sm.accumulate(da.from_array(T, (2, 4, 4)))


def test_dask_on_worker_processes():
    pytest.importorskip("distributed")
    run_python("""
        import dask.array as da, numpy as np, smallmat as sm
        from distributed import Client, LocalCluster

        @sm.fuse
        def distance(T: sm.Pose, p: sm.Vec3) -> sm.Scalar:
            return np.linalg.norm(sm.transform_points(T, p) - p)

        twists, p = np.random.default_rng(0).random((1000, 6)), np.ones(3)
        expected = distance(sm.se3_exp(twists), p)
        options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(**options) as cluster, Client(cluster) as client:
            assert (distance(sm.se3_exp(da.from_array(twists, (100, 6))), p).compute() == expected).all()
            assert (client.submit(distance, sm.se3_exp(twists), p).result() == expected).all()
    """)


@pytest.mark.slow
def test_distributed_data_parallel_gives_the_gradients_of_one_process(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "train.py").write_text("""
import sys, torch, smallmat as sm

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.twist = torch.nn.Parameter(torch.full((6,), 0.1, dtype=torch.float64))

    def forward(self, points):
        return sm.transform_points(sm.se3_exp(self.twist), points).square().mean()

def train(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    torch.manual_seed(0)
    points, alone, shared = torch.randn(2, 500, 3), Model(), torch.nn.parallel.DistributedDataParallel(Model())
    for _ in range(3):
        for model, data in ((alone, points), (shared, points[rank])):
            model.zero_grad()
            model(data).backward()
            torch.optim.SGD(model.parameters(), 0.1).step()
        torch.testing.assert_close(shared.module.twist.grad, alone.twist.grad)
    torch.distributed.destroy_process_group()

if __name__ == "__main__":
    torch.multiprocessing.spawn(train, (sys.argv[1],), 2)
""")
    run_python(tmp_path / "train.py", tmp_path, GLOO_SOCKET_IFNAME="lo")
