"""Programs and pickles of every release keep working. record_release.py writes the files that these tests read."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_close, both_dtypes, several
from record_release import signature_of

import smallmat as sm

RELEASES = sorted(path.parent for path in Path(__file__).parents[1].glob("released/*/calls.json"))
FORMAT_1_OPS = """input const flag single add sub mul div neg abs sqrt sin cos exp log atan2 lt le eq and or not select
    stop series loop item"""


def rows(table):
    return [
        pytest.param(folder, name, row, id=f"{folder.name}-{name}")
        for folder in RELEASES
        for name, row in json.loads((folder / f"{table}.json").read_text()).items()
    ]


@pytest.mark.parametrize(("folder", "name", "released"), rows("signatures"))
def test_a_signature_gains_only_optional_keywords(folder, name, released):
    assert name in sm.__all__
    if released is not None:
        known = {parameter for parameter, _, _ in released}
        now = signature_of(getattr(sm, name))
        required = {parameter for parameter, _, default in released if default is None}  # these may gain a default
        assert [[x, kind, None if x in required else default] for x, kind, default in now if x in known] == released
        assert all(kind == "KEYWORD_ONLY" and default for parameter, kind, default in now if parameter not in known)


@both_dtypes
@pytest.mark.parametrize(("folder", "name", "call"), rows("calls"))
def test_a_call_gives_its_recorded_result(folder, name, call, dtype):
    with np.load(folder / "arrays.npz") as stored:
        inputs, expected = (
            [stored[key] for key in stored if key.startswith(f"{name} {part} ")] for part in ("argument", "result")
        )
    inputs, pickled = (
        [x.astype(dtype) if x.dtype == float else x for x in inputs],
        folder / f"{call['function']}.pickle",
    )
    f = pickle.loads(pickled.read_bytes()) if pickled.exists() else getattr(sm, call["function"])
    found = f(*inputs) if f is sm.compose else f(**dict(zip(call["arrays"], inputs)), **call["options"])
    assert_close(several(found), tuple(expected), dtype, 16 if dtype == np.float64 else 200)


def test_the_pickles_use_every_op_of_format_1():
    class AsData(pickle.Unpickler):
        def find_class(self, module, name):
            assert (module, name) == ("smallmat._fuse", "_restore_fused")
            return lambda version, stored: stored

    stored = [AsData(io.BytesIO(path.read_bytes())).load() for path in RELEASES[0].glob("*.pickle")]
    assert {step[0] for function in stored for step in function["graph"][0]} == set(FORMAT_1_OPS.split())


@pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)
def test_every_kind_of_object_that_a_release_pickled_opens(folder):
    """Between them, these name each private module that a pickle can."""
    stored, rows = pickle.loads((folder / "objects.pkl").read_bytes()), np.array([[3.0, 4], [1, 0], [0, 2]])

    def first_rows(T, m):
        return T[0], m[0]

    first_rows.__annotations__ = {"T": stored["Pose"], "m": stored["Shape"], "return": tuple[sm.Vec4, sm.Shape(5)]}
    assert [x.tolist() for x in sm.fuse(first_rows)(np.eye(4)[:3], np.ones((2, 5)))] == [[1, 0, 0, 0], [1] * 5]
    assert stored["compose"] is sm.compose
    if folder.name != "0.1.0":
        assert stored["Sim3"].group == "sim3" and stored["NormalEquations"].used == 4
        assert_close(stored["jacobian"](np.eye(4))[1], np.eye(6))
        assert (stored["summed"](rows), stored["grouped"](rows).tolist()) == (8, [1, 7])
        assert_close(stored["equations"](sm.se3_exp([4.0, 0, 0, 0, 0, 0])).cost, 6.0)
        assert sm.hat(stored["take"])[0, 0, 1] == -1
    if folder.name not in ("0.1.0", "0.2.0"):
        assert stored["scan"]([2 * np.eye(2)] * 2, [1, 3]).tolist() == [[2, 6], [4, 12]]
        assert stored["reduced"](rows) == 5 and sm.fuse(lambda x: x + 1, shapes=[stored["Int"]])(2**60) == 2**60 + 1


def test_a_robots_method_that_cloudpickle_stored_finds_its_function():
    assert pickle.loads(b"\x80\x04csmallmat._api.robot_class\nRobot.pose\n.") is sm.Robot.pose
