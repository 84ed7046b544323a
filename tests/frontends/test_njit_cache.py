"""What `@njit(cache=True)` keeps of our functions, and the functions that `@njit` cannot call."""

import shutil

import pytest
from helpers import run_python

import smallmat as sm

FORMULAS = """
import os, smallmat as sm

def scaling(factor):
    @sm.fuse
    def scaled(x: sm.Scalar) -> sm.Scalar:
        return factor * x
    return scaled

choices = {name: scaling(float(name)) for name in os.environ["ALIVE"].split()}
scaled = choices[os.environ["FACTOR"]]
"""
PROGRAM = """
import sys, numba, numpy as np, smallmat as sm
import formulas

@numba.njit(cache=True)
def single(x):
    return formulas.scaled(x[0])

@numba.njit(cache=True)
def caller(x):
    return single(x)

@numba.njit(cache=True)
def batch(x):
    return formulas.scaled(x)[0]

@numba.njit(cache=True)
def built_in(x):
    return sm.det(x.reshape(2, 2))

@numba.njit(cache=True, parallel=True)
def parallel(x):
    total = 0.0
    for k in numba.prange(1):
        total += formulas.scaled(x[k])
    return total

for name in sys.argv[1:]:
    f = globals()[name]
    print(f(np.array([1.0, 0, 0, 1])), "cached" if f.stats.cache_hits else "compiled")
"""


@pytest.fixture
def program(tmp_path):
    (tmp_path / "formulas.py").write_text(FORMULAS)
    (tmp_path / "program.py").write_text(PROGRAM)

    def run(*names, factor="2", alive="2", **variables):
        variables |= {"FACTOR": factor, "ALIVE": alive, "SMALLMAT_NATIVE": "0"}
        return run_python(tmp_path / "program.py", *names, **variables).splitlines()

    return run


def test_cached_code_is_used_until_the_fused_function_changes(program):
    assert program("single") == ["2.0 compiled"]
    assert program("single", "caller") == ["2.0 cached", "2.0 compiled"]
    assert program("caller", factor="3", alive="2 3") == ["3.0 compiled"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["single", "caller", "batch", "parallel"])
def test_every_kind_of_call_notices_a_change(name, program, tmp_path):
    assert program(name) + program(name) == ["2.0 compiled", "2.0 cached"]
    assert program(name, factor="3", alive="3") == ["3.0 compiled"]
    (tmp_path / "formulas.py").write_text(FORMULAS.replace("factor * x", "factor + x"))
    assert program(name, factor="3", alive="3") + program(name, factor="3", alive="3") == ["4.0 compiled", "4.0 cached"]


@pytest.mark.slow
def test_cached_code_does_not_outlive_this_version_of_smallmat(program, tmp_path):
    shutil.copytree(sm.__path__[0], tmp_path / "smallmat")
    assert program("built_in") + program("built_in") == ["1.0 compiled", "1.0 cached"]
    with open(tmp_path / "smallmat/_formulas/linear.py", "a") as file:
        file.write("# edited\n")
    assert program("built_in") == ["1.0 compiled"]


def test_take_and_the_fits_say_that_they_cannot_be_called():
    run_python("""
        import numba, numpy as np, pytest, smallmat as sm

        def taking(x, indices):
            taken = sm.take(x, indices, axis=0)
            return sm.norm(taken)

        with pytest.raises(numba.TypingError, match="take: it cannot be called inside @njit; index the array"):
            numba.njit(taking)(np.ones((2, 3)), np.arange(2))
        with pytest.raises(numba.TypingError, match="align_points: it cannot be called inside @njit"):
            numba.njit(lambda x: sm.align_points(x, x))(np.ones((2, 3)))
    """)
