"""Machine code goes when its function does, and no sooner."""

import ctypes
import gc
import uuid

import numpy as np
import pytest

import smallmat as sm
from smallmat._core.locking import building
from smallmat.cpu import _kernels as kernels
from smallmat.cpu import _machine as machine


@pytest.fixture(params=["smallmat", "LLVM"])
def loader(request, monkeypatch):
    free_what_is_unused()
    if request.param == "LLVM":
        monkeypatch.setattr(machine, "mapped", lambda code, name: None)


class Owner:
    pass


def returning(value, owner):
    """A C function that returns `value`, and the memory that holds it."""
    with building:
        address = machine.load(f"returns {value}", lambda name: f"define i64 @{name}() {{ ret i64 {value} }}", owner)
    (memory,) = (memory for memory, lease in machine._memories.items() if lease() == address)
    return ctypes.CFUNCTYPE(ctypes.c_int64)(address), memory


def free_what_is_unused():
    gc.collect()
    returning(uuid.uuid4().int >> 70, Owner())


def test_code_is_freed_with_the_last_of_its_owners(loader):
    owners = [Owner(), Owner()]
    (f, memory), _ = returning(1, owners[0]), returning(1, owners[1])
    while owners:
        assert not memory.closed and f() == 1
        owners.pop(0)
        free_what_is_unused()
    assert memory.closed


def test_a_finaliser_may_run_code_that_is_garbage_like_itself(loader):
    class Last:
        def __del__(self):
            free_what_is_unused()
            found.append(memory.closed or f())

    found, last = [], Last()
    last.cycle, last.owner = last, Owner()
    f, memory = returning(2, last.owner)
    del last
    gc.collect()
    assert found == [2]


def scaling(factor):
    @sm.fuse
    def scaled(x: sm.Vec3) -> sm.Vec3:
        return factor * x

    return scaled


def use_on_arrays(f):
    x = np.ones((40, 3))
    sm.warmup(calls=[(f, (x[0],), {})])
    return [f(x), f(sm.take(x, [0, 1])), sm.summed(f)(x), sm.jacobian(f, wrt="x")(x)]


def use_on_tensors(f):
    torch = pytest.importorskip("torch")
    x = torch.ones(40, 3, requires_grad=True)
    return [torch.autograd.grad(f(x).sum(), x), torch.vmap(torch.func.grad(lambda v: f(v).sum()))(x.detach())]


@pytest.mark.parametrize("use", [use_on_arrays, use_on_tensors])
def test_a_fused_function_takes_its_code_with_it(use):
    use(scaling(0.5))  # Some code is shared by all functions.
    free_what_is_unused()
    before, f = set(machine._memories), scaling(1.5)
    use(f), use(f)
    own = set(machine._memories) - before
    free_what_is_unused()
    assert len(own) >= 2 and not any(memory.closed for memory in own)
    del f
    free_what_is_unused()
    assert all(memory.closed for memory in own)


def test_a_backward_pass_outlives_its_function():
    torch = pytest.importorskip("torch")
    x, f = torch.ones(40, 3, requires_grad=True), scaling(2.5)
    f(x).sum().backward()
    total = f(x).sum()
    del f
    free_what_is_unused()
    total.backward()
    assert (x.grad == 5).all()


def test_a_program_that_jax_compiled_outlives_its_function():
    jax, x = pytest.importorskip("jax"), np.ones((40, 3), np.float32)
    program = jax.jit(scaling(3.5)).lower(x).compile()
    jax.clear_caches()
    free_what_is_unused()
    assert (program(x) == 3.5).all()


def test_a_function_that_is_made_again_after_warmup_compiles_its_own_kernels():
    sm.warmup(scaling(4.5), dtypes=[np.float64])
    free_what_is_unused()
    before = set(kernels.stand_ins)
    assert (scaling(4.5)(np.ones((40, 6))[:, ::2]) == 4.5).all() and kernels.stand_ins == before
