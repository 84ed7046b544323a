"""Trying one kind of stand-in after another on a user's function, and saying what went wrong if none gets through."""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from .._core.locking import importing
from .._graph.graph import Graph, replay
from .._graph.opcodes import Opcode
from .._graph.session import Arrays, Assumption, Place, Session, Untraceable, current, tracing_for, users_places
from .._tracing.indexing import LONG_TABLE
from . import batches
from .captured import Captured
from .definition import Definition, WrongKind
from .modules import ModuleTensors
from .probes import probe
from .results import Trace
from .running import Run, StandIns

_MOST_COST = 20_000  # This much compiles in seconds.
_KINDS = (TypeError, ValueError, IndexError, AttributeError, RuntimeError, AssertionError)
_WRITES = (
    "a write to an argument, which the caller would not see, or to the row that a traced index picked, cannot be "
    "traced; write to a copy of it"
)
_RANDOM = "it draws random numbers, which every record would share; draw them outside, and pass them in"
_EXACT = "in or beside a torch module, `type` gives the class of a stand-in; write isinstance(x, np.ndarray)"
_JAX = "JAX's functions cannot be traced; write np.sin for jnp.sin, and so on. The result still takes JAX's arrays"


class _Failure(Exception):
    """One kind of stand-in did not get through the function. If `is_ours`, real arrays of that kind would have."""

    def __init__(self, error: Exception, is_ours: bool, needs_numpy: bool) -> None:
        self.error, self.is_ours, self.needs_numpy = error, is_ours, needs_numpy


def _compiled_cost(graph: Graph) -> int:
    """Roughly how many instructions the kernel has, where a product and the sum that takes it are one."""
    steps = graph.instructions
    own = sum(_compiled_cost(x.loop.body) if x.opcode is Opcode.LOOP else x.opcode.cost for x in steps)
    own += sum(x.matrix.elements // 4 for x in steps if x.opcode is Opcode.MATRIX)  # These also take up the stack.
    uses = Counter(arg for step in steps for arg in step.args)
    sums = (step for step in steps if step.opcode in (Opcode.ADD, Opcode.SUB))
    return own - sum(any(steps[i].opcode is Opcode.MUL and uses[i] == 1 for i in step.args) for step in sums)


def _state_of(generator: object) -> str:
    bits = getattr(generator, "bit_generator", None)
    return repr(bits.state if bits else (getattr(generator, "get_state", None) or generator.getstate)())  # type: ignore[attr-defined]


class Attempts:
    """The tracing of a function for one value of each option. `is_fresh` says that no transform can be under way."""

    def __init__(
        self, definition: Definition, options: Mapping[str, object], tensors: ModuleTensors, is_fresh: bool
    ) -> None:
        self._definition, self._options, self._tensors, self._is_fresh = definition, options, tensors, is_fresh
        self.captured = Captured(definition.f, options)
        self.assumptions: dict[Assumption, Sequence[Place]] = {}

    def trace(self, arrays: Arrays) -> Trace:
        """Trace on the call's own kind of array if the function runs on that, and otherwise on one that it does."""
        if self.captured.refusal:
            raise self._definition.error(TypeError, self.captured.refusal)
        if self.captured.exact_test and arrays.library != "torch":
            raise self._definition.error(WrongKind, _EXACT, [self.captured.exact_test])
        failures: dict[StandIns, _Failure] = {}
        is_torchs = arrays.library == "torch" or self.captured.controls_gradients
        stand_ins: StandIns | None = "torch" if is_torchs else "numpy"
        while stand_ins is not None:
            run = Run(self._definition, self._options, self._tensors, self.captured, stand_ins, dict(arrays.narrower))
            try:
                found = self._not_too_long(self._without_chance(run, arrays.dtype))
                probe(self._definition, self._options, self.captured, arrays, found.library)
                return found
            except _Failure as failure:
                failures[stand_ins] = failure
            except WrongKind as error:  # Tensors that NumPy's functions accept may yet get through.
                failures[stand_ins] = _Failure(error, is_ours=False, needs_numpy=False)
            stand_ins = self._next(failures)
        raise self._most_telling(failures)

    def _most_telling(self, failures: Mapping[StandIns, _Failure]) -> Exception:
        """The error from the kind of array that the function was written for."""
        if wrong_kind := next((x.error for x in failures.values() if isinstance(x.error, WrongKind)), None):
            return wrong_kind
        is_torchs = self.captured.names_torch or ("torch" in failures and failures["torch"].is_ours)
        # Code that uses only the methods of tensors names no torch, but NumPy's arrays lack those methods.
        kinds = {name: type(failure.error) for name, failure in failures.items()}
        is_torchs |= kinds.get("numpy") is AttributeError and kinds.get("torch") is RuntimeError
        order: Sequence[StandIns] = ("mixed", "torch", "numpy") if is_torchs else ("numpy", "torch")
        return next(failures[name].error for name in order if name in failures)

    def _next(self, failures: Mapping[StandIns, _Failure]) -> StandIns | None:
        """The kind to try next. A refusal of ours is final, since the other library may mean something else."""
        numpys, torchs = failures.get("numpy"), failures.get("torch")
        if "torch" not in sys.modules or "mixed" in failures or (torchs and torchs.is_ours and not torchs.needs_numpy):
            return None
        if numpys is None and not self.captured.controls_gradients:
            return "numpy"
        if numpys and numpys.is_ours and not self.captured.names_torch:
            return None
        return "torch" if torchs is None else "mixed" if torchs.needs_numpy or self.captured.names_numpy else None

    def _without_chance(self, run: Run, dtype: str) -> Trace:
        """A function draws random numbers if it moves a generator on, or if two traces of it differ."""
        generators = [(x, place, _state_of(x)) for x, place in self.captured.generators.values()]
        chance = [self.captured.chance] if self.captured.chance else []

        def drawn() -> list[Place]:
            return [place for generator, place, state in generators if _state_of(generator) != state]

        try:
            found = self._apart(run, dtype)
        except _Failure as failure:
            if isinstance(failure.error.__cause__, batches.Varies) and (places := drawn() or chance):
                raise self._definition.error(TypeError, _RANDOM, places[:1]) from None
            raise
        if drawn() or (chance and self._apart(run, dtype).routine.key != found.routine.key):
            raise self._definition.error(TypeError, _RANDOM, (drawn() or chance)[:1])
        return found

    def _not_too_long(self, found: Trace) -> Trace:
        graph = found.routine.graph
        if graph.cost > _MOST_COST and (cost := _compiled_cost(graph.rewrite(replay))) > _MOST_COST:
            raise self._definition.error(
                ValueError,
                f"it takes about {cost} instructions, and more than {_MOST_COST} take too long to compile; "
                "move long loops into batch axes or smallmat.iterate, or split it into several fused functions",
            )
        return found

    def _apart(self, run: Run, dtype: str) -> Trace:
        """A call may come under torch's modes and transforms. Those belong to a thread, so a new one has none."""
        if "torch" not in sys.modules or (run.stand_ins == "numpy" and not self.captured.names_torch):
            return self._checked(run, dtype)
        with importing():
            from .._tracing.torch import mixed, tracer  # noqa: F401
        if self._is_fresh and tracer.is_undisturbed():
            return self._checked(run, dtype)
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(self._checked, run, dtype).result()

    def _checked(self, run: Run, dtype: str) -> Trace:
        """Tracing starts again whenever it has met more of a module's tensors, since each is one more input."""
        while True:
            session, count = Session(), len(self._tensors)
            try:
                with tracing_for(Arrays("numpy" if run.stand_ins == "numpy" else "torch", dtype), session):
                    found = run.trace()
                    if run.stand_ins != "numpy":
                        self._note_questions(run, found, session)
                if session.refusals:
                    refusal = session.refusals[0]
                    if users_places(traceback.walk_tb(refusal.__traceback__)):  # torch's operators also catch errors.
                        refusal.args = (f"{refusal}. The function caught this error, which real arrays do not raise",)
                    raise refusal
            except Exception as error:
                if len(self._tensors) == count:
                    raise self._failure(error, session) from None
            else:
                if len(self._tensors) == count:
                    self.assumptions = dict(session.assumptions)
                    return found

    def _note_questions(self, run: Run, found: Trace, session: Session) -> None:
        """A function may ask whether gradients are needed. That only matters if the answer changes its values."""
        session.assumptions.update((question, [place]) for question, place in self.captured.questions.items())
        if "gradients" in session.assumptions:
            with contextlib.suppress(*_KINDS), tracing_for(current.arrays, Session()):
                if batches.have_same_values(found.routine, run._replace(denies_gradients=True).trace().routine):
                    del session.assumptions["gradients"]

    def _failure(self, error: Exception, session: Session) -> _Failure:
        """NumPy and torch often turn a refusal into an error of their own, which says less."""
        frames = list(traceback.walk_tb(error.__traceback__))
        cause: Exception = session.refusals[0] if session.refusals else error
        places = cause.places if isinstance(cause, Untraceable) else users_places(frames)
        message = f"{cause}" or type(cause).__name__
        modules = [str(frame.f_globals.get("__name__")) for frame, _ in frames]
        in_distribution = any(name.startswith("torch.distributions") for name in modules)
        if any(name.startswith("jax.") for name in modules) or "JAX" in message:
            message = _JAX
        elif "read-only" in message and not self._definition.results:
            message = _WRITES
        elif in_distribution and ("cannot decide" in message or "_is_all_true" in message):
            message = "a distribution checks its values, which a kernel cannot do; give it validate_args=False"
        elif "valid indices" in message or "arrays used as indices" in message:
            message += f"; for a short constant table write np.take(table, i, axis), and {LONG_TABLE}"
        if kind := next((kind for kind in _KINDS if isinstance(cause, kind)), None):
            restated = self._definition.error(kind, message, places)
            restated.__cause__, error = error, restated
        is_ours = isinstance(cause, Untraceable | batches.Mixes) or "scalar operations" in message
        return _Failure(error, is_ours, type(cause).__name__ == "NeedsNumpy")
