"""How the GPU back end shares out sums."""

import numpy as np
import pytest
from backends import on
from helpers import assert_close, assert_same
from whole_calls import WHOLE_CALLS, drift, scene

import smallmat as sm

RNG = np.random.default_rng(0)
IDS = {
    "all one": np.zeros(300, int),
    "alternating": np.arange(300) % 2,
    "runs of every length": np.repeat(np.arange(40), np.arange(40)) % 3,
    "runs with gaps": np.where(RNG.random(300) < 0.2, -1, np.arange(300) // 50 % 3),
}


@on("interpreter", "cuda")
@pytest.mark.parametrize("ids", IDS.values(), ids=IDS)
def test_runs_of_one_index_are_added_up_exactly_once(ids, backend):
    values = np.arange(len(ids), dtype=np.float32)[:, None] + [0, 1000]
    values[ids == -1] = np.nan
    squares = sm.summed(sm.dot, groups=backend.put(ids), num_groups=3)
    assert_same(backend.call(squares, values, values), np.bincount(ids[ids >= 0], (values[ids >= 0] ** 2).sum(1), 3))


@on("interpreter", "cuda")
def test_a_nan_stays_in_its_own_run(backend):
    values, ids = np.ones((90, 2)), np.arange(90) // 9
    values[[9, 44]] = [[np.nan], [np.inf]]
    found = backend.call(sm.summed(sm.dot, groups=backend.put(ids), num_groups=10), values, values)
    assert_same(found, np.array([18, np.nan, 18, 18, np.inf, 18, 18, 18, 18, 18]))


@on("interpreter", "cuda")
@pytest.mark.parametrize("starts", [(), (130, 2), (1, 2)])
def test_a_scan_adds_up_shared_gradients_as_it_goes(starts, backend):
    rng, torch = np.random.default_rng(0), backend.torch
    arrays = (
        rng.normal(size=(*starts, 3)),
        rng.normal(size=(130, 2, 3, 3)),
        rng.normal(size=(1, 2, 1) if starts else ()),
    )
    x, push, damping = inputs = [backend.put(own).requires_grad_() for own in arrays]
    found = sm.scan(drift, state="x", last=True)(*inputs)
    for step in push.unbind(2):
        x = damping * x + torch.linalg.cross(x.expand_as(step), step) / 8
    gradients = (backend.get((y, *torch.autograd.grad(y.square().sum(), inputs))) for y in (found, x))
    assert_close(*gradients)


@on("recorder")
@pytest.mark.parametrize(("name", "results"), [("equations", 4), ("equations by index", 6)])
def test_all_results_are_finished_in_one_launch(name, results, backend):
    WHOLE_CALLS[name](*map(backend.put, scene(0)))
    _, finishing, cost_if_used = backend.launches
    assert len(finishing.parts) == results and cost_if_used.programs_and_arguments()[0] == 1


@on("recorder")
def test_atomics_skip_zeros_and_the_mirror_of_a_symmetric_block(backend):
    from smallmat.cuda._source import source_of

    def atomics(name):
        backend.launches.clear()
        WHOLE_CALLS[name](*map(backend.put, scene(0)))
        return sum(source_of(job.specs).text.count("atomic_add") for job in backend.launches)

    assert atomics("take") == 12 and atomics("equations by index") <= 21 + 6 + 6 + 3


@on("recorder")
@pytest.mark.parametrize("neighbours", [20, 32, 64, 256])
def test_many_small_groups_get_a_thread_each(neighbours, backend):
    sm.covariance(sm.take(backend.put(np.zeros((9, 3), "f4")), backend.put(np.zeros((12_800, neighbours), int))))
    assert [job.programs_and_arguments()[0] for job in backend.launches] == [100] * 3
