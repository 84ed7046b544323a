"""Running a user's function on stand-ins: NumPy's, torch's, or ones that both libraries take."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Hashable, Mapping
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from .._core.records import Dims, Record
from .._dispatch.function import type_of
from .._graph.arrays import Symbolic, as_conditions, cast, plain, traced
from .._graph.liveness import active_in
from .._graph.nodes import building_with, node_limit
from .._graph.opcodes import Type
from .._graph.routines import trace
from .._graph.session import current
from .._tracing import ufuncs
from .._tracing.interception import Copies
from .._tracing.literal import LiteralBuilder
from . import batches
from .captured import Captured
from .definition import CONDITION, Definition, completed, traced_shape
from .modules import ModuleTensors, refuse_if_in_module
from .paths import Path, Step, is_tensor
from .results import Nesting, Trace
from .state import without_state

StandIns: TypeAlias = Literal["numpy", "torch", "mixed"]
_Result: TypeAlias = tuple[Symbolic, str | None]  # The dtype is given only if the type of the nodes does not say it.
_MOST_RECORDED = 200_000  # This only ends a runaway loop, so it leaves room for values that are never used.


class _Outcome(NamedTuple):
    nesting: Nesting
    results: list[_Result]
    links: list[set[int]]  # for each result, the inputs to which autograd would pass its gradient


class Run(NamedTuple):
    """The run of a function on one kind of stand-in, for one value of each option."""

    definition: Definition
    options: Mapping[str, object]
    tensors: ModuleTensors
    captured: Captured
    stand_ins: StandIns
    narrower: Mapping[str, str]  # the dtype of each argument whose floats are not the call's
    denies_gradients: bool = False  # whether to answer that no gradient is needed

    def trace(self) -> Trace:
        if not self.definition.batched:
            return self._stateless(())
        traces: dict[int, Trace] = {}
        tested, session = list[set[Hashable]](), current.session
        assert session is not None
        for count in batches.counts_to_try(self.captured):
            session.tested = set()
            try:
                traces[count] = self._stateless((count,))
            except (IndexError, RuntimeError, ValueError):
                if count > 1:  # Code with `squeeze` may well fail on a single record.
                    raise
            tested.append(session.tested)
        with building_with(None):
            routine = batches.of_one_record({k: x.routine for k, x in traces.items()}, len(self.definition.records))
        if not all(map(tested[0].issuperset, tested)):  # The first run may also have filled a cache.
            raise batches.Varies
        return next(iter(traces.values()))._replace(routine=routine)

    def _stateless(self, batch: Dims) -> Trace:
        count = len(self.tensors)
        return without_state(lambda: self._for_batch(batch), self.captured, lambda: len(self.tensors) != count)

    def _for_batch(self, batch: Dims) -> Trace:
        records = self.definition.records | {name: x.record for name, x in self.tensors.items()}
        session = current.session
        assert session is not None
        outcomes: list[_Outcome] = []

        def formula(*inputs: Symbolic) -> tuple[Symbolic, ...]:
            given = {name: _as_given(x, record) for x, (name, record) in zip(inputs, records.items())}
            with building_with(LiteralBuilder([node for x in inputs for node in plain(x).flat], session)):
                nesting, found, links = self._on_numpy(given) if self.stand_ins == "numpy" else self._on_torch(given)
            results = [self._as_annotated(*result, k, batch) for k, result in enumerate(found)]
            outcomes.append(_Outcome(nesting, results, links))
            return tuple(values for values, _ in results)

        shapes = [(() if name in self.tensors else batch) + traced_shape(x) for name, x in records.items()]
        session.is_batched = bool(batch)
        with node_limit(_MOST_RECORDED * max(batch, default=1)):
            routine = trace(self.definition.name, formula, shapes, list(map(type_of, records.values())))
        nesting, results, seen = outcomes[0]
        dtypes = tuple(dtype for _, dtype in results)
        if self.stand_ins == "numpy":
            return Trace(routine, nesting, dtypes, "numpy", not session.has_seen_dtype)
        # Autograd loses sight of what goes through our own loops or through NumPy, but the graph does not.
        active = [active_in(routine.graph, [k]) for k in range(len(shapes))]
        links = [
            tuple(k for k, moved in enumerate(active) if k in own or not moved.isdisjoint(output))
            for own, output in zip(seen, routine.graph.outputs)
        ]
        return Trace(routine, nesting, dtypes, "torch", False, tuple(links))

    def _call(self, given: Mapping[str, object], intercepts: bool) -> tuple[Nesting, list[object]]:
        """To intercept the calls that no stand-in would see, a copy of the function is called in its place."""
        f = self.definition.f
        if not intercepts:
            return self.definition.call(f, {**self.options, **given})
        with Copies() as copies:
            options = {name: copies.of(x) for name, x in self.options.items()}
            return self.definition.call(copies.of(f), {**options, **given})

    def _on_numpy(self, inputs: Mapping[str, Symbolic]) -> _Outcome:
        given = {name: inputs[name] for name in self.definition.records}
        for name, x in given.items():
            x = given[name] = ufuncs.cast(x, self.narrower[name]) if name in self.narrower else x
            if isinstance(x, np.ndarray) and not self.definition.results:
                x.flags.writeable = False
        with contextlib.ExitStack() as stack:
            if self.captured.names_torch and "torch" in sys.modules:
                from .._tracing.torch.tracer import Onlooker

                stack.enter_context(Onlooker(lambda x: refuse_if_in_module(x, self.captured)))
            nesting, results = self._call(given, intercepts=True)
        if any(map(is_tensor, results)):
            raise TypeError("it returns a tensor for NumPy's arrays")
        found = [(ufuncs.converted(x, ufuncs.type_of(x)), ufuncs.narrow_dtype(x)) for x in map(traced, results)]
        return _Outcome(nesting, found, [])

    def _on_torch(self, inputs: Mapping[str, Symbolic]) -> _Outcome:
        from .._tracing.torch.mixed import Mixed
        from .._tracing.torch.tracer import Tracer

        is_mixed, given = self.stand_ins == "mixed", dict[str, object]()
        meet = functools.partial(self.tensors.meet, captured=self.captured)
        tracer = Tracer(current.arrays.dtype, meet, Mixed if is_mixed else None, self.denies_gradients)
        with tracer.tracing():
            for k, (name, x) in enumerate(inputs.items()):
                dtype = self.narrower.get(name) if ufuncs.type_of(x).is_float else None
                x = cast(x, Type.FLOAT32) if dtype and current.arrays.dtype == "float64" else x
                if name in self.tensors:
                    tracer.replace(self.tensors[name].place.fetch(), k, x, dtype)
                else:
                    given[name] = tracer.argument(k, x, dtype, is_read_only=not self.definition.results)
            nesting, results = self._call(given, intercepts=is_mixed or self.captured.names_script)
            outcome = _Outcome(nesting, list(map(tracer.result, results)), list(map(tracer.links, results)))
        for title, _, (holder, key) in self.tensors.values():
            if id(holder[key]) in tracer.frozen:  # Autograd never showed us the backward pass that it would need.
                path = Path(f"{title}.requires_grad", holder, (Step(key, False), Step("requires_grad", True)))
                self.captured.constants[path.key] = path
        return outcome

    def _as_annotated(self, values: Symbolic, dtype: str | None, k: int, batch: Dims) -> _Result:
        record, type = self.definition.results[k] if self.definition.results else None, ufuncs.type_of(values)
        if not np.size(values):
            raise ValueError(f"a result has shape {values.shape}, but it takes one with elements")
        if record is None:
            return values, dtype
        if (shape := values.shape[len(batch) :]) not in record.shapes:
            raise ValueError(f"a result has shape {shape}, but its annotation takes {record.shapes[0]}; change one")
        if record.dtype is int and type.is_float:
            raise TypeError("a result is annotated as whole, but it is a float; convert it with astype(int) or .long()")
        if record is not CONDITION and (record.dtype is int or type is Type.INT64):
            values, dtype = cast(values, type_of(record)), None
        return _as_given(values, record), None if record is CONDITION else dtype


def _as_given(values: Symbolic, record: Record) -> Symbolic:
    """The values as the user's code has them: conditions are booleans, and poses have their last row."""
    if record.hint == CONDITION.hint:
        return as_conditions(values)
    has_batch = np.ndim(values) > len(record.shapes[0])
    return np.stack([completed(x, record) for x in values]) if has_batch else completed(values, record)
