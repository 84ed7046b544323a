"""The least or the greatest of a function's results, or their log-sum-exp, with no table of them stored.

One pass finds the extreme value. Where its position or a derivative is wanted, a second finds the first record that has
that value, and the function is then called on that record alone. So derivatives of every order need no rule here.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import numpy as np

from .._batch.computation import Computation, Labels, Result, Supplied
from .._batch.lookups import Lookup, with_lookups
from .._batch.reductions import REDUCTIONS
from .._core.records import Record, Scalar
from .._dispatch.batch_rules import Lacking, batch_axes
from .._dispatch.call import Argument, Binding, Call
from .._dispatch.errors import ArgumentTypeError
from .._dispatch.function import Function
from .._dispatch.public import Public, kernel
from .._dispatch.signature import Parameter, require
from .._frontends.table import is_constant
from .._graph.arrays import Symbolic, cast, stop_gradient, traced, where
from .._graph.opcodes import Type
from .._graph.routines import Routine, derived, trace
from .derived import Derived, as_axes, derivation, per_record
from .summed import Reduction

_Pass = Literal["min", "max", "shift", "exponentials", "position", "chosen"]
_How = Literal["min", "max", "logsumexp"]
_REDUCTION_OF = {"shift": "max", "exponentials": "sum", "position": "min", "chosen": "sum"}
_GIVEN = "_given"
_NOWHERE = REDUCTIONS["min"].whole_start


def _shift(greatest: Symbolic) -> Symbolic:
    """What is taken off each value so that no exponential overflows."""
    return where(np.isfinite(greatest), stop_gradient(greatest), 0)


@kernel()
def _log_of_total(total: Scalar, greatest: Annotated[Symbolic, Record((), dtype=np.float64)]) -> Scalar:
    return cast(np.log(total) + _shift(greatest), Type.REAL)


@derived
def _with_positions(routine: Routine, count: int, finds: bool) -> Routine:
    """It also takes a position and a length along each of `count` axes, which give a record's place among them all.

    If it `finds`, it gives that place where the routine's two tests hold, the first of which is quick and rarely does.
    Otherwise the routine gives a value and the place that was chosen, and any other record gives 0.
    """

    def placed(*records: Symbolic) -> Symbolic:
        results, place = routine.inline(*records[: len(routine.inputs)]), cast(0, Type.INT64)
        for position, length in zip(*[iter(records[len(routine.inputs) :])] * 2):
            place = place * length + position
        if finds:
            return where(results[0], where(results[1], place, _NOWHERE), _NOWHERE)
        return where(place == results[1], results[0], 0)

    return trace(routine.name, placed, *routine.with_inputs_at(len(routine.inputs), 2 * count, Type.INT64))


class _OnePass(Reduction):
    """All but the first pass are given what the pass before them found, which has the `dtype`."""

    def __init__(self, function: Function, job: _Pass, axes: tuple[int, ...] | None, dtype: str) -> None:
        def formula(*args: object) -> object:
            returned = function.formula(*self.own_arguments(args))
            value, *others = map(traced, returned if isinstance(returned, tuple) else (returned,))
            if others or value.shape or value.is_boolean:
                raise ArgumentTypeError("it takes a function with one result, which is a scalar number")
            if job == "shift" and not value.type.is_float:
                raise ArgumentTypeError("logsumexp takes a function whose result is a float, and not a whole number")
            given = args[len(function.parameters)] if dtype else None
            if job == "position":  # a call that computes in float64 has rounded what it found
                rounded = cast(cast(value, Type.FLOAT32), value.type) if dtype == "float32" else value
                extreme = cast(given, value.type)
                return ~((rounded < extreme) | (extreme < rounded)), (extreme == extreme) | (value != value)
            if job == "exponentials":
                return np.exp(value - _shift(cast(given, value.type)))
            return (value, given) if job == "chosen" else stop_gradient(value)

        # It has a fixed type only so that it has no say in the call's dtype.
        given = Parameter(_GIVEN, Record((), dtype=int if "int" in dtype else np.float64))
        super().__init__(f"reduced({function.name})", function, formula, [given] * bool(dtype))
        self.rule, self._job, self._axes = Lacking(function.rule, [_GIVEN], axes), job, axes
        self.is_private = job == "shift"

    def in_precision(
        self, computation: Computation, arguments: Sequence[Argument], dtype: str, out: object
    ) -> Computation:
        """A shift keeps every digit of a call that computes in float64, or the exponentials could overflow."""
        found = super().in_precision(computation, arguments, dtype, out)
        return _unrounded(found) if self._job == "shift" else found

    def bind(self, call: Call) -> Binding:
        binding = self.line_up(call)
        axes = batch_axes(self._axes, binding.batch)
        has_records = all(binding.batch[axis] != 0 for axis in axes)
        require(has_records, f"the batch is {binding.batch}, but it cannot reduce an empty axis")
        kept = tuple(label for label in range(len(binding.batch)) if label not in axes)
        binding = self.assemble(call, binding, [Result(kept)] * len(binding.computation.routine.outputs))
        computation, routine = binding.computation, binding.computation.routine
        if self._job == "chosen" and len(axes) == 1 and not (computation.lookups or computation.supplied):
            return binding._replace(computation=_at_chosen(computation, axes[0]).interned())
        supplied = computation.supplied
        if self._job in ("position", "chosen"):
            routine = _with_positions(routine, len(axes), self._job == "position")
            supplied += tuple(x for axis in axes for x in (Supplied(axis, "position"), Supplied(axis, "length")))
        reduction = _REDUCTION_OF.get(self._job, self._job)
        results = (Result.of(kept, routine.outputs[0], "working"),)
        computation = dataclasses.replace(
            computation, routine=routine, results=results, supplied=supplied, reduction=reduction
        )
        return binding._replace(computation=computation.interned())


@derived
def _unrounded(computation: Computation) -> Computation:
    result = Result.of(computation.results[0].labels, computation.routine.outputs[0], "working")
    return dataclasses.replace(computation, results=(result,))


def _at_chosen(computation: Computation, axis: int) -> Computation:
    """Take the last input as an index along a loop, so that neither the value nor its gradient visits the rest."""
    rank, routine = computation.rank - 1, _without_last_input(computation.routine)

    def relabelled(labels: Labels) -> Labels:
        return tuple(x if x is None or x < axis else rank if x == axis else x - 1 for x in labels)

    inputs = tuple(map(relabelled, computation.inputs))
    routine = with_lookups(routine, (False,), tuple(0 if rank in own else None for own in inputs[:-1]), ())
    result = Result.of(tuple(range(rank)), routine.outputs[0], "working")
    return Computation(routine, rank, inputs, (result,), (Lookup(len(inputs) - 1, None, False, "the position"),))


@derived
def _without_last_input(routine: Routine) -> Routine:
    return trace(routine.name, lambda *records: routine.inline(*records, 0)[0], routine.inputs[:-1], routine.types[:-1])


@derivation
def _one_pass(f: Public, job: _Pass, axes: tuple[int, ...] | None, dtype: str) -> Derived:
    function = per_record("reduced", f)
    if len(function.results) > 1:
        raise TypeError(f"reduced: f has {len(function.results)} results, but it takes a function with one, a scalar")
    again = functools.partial(_one_pass_again, job=job, axes=axes, dtype=dtype)
    return Derived(_OnePass(function, job, axes, dtype), f, again, has_out=not dtype)


def _one_pass_again(f: Public, job: _Pass, axes: tuple[int, ...] | None, dtype: str) -> Derived:
    return _one_pass(f, job, axes, dtype)


class _Reduced:
    def __init__(self, f: Callable[..., object], how: _How, axes: tuple[int, ...] | None, return_index: bool) -> None:
        self._f, self._how, self._axes, self._return_index = f, how, axes, return_index
        self._extreme = _one_pass(f, "shift" if how == "logsumexp" else how, axes, "")

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self._extreme)

    @property
    def _kernels(self) -> list[Derived]:
        return [self._extreme]

    def __reduce__(self) -> tuple[object, ...]:
        return functools.partial(reduced, batch_axis=self._axes, return_index=self._return_index), (self._f, self._how)

    def __repr__(self) -> str:
        return f"<reduced({getattr(self._f, '__name__', self._f)}, {self._how!r})>"

    def __call__(self, /, *args: object, out: object = None, **kwargs: object) -> object:
        if out is not None and self._return_index:
            raise TypeError("reduced: out was given, but this call returns several arrays")
        if out is not None and self._how != "logsumexp":
            return self._extreme(*args, out=out, **kwargs)
        value = self._extreme(*args, **kwargs)
        is_final = is_constant(value)
        if is_final and not self._return_index and self._how != "logsumexp":
            return value
        held = value.detach() if hasattr(value, "detach") else value[...]  # a NumPy scalar would not keep its dtype
        dtype = str(held.dtype).removeprefix("torch.")
        if self._how == "logsumexp":
            total = _one_pass(self._f, "exponentials", self._axes, dtype)(*args, **kwargs, _given=held)
            if out is None and isinstance(total, np.ndarray):  # it is not needed again
                out = total
            return _log_of_total(total[...], held, out=out)
        position = _one_pass(self._f, "position", self._axes, dtype)(*args, **kwargs, _given=held)
        if not is_final:
            value = _one_pass(self._f, "chosen", self._axes, "int64")(*args, **kwargs, _given=position)
        return (value, position) if self._return_index else value


def reduced(
    f: Callable[..., object],
    how: _How,
    *,
    batch_axis: int | Sequence[int] | None = None,
    return_index: bool = False,
) -> Callable[..., Any]:
    """The function with `f`'s arguments that gives the least or the greatest of its results, or their log-sum-exp.

    Like `summed`, it stores nothing for each record. The first of equal values wins, and gets the gradient. NaN
    propagates, an empty axis is an error, and half types give float32.

    Args:
        f: A fused or built-in per-record function with one result, which is a scalar.
        how: "min", "max" or "logsumexp".
        batch_axis: Which batch axes of `f`'s result to reduce, with -1 the last of them. The default is all.
        return_index: Return `(values, positions)`, with int64 positions. It takes one axis, and "min" or "max".

    Examples:
        >>> @smallmat.fuse
        ... def distance(a: smallmat.Vec2, b: smallmat.Vec2) -> smallmat.Scalar:
        ...     return smallmat.norm(a - b)
        >>> a, b = np.array([[0, 0], [9, 9]]), np.array([[9, 8], [3, 4], [7, 7]])
        >>> smallmat.reduced(distance, "min", batch_axis=-1, return_index=True)(a[:, None], b[None])
        (array([5., 1.]), array([1, 0]))
    """
    if how not in ("min", "max", "logsumexp"):
        raise ValueError(f"reduced: how is {how!r}, but it takes 'min', 'max' or 'logsumexp'; for a sum use summed")
    axes = as_axes("reduced", batch_axis)
    if return_index and (how == "logsumexp" or axes is None or len(axes) != 1):
        raise ValueError("reduced: return_index takes one batch_axis, and how='min' or 'max'")
    return _Reduced(f, how, axes, bool(return_index))
