"""A step that is repeated along a time axis, inside one kernel."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .._batch.computation import Computation, Result
from .._batch.scan import Scan, parent_positions
from .._dispatch.batch_rules import Lacking
from .._dispatch.call import Binding, Call
from .._dispatch.errors import ArgumentError, ArgumentTypeError, integer
from .._dispatch.function import Function
from .._dispatch.public import Public
from .._dispatch.signature import require
from .._graph.arrays import Symbolic, cast, traced, where
from .._graph.opcodes import Opcode, Type
from .._graph.routines import Routine, derived, trace
from .._native.table import Table
from .derived import Derived, as_names, derivation, names_in, per_record


@derived
def _carrying(step: Routine, states: tuple[int, ...]) -> Routine:
    """It also takes the parent's position and the carried states, and gives its first results again to be carried."""

    def carrying(*records: Symbolic) -> tuple[Symbolic, ...]:
        inputs, (parent, *carried) = list(records[: len(step.inputs)]), records[len(step.inputs) :]
        for k, own in zip(states, carried):
            own = own[: len(inputs[k])] if step.inputs[k] else own  # a pose may start without its last row
            inputs[k] = where(parent < 0, inputs[k], cast(own, step.types[k]))
        results = step.inline(*inputs)
        return (*results, *results[: len(states)])

    shapes, types = zip(*step.outputs[: len(states)])
    return trace(step.name, carrying, [*step.inputs, (), *shapes], [*step.types, Type.INT64, *types], step.zeros)


@derived
def _standing_still(step: Routine, states: tuple[int, ...]) -> Routine:
    """The last results of no steps: the start, and NaN for whatever else a step would have given."""

    def still(*records: Symbolic) -> tuple[Symbolic, ...]:
        starts = [
            records[k] if step.inputs[k] == y.shape else traced([*records[k], [0, 0, 0, 1]])
            for k, y in zip(states, step.outputs)
        ]
        others = [np.full(y.shape, math.nan if y.type.is_float else 0) for y in step.outputs[len(states) :]]
        return tuple(cast(x, y.type) for x, y in zip(starts + others, step.outputs))

    return trace(step.name, still, step.inputs, step.types)


class _Scanned(Function):
    def __init__(self, function: Function, states: Sequence[str], axis: int, last: bool) -> None:
        rule = Lacking(function.rule, states, (axis,))
        name, results = f"scan({function.name})", function.results
        super().__init__(name, function.formula, rule, function.parameters, results, function.warm, function._form)
        self._origin, self._states, self._axis, self._last = function, states, axis, last

    def _check_states(self, step: Routine, states: Sequence[int]) -> None:
        if len(step.outputs) < len(states):
            raise ArgumentError(f"it has {len(states)} states, but step has only {len(step.outputs)} results")
        for place, (name, k, (shape, type)) in enumerate(zip(self._states, states, step.outputs)):
            record = self.parameters[self.names.index(name)].record
            is_pose = (step.inputs[k], shape) == ((3, 4), (4, 4)) and record is not None and record.expects(shape)
            if step.inputs[k] != shape and not is_pose:
                raise ArgumentError(
                    f"the state {name} has records of shape {step.inputs[k]}, but result {place} of step, which is its "
                    f"next value, has {shape}"
                )
            last_row = (step.graph.instructions[i] for i in step.graph.outputs[place][12:15])
            if record and record.expects(shape) == "pose" and any(x.opcode is not Opcode.CONST for x in last_row):
                raise ArgumentTypeError(
                    f"the state {name} is a pose, but result {place} of step, which is its next value, is a general "
                    "matrix; annotate the state as Mat4, or the matrices that it is made from as Pose"
                )
            if type is not step.types[k] and type is not Type.BOOL:
                own, following = ("in the call's dtype" if x is Type.REAL else x.value for x in (step.types[k], type))
                raise ArgumentTypeError(
                    f"the state {name} is {own}, but result {place} of step, which is its next value, is {following}; "
                    "cast one to the other's type"
                )

    def _mapped(self, call: Call) -> tuple[Binding, int, tuple[int, ...]]:
        """The step on every record, the label of time, and the inputs that are states."""
        for name in self._states:
            if self.names.index(name) not in call.arrays:
                raise ArgumentError(f"the state {name} is None, but it takes an array to start from")
        binding = super().bind(call)
        states = tuple(binding.sources.index(self.names.index(name)) for name in self._states)
        self._check_states(binding.computation.routine, states)
        return binding, self._axis % binding.computation.rank, states

    def _results(self, mapped: Computation, time: int) -> tuple[Result, ...]:
        kept = tuple(label for label in range(mapped.rank) if not (self._last and label == time))
        return tuple(Result(kept, result.dtype) for result in mapped.results)

    def bind(self, call: Call) -> Binding:
        binding, time, states = self._mapped(call)
        mapped = binding.computation
        routine, supplied = _carrying(mapped.routine, states), (*mapped.supplied, parent_positions(time, None))
        results = self._results(mapped, time)
        scan = Scan(routine, mapped.rank, mapped.inputs, results, mapped.lookups, supplied, label=time, last=self._last)
        return binding._replace(computation=scan.interned())

    def run(self, call: Call, table: Table | None = None) -> object:
        """No loop can run over no steps, so one stand-in step gives the start back."""
        if not (self._last and any(0 in x.shape for x in call.arrays.values())):
            return super().run(call, table)
        self.check(call)
        time, objects = self._axis % call.computation.rank, call.converted()
        if call.sizes[time]:
            return super().run(call, table)
        labels_of = dict(zip(call.binding.sources, call.computation.inputs))
        for k, parameter in enumerate(self.parameters):
            labels = labels_of[call.takes.get(k, k)] if k in call.arrays else ()
            if time in labels:
                require(k not in call.takes, f"{parameter.name} is a take of no steps; pass an empty array")
                objects[k] = call.arrays[k].value.sum(labels.index(time), keepdims=True)
        still = _Still(self._origin, self._states, self._axis, True)
        return Function.run(still, still.read(objects))


class _Still(_Scanned):
    def bind(self, call: Call) -> Binding:
        binding, time, states = self._mapped(call)
        mapped = binding.computation
        still = dataclasses.replace(
            mapped, routine=_standing_still(mapped.routine, states), results=self._results(mapped, time)
        )
        return binding._replace(computation=still)


@derivation
def _scan(step: Public, state: str | tuple[str, ...], axis: int, last: bool) -> Derived:
    function = per_record("scan", step)
    scanned = _Scanned(function, names_in("scan", function, state, "state"), axis, last)
    again = functools.partial(scan, state=state, batch_axis=axis, last=last)
    return Derived(scanned, step, again, has_out="out" in step._signature.parameters)


def scan(
    step: Callable[..., object], *, state: str | Iterable[str], batch_axis: int = -1, last: bool = False
) -> Callable[..., Any]:
    """The function with `step`'s arguments that repeats it along a time axis, handing its state from each step to the
    next.

    It means `for t in range(T): state = step(state, x[t])`, and runs as one kernel, for any number of sequences at
    once.

    Args:
        step: A fused or built-in per-record function. Its first results are the next values of the states.
        state: The name of a parameter, or a tuple of them. Such an argument is the start. It has no batch axes, or
            those of the other arguments without time.
        batch_axis: Which of the other arguments' batch axes is time, with -1 the last of them.
        last: Give each result for the final step alone, and store nothing in between. Over no steps, a state is its
            start, and any other result is NaN.

    Examples:
        >>> steps = [[1, 0, np.pi / 2]] * 3
        >>> smallmat.scan(smallmat.se2_compose, state="a")([0, 0, 0], steps)[:, :2].round(9) + 0
        array([[1., 0.],
               [1., 1.],
               [0., 1.]])
    """
    if not isinstance(last, (bool, np.bool_)):
        raise TypeError(f"scan: last is {last!r}, but it takes True or False")
    return _scan(step, as_names("scan", state, "state"), integer("scan", "batch_axis", batch_axis), bool(last))
