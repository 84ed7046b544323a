"""Running a user's function on stand-ins: NumPy's, torch's, or ones that both libraries take."""

from __future__ import annotations

import contextlib
import inspect
import sys
import traceback
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, TypeAlias

import numpy as np

from .._core.locking import importing
from .._core.records import Record
from .._dispatch.function import type_of
from .._graph.arrays import Symbolic, as_conditions, cast, plain, traced
from .._graph.graph import Graph, replay
from .._graph.liveness import active_in
from .._graph.nodes import building_with, node_limit
from .._graph.opcodes import Opcode, Type
from .._graph.routines import trace
from .._graph.session import Arrays, Assumption, Place, Session, Untraceable, current, tracing_for, users_places
from .._tracing import ufuncs
from .._tracing.indexing import LONG_TABLE
from .._tracing.interception import Copies
from .._tracing.literal import LiteralBuilder
from . import batches
from .captured import Captured, Path, Step, is_tensor
from .definition import CONDITION, Definition, completed, traced_shape
from .modules import ModuleTensors
from .results import ARRAY, Nesting, Trace, flat, unnested
from .state import without_state

_StandIns: TypeAlias = Literal["numpy", "torch", "mixed"]
_MOST_COST = 20_000  # what compiles in seconds
_MOST_RECORDED = 200_000  # this only ends a runaway loop, so it leaves room for values that are never used
_KINDS = (TypeError, ValueError, IndexError, AttributeError, RuntimeError, AssertionError)
_WRITES = "a write to an argument, which the caller would not see, cannot be traced; write to a copy of it"
_RANDOM = "it draws random numbers, which every record would share; draw them outside, and pass them in"
_JAX = "JAX's functions cannot be traced; write np.sin for jnp.sin, and so on. The result still takes JAX's arrays"


class _Failure(Exception):
    """One kind of stand-in did not get through the function. If `is_ours`, real arrays of that kind would have."""

    def __init__(self, error: Exception, is_ours: bool, needs_numpy: bool) -> None:
        self.error, self.is_ours, self.needs_numpy = error, is_ours, needs_numpy


def _compiled_cost(graph: Graph) -> int:
    """Roughly how many instructions the kernel has, where a product and the sum that takes it are one."""
    steps = graph.instructions
    own = sum(_compiled_cost(x.loop.body) if x.opcode is Opcode.LOOP else x.opcode.cost for x in steps)
    uses = Counter(arg for step in steps for arg in step.args)
    sums = (step for step in steps if step.opcode in (Opcode.ADD, Opcode.SUB))
    return own - sum(any(steps[i].opcode is Opcode.MUL and uses[i] == 1 for i in step.args) for step in sums)


def _state_of(generator: object) -> str:
    bits = getattr(generator, "bit_generator", None)
    return repr(bits.state if bits else (getattr(generator, "get_state", None) or generator.getstate)())  # type: ignore[attr-defined]


class Run:
    """The tracing of a function for one value of each option. `is_fresh` says that no transform can be under way."""

    def __init__(
        self, definition: Definition, options: Mapping[str, object], tensors: ModuleTensors, is_fresh: bool
    ) -> None:
        self._definition, self._options, self._tensors, self._is_fresh = definition, options, tensors, is_fresh
        self.captured = Captured(definition.f, options)
        self.assumptions: dict[Assumption, Sequence[Place]] = {}
        self._narrower: dict[str, str] = {}
        self._links: list[set[int]] = []  # those of the latest run on tensors
        self._denies_gradients = False

    def trace(self, arrays: Arrays) -> Trace:
        """With the call's own kind of array if the function runs on that, and otherwise with one that it does."""
        if self.captured.refusal:
            raise self._definition.error(TypeError, self.captured.refusal)
        self._narrower, arrays = dict(arrays.narrower), arrays._replace(narrower=())
        failures: dict[_StandIns, _Failure] = {}
        is_torchs = arrays.library == "torch" or self.captured.controls_gradients
        stand_ins: _StandIns | None = "torch" if is_torchs else "numpy"
        while stand_ins is not None:
            try:
                return self._without_chance(stand_ins, arrays)
            except _Failure as failure:
                failures[stand_ins] = failure
            stand_ins = self._next(failures)
        is_torchs = self.captured.names_torch or ("torch" in failures and failures["torch"].is_ours)
        order: Sequence[_StandIns] = ("mixed", "torch", "numpy") if is_torchs else ("numpy", "torch")
        raise next(failures[name].error for name in order if name in failures)

    def _next(self, failures: Mapping[_StandIns, _Failure]) -> _StandIns | None:
        """A refusal of ours is final, since the other library may mean something else by the same code."""
        numpys, torchs = failures.get("numpy"), failures.get("torch")
        if "torch" not in sys.modules or "mixed" in failures or (torchs and torchs.is_ours and not torchs.needs_numpy):
            return None
        if numpys is None and not self.captured.controls_gradients:
            return "numpy"
        if numpys and numpys.is_ours and not self.captured.names_torch:
            return None
        return "torch" if torchs is None else "mixed" if torchs.needs_numpy or self.captured.names_numpy else None

    def _without_chance(self, stand_ins: _StandIns, arrays: Arrays) -> Trace:
        generators = [(x, place, _state_of(x)) for x, place in self.captured.generators.values()]
        chance = [self.captured.chance] if self.captured.chance else []

        def drawn() -> list[Place]:
            return [place for generator, place, state in generators if _state_of(generator) != state]

        try:
            found = self._apart(stand_ins, arrays)
        except _Failure as failure:
            if isinstance(failure.error.__cause__, batches.Varies) and (places := drawn() or chance):
                raise self._definition.error(TypeError, _RANDOM, places[:1]) from None
            raise
        if drawn() or (chance and self._apart(stand_ins, arrays).routine.key != found.routine.key):
            raise self._definition.error(TypeError, _RANDOM, (drawn() or chance)[:1])
        graph = found.routine.graph
        if graph.cost > _MOST_COST and (cost := _compiled_cost(graph.rewrite(replay))) > _MOST_COST:
            raise self._definition.error(
                ValueError,
                f"it takes about {cost} instructions, and more than {_MOST_COST} take too long to compile; "
                "move long loops into batch axes or smallmat.iterate, or split it into several fused functions",
            )
        return found

    def _apart(self, stand_ins: _StandIns, arrays: Arrays) -> Trace:
        """A call may come under torch's modes and transforms. Those belong to a thread, so a new one has none."""
        if "torch" not in sys.modules or (stand_ins == "numpy" and not self.captured.names_torch):
            return self._checked(stand_ins, arrays)
        with importing():
            from .._tracing.torch import mixed, tracer  # noqa: F401
        if self._is_fresh and tracer.is_undisturbed():
            return self._checked(stand_ins, arrays)
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(self._checked, stand_ins, arrays).result()

    def _checked(self, stand_ins: _StandIns, arrays: Arrays) -> Trace:
        """Tracing starts again whenever it has met more of a module's tensors, since each is one more input."""
        while True:
            session, count = Session(), len(self._tensors.live)
            try:
                with tracing_for(arrays._replace(library="numpy" if stand_ins == "numpy" else "torch"), session):
                    found = self._traced(stand_ins)
                    if stand_ins != "numpy":
                        self._note_questions(stand_ins, found, session)
                if session.refusals:
                    refusal = session.refusals[0]
                    if users_places(traceback.walk_tb(refusal.__traceback__)):  # torch's operators also catch errors.
                        refusal.args = (f"{refusal}. The function caught this error, which real arrays do not raise",)
                    raise refusal
            except Exception as error:
                if len(self._tensors.live) == count:
                    raise self._failure(error, session) from None
            else:
                if len(self._tensors.live) == count:
                    self.assumptions = dict(session.assumptions)
                    return found

    def _note_questions(self, stand_ins: _StandIns, found: Trace, session: Session) -> None:
        """A function may ask whether gradients are needed. That only matters if the answer changes its values."""
        session.assumptions.update((question, [place]) for question, place in self.captured.questions.items())
        if "gradients" in session.assumptions:
            self._denies_gradients = True
            with contextlib.suppress(*_KINDS), tracing_for(current.arrays, Session()):
                if batches.have_same_values(found.routine, self._traced(stand_ins).routine):
                    del session.assumptions["gradients"]
            self._denies_gradients = False

    def _failure(self, error: Exception, session: Session) -> _Failure:
        """NumPy and torch often turn a refusal into an error of their own, which says less."""
        frames = list(traceback.walk_tb(error.__traceback__))
        cause: Exception = session.refusals[0] if session.refusals else error
        places = cause.places if isinstance(cause, Untraceable) else users_places(frames)
        message = f"{cause}" or type(cause).__name__
        if any(str(frame.f_globals.get("__name__")).startswith("jax.") for frame, _ in frames) or "JAX" in message:
            message = _JAX
        elif "read-only" in message and not self._definition.results:
            message = _WRITES
        elif ("cannot decide" in message or "_is_all_true" in message) and any(
            "torch.distributions" in str(x.f_globals.get("__name__")) for x, _ in frames
        ):
            message = "a distribution checks its values, which a kernel cannot do; give it validate_args=False"
        elif "valid indices" in message or "arrays used as indices" in message:
            message += f"; for a short constant table write np.take(table, i, axis), and {LONG_TABLE}"
        if kind := next((kind for kind in _KINDS if isinstance(cause, kind)), None):
            restated = self._definition.error(kind, message, places)
            restated.__cause__, error = error, restated
        is_ours = isinstance(cause, Untraceable) or "scalar operations" in message or isinstance(cause, batches.Mixes)
        return _Failure(error, is_ours, type(cause).__name__ == "NeedsNumpy")

    def _traced(self, stand_ins: _StandIns) -> Trace:
        if not self._definition.batched:
            return self._stateless(stand_ins, ())
        traces: dict[int, Trace] = {}
        for count in batches.counts_to_try(self.captured):
            try:
                traces[count] = self._stateless(stand_ins, (count,))
            except (IndexError, RuntimeError, ValueError):
                if count > 1:  # Code with `squeeze` may well fail on a single record.
                    raise
        with building_with(None):
            routine = batches.of_one_record({k: x.routine for k, x in traces.items()}, len(self._definition.records))
        return next(iter(traces.values()))._replace(routine=routine)

    def _stateless(self, stand_ins: _StandIns, batch: tuple[int, ...]) -> Trace:
        count = len(self._tensors.live)
        return without_state(
            lambda: self._for_batch(stand_ins, batch), self.captured, lambda: len(self._tensors.live) != count
        )

    def _for_batch(self, stand_ins: _StandIns, batch: tuple[int, ...]) -> Trace:
        records, live, session = self._definition.records, dict(self._tensors.live), current.session
        assert session is not None
        forms: list[tuple[Nesting, tuple[str | None, ...]]] = []

        def formula(*inputs: Symbolic) -> tuple[Symbolic, ...]:
            given = [_as_given(x, record) for x, record in zip(inputs, [*records.values(), *live.values()])]
            run = self._on_numpy if stand_ins == "numpy" else self._on_torch
            with building_with(LiteralBuilder([node for x in inputs for node in plain(x).flat], session)):
                nesting, found = run(stand_ins, dict(zip(records, given)), dict(zip(live, given[len(records) :])))
            results = [self._as_annotated(*result, k, batch) for k, result in enumerate(found)]
            forms.append((nesting, tuple(dtype for _, dtype in results)))
            return tuple(values for values, _ in results)

        shapes = [batch + traced_shape(x) for x in records.values()] + list(map(traced_shape, live.values()))
        with node_limit(_MOST_RECORDED * max(batch, default=1)):
            routine = trace(
                self._definition.name, formula, shapes, list(map(type_of, [*records.values(), *live.values()]))
            )
        is_numpy = stand_ins == "numpy"
        if is_numpy:
            return Trace(routine, *forms[0], "numpy", not session.has_seen_dtype)
        # Autograd loses sight of what goes through our own loops or through NumPy, but the graph does not.
        active = [active_in(routine.graph, [k]) for k in range(len(shapes))]
        links = [
            tuple(k for k, moved in enumerate(active) if k in own or not moved.isdisjoint(output))
            for own, output in zip(self._links, routine.graph.outputs)
        ]
        return Trace(routine, *forms[0], "torch", False, tuple(links))

    def _call(self, given: Mapping[str, object], adapts: bool) -> tuple[Nesting, list[object]]:
        """A list or a tuple stands for one array where the annotation says that the result is one."""
        f, count = self._definition.f, len(self._definition.results)
        with Copies().in_use() as copies:
            values = {**{key: copies.of(x) if adapts else x for key, x in self._options.items()}, **given}
            names = self._definition.signature.parameters
            bound = inspect.BoundArguments(self._definition.signature, {name: values[name] for name in names})
            returned = (copies.of(f) if adapts else f)(*bound.args, **bound.kwargs)  # type: ignore[operator]
        if count > 1 and not (isinstance(returned, tuple) and len(returned) == count):
            raise ValueError(f"it must return a tuple of {count} results, as annotated")
        if count:
            return (ARRAY, [returned]) if count == 1 else (flat(count), list(returned))
        results: list[object] = []
        nesting = unnested(returned, results)
        if not results:
            raise ValueError("it returns no array")
        return nesting, results

    def _on_numpy(
        self, stand_ins: _StandIns, given: Mapping[str, Symbolic], live: Mapping[str, Symbolic]
    ) -> tuple[Nesting, list[tuple[Symbolic, str | None]]]:
        given = {
            name: ufuncs.cast(x, self._narrower.get(name)) if name in self._narrower else x for name, x in given.items()
        }
        for x in given.values():
            if isinstance(x, np.ndarray) and not self._definition.results:
                x.flags.writeable = False
        with contextlib.ExitStack() as stack:
            if self.captured.names_torch and "torch" in sys.modules:
                from .._tracing.torch.tracer import Onlooker

                stack.enter_context(Onlooker(lambda x: self._tensors.refuse(x, self.captured)))
            nesting, results = self._call(given, adapts=True)
        if any(map(is_tensor, results)):
            raise TypeError("it returns a tensor for NumPy's arrays")
        return nesting, [(ufuncs.converted(x, ufuncs.type_of(x)), ufuncs.narrow_dtype(x)) for x in map(traced, results)]

    def _on_torch(
        self, stand_ins: _StandIns, given: Mapping[str, Symbolic], live: Mapping[str, Symbolic]
    ) -> tuple[Nesting, list[tuple[Symbolic, str | None]]]:
        from .._tracing.torch.mixed import Mixed
        from .._tracing.torch.tracer import Tracer

        tracer = Tracer(
            current.arrays.dtype,
            lambda x: self._tensors.meet(x, self.captured),
            Mixed if stand_ins == "mixed" else None,
        )
        tracer.denies_gradients, places = self._denies_gradients, self._tensors.places

        def own(name: str, x: Symbolic) -> tuple[Symbolic, str | None]:
            dtype = self._narrower.get(name) if ufuncs.type_of(x).is_float else None
            return cast(x, Type.FLOAT32) if dtype and current.arrays.dtype == "float64" else x, dtype

        with tracer.tracing():
            for k, (name, values) in enumerate(live.items(), len(given)):
                tracer.replace(places[name].fetch(), k, *own(name, values))
            is_read_only = not self._definition.results
            tensors = {
                name: tracer.argument(k, *own(name, x), is_read_only) for k, (name, x) in enumerate(given.items())
            }
            adapts = stand_ins == "mixed" or self.captured.names_script
            nesting, results = self._call(tensors, adapts)
            found = [tracer.result(x) for x in results]
            self._links = [tracer.links(x) for x in results]
        for name, (holder, key) in places.items():
            if id(holder[key]) in tracer.frozen:  # Autograd never showed us the backward pass that it would need.
                steps = Step(key, False), Step("requires_grad", True)
                self.captured.constants[id(holder), steps] = Path(
                    f"{self._tensors.titles[name]}.requires_grad", holder, steps
                )
        return nesting, found

    def _as_annotated(
        self, values: Symbolic, dtype: str | None, k: int, batch: tuple[int, ...]
    ) -> tuple[Symbolic, str | None]:
        record, type = self._definition.results[k] if self._definition.results else None, ufuncs.type_of(values)
        if not np.size(values):
            raise ValueError(f"a result has shape {values.shape}, but it takes one with elements")
        if record is None:
            return values, dtype
        if values.shape[len(batch) :] not in record.shapes:
            shape = values.shape[len(batch) :]
            raise ValueError(f"a result has shape {shape}, but its annotation takes {record.shapes[0]}; change one")
        if record.dtype is int and type.is_float:
            raise TypeError("a result is annotated as whole, but it is a float; convert it with astype(int) or .long()")
        if record is not CONDITION and (record.dtype is int or type is Type.INT64):
            values, dtype = cast(values, type_of(record)), None
        return _as_given(values, record), None if record is CONDITION else dtype


def _as_given(values: Symbolic, record: Record) -> Symbolic:
    if record is CONDITION or record.hint == CONDITION.hint:
        return as_conditions(values)
    has_batch = np.ndim(values) > len(record.shapes[0])
    return np.stack([completed(x, record) for x in values]) if has_batch else completed(values, record)
