"""Every call that `fuse` supports, with each of its keywords, gives what it gives eagerly, or is refused."""

# ruff: noqa: E501

import copy
import functools
import itertools
import re
import warnings

import numpy as np
import pytest
from helpers import ROOT

import smallmat as sm
from smallmat._tracing import numpy_functions, ufuncs

AWKWARD = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e-20, 1000.0, np.inf, -np.inf, np.nan]
ARGUMENTS = {"a": (), "b": (), "v": (3,), "w": (3,), "M": (3, 3)}
C = np.array([[1.0, -2, 3], [4, 5, -6], [0.5, 7, 2]])


def table(text):
    return [row.strip() for line in text.strip().splitlines() for row in line.split(" ; ")]


def names_in(text):
    return text.split()


UFUNCS = [
    f"np.{name}({', '.join(arguments[: getattr(np, name).nin])})"
    for name in ufuncs.RULES
    for arguments in [
        ("np.argmax(v)", "np.argmin(w)")
        if "shift" in name
        else ("a > 0", "b > 0")
        if name.startswith(("bitwise", "invert"))
        else "vw"
        if name == "power"
        else "ab"
    ]
]
OPERATORS = table("""
    a + b ; a - b ; a * b ; a / b ; a % b ; a // b ; a ** b ; 2 ** a ; 7 % a ; -a ; abs(a) ; round(a, 1)
    a ** 0 ; a ** 3 ; a ** -2 ; a ** 1.5 ; a ** -1.5 ; a ** 2.2 ; a ** (1 / 3) ; abs(v) ** 0.5 ; v ** w ; v % 2 ; v // w
    v @ w ; M @ v ; v @ C ; M @ M.T ; (a > 0) ^ (b > 0) ; ~(v > w) | (v == 0) & (w != 1)
    ((v > 0) + (v > 1)) * 3.0 ; (v > 0) * (w > 0) + (v < 1) ; (M > 0) @ (v > 0) ; (v > 0) @ (w > 0) ; (v > 0) + 1
    sum(v > 0) ; (a > 0) + True ; abs(v > 0) + (w > 0) ; np.maximum(v > 0, w > 0) + (v > 1) ; np.dot(v > 0, w > 0)
    np.stack([a > 0, b]) + np.stack([a > 0, b]) ; np.diag(v > 0) + (M > 0) ; np.where(a > 0, v > 0, 0) + (w > 0)
    np.zeros_like(v > 0) + (w > 0) + (v > 0) ; np.einsum("i,i", v > 0, w > 0) ; np.outer(v > 0, w > 0) + (M > 0)
    np.add(v, w, dtype=float) ; np.add(v > 0, w > 0, dtype=float) ; np.add(v, w, out=v.copy(), where=w > 0)
    np.add.reduce(M) ; np.maximum.accumulate(M, 1) ; np.subtract.outer(v, w) ; np.logical_or.reduce(M, 1, keepdims=True)
    np.matmul(M, v, out=w) ; np.subtract.reduce(v) ; np.logical_xor.reduce(v)
""")
SIGNED_ZEROS = table("""
    np.arctan2(*(np.zeros(3) - v)[:2]) ; np.arctan2(0 + a, -1) ; np.arctan2(a - -0.0, -1) ; 1 / (a + 0) ; 1 / (a - 0)
    1 / (np.nan_to_num(a) * 0) ; 1 / (-0.0 * np.nan_to_num(a)) ; 1 / -(0 + a) ; np.arctan2(2 * (0 + a), b + 0) ; (0 + a) ** -1
    1 / np.where(a > 0, 0.0, -0.0) ; 1 / sm.where(b > 0, 0 + a, a) ; np.signbit(np.sin(np.nan_to_num(0 + a) * 0 + 0))
    1 / sum([a]) ; 1 / (np.stack([a, a]) @ [1, 1]) ; 1 / np.sqrt(0 + a) ; np.copysign(1, np.nan_to_num(a) * 0 - 0 * np.nan_to_num(b))
    1 / np.ceil(a) ; 1 / np.round(a) ; 1 / np.tanh(a) ; 1 / (a % 2) ; 1 / np.expm1(a) ; 1 / np.log1p(a) ; 1 / np.sum([a, a])
""")
REDUCTIONS = [
    *(
        f"{call}{options})"
        for name in ("sum", "prod", "min", "max", "all", "any", "mean", "var", "std", "argmin", "argmax")
        for call, options in ((f"np.{name}(M", ""), (f"M.{name}(", "0"), (f"np.{name}(M", ", axis=-1, keepdims=True"))
    ),
    *table("""
    np.amin(v) ; np.amax(M, (0, 1)) ; np.sum(v, initial=2) ; np.sum(M, 1, where=M > 0) ; np.sum(M, 0, None, v) ; (M > 0).sum(0)
    np.prod(v, where=w > 0, initial=3) ; np.max(v, where=w > 0, initial=-1) ; np.min(M, 0, out=v) ; np.all(v, where=w > 0)
    np.clip(np.nan_to_num(v), -9, 9).sum(dtype=int) ; np.sum(v, dtype=bool) ; np.mean(v, where=w > 0) ; np.mean(v > 0, dtype=float)
    np.var(v, ddof=1) ; np.std(M, 0, out=v, where=M < 2) ; np.std(v, dtype=float) ; np.argmax(v > 0) ; np.count_nonzero(M, axis=1)
    np.cumsum(M) ; M.cumsum(1) ; np.cumprod(M, axis=0, dtype=float) ; np.cumsum(v > 0) ; np.average(M, 1, abs(v) + 1) ; np.average(v)
    np.trace(M) ; M.trace(1) ; np.trace(M[None], 0, 1, 2) ; np.sort(v) ; np.sort(M, 0) ; np.sort(M, None) ; np.argsort(v) ; np.diff(M, 2, 0) ; np.diff(v > 0)
    np.linalg.norm(M) ; np.linalg.norm(M, axis=0, keepdims=True) ; np.linalg.norm(M, 1, (1, 0)) ; np.linalg.norm(v, keepdims=True)
    """),
    *(f"np.linalg.norm(v, {order})" for order in ("0", "1", "2", "3", "-1", "np.inf", "-np.inf")),
    *(f"np.linalg.norm(M, {order})" for order in ("1", "-1", "'fro'", "np.inf", "-np.inf")),
]
ELEMENTS = table("""
    np.clip(v, -1, b) ; np.clip(v, a_min=0, a_max=None) ; v.clip(max=1) ; C.clip(a, b) ; np.clip(v, 0, 1, out=w) ; np.round(v) ; np.around(v, -2)
    v.round(decimals=1) ; np.sinc(np.clip(v, -0.9, 0.9)) ; np.polyval(w, np.nan_to_num(a) / 1e300) ; np.nan_to_num(v) ; np.where(v, w, 2)
    np.nan_to_num(v, nan=1, posinf=2, neginf=3) ; np.isclose(v, w) ; np.isclose(v, w, 0.6, 0.1, True) ; v.astype(bool) ; (v > 0).astype(int) + (w > 0)
    np.clip(np.nan_to_num(v), -9, 9).astype(int) ; v.astype(np.float32) ; (100 * v).astype("f2") ; a.astype(float) ; v.astype(v.dtype)
    np.take(M, [2, 0], axis=1) ; M.take(4) ; v[np.argmax(w)] ; M[np.argmin(v), 1:] ; M[:, np.argmax(v) - 3] ; M[np.argmax(v), np.argmin(w)]
    np.take(C, np.argmax(v), 0) ; v[M.argmax(0)] ; M[..., np.argmax(v)] ; a[None] ; v[..., 0] * w[..., 1, None]
    np.zeros_like(v) + a ; np.ones_like(v, shape=(2,)) ; np.full_like(v, a) ; np.empty_like(v).size ; np.full(2, a) ; np.zeros(2, v.dtype) + a
    np.ones(2, like=v) ; np.eye(2, 3, 1, like=v) ; np.empty(2, like=v).size ; np.asarray(v) > 0 ; np.asanyarray([a]) ; np.ascontiguousarray(M.T)
    np.sqrt(np.array([a, b])) ; np.maximum(np.array([a, b]), 0) ; np.linalg.norm(np.array([a, b])) ; np.nan_to_num(np.array([a, b]))
    np.array([[a, 0], [1, b]], dtype=float) > 0 ; np.array(v, ndmin=2) ; np.array([a > 0, b]) + np.array([a > 0, b]) ; np.array([v, w]).max(0)
    np.sqrt([a, b]) ; np.nan_to_num([a, b]) ; np.linalg.norm([a, b]) ; np.max([a, b]) ; np.dot(C, [a, b, 1]) ; np.add.reduce([a > 0, b > 0])
    np.einsum("ij,j", M, v) ; np.einsum("ii", M) ; np.einsum("...i,...j->...ji", v, w, optimize=True) ; np.einsum("ij->j", M, out=v)
    np.dot(M, v) ; v.dot(w) ; np.dot(2, v) ; np.outer(v, w) ; np.inner(v, w) ; np.kron(v, w) ; np.tensordot(M, M, 2) ; np.cross(v, w) ; np.cross(M, M.T, axis=0)
    np.stack([v, w], axis=1) ; np.stack([v, w, v], out=M) ; np.vstack([v, M]) ; np.hstack([a, v, 1]) ; np.dstack([v, w]) ; np.column_stack([v, M])
    np.concatenate([v, [a]]) ; np.concatenate([M, M], None, dtype="f4") ; np.block([[M, v[:, None]], [w, 1]]) ; np.append(v, a) ; np.append(M, [v], axis=0)
    np.reshape(M, 9, order="F") ; np.ravel(M.T) ; M.flatten("F") ; np.transpose(M) ; M.transpose(1, 0) ; np.swapaxes(M, 0, 1) ; np.moveaxis(M, 0, 1)
    np.squeeze(v[None]) ; np.expand_dims(v, 1) ; np.atleast_1d(a) ; np.atleast_2d(v) ; np.broadcast_to(a, (2,)) ; np.flip(M, 1) ; np.roll(M, 1, axis=0)
    np.tile(v, 2) ; np.repeat(v, 2) ; np.delete(M, 1, 0) ; np.split(v, [1])[1] ; np.copy(v) ; np.diag(v, 1) ; np.diagonal(M, 1) ; np.tril(M) ; np.triu(M, 1)
    np.real(v) ; np.fliplr(M) ; np.flipud(M) ; np.rot90(M, 3) ; np.diagflat(v) ; np.array_split(v, 2)[0] ; np.hsplit(M, 3)[1] ; np.vsplit(M, 3)[2]
    np.pad(v, (1, 2), constant_values=a) ; np.pad(v > 0, 1) ; np.insert(M, 1, v, axis=0) ; np.vdot(v, w) ; np.convolve(v, w, "same") ; np.isscalar(a) + b
    np.shape(M)[0] + np.ndim(a) + np.size(M) + a ; a.reshape(1) ; a.sum() ; v.copy() ; sm.stop_gradient(v)
""")
NUMPY_2 = table("""
    M.mT ; np.matrix_transpose(M) ; np.vecdot(M, v) ; np.linalg.cross(v, w) ; np.astype(v, bool) ; np.clip(v, min=0) ; np.var(v, correction=1)
    np.linalg.vector_norm(M, axis=0, ord=1, keepdims=True)
""")
STATEMENTS = table("""
    v[v < 0] = 0 ; M[v > 0] = w ; M[M != M] = a ; v[np.argmax(w)] = b ; M[np.argmin(v), :2] = w[:2] ; v[0] = a > 0 ; v.fill(a) ; M.sort(0)
    v += w ; M[0] *= a ; v[1:] = v[:2] ; M.T[0] = v ; M.reshape(9)[4] = a ; np.nan_to_num(v, copy=False) ; np.asarray(v)[0] = b ; np.array(v)[0] = b
    v = v > 0;v[0] = b;v = v + v ; w[:] = v > 0;w = w + w ; M = np.zeros((3, 3), like=v);M[0, 1] = a ; M = np.eye(3, dtype=v.dtype);M[0] = np.sqrt(v)
""")
# LAPACK raises or gives anything for what is singular or not finite, so these get ordinary matrices.
LINEAR_ALGEBRA = table("""
    np.linalg.solve(M, v) ; np.linalg.inv(M) ; np.stack(np.linalg.slogdet(M)) ; np.linalg.det(np.stack([M, C])) ; np.linalg.det(M[:1, :1])
    np.linalg.solve(np.stack([M, M.T]), C[None] if np.__version__ < "2" else C)
    np.linalg.cholesky(M @ M.T + np.eye(3)) ; np.linalg.eigh(M)[0] ; abs(np.linalg.eigh(M, UPLO="U")[1]) ; np.linalg.eigvalsh(M[:2, :2])
    abs(np.linalg.svd(M, full_matrices=False)[0]) ; np.linalg.svd(M, compute_uv=False) ; np.linalg.norm(M, 2) ; np.linalg.norm(M, -2)
    np.linalg.norm(M, "nuc") ; np.einsum("i,ij,j", v, M, w) ; np.linalg.inv([[a, 1], [2, b]])
    np.linalg.multi_dot([M, C, v]) ; np.linalg.matrix_power(np.array([[a, b], [0, 1]]), 3) ; np.linalg.matrix_power(M, 0)
""")
TORCH = [
    *(
        f"torch.{name}(v)"
        for name in names_in("""
            sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh floor
            ceil trunc round frac sign sgn neg abs square reciprocal deg2rad rad2deg signbit isnan isinf isfinite
            logical_not erf
        """)
    ),
    *(
        f"torch.{name}(v, w)"
        for name in names_in("""
            add sub mul div pow fmod remainder floor_divide copysign hypot atan2 logaddexp minimum maximum fmin fmax lt
            le gt ge eq ne logical_and logical_or logical_xor
        """)
    ),
    *(
        f"{call}dim=-1, keepdim=True)"
        for name in ("sum", "prod", "mean", "amin", "amax", "argmin", "argmax", "all", "any", "std", "var", "norm")
        for call in (f"torch.{name}(M, ", f"M.{name}(")
    ),
    *table("""
    torch.matmul(M, v) ; M.mm(M) ; torch.bmm(M[None], M[None]) ; M.mv(v) ; torch.dot(v, w) ; T @ v ; v @ T ; T[0] * a ; a / T ; T - v ; T ** a ; T > v ; T[v.argmax()]
    torch.round(v, decimals=1) ; v.rsqrt() ; torch.sinc(v.clamp(-0.9, 0.9)) ; v.sigmoid() ; F.relu(v) ; F.softplus(v, 2) ; F.softmax(v, dim=0) ; v.sqrt() ; a.abs()
    torch.lerp(v.tanh(), w.tanh(), 0.25) ; v.clamp(min=0) ; torch.clip(v, -torch.ones(()), b) ; v.clamp_min(0) ; v.clamp_max(w) ; v.nan_to_num(1.0, 2.0) ; v.pow(2) ; v.where(w > 0, w)
    torch.where(v > 0, v, 0.0) ; v.masked_fill(w > 0, 2) ; torch.max(v) ; torch.min(v, w) ; M.max(dim=0).values ; torch.min(M, 1, True)[1] ; torch.std(v) ; torch.var(v, False)
    torch.var(M, 0, correction=2) ; torch.cumsum(M, 1) ; M.cumprod(dim=0) ; torch.stack([a, b], dim=-1) ; torch.stack((v, T[0]), 1) ; torch.cat([v, w]) ; torch.concat([M, T], dim=1)
    torch.concatenate([M, M], axis=1) ; torch.hstack([v, w]) ; torch.vstack([v, w]) ; M.unbind(-1)[1] ; torch.unbind(v)[2] ; v.split([1, 2])[1] ; M.split(2, 1)[1] ; v.chunk(2)[0]
    M.gather(1, M.argmax(dim=1, keepdim=True)) ; M.view(-1) ; torch.reshape(M, (1, 9)) ; M[None].flatten(-2) ; torch.flatten(M) ; M.view(9).unflatten(-1, (3, 3)) ; a.unsqueeze(-1)
    torch.squeeze(v[None], 1) ; v[None].squeeze(dim=0) ; v.expand(2, -1) ; a.expand_as(v) ; M.transpose(-1, -2) ; M[None].transpose(1, 2) ; torch.transpose(M, 0, 1) ; M.mT ; M.t()
    torch.swapaxes(M, 0, 1) ; M.permute(1, 0) ; M.movedim(0, 1) ; M.flip(0) ; v.roll(1) ; v.diag() ; torch.diag_embed(M) ; M.diagonal(dim1=-2, dim2=-1) ; M.tril(-1) ; M.triu()
    torch.trace(M) ; v.outer(w) ; torch.einsum("ij,j->i", M, v) ; torch.cross(v, w, dim=-1) ; torch.linalg.cross(M, M.mT) ; torch.linalg.vecdot(M, v) ; v.norm(p=1) ; torch.norm(M)
    F.normalize(v, dim=-1) ; F.normalize(M, p=1) ; torch.linalg.norm(M, 1) ; torch.linalg.vector_norm(M, dim=0) ; v.detach() ; v.clone().contiguous() ; a + M.dim() + M.numel() + M.size(0)
    v.to(w.dtype) ; v.to(w.device) ; (v > 0).to(w) + (v > 1) ; (v > 0).type_as(w) ; v.float() ; v.to(torch.float16) ; (v > 0).double() ; v.nan_to_num().clamp(-9, 9).long() ; (v > 0).int() ; v.bool()
    torch.tensor([a, b]) ; torch.as_tensor(v) ; torch.zeros(2, dtype=v.dtype, device=v.device) + a ; torch.ones((2, 2), dtype=v.dtype) * a ; torch.eye(3, dtype=M.dtype) + M
    torch.full((2,), 3.0, dtype=v.dtype) ; torch.empty(2, dtype=v.dtype).numel() ; torch.full_like(v, 2) ; torch.zeros_like(a) ; torch.ones_like(v) ; torch.empty_like(v).numel()
    v.new_zeros(2, 2) ; v.new_ones((2,)) ; v.new_empty(2).numel() ; v.new_tensor([1, 2])
    M.sum(-1, True) ; M.mean(0, True) ; M.argmax(1, True) ; (M > 0).all(0, True) ; M.max(1, True)[0] ; v.var(False)
    """),
]
TORCH_LINEAR_ALGEBRA = table("""
    torch.linalg.solve(M, v) ; torch.linalg.solve(M[None], v[None]) ; torch.linalg.inv(M) ; M.inverse() ; torch.linalg.det(M) ; M.det() ; torch.linalg.svd(M).S
    torch.linalg.cholesky(M @ M.mT + T @ T.mT, upper=True) ; torch.linalg.eigh(M).eigenvalues ; torch.linalg.eigvalsh(M, UPLO="U")
""")


def arguments(awkward):
    rng, pairs = np.random.default_rng(0), np.array(list(itertools.product(AWKWARD, AWKWARD)))
    values = {name: 2 * rng.standard_normal((len(pairs) + 30, *shape)) for name, shape in ARGUMENTS.items()}
    if not awkward:
        return [x[:30] for x in values.values()]
    for x in values.values():
        x[30:] = np.where(rng.random(x[30:].shape) < 0.6, rng.choice(AWKWARD, x[30:].shape), x[30:])
    values["a"][30:], values["b"][30:] = pairs.T
    return list(values.values())


def compare(
    functions, rows, eager_array, *, awkward=True, joined=lambda parts: np.concatenate([np.ravel(x) for x in parts])
):
    """All the rows share one kernel, since compiling is what takes the time."""
    values = arguments(awkward)
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = [
            np.array([np.asarray(f(*map(eager_array, record)), float) for record in zip(*values)]) for f in functions
        ]

    shapes = [x.shape[1:] for x in expected]

    def all_rows(a: sm.Scalar, b: sm.Scalar, v: sm.Vec3, w: sm.Vec3, M: sm.Mat3):
        results = [f(a, b, *map(copy.deepcopy, (v, w, M))) for f in functions]
        for row, result, shape in zip(rows, results, shapes):
            assert getattr(result, "shape", ()) == shape, row
        return joined(results)

    sizes = np.cumsum([x[0].size for x in expected])
    all_rows.__annotations__["return"] = sm.Shape(sizes[-1])
    wrong = []
    for row, found, wanted in zip(
        rows, np.split(np.asarray(sm.fuse(all_rows)(*map(eager_array, values))), sizes[:-1], axis=1), expected
    ):
        wanted = wanted.reshape(found.shape)
        differ = ~np.isclose(found, wanted, rtol=1e-11, atol=0 if row in UFUNCS else 1e-12, equal_nan=True).all(1)
        wrong += [
            f"{row} at {[x[k].tolist() for x in values]}: {found[k]} for {wanted[k]}"
            for k in np.flatnonzero(differ)[:1]
        ]
    assert not wrong, "\n".join(wrong)


def expressions(rows, **names):
    return [eval(f"lambda a, b, v, w, M: {row}", {"np": np, "sm": sm, "C": C, **names}) for row in rows]


def numpy_copy(x):
    return x.copy()


@pytest.mark.parametrize(
    "rows",
    [UFUNCS, OPERATORS, SIGNED_ZEROS, REDUCTIONS, ELEMENTS, NUMPY_2, LINEAR_ALGEBRA],
    ids=["ufuncs", "operators", "signed zeros", "reductions", "elements", "NumPy 2", "linear algebra"],
)
def test_numpy(rows):
    if rows is NUMPY_2 and np.__version__ < "2":
        pytest.skip("needs NumPy 2")
    compare(expressions(rows), rows, numpy_copy, awkward=rows is not LINEAR_ALGEBRA)


def test_assignments():
    names = [{"np": np} for _ in STATEMENTS]
    for row, namespace in zip(STATEMENTS, names):
        exec(f"def f(a, b, v, w, M): {row}; return np.vstack([v, w, M])", namespace)
    compare([namespace["f"] for namespace in names], STATEMENTS, numpy_copy)


@pytest.mark.parametrize("rows", [TORCH, TORCH_LINEAR_ALGEBRA], ids=["elements", "linear algebra"])
def test_torch(rows):
    torch = pytest.importorskip("torch")
    functions = expressions(rows, torch=torch, F=torch.nn.functional, T=torch.tensor(C))

    def joined(parts):
        return torch.cat([torch.as_tensor(x).reshape(-1).double() for x in parts])

    compare(functions, rows, torch.tensor, awkward=rows is TORCH, joined=joined)


def words(text):
    return set(re.findall(r"\w+", text))


def test_the_tables_and_the_manual_have_every_supported_call():
    numpy_rows = [*UFUNCS, *OPERATORS, *REDUCTIONS, *ELEMENTS, *NUMPY_2, *LINEAR_ALGEBRA]
    numpy_names = {
        name.removeprefix("linalg.")
        for name in (*ufuncs.RULES, *numpy_functions.FUNCTIONS, *numpy_functions.STRUCTURAL)
    }
    assert not numpy_names - words(" ".join(numpy_rows))
    assert not numpy_names - words((ROOT / "docs/fuse.md").read_text())


def of_scalars(row, **names):
    f = eval(f"lambda a, b: {row}", {"np": np, "sm": sm, **names})
    f.__annotations__ = {"a": sm.Scalar, "b": sm.Scalar, "return": sm.Scalar}
    return f


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_composed_functions_are_accurate_and_have_the_right_slopes(dtype):
    names = ["expm1", "log1p", "log2", "log10", "cbrt", "sinh", "cosh", "tanh", "arcsinh", "arctanh"]
    rows = [
        *(f"np.{name}(a)" for name in names),
        "np.arccosh(1 + a * a)",
        "np.hypot(a, b)",
        "np.logaddexp(a, b)",
        "a % b",
    ]
    functions = [of_scalars(row) for row in rows]

    def stacked(a: sm.Scalar, b: sm.Scalar) -> sm.Shape(len(rows)):
        return np.stack([f(a, b) for f in functions])

    rng, eps = np.random.default_rng(0), np.finfo(dtype).eps
    a = (np.append(10.0 ** rng.uniform(-30, 1.9, 2000), rng.uniform(0, 2, 2000)) * rng.choice([-1, 1], 4000)).astype(
        dtype
    )
    b, smooth = dtype(0.7), (abs(a) > 0.3) & (abs(a) < 0.6)
    values, slopes = sm.jacobian(sm.fuse(stacked), wrt="a")(a, b)
    with np.errstate(all="ignore"):
        exact = functools.partial(lambda x: stacked(x, np.longdouble(b)).T)
        expected, wide = exact(a.astype(np.longdouble)), a[smooth].astype(np.longdouble)
        expected[:, len(names)] = np.arccosh((1 + a.astype(np.longdouble) ** 2).astype(dtype).astype(np.longdouble))
        near, far = (exact(wide + step) - exact(wide - step) for step in (1e-5, 2e-5))
        differences = (8 * near - far) / 12e-5  # A step this long also suits systems whose longdouble is a float64.
    expected[abs(a) < 1, len(names)] = values[abs(a) < 1, len(names)]  # there, the rounding of 1 + a * a decides
    np.testing.assert_allclose(values, expected.astype(dtype), rtol=8 * eps)
    np.testing.assert_allclose(
        *(np.where(np.isnan(values[smooth]), 0, x) for x in (slopes[smooth, :, 0], differences.astype(float))),
        rtol=max(100 * eps, 1e-9),
    )


@pytest.mark.parametrize(
    ("row", "slope"),
    [
        ("np.linalg.norm(np.array([a, a]))", 0),
        ("norm(array([a, a]))", 0),
        ("helper(a)", 0),
        ("np.hypot(a, a) + np.std(np.stack([a, -a]))", 0),
        ("a ** 1.5 + a ** 2.2", 0),
        ("a ** b", 1),
        ("np.tanh(a) + np.sinh(a) + np.log1p(a) + np.expm1(a) + np.arcsinh(a) + np.arctanh(a) + np.sinc(a)", 6),
        ("a % 2 + a.astype('f4') + a.clamp(0, 1)", 3),
        ("np.floor(a) + np.round(a) + a // 2 + a.astype(int) + a.detach() + sm.stop_gradient(a)", 0),
    ],
)
def test_slopes_at_zero(row, slope):
    if "clamp" in row or "detach" in row:
        pytest.importorskip("torch")
    bare = {"norm": np.linalg.norm, "array": np.array}
    f = sm.fuse(of_scalars(row, helper=eval("lambda a: norm(array([a, a]))", bare), **bare))
    assert sm.jacobian(f, wrt="a")(0.0, 1.0)[1].item() == slope


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("np.matmul(M, M, axes=[(1, 0)] * 3)", "np.matmul with axes="),
        ("np.add(v, w, where=v > 0)", "with where=.*np.where"),
        ("np.sqrt(v, casting='no')", "casting="),
        ("np.sum(M, 0, out=np.zeros(3))", "cannot be written into a float array"),
        ("np.sort(v, kind='stable')", "np.sort with kind=.*takes only a, axis"),
        ("np.diff(v, prepend=0)", "prepend="),
        ("np.take(v, 1, mode='wrap')", "mode="),
        ("np.linalg.svd(M, hermitian=True)", "hermitian="),
        ("np.linalg.svd(M[:2])", "square"),
        ("np.linalg.eigh(np.kron(M, M))", "sizes from 1 to 4"),
        ("np.stack([v, w], dtype=int)", "astype"),
        ("v.astype(np.uint8)", "uint8.*use float, int or bool"),
        ("v[v > 0]", r"np.where\(mask, x, 0\)"),
        ("v.__setitem__(v > 0, w)", r"np.where\(mask, values, x\)"),
        ("np.where(v > 0)", r"np.where\(mask, a, b\)"),
        ("C[np.argmax(v)]", "np.take"),
        ("np.median([a, b])", "np.median cannot be traced"),
        ("torch.linalg.qr(M)", "aten::linalg_qr cannot be traced"),
        ("torch.nonzero(v)", "aten::nonzero cannot be traced"),
        ("v[torch.abs(v) > 1].sum()", r"torch.where\(mask, a, b\)"),
        ("torch.sin(a) if a > 0 else b", r"use torch.where"),
    ],
)
def test_what_would_differ_is_refused_with_a_remedy(row, message):
    (f,) = expressions([row], **({"torch": pytest.importorskip("torch")} if "torch" in row else {}))
    f.__annotations__ = {**{name: sm.Shape(*shape) for name, shape in ARGUMENTS.items()}, "return": sm.Scalar}
    with pytest.raises((TypeError, ValueError, IndexError), match=rf"line 1\): .*{message}"):
        sm.fuse(f)


@pytest.mark.parametrize("torchs", ["torch.sqrt(M[0, 0].abs())", "M.clamp(0)[0, 0]", "M.sum(dim=0)[0]"])
def test_torch_code_keeps_torchs_meaning_of_a_method_on_numpys_arrays(torchs):
    torch = pytest.importorskip("torch")
    f = eval(f"lambda M: M.std() + M.max(-1)[0].sum() + M[:1].repeat(2, 1)[1, 1] + {torchs}", {"torch": torch})
    assert sm.fuse(f, shapes=[sm.Mat3])(C) == pytest.approx(f(torch.tensor(C)).item(), rel=1e-14)


def test_powers_of_a_matrix_of_any_sign():
    rows = [f"np.linalg.matrix_power(M + 9 * np.eye(3), n={n})" for n in (-2, -1, 0, 3)]
    compare(expressions(rows), rows, numpy_copy, awkward=False)
