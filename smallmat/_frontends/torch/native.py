"""Connecting the native entry to torch: its DLPack exchange table, and the checks that an export through it skips."""

from __future__ import annotations

import ctypes
import functools

import torch

from ..._core.dtypes import CODES
from ..._native import capi, loading, structs
from . import private, state

_IMPL_WORDS = 26  # the most that torch allows a TensorImpl
_STORAGE_WORDS = 8


def _exchange_table() -> structs.DLPackExchangeAPI | None:
    capsule = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    if type(capsule).__name__ != "PyCapsule":
        return None
    table = structs.DLPackExchangeAPI.from_address(capi.capsule_pointer(capsule, b"dlpack_exchange_api"))
    if table.major != 1 or not table.dltensor_from_object:
        return None
    probe, found = torch.empty(3, 5, dtype=torch.float32)[:, 1:], structs.DLTensor()
    export = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(table.dltensor_from_object)
    export(probe, ctypes.addressof(found))
    if (found.data + found.byte_offset, found.ndim, found.bits) != (probe.data_ptr(), 2, 32):
        return None
    layout = capi.words_at(found.shape, 2), capi.words_at(found.strides, 2)
    return table if layout == (probe.shape, probe.stride()) else None


def _locate_fields() -> dict[str, int] | None:
    """Where a tensor keeps its dispatch keys, its autograd state and its storage, found by comparing live tensors.

    Reading these directly saves a third of a call over asking torch for them.
    """

    def keys(tensor: torch.Tensor) -> int:
        return ctypes.c_int64(private.dispatch_keys(tensor).raw_repr()).value

    def fields(tensor: torch.Tensor) -> tuple[int, ...]:
        return capi.words_at(private.address_of(tensor), _IMPL_WORDS)

    try:
        plain, trained = torch.ones(2), torch.nn.Parameter(torch.ones(2))
        negative = torch.ones(2, dtype=torch.complex64).conj().imag
        tensors = plain, trained, negative, trained * 2
        (impl_word,) = {
            capi.words_at(id(t), torch.Tensor.__basicsize__ // 8).index(private.address_of(t)) for t in tensors
        }
        (keys_word,) = {fields(t).index(keys(t)) for t in tensors}
        before = fields(plain)[:keys_word]
        after = fields(plain.requires_grad_())[:keys_word]
        (autograd_word,) = (k for k, (old, new) in enumerate(zip(before, after)) if old == 0 and new != 0)
        negative_key = keys(negative) & ~keys(plain)
        storages = [(t, t.untyped_storage()) for t in (torch.ones(123), torch.ones(45)[6:])]
        (storage_word,) = {fields(t).index(private.address_of(s)) for t, s in storages}
        (data_word,) = {capi.words_at(private.address_of(s), _STORAGE_WORDS).index(s.data_ptr()) for _, s in storages}
        (bytes_word,) = {capi.words_at(private.address_of(s), _STORAGE_WORDS).index(s.nbytes()) for _, s in storages}
    except (AttributeError, ValueError):
        return None
    if not negative_key or not all(fields(t)[autograd_word] for t in tensors):
        return None
    return {
        "impl_word": impl_word,
        "keys_word": keys_word,
        "autograd_word": autograd_word,
        "negative_key": negative_key,
        "storage_word": storage_word,
        "data_word": data_word,
        "bytes_word": bytes_word,
    }


def _cpp_getters() -> dict[str, int]:
    """The C++ functions behind the checks of modes and gradients, whose Python bindings cost a third of a call."""
    symbols = {
        "tracing_state": "_ZN5torch3jit6tracer15getTracingStateEv",
        "dispatch_modes": "_ZN3c104impl20TorchDispatchModeTLS9stack_lenEv",
        "has_function_mode": "_ZN2at4impl27torch_function_mode_enabledEv",
        "includes_key": "_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE",
        "is_observed": "_ZN2at23hasThreadLocalCallbacksEv",
        "impl_requires_grad": "_ZNK3c1010TensorImpl13requires_gradEv",
    }
    try:
        library = ctypes.CDLL(private.LIBRARY_PATH)
        found = {field: capi.address_of(library[symbol]) for field, symbol in symbols.items()}
        return found | {"transform_key": private.TRANSFORM_KEY.value}
    except (OSError, AttributeError):
        return {}


@functools.cache
def _connect() -> bool:
    if not (private.has("kernels") and private.has("native entry")):
        return False
    with torch.inference_mode(False), torch.enable_grad():
        table, fields = _exchange_table(), _locate_fields()
    if table is None or fields is None:
        return False
    modes = {
        private.is_tracing: False,
        private.dispatch_modes: 0,
        private.has_function_mode: False,
        private.are_transforms_active: False,  # even a constant result must be wrapped for the transform
    }
    if getters := _cpp_getters():
        fields, modes = fields | getters, {}
    elif private.has("profiler"):
        modes[private.is_profiling] = False
    guards = {**modes, private.forward_level: -1}
    pairs = (ctypes.c_int64 * (2 * len(guards)))(*(id(x) for pair in guards.items() for x in pair))
    objects = {
        "requires_grad": "requires_grad",
        "grad_enabled": torch.is_grad_enabled,
        "harmless_mode": state.has_default_device_only,
        "profile": lambda function: state.Profiled(function._dispatcher.name),
    }
    capi.keep_forever((guards, pairs, objects))
    runtime = loading.runtime
    for name, value in (*fields.items(), *((name, id(x)) for name, x in objects.items())):
        setattr(runtime, name, value)
    runtime.guards, runtime.mode_guards, runtime.all_guards = ctypes.addressof(pairs), len(modes), len(guards)
    runtime.free = capi.address_of(ctypes.pythonapi.PyMem_RawFree)
    runtime.import_tensor, runtime.export_tensor = table.managed_to_object, table.dltensor_from_object
    return True


def tensor_code(value: torch.Tensor) -> int | None:
    """What the native entry computes for this tensor, or None if it must not learn to take it."""
    if type(value) not in state.PLAIN_TYPES or state.dtype_name(value.dtype) not in CODES or not _connect():
        return None
    code = CODES[state.dtype_name(value.dtype)]
    if not value.is_cpu:
        device_type, device_id = value.__dlpack_device__()
        code += int(device_type) * structs.PER_DEVICE_TYPE + device_id * structs.PER_DEVICE_ID
    return code + structs.NEEDS_GRADIENT * state.needs_gradient([value])
