"""Problems whose unknowns are tied together, against dense linear algebra."""

import signal
import tracemalloc

import numpy as np
import pytest
from helpers import run_python

import smallmat as sm
from smallmat import Scalar, Shape, Term, Unknown, Vec3, least_squares, take
from smallmat._solvers.least_squares.ordering import elimination_order
from smallmat.cpu import _cholesky

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@sm.fuse
def mixed(a: Vec3, b: Vec3, c: Shape(9), shared: Scalar, row: Shape(16), wanted: Scalar) -> Scalar:
    return row[:3] @ a + row[3:6] @ b + row[6:15] @ c + row[15] * shared - wanted


@pytest.mark.parametrize("seed", range(4))
def test_one_step_solves_a_linear_problem_of_any_structure(seed, monkeypatch):
    """It has repeated and missing indices, edges from a record to itself, held records and locked directions."""
    monkeypatch.setattr(_cholesky, "_ROWS_AT_ONCE", 1000)
    rng, counts, records = np.random.default_rng(seed), (10 + 25 * seed, 2 + 3 * seed), 1500
    starts = [rng.normal(size=shape) for shape in ((counts[0], 3), (counts[1], 9), ())]
    held, locked = rng.random(counts[0]) < 0.2, rng.random((counts[1], 9)) < 0.3
    x, y, z = Unknown(starts[0], held=held), Unknown(starts[1], locked=locked), Unknown(starts[2])
    a = rng.integers(0, counts[0], records)
    b, c = (a + rng.integers(0, 4, records)) % counts[0] - counts[0], rng.integers(-1, counts[1], records)
    rows, wanted = rng.normal(size=(records, 16)), rng.normal(size=records)
    term, costs = Term(mixed, take(x, a), take(x, b), take(y, c, missing=-1), z, rows, wanted), []
    solution = least_squares(term, callback=lambda _, cost: costs.append(cost))

    every, by_x, by_y = np.arange(records), np.zeros((records, counts[0], 3)), np.zeros((records, counts[1], 9))
    by_x[every, a] += rows[:, :3]
    by_x[every, b] += rows[:, 3:6]
    by_y[every, c] = rows[:, 6:15]
    J = np.column_stack([by_x.reshape(records, -1), by_y.reshape(records, -1), rows[:, 15]])[c >= 0]
    start, is_free = np.concatenate(starts, None), ~np.concatenate([held.repeat(3), locked, False], None)
    step, (squares,), *_ = np.linalg.lstsq(J[:, is_free], wanted[c >= 0] - J @ start, None)
    found = np.concatenate([solution[x], solution[y], solution[z]], None)
    np.testing.assert_allclose(found[is_free], start[is_free] + step, atol=1e-10)
    assert (found[~is_free] == start[~is_free]).all() and solution.used == len(J)
    assert costs[0] == pytest.approx(squares / 2, rel=1e-12)


@sm.fuse
def total(a: Scalar, b: Scalar, wanted: Scalar) -> Scalar:
    return a + b - wanted


def test_unknowns_that_broadcast_against_each_other_or_are_taken_along_a_later_axis():
    table, columns = np.random.default_rng(0).normal(size=(5, 4)), np.array([3, 1, 0, 2])
    down, across = Unknown(np.zeros((5, 1))), Unknown(np.zeros((1, 4)), held=np.array([[False, False, False, True]]))
    for second, order in ((across, np.arange(4)), (take(across, columns, axis=1), columns)):
        solution = least_squares(Term(total, down, second, table))
        fitted = solution[down] + solution[across][:, order]
        np.testing.assert_allclose(fitted, table.mean(0) + table.mean(1)[:, None] - table.mean(), atol=1e-12)
        assert solution[across][0, 3] == 0 and solution.used == 20


def test_an_unknown_twice_in_a_term_and_one_that_is_wholly_held():
    x, held = Unknown([0.0, 0]), Unknown([1.0, 2], held=[0, 1])
    assert least_squares(Term(total, x, x, [2, 6]))[x] == pytest.approx([1, 3])
    solution = least_squares(Term(total, take(held, [0, 1]), take(held, [1, 1]), 3))
    assert (solution[held].tolist(), solution.cost, solution.converged) == ([1, 2], 0.5, True)


def peak_memory(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@sm.fuse
def biased(a: Scalar, b: Scalar, bias: Scalar, wanted: Scalar) -> Scalar:
    return b - a + bias - wanted


def test_an_unknown_that_every_record_shares_keeps_a_long_chain_sparse():
    def solve(count):
        x, bias, steps = Unknown(np.zeros(count + 1), held=[0]), Unknown(0.0), np.arange(count)
        odometry = Term(biased, take(x, steps), take(x, steps + 1), bias, 1.25)
        solution = least_squares(odometry, Term(total, take(x, [-1]), 0, count))
        np.testing.assert_allclose(solution[x], np.arange(count + 1), atol=1e-7)
        assert solution[bias] == pytest.approx(0.25) and solution.steps < 15

    solve(200)
    assert peak_memory(lambda: solve(20_000)) < 20_000 * 1500


def test_points_go_first_and_a_hub_last():
    rng, cameras, points = np.random.default_rng(0), np.arange(1, 41), np.arange(41, 1041).repeat(3)
    seen = rng.choice(cameras, len(points))
    a, b = np.concatenate([points, points, seen]), np.concatenate([seen, 0 * points, 0 * points])
    order = elimination_order(1041, a, b)
    assert sorted(order) == list(range(1041)) and (order[:1000] > 40).all()


@pytest.mark.parametrize(("points", "views"), [(10_000, 6), (1000, 60)])
def test_memory_grows_with_the_observations_and_not_with_their_pairs(points, views):
    def solve(points, views):
        point_ids = np.arange(points).repeat(views)
        camera_ids = (point_ids + np.tile(7 * np.arange(views), points)) % 100
        cameras, places = Unknown(np.zeros(100)), Unknown(np.zeros(points))
        term = Term(total, take(cameras, camera_ids), take(places, point_ids), camera_ids + point_ids)
        assert least_squares(term).cost < 1e-12

    solve(1000, 6)
    assert peak_memory(lambda: solve(points, views)) < 12 * peak_memory(lambda: solve(1000, 6))


CHAIN = """
import sys, numpy as np, smallmat as sm

@sm.fuse
def edge(a: sm.Vec3, b: sm.Vec3) -> sm.Vec3:
    return b - a - 1

x, ends = sm.Unknown(np.zeros((COUNT, 3)), held=[0]), np.random.default_rng(0).integers(0, COUNT, (2, 4 * COUNT))
term = sm.Term(edge, sm.take(x, ends[0]), sm.take(x, ends[1]))
"""


@pytest.mark.slow
def test_a_warm_process_compiles_nothing():
    code = CHAIN.replace("COUNT", "50") + "sm.least_squares(term); print({'numba'} & set(sys.modules))"
    run_python(code)
    assert (
        run_python(code.replace("import sys,", "import smallmat.cpu._machine as m; del m.compile_ir\nimport sys,"))
        == "set()\n"
    )


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
def test_ctrl_c_stops_a_factorisation_halfway(monkeypatch):
    names, finished, solve, run = {"__name__": "chain"}, [], _cholesky.Cholesky.solve, _cholesky.Call.run
    exec(CHAIN.replace("COUNT", "3000"), names)

    def interrupted(self, *args):
        names["pieces"] = len(self._calls)
        monkeypatch.setattr(_cholesky.Call, "run", lambda call: finished.append(run(call)))
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        return solve(self, *args)

    monkeypatch.setattr(_cholesky.Cholesky, "solve", interrupted)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            least_squares(names["term"])
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert len(finished) < names["pieces"] / 2
