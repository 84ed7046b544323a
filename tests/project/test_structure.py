"""The package's layers, its types as users' checkers see them, and the tests' own yardstick."""

import ast
import graphlib
import json
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from helpers import ROOT, assert_close

from smallmat._graph.opcodes import ELEMENTARY, LOGICAL, ONLY_WHOLE, Gives, Opcode, Stage, Type

# Each part may import only those in the rows below its own.
LAYERS = [
    ["__main__"],
    ["compat"],
    ["__init__", "_records"],
    ["_api"],
    ["_robots", "_solvers"],
    ["_fuse"],
    ["_transforms"],
    ["_tracing"],
    ["_formulas", "_frontends"],
    ["_dispatch"],
    ["_native"],
    ["cpu", "cuda", "_arrays"],
    ["_batch"],
    ["_graph"],
    ["_core"],
]
DEPTH = {part: depth for depth, row in enumerate(LAYERS) for part in row}
SOURCES = {
    path.relative_to(ROOT).with_suffix("").parts: ast.parse(path.read_text()) for path in ROOT.glob("smallmat/**/*.py")
}


def imports_of(module, tree):
    """Wherever they stand, in functions too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = (*(module[: -node.level] if node.level else ()), *filter(None, (node.module or "").split(".")))
            yield from ((*base, alias.name) for alias in node.names)


def part_of(module):
    return module[1] if len(module) > 1 and module[1] in DEPTH else "__init__"


def test_imports_run_downward():
    assert {module[1] for module in SOURCES} <= set(DEPTH)
    upward = {
        (".".join(module), ".".join(target))
        for module, tree in SOURCES.items()
        for target in imports_of(module, tree)
        if target[0] == "smallmat"
        and part_of(target) != part_of(module)
        and DEPTH[part_of(target)] <= DEPTH[part_of(module)]
    }
    assert not upward


def test_no_module_imports_itself_through_others():
    def owner(target):
        return next((x for x in (target, target[:-1]) if x in SOURCES), None)

    imports = {module: set(map(owner, imports_of(module, tree))) - {None} for module, tree in SOURCES.items()}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(SOURCES)


def callers_of(*names):
    return {
        ".".join(module[1:])
        for module, tree in SOURCES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func) in names
    }


def test_nothing_is_imported_by_name_and_little_is_run_from_text():
    assert not callers_of("importlib.import_module", "import_module", "__import__")
    assert callers_of("exec", "eval") == {"_frontends.numba.overloads", "_native.entry.primitives", "cuda._launcher"}


def test_code_that_dynamo_traces_checks_types_with_tuples():
    """On the oldest torch, `isinstance(x, A | B)` breaks the graph."""
    unions = [
        f"{'.'.join(module)}: {ast.unparse(node)}"
        for module, tree in SOURCES.items()
        if part_of(module) in ("compat", "_api", "_robots", "_transforms") or module[-1] in ("dynamo", "public", "take")
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance" and isinstance(node.args[1], ast.BinOp)
    ]
    assert not unions


def test_every_back_end_has_a_rule_for_every_operation():
    from llvmlite import ir

    from smallmat._graph.graph import Instruction
    from smallmat.cpu._arithmetic import TYPES, Arithmetic
    from smallmat.cuda._arithmetic import EXPANDED, Writer

    torch_rules = pytest.importorskip("smallmat._frontends.torch.fallback").Torch.rules
    jax_rules = pytest.importorskip("smallmat._frontends.jax.fallback").Jax.rules
    structural = {"input", "load", "const", "flag", "loop", "matrix", "item", "gate", "flat"}
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), list(TYPES.values())), "f")
    cpu, values = Arithmetic(ir.IRBuilder(function.append_basic_block())), dict(zip(TYPES, function.args))
    for opcode in (x for x in Opcode if x.stage is not Stage.TRACED and x not in structural):
        own = Type.BOOL if opcode in LOGICAL else Type.INT64 if opcode in ONLY_WHOLE else Type.FLOAT32
        args = [values[Type.BOOL if k == 0 and opcode in ("select", "libm") else own] for k in range(opcode.arity)]
        instruction = Instruction(opcode, (), "sin", Type.BOOL if opcode.gives is Gives.BOOLEAN else own)
        assert opcode in ELEMENTARY or cpu(instruction, args) is not None
        assert opcode in (*EXPANDED, "libm") or Writer()(instruction, ["x"] * opcode.arity)
        assert opcode in ("fma", "libm", "cast") or (opcode in torch_rules and opcode in jax_rules)


TYPED = """
    from typing import Annotated
    from typing_extensions import assert_type
    import numpy as np
    import smallmat as sm
    from smallmat import Pose, Vec3

    a: np.ndarray = np.eye(4)
    assert_type(sm.compose(a, a), np.ndarray)
    assert_type(sm.so3_exp([0, 0, 1]), np.ndarray)
    assert_type(sm.project(a, a, return_valid=True), tuple[np.ndarray, np.ndarray])
    assert_type(sm.project(a, a), np.ndarray)
    assert_type(sm.invert_pose(sm.take(a, [0])), np.ndarray)
    sm.compose("hello", {1: 2})  # wrong
    sm.matrix_to_quat(a, order="xyz")  # wrong

    @sm.fuse
    def moved(T: Pose, point: Vec3) -> Vec3:
        return T[:3, :3] @ point

    moved(a, point=a)
    moved(a, a, out=a)
    moved(a, spot=a)  # wrong
"""
WITH_TORCH = """
    import torch

    t = torch.eye(4)
    assert_type(sm.compose(a, t), torch.Tensor)
    assert_type(sm.transform_points(sm.take(t, a), [1, 2, 3]), torch.Tensor)
    assert_type(sm.project(t, a, return_valid=True), tuple[torch.Tensor, torch.Tensor])
"""


def complaints_of(checker, folder):
    """The numbers of the lines that it finds wrong."""
    pytest.importorskip(checker)
    if checker == "mypy":
        command = ["--follow-imports=silent", "--ignore-missing-imports", "--config-file=", "--output=json", "user.py"]
    else:
        command = ["--outputjson", "--pythonpath", sys.executable, "user.py"]
    printed = subprocess.run(
        [sys.executable, "-m", checker, *command], cwd=folder, capture_output=True, text=True
    ).stdout
    if checker == "mypy":
        return {json.loads(line)["line"] for line in printed.split("\n") if '"severity": "error"' in line}, printed
    found = json.loads(printed[printed.index("{") :])["generalDiagnostics"]
    return {x["range"]["start"]["line"] + 1 for x in found if x["severity"] == "error"}, printed


@pytest.mark.parametrize(
    ("checker", "text"),
    [
        ("pyright", TYPED + WITH_TORCH),
        ("mypy", TYPED),
        pytest.param("mypy", TYPED + WITH_TORCH, marks=pytest.mark.slow),
    ],
    ids=["pyright", "mypy", "mypy-torch"],
)
def test_what_type_checkers_see(checker, text, tmp_path):
    (tmp_path / "user.py").write_text(textwrap.dedent(text))
    (tmp_path / "smallmat").symlink_to(ROOT / "smallmat")
    lines, printed = complaints_of(checker, tmp_path)
    assert lines == {k for k, line in enumerate(text.splitlines(), 1) if line.endswith("# wrong")}, printed


@pytest.mark.parametrize("expected", [[1e9, 0.5], [[0.5, 1e9]] * 3, [[1e9], [0.5], [0.5]]])
def test_a_large_entry_hides_no_error_in_a_small_one(expected):
    expected = np.array(expected)
    assert_close(expected * (1 + 1e-15), expected)
    with pytest.raises(AssertionError):
        assert_close(expected + 1e-9, expected)
