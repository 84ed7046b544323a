"""Terms and unknowns put together, and linearised.

A *flat* array has the shape `(*problem.shape, problem.size)`. It has an element for each direction of each record of
one problem, where `problem.shape` counts the separate problems, and is `()` if there is only one.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple, cast

import numpy as np

from ..._core.records import Dims, Record, Scalar
from ..._core.take import Take
from ..._dispatch.call import Argument
from ..._dispatch.errors import ArgumentError, ArgumentTypeError, named
from ..._dispatch.public import Public, kernel
from ..._formulas.losses import LOSSES, Loss
from ..._graph.arrays import Symbolic, where
from ..._transforms.normal_equations import NormalEquations, normal_equations
from ..._transforms.summed import summed
from .terms import Term, Unknown, unknown_in
from .variables import Variable, meaning_of
from .workspace import Local, Workspace, argument, on_host, refuse_gradient

Point = dict[Unknown, Local]
"""A value for each unknown."""

_Residual = Annotated[Symbolic, Record(("m",), sizes=range(1, 1025))]


class Use(NamedTuple):
    """A place where an unknown stands in a term. Its batch axes there are the term's from `start` on."""

    variable: Variable
    arg: object
    start: int
    batch: Dims


class Linearisation(NamedTuple):
    """`blocks` has the part of H for each of the problem's `pairs`, and `counts` the records that each term used."""

    blocks: list[Local]
    g: Local
    diagonal: Local
    cost: Local
    counts: list[Local]

    @property
    def used(self) -> Local:
        return sum(self.counts[1:], self.counts[0])


@kernel()
def _changes(before: _Residual, after: _Residual, scale: Scalar, loss: Loss | None) -> tuple[Symbolic, ...]:
    """Whether a record was lost, whether it was gained, and its cost if so."""
    was_valid, is_valid = np.isfinite(before.sum()), np.isfinite(after.sum())
    cost = after @ after * 0.5 if loss is None else LOSSES[loss](after @ after, scale)[0]
    return was_valid & ~is_valid, is_valid & ~was_valid, where(is_valid & ~was_valid, cost, 0)


def _arrays_of(term: Term) -> Iterator[tuple[str, object]]:
    """Every array that a term was given, with its name in errors."""
    for parameter, arg in zip(term._function.parameters, term._args):
        name = f"{parameter.name} of {term._function.name}"
        if parameter.record is not None and arg is not None:
            unknown, array = unknown_in(arg), arg._array if isinstance(arg, Take) else arg
            yield name, array if unknown is None else unknown._start.value
            if unknown is not None:
                yield from ((f"{side} of {name}", limit) for side, limit in unknown._limits.items())
            if isinstance(arg, Take):
                yield f"the take for {name}", arg._indices
    yield f"loss_scale of {term._function.name}", term._loss_scale


class _BoundTerm:
    """A term whose data are in the workspace, and whose arguments have been lined up."""

    def __init__(self, term: Term, space: Workspace, variables: dict[Unknown, Variable]) -> None:
        def placed(arg: object) -> object:
            if isinstance(arg, Take):
                return Take(placed(arg._array), placed(arg._indices), arg._options)
            return arg if arg is None or isinstance(arg, Unknown | int | float) else space.data(arg)

        function = term._function
        self._args = [arg if p.record is None else placed(arg) for p, arg in zip(function.parameters, term._args)]
        self._unknowns = {k: cast(Unknown, unknown_in(term._args[k])) for k in term._positions}
        self._f, self._loss, self._scale = term._f, term._loss, cast(float, placed(term._loss_scale))
        wrt = [function.names[k] for k in self._unknowns]
        self._equations = normal_equations(term._f, wrt=wrt, loss=term._loss, loss_scale=self._scale)

        starts = self._arguments({unknown: unknown._values for unknown in self._unknowns.values()})
        try:
            binding = function.line_up(function.read(cast(Public, term._f)._in_order(starts, {})))
        except (ArgumentError, ArgumentTypeError) as error:
            raise named(function.name, error) from None
        self.batch, self.uses = binding.batch, list[Use]()
        for k, unknown in self._unknowns.items():
            at, name = binding.sources.index(k), f"{function.names[k]} of {function.name}"
            part = binding.splits[at]
            meaning = meaning_of(cast(Record, function.parameters[k].record), part.record)
            if unknown not in variables:
                batch = unknown.shape[: len(unknown.shape) - len(part.record)]
                variables[unknown] = Variable(unknown, name, meaning, batch)
            variable = variables[unknown]
            if variable.meaning != meaning:
                raise TypeError(
                    f"least_squares: one Unknown is {variable.meaning} as {variable.name}, but {meaning} as {name}"
                )
            self.uses.append(Use(variable, self._args[k], binding.starts[at], part.batch))

    def _arguments(self, point: Point) -> list[object]:
        args = self._args.copy()
        for k, unknown in self._unknowns.items():
            arg = args[k]
            args[k] = Take(point[unknown], arg._indices, arg._options) if isinstance(arg, Take) else point[unknown]
        return args

    def equations(self, point: Point) -> NormalEquations:
        return self._equations(*self._arguments(point))

    def changes(self, before: Point, after: Point, shape: Dims) -> tuple[object, ...]:
        """For each problem, how many records have become invalid, how many valid, and the cost of the latter."""
        residuals = [cast(Local, self._f(*self._arguments(point))) for point in (before, after)]
        residuals = [r[..., None] if r.ndim == len(self.batch) else r for r in residuals]
        kept = [axis for axis, length in enumerate(shape, self.uses[0].start) if length != 1]
        axes = [axis for axis in range(len(self.batch)) if axis not in kept]
        return cast(tuple[object, ...], summed(_changes, batch_axis=axes)(*residuals, self._scale, self._loss))

    def records(self, use: Use) -> np.ndarray:
        """The record of the unknown that each record of the term reads, or -1, in a shape that broadcasts to those."""
        records = np.arange(use.variable.count).reshape(use.variable.batch)
        if isinstance(use.arg, Take):
            try:
                records = np.asarray(Take(records, on_host(use.arg._indices), use.arg._options))
            except IndexError as error:
                raise IndexError(f"least_squares: in a take from {use.variable.name}, {error}") from None
            records = np.nan_to_num(records, nan=-1).astype(np.int64) if records.dtype.kind == "f" else records
        return records.reshape((1,) * use.start + use.batch + (1,) * (len(self.batch) - use.start - len(use.batch)))


class Problem:
    """`pairs` has a term and two of its uses for each part of H: a use with itself, or with one that comes later."""

    def __init__(self, terms: Sequence[Term]) -> None:
        arrays: list[Argument] = []
        for name, array in itertools.chain.from_iterable(map(_arrays_of, terms)):
            refuse_gradient(name, array)
            arrays.append(argument("least_squares", name, array))
        variables: dict[Unknown, Variable] = {}
        self.space = Workspace(arrays)
        self.terms = [_BoundTerm(term, self.space, variables) for term in terms]
        self.variables = list(variables.values())
        self.pairs = [
            (term, i, j)
            for term in self.terms
            for i, j in itertools.combinations_with_replacement(range(len(term.uses)), 2)
        ]
        batches = {variable.batch for variable in self.variables}
        is_indexed = any(isinstance(use.arg, Take) for term in self.terms for use in term.uses)
        is_lined_up = all(len({use.start for use in term.uses}) == 1 for term in self.terms)
        self.is_separate = len(batches) == 1 and is_lined_up and not is_indexed
        self.shape: Dims = batches.pop() if self.is_separate else ()
        ends = np.cumsum([0, *(x.n * (1 if self.is_separate else x.count) for x in self.variables)]).tolist()
        self.spans, self.size = dict(zip(self.variables, map(slice, ends, ends[1:]))), ends[-1]

        self.start = {x.unknown: self.space.array(x.start) for x in self.variables}
        self.is_fixed = self._flat([self.space.array(x.is_fixed) for x in self.variables])
        self._no_changes = [self.space.full(self.shape, x) for x in (False, False, 0.0)]
        self._bounds = {x: list(map(self.space.array, x.bounds)) for x in self.variables if x.bounds is not None}

    @property
    def has_bounds(self) -> bool:
        return bool(self._bounds)

    def _flat(self, parts: Sequence[Local]) -> Local:
        rows = [part.reshape(*self.shape, span.stop - span.start) for part, span in zip(parts, self.spans.values())]
        return rows[0] if len(rows) == 1 else cast(Local, self.space.xp.concatenate(rows, -1))

    def _part(self, flat: Local, variable: Variable) -> Local:
        return flat[..., self.spans[variable]].reshape(*variable.batch, variable.n)

    def _for_each_problem(self, x: Local) -> Local:
        return x.reshape(self.shape) if self.is_separate else x.sum() if x.ndim else x

    def linearise(self, point: Point) -> Linearisation:
        found = {term: term.equations(point) for term in self.terms}
        wanted = [found[term].H[i][j] for term, i, j in self.pairs]
        results = iter(self.space.computed(wanted + [x for e in found.values() for x in (*e.g, e.cost, e.used)]))
        blocks = list(itertools.islice(results, len(wanted)))
        g, diagonal = dict[Variable, Local](), dict[Variable, Local]()

        def add(sums: dict[Variable, Local], variable: Variable, x: Local) -> None:
            x = x.reshape(*variable.batch, variable.n)
            sums[variable] = sums[variable] + x if variable in sums else x

        for (term, i, j), block in zip(self.pairs, blocks):
            if i == j:
                add(diagonal, term.uses[i].variable, block.diagonal(0, -2, -1))
        costs, counts = [], []
        for term in self.terms:
            for use in term.uses:
                add(g, use.variable, next(results))
            cost, used = next(results), next(results)
            costs.append(self._for_each_problem(self.space.xp.where(used > 0, cost, 0)))
            counts.append(self._for_each_problem(used))
        flat = (self._flat([sums[x] for x in self.variables]) for sums in (g, diagonal))
        return Linearisation(blocks, next(flat), next(flat), sum(costs[1:], costs[0]), counts)

    def changes_of_validity(self, before: Point, old: Linearisation, after: Point, new: Linearisation) -> list[Local]:
        """Whether each problem lost a record, whether it gained one, and the cost of those that it gained.

        Counts would miss a step that swaps one invalid record for another, so a term that has any is looked into.
        """
        lost, gained, cost = self._no_changes
        for term, was, now in zip(self.terms, old.counts, new.counts):
            if (was * math.prod(self.shape) < math.prod(term.batch)).any():
                changes = self.space.computed(term.changes(before, after, self.shape))
                left, entered, added = (x.reshape(self.shape) for x in changes)
                lost, gained, cost = lost | (left > 0), gained | (now > was), cost + added
                now = now - entered
            lost = lost | (now < was)
        return [lost, gained, cost]

    def room(self, point: Point) -> tuple[Local, Local]:
        """The least and the greatest flat step that the bounds allow."""
        down, up = (self.space.full((*self.shape, self.size), x) for x in (-math.inf, math.inf))
        for variable, (lower, upper) in self._bounds.items():
            x, span = point[variable.unknown].reshape(lower.shape), self.spans[variable]
            down[..., span] = (lower - x).reshape(down[..., span].shape)
            up[..., span] = (upper - x).reshape(up[..., span].shape)
        return down, up

    def moved(self, point: Point, step: Local) -> tuple[Point, Local | bool]:
        """The point after a flat step, and whether a bound cut that step short."""
        xp, moved, is_cut = self.space.xp, Point(), cast(Local | bool, False)
        for variable in self.variables:
            part = self._part(step, variable)
            x = variable.moved(point[variable.unknown], part)
            if variable in self._bounds:
                free = x.reshape(part.shape)
                clipped = xp.where(part == 0, free, xp.clip(free, *self._bounds[variable]))
                is_cut = is_cut | (clipped != free).reshape(step[..., self.spans[variable]].shape).any(-1)
                x = clipped.reshape(x.shape)
            moved[variable.unknown] = x
        return moved, is_cut

    def squared_sizes(self, point: Point) -> Local:
        """The flat squares of the values that steps are added to, which set how coarsely those steps are rounded."""
        return self._flat([x.squared_sizes(point[x.unknown], self.space) for x in self.variables])
