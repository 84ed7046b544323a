"""Measure each function's worst rounding error, and rewrite the table in docs/accuracy.md: `make accuracy`.

It fails, after writing the table, if a function is past its bounds.
"""

import argparse
import sys

import backends
import numpy as np
from accuracy import ANGLES, DERIVATIVE_BOUND, VALUE_BOUND, errors, exact
from api import (
    test_accuracy_of_cameras,
    test_accuracy_of_matrices_and_fits,
    test_accuracy_of_rotations,
    test_planar,
    test_rotations,
    test_similarities,
)
from helpers import DTYPES

import smallmat as sm
from asv_bench import compare, pages

PAGE = pages.DOCS / "accuracy.md"


def _named_cases():
    """The tests' cases with their options. A name is a function's, and then any variant's after a hyphen."""
    for name, case in test_accuracy_of_rotations.CASES.items():
        yield name, (case, {"rigid": name in test_accuracy_of_rotations.RIGID})
    for name, case in test_rotations.CASES.items():
        rigid = name in ("rotation_angle", "matrix_to_euler")
        yield name.replace("the long way", "quat_to_rotvec-long"), (case, {"rigid": rigid})
    yield from ((name, (case, {})) for name, case in test_accuracy_of_cameras.CASES.items())
    yield from test_accuracy_of_matrices_and_fits.CASES.items()

    rng = np.random.default_rng(0)
    arcs = np.column_stack([rng.standard_normal((len(ANGLES), 2)), ANGLES * rng.choice([-1, 1], len(ANGLES))])
    yield "se2_exp", ((sm.se2_exp, test_planar.precise_exp, arcs), {})
    yield "se2_log", ((sm.se2_log, test_planar.precise_log, arcs), {})
    x, exp = test_similarities.MANY, test_similarities.precise_exp
    yield "sim3_exp", ((sm.sim3_exp, exp, x), {})
    matrices = np.array([exp(row) for row in exact(x)], float)
    yield "sim3_log", ((sm.sim3_log, test_similarities.precise_log, matrices), {"rigid": True})


def cases_by_function():
    functions = {}
    for name, case in _named_cases():
        functions.setdefault(name.partition("-")[0], []).append(case)
    return dict(sorted(functions.items(), key=lambda item: item[0].lower()))


def row(name, cases, backend):
    """A function's cells in the table, and whether it is within its bounds. A NaN is not."""
    worst, is_within = np.zeros((2, len(DTYPES))), True
    for case, options in cases:
        options = dict(options)
        bounds = options.pop("bound", VALUE_BOUND), DERIVATIVE_BOUND
        found = np.array([np.max(list(errors(case, dtype, backend, **options)), axis=0) for dtype in DTYPES])
        worst, is_within = np.maximum(worst, found.T), is_within and bool((found <= bounds).all())
    count = sum(len(case[2]) for case, _ in cases)
    return [
        f"`{name}`" + " **(past its bound)**" * (not is_within),
        str(count),
        *(f"{x:.1f}" for x in worst.flat),
    ], is_within


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="print only these functions' errors, and leave the page alone")
    names, functions, backend = parser.parse_args().names, cases_by_function(), backends.Torch()
    if unknown := set(names) - set(functions):
        parser.error(f"no function is measured under the names {sorted(unknown)}")
    rows, past = [], []
    for name in names or functions:
        cells, is_within = row(name, functions[name], backend)
        print(f"{cells[0]:40}", *(f"{x:>7}" for x in cells[1:]), flush=True)
        rows.append(cells)
        past += [name] * (not is_within)
    if not names:
        header = [f"{what}, {dtype.__name__}" for what in ("Value", "Derivatives") for dtype in DTYPES]
        table = pages.table(["Function", "Records", *header], rows)
        pages.rewrite(PAGE, {"errors": f"{compare.hardware()}\n\n{table}"})
    if past:
        sys.exit(f"Past their bounds: {', '.join(past)}")


if __name__ == "__main__":
    main()
