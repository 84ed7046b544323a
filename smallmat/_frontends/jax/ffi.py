"""Our CPU kernels as a custom call of XLA's.

A call's one attribute is the digest of its job, which the handler looks up in this process. So a program from JAX's
compilation cache holds no address. The handler itself runs a short map; Python gets sums, long jobs and XLA's queries.
"""

from __future__ import annotations

import ctypes
import functools
import hashlib
import math
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from llvmlite import ir

from ..._batch.checks import check_zeros
from ..._batch.computation import Computation
from ..._core.dtypes import ITEMSIZE, working
from ..._core.locking import building
from ..._core.views import contiguous_view
from ..._graph.zeros import TOLERANCE
from ..._native.capi import address_of, keep_forever, words_at
from ...cpu import _machine as machine
from ...cpu import _pieces as pieces
from ...cpu import _run as cpu
from ...cpu._arithmetic import DOUBLE, FLOAT, WORD, Value, for_range

_VERSIONS = [(0, minor) for minor in range(3, 7)]  # of XLA's interface, in which the structs have these words
_EXTENSION, _API, _ARGUMENT_COUNT, _ARGUMENTS, _RESULT_COUNT, _RESULTS, _ATTRIBUTES = 1, 2, 7, 9, 12, 14, 20
_BUFFER_DATA, _SCALAR_VALUE, _METADATA, _CREATE_ERROR, _INVALID_ARGUMENT, _INTERNAL = 3, 1, 3, 6, 3, 13
# The jobs that the handler runs itself are a chain of arrays: these words, each buffer's word, and the frame.
# `_ZEROS` points to (argument, offset, bytes) for each of the `_ZERO_COUNT` elements that must be zero.
_NEXT, _DIGEST, _KERNEL, _FRAME_LENGTH, _ZEROS, _ZERO_COUNT, _BUFFER_WORDS = range(7)

_newest = keep_forever(ctypes.c_int64(0))
_jobs: dict[int, cpu.Job] = {}


def _buffers(call: Sequence[int]) -> list[int]:
    lists = (call[_ARGUMENTS], call[_ARGUMENT_COUNT]), (call[_RESULTS], call[_RESULT_COUNT])
    return [words_at(buffer, _BUFFER_DATA + 1)[-1] for own in lists for buffer in words_at(*own)]


def _run(call: Sequence[int]) -> None:
    digest = words_at(words_at(words_at(call[_ATTRIBUTES], 1)[0], _SCALAR_VALUE + 1)[-1], 1)[0]
    job, addresses = _jobs[digest], _buffers(call)
    views, count = list(job.views), call[_ARGUMENT_COUNT]
    for k, address in zip([*range(count), *range(count - len(addresses), 0)], addresses):
        views[k] = views[k]._replace(address=address)
    check_zeros(job.schedule.key.computation, lambda k, index: views[k].record_at(index))
    cpu.fill_results(job._replace(views=views))


@ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
def _in_python(address: int) -> int:
    call = words_at(address, _ATTRIBUTES + 1)
    if call[_EXTENSION] and ctypes.c_int32.from_address(call[_EXTENSION] + 8).value == 1:
        metadata = words_at(call[_EXTENSION], _METADATA + 1)[-1]
        (ctypes.c_int32 * 2).from_address(metadata + 24)[:] = list(_version())
        ctypes.c_int32.from_address(metadata + 32).value = 0  # no traits
        return 0
    try:
        _run(call)
    except BaseException as error:  # ctypes would print it and go on
        cause = "this program was compiled in another process" if isinstance(error, KeyError) else repr(error)
        message = ctypes.create_string_buffer(f"smallmat: {cause}".encode())
        arguments = (ctypes.c_int64 * 4)(
            28, 0, ctypes.addressof(message), _INVALID_ARGUMENT if isinstance(error, ValueError) else _INTERNAL
        )
        create = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(words_at(call[_API], _CREATE_ERROR + 1)[-1])
        return int(create(arguments))
    return 0


def _handler_source(name: str) -> str:
    signature = ir.FunctionType(WORD, [WORD])
    function = ir.Function(ir.Module(), signature, name)
    start, begin, search, test, found, other = (function.append_basic_block() for _ in range(6))
    builder, (call,) = ir.IRBuilder(start), function.args

    def at(address: Value, index: Value = 0) -> Value:
        return builder.gep(
            builder.inttoptr(address, WORD.as_pointer()), [WORD(index) if isinstance(index, int) else index]
        )

    def word(address: Value, index: Value = 0) -> Value:
        return builder.load(at(address, index))

    link = builder.alloca(WORD)
    builder.cbranch(builder.icmp_signed("==", word(call, _EXTENSION), WORD(0)), begin, other)
    builder.position_at_end(begin)
    digest = word(word(word(word(call, _ATTRIBUTES)), _SCALAR_VALUE))
    builder.store(word(WORD(ctypes.addressof(_newest))), link)
    builder.branch(search)
    builder.position_at_end(search)
    job = builder.load(link)
    builder.cbranch(builder.icmp_signed("==", job, WORD(0)), other, test)
    builder.position_at_end(test)
    builder.store(word(job, _NEXT), link)
    builder.cbranch(builder.icmp_signed("==", word(job, _DIGEST), digest), found, search)

    builder.position_at_end(found)
    with for_range(builder, WORD(0), builder.mul(word(job, _ZERO_COUNT), WORD(3)), 3) as k:
        argument, offset, size = (word(word(job, _ZEROS), builder.add(k, WORD(j))) for j in range(3))
        address = builder.add(word(word(word(call, _ARGUMENTS), argument), _BUFFER_DATA), offset)
        for kind, own in ((FLOAT, 4), (DOUBLE, 8)):
            with builder.if_then(builder.icmp_signed("==", size, WORD(own))):
                value = builder.load(builder.inttoptr(address, kind.as_pointer()))
                with builder.if_then(builder.fcmp_ordered(">", builder.fmul(value, value), kind(TOLERANCE**2))):
                    builder.branch(other)
    frame = builder.ptrtoint(builder.alloca(WORD, word(job, _FRAME_LENGTH)), WORD)
    first_result = builder.add(WORD(_BUFFER_WORDS), word(call, _ARGUMENT_COUNT))
    template = builder.add(first_result, word(call, _RESULT_COUNT))
    with for_range(builder, WORD(0), word(job, _FRAME_LENGTH)) as k:
        builder.store(word(job, builder.add(template, k)), at(frame, k))
    for first, count, buffers in (
        (WORD(_BUFFER_WORDS), _ARGUMENT_COUNT, _ARGUMENTS),
        (first_result, _RESULT_COUNT, _RESULTS),
    ):
        with for_range(builder, WORD(0), word(call, count)) as k:
            builder.store(word(word(word(call, buffers), k), _BUFFER_DATA), at(frame, word(job, builder.add(first, k))))
    builder.call(builder.inttoptr(word(job, _KERNEL), signature.as_pointer()), [frame])
    builder.ret(WORD(0))
    builder.position_at_end(other)
    builder.ret(
        builder.call(builder.inttoptr(WORD(address_of(keep_forever(_in_python))), signature.as_pointer()), [call])
    )
    return str(function.module)


@functools.cache
def _version() -> tuple[int, ...]:
    """That of XLA's foreign function interface, or nothing if jaxlib came without its headers."""
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h")
    return (
        tuple(map(int, re.findall(rb"define XLA_FFI_API_M..OR (\d+)", header.read_bytes()))) if header.exists() else ()
    )


@functools.cache
def is_known() -> bool:
    """Whether this jaxlib's structs are the ones above. If so, the handler is registered."""
    if _version() not in _VERSIONS:
        warnings.warn(
            f"smallmat does not know the foreign function interface of JAX {jax.__version__} (version "
            f"{'.'.join(map(str, _version())) or 'unstated'}), so it will use JAX's own operations, which are slower "
            "than its kernels; a newer smallmat may know it",
            RuntimeWarning,
            stacklevel=1,
        )
        return False
    with building:
        address = machine.link("xla", machine.compile_ir(_handler_source(machine.symbol_for("xla")), machine.host()))
    jax.ffi.register_ffi_target("smallmat", jax.ffi.pycapsule(ctypes.c_void_p(address)), platform="cpu")
    return True


def _enter(digest: int, job: cpu.Job) -> None:
    schedule, computation = job.schedule, job.schedule.key.computation
    kernel, _ = schedule.kernel, schedule.sums  # compiled now, and not on one of XLA's threads
    _jobs[digest] = job
    checked = [(zeros, job.views[zeros.operand]) for zeros in computation.routine.zeros]
    if (
        not schedule.sums
        and all(view.dtype in ("float32", "float64") for _, view in checked)
        and math.prod(job.sizes[: computation.rank]) * schedule.nanoseconds_per_record <= pieces.THREADED_NANOSECONDS
    ):
        frame = schedule.frame_layout.fill(job.views, job.sizes)
        places = [
            word
            for zeros, view in checked
            for start in (0, math.prod(view.shape) - math.prod(computation.records[zeros.operand]))
            for element in zeros.elements
            for word in (zeros.operand, (start + element) * ITEMSIZE[view.dtype], ITEMSIZE[view.dtype])
        ]
        listed = ctypes.addressof(keep_forever((ctypes.c_int64 * len(places))(*places)))
        words = [
            _newest.value,
            digest,
            kernel.address,
            len(frame),
            listed,
            len(places) // 3,
            *schedule.argument_words,
            *frame,
        ]
        _newest.value = ctypes.addressof(keep_forever((ctypes.c_int64 * len(words))(*words)))


def call(
    computation: Computation, dtype: str, operands: Sequence[jax.Array], results: Sequence[jax.core.ShapedArray]
) -> list[jax.Array]:
    inputs, outputs = ([contiguous_view(x.shape, x.dtype.name) for x in group] for group in (operands, results))
    digest = int.from_bytes(
        hashlib.sha256(repr((computation.key, dtype, inputs, outputs)).encode()).digest()[:7], "little"
    )
    with building:
        if digest not in _jobs:
            _enter(
                digest,
                cpu.plan(computation, working(dtype), inputs, outputs, computation.sizes([x.shape for x in inputs])),
            )
    return list(
        jax.ffi.ffi_call("smallmat", [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in results])(
            *operands, job=np.int64(digest)
        )
    )
