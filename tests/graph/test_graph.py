"""Tracing, derivatives and lowering by themselves, evaluated with NumPy and checked against mpmath."""

import math

import mpmath
import numpy as np
import pytest

from smallmat._graph.arrays import stop_gradient, traced, where, with_derivative
from smallmat._graph.derivatives import PARTIALS, pull_back, push_forward
from smallmat._graph.gates import without_rules
from smallmat._graph.graph import freeze, iterate, placeholders, replay
from smallmat._graph.lowering import for_precision, with_multiply_adds
from smallmat._graph.nodes import build, node_limit
from smallmat._graph.opcodes import Gives, Opcode, Stage, Type
from smallmat._graph.routines import trace
from smallmat._graph.special import series

_BY_NUMPY = {
    Opcode.SELECT: lambda test, a, b: a if test else b,
    Opcode.AND: np.logical_and,
    Opcode.OR: np.logical_or,
    Opcode.NOT: np.logical_not,
}


def numpy_rule(instruction, args):
    opcode, _, detail, _ = instruction
    if opcode is Opcode.LOOP:
        state, size = args[: len(detail.body.outputs[0])], len(detail.body.outputs[0])
        for _ in range(detail.limit):
            state, (finished,) = detail.body.evaluate([state, args[size:]], numpy_rule)
            if finished:
                break
        return state
    if opcode is Opcode.CAST:
        return args[0]
    if opcode is Opcode.ITEM:
        return args[0][detail]
    return np.float64(detail) if opcode in (Opcode.CONST, Opcode.FLAG) else (opcode.fold or _BY_NUMPY[opcode])(*args)


def graph_of(formula, count):
    return trace("test", lambda x: traced(formula(*x)), [(count,)]).graph


def value(graph, *x):
    with np.errstate(all="ignore"):
        return for_precision(graph, Type.FLOAT64).evaluate([np.array(x, float)], numpy_rule)[0][0]


def backward(graph, count, element=0):
    x = placeholders(0, count)
    return freeze([[pull_back(graph, graph.values([x], replay), [(graph.outputs[0][0], 1)], [0])[0, element]]], [x])


def forward(graph, count, element=0):
    x = placeholders(0, count)
    return freeze(push_forward(graph, graph.values([x], replay), {(0, element): 1}), [x])


both_modes = pytest.mark.parametrize("derivative", [backward, forward])
_ORACLES = {
    **{opcode: opcode.fold for opcode in (Opcode.ADD, Opcode.SUB, Opcode.MUL, Opcode.DIV, Opcode.NEG, Opcode.ABS)},
    **{Opcode(name): getattr(mpmath, name) for name in ("sqrt", "sin", "cos", "atan2", "exp", "log", "fmod")},
    Opcode.COPYSIGN: lambda a, b: abs(a) * mpmath.sign(b),
    Opcode.CAST: lambda x: x,
    Opcode.SERIES: lambda x: 1 + 2 * x + 3 * x**2,
}


def test_every_differentiable_operation_has_a_rule_for_each_argument():
    differentiable = {opcode for opcode in Opcode if opcode.gives is Gives.NUMBER and opcode.stage is not Stage.LOWERED}
    assert set(PARTIALS) == differentiable - {Opcode.INPUT, Opcode.SELECT, Opcode.ITEM}
    assert all(len(rules) == opcode.arity for opcode, rules in PARTIALS.items())


@both_modes
@pytest.mark.parametrize("opcode", PARTIALS)
def test_first_and_second_derivatives_of_each_operation(opcode, derivative):
    at = (1.7, 0.6)[: opcode.arity]
    graph = graph_of(lambda *x: series(*x, [1, 2, 3], 2) if opcode is Opcode.SERIES else build(opcode, *x), len(at))
    for k in range(len(at)):
        for order in (1, 2):
            found = graph
            for _ in range(order):
                found = derivative(found, len(at), k)
            expected = mpmath.diff(_ORACLES[opcode], at, [order * (j == k) for j in range(len(at))])
            assert value(found, *at) == pytest.approx(float(expected), rel=1e-13, abs=1e-13)


@both_modes
def test_the_arm_not_taken_never_reaches_a_derivative(derivative):
    graph = derivative(graph_of(lambda x: where(x > 0, np.sqrt(x) * np.log(x), 3 * x), 1), 1)
    assert (value(graph, -1), value(graph, 0), value(graph, 1)) == (3, 3, 1)


@both_modes
def test_steps_and_stopped_values_are_constants(derivative):
    graph = graph_of(lambda x: x * stop_gradient(x) + x * build(Opcode.FLOOR, x), 1)
    assert value(derivative(graph, 1), 2.5) == 4.5


def cube_root(x):
    """Found by a loop, whose own derivative is not used."""
    (y,) = iterate(lambda y: ([y - (y - x / (y * y)) / 3], abs(y * y * y - x) < 1e-15), [1], limit=50)
    return with_derivative(x, [y], lambda x, y, dx: [dx / (3 * y * y)])[0]


@both_modes
@pytest.mark.parametrize("spelt_out", [False, True])
def test_a_rule_gives_derivatives_of_higher_orders(derivative, spelt_out):
    graph = graph_of(lambda x: np.sin(cube_root(x * x)), 1)
    if spelt_out:  # Only torch differentiates the flat term, and its tests cover that.
        graph = without_rules(graph).rewrite(
            lambda x, args: 0 * args[0] if x.opcode is Opcode.FLAT else replay(x, args)
        )
    for order in range(4):
        expected = mpmath.diff(lambda x: mpmath.sin(mpmath.cbrt(x * x)), 1.3, order)
        assert value(graph, 1.3) == pytest.approx(float(expected), rel=1e-12)
        graph = derivative(graph, 1)


def test_equal_expressions_are_recorded_and_counted_once():
    with node_limit(4):
        graph = graph_of(lambda a, b: [a * b + b * a for _ in range(100)], 2)
    assert [instruction.opcode for instruction in graph.instructions] == ["input", "input", "mul", "add"]
    with node_limit(4), pytest.raises(ValueError, match="more than 4 scalar operations"):
        graph_of(lambda a, b: (a * b + a) * (a - b) / b, 2)


def test_structural_zeros_and_ones_cost_nothing_but_keep_the_sign_of_zero():
    assert graph_of(lambda a, b: (1 * a + 0 * b) / 1 - 0, 2).cost == 0
    assert math.copysign(1, value(graph_of(lambda a: 0 - a, 1), 0.0)) == 1


def test_the_digest_tells_constants_apart_and_ignores_how_a_graph_was_recorded():
    assert graph_of(lambda a: a * 2, 1).digest == graph_of(lambda a: [a * 3, a * 2][1], 1).digest
    assert graph_of(lambda a: a * 2, 1).digest != graph_of(lambda a: a * 3, 1).digest


def test_long_chains_need_no_recursion():
    def chain(x):
        for _ in range(3000):
            x = x * 0.999 + 0.001
        return x

    graph = graph_of(chain, 1)
    assert value(backward(graph, 1), 1.0) == pytest.approx(0.999**3000)
    assert sum(instruction.opcode is Opcode.FMA for instruction in with_multiply_adds(graph).instructions) == 3000


def newton_root(x, scale):
    """A fixed number of steps would give another function, with other derivatives."""
    return iterate(lambda y: ([(y + x / y) * scale], y * y - x < 0.01), [x], limit=20)[0]


@pytest.mark.parametrize("first", [backward, forward])
@both_modes
def test_a_loop_has_the_derivatives_of_the_steps_that_it_takes(first, derivative):
    def plain(x, scale):
        y, is_done = x, False
        while not is_done:
            y, is_done = (y + x / y) * scale, y * y - x < 0.01
        return y

    graph = graph_of(newton_root, 2)
    for at in ((1.001, 0.5), (2, 0.5), (90, 0.499)):
        for element, orders in ((0, (1, 0)), (1, (0, 1))):
            once = first(graph, 2, element)
            assert value(once, *at) == pytest.approx(float(mpmath.diff(plain, at, orders)), rel=1e-10)
            expected = mpmath.diff(plain, at, (orders[0] + 1, orders[1]))
            assert value(derivative(once, 2, 0), *at) == pytest.approx(float(expected), rel=1e-8)


@both_modes
def test_the_arm_not_taken_inside_a_loop_never_reaches_a_derivative(derivative):
    graph = graph_of(lambda x: iterate(lambda y: ([y + where(x > 0, np.sqrt(x), x)], False), [x], limit=3)[0], 1)
    assert value(derivative(graph, 1), -1) == 4
