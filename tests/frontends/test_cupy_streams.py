"""CuPy's streams, with a stand-in for CuPy whose memory is on the host."""

import contextlib
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import smallmat as sm

torch = pytest.importorskip("torch")


class Array:
    __module__ = "cupy"
    device = contextlib.nullcontext()

    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **options):
        return self.values.__dlpack__()


@pytest.mark.parametrize(("pointer", "expected"), [(0, "default"), (1, "default"), (2, 2), (4096, 4096)])
def test_a_call_runs_on_cupys_stream_and_asks_torch_for_no_handshake(pointer, expected, monkeypatch):
    from smallmat._frontends import dlpack

    def from_dlpack(array):
        if hasattr(array, "__dlpack__") and pointer == 2:
            raise BufferError("torch refuses the per-thread default stream of a CUDA tensor")
        return Array(torch.from_dlpack(array).numpy())

    streams, cuda = [], SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=pointer))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(from_dlpack=from_dlpack, cuda=cuda))
    monkeypatch.setattr(dlpack, "to_torch", lambda array: torch.from_numpy(array.values))
    monkeypatch.setattr(torch.cuda, "ExternalStream", lambda pointer, device: pointer)
    monkeypatch.setattr(torch.cuda, "default_stream", lambda device: "default")
    monkeypatch.setattr(torch.cuda, "stream", lambda stream: contextlib.nullcontext(streams.append(stream)))
    assert sm.cross(Array(np.eye(3)[0]), Array(np.eye(3)[1])).values.tolist() == [0, 0, 1]
    assert streams == [expected]
