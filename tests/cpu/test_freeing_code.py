"""Machine code goes when its function does, and no sooner."""

import ctypes
import gc
import uuid

import pytest

from smallmat._core.locking import building
from smallmat.cpu import _machine as machine


@pytest.fixture(params=["smallmat", "LLVM"], autouse=True)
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


def test_code_is_freed_with_the_last_of_its_owners():
    owners = [Owner(), Owner()]
    (f, memory), _ = returning(1, owners[0]), returning(1, owners[1])
    while owners:
        assert not memory.closed and f() == 1
        owners.pop(0)
        free_what_is_unused()
    assert memory.closed


def test_a_finaliser_may_run_code_that_is_garbage_like_itself():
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
