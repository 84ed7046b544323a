"""Other projects' torch code, fused as it stands, against the same code under torch.compile.

By default every eighth function of the table is raced, and with `EVERY_FUSED=1` all of them.
"""

import functools
import itertools
import os
import random
import sys

import numpy as np

import smallmat as sm
from call_table import makers
from call_table.other_projects import FUNCTIONS
from smallmat import Scalar, Shape, Vec3

from .. import peers
from ._contest import Contest, Rival, arrays, as_tensors, own, plain_and_compiled

_SAMPLE = FUNCTIONS[::8]
EACH, MEDIAN, UNFUSED = (
    "fused, 10,000: ",
    "the median of the fused functions",
    "functions that do not fuse as they stand",
)


def _rivals(expression, goal, **comparison):
    """`expression` calls the function `{}`, and the contest's names have it as `eager`."""

    def eager(names):
        names["torch"].compiler.reset()  # or Dynamo would soon reach its limit of versions of one function
        return names["eager"]

    return plain_and_compiled(expression, eager, goal, is_slow=True, **comparison)


def _with_backward(call, inputs):
    """The function that gives the results of `call(f, inputs)` and their gradients, for fixed cotangents."""
    import torch

    cotangents = {}

    def both(f):
        returned = call(f, inputs)
        floats = [x for x in (returned if isinstance(returned, tuple) else [returned]) if getattr(x, "grad_fn", None)]
        for x in (x for x in floats if x.shape not in cotangents):
            cotangents[x.shape] = torch.linspace(1, 2, x.numel()).reshape(x.shape)
        trained = [x for x in inputs if x.requires_grad]
        return floats, torch.autograd.grad(floats, trained, [cotangents[x.shape] for x in floats])

    return both


def _tensors(row):
    import torch

    return [torch.tensor(x, dtype=torch.float32, requires_grad=True) for x in row.arrays(10_000)]


def _one_function(row):
    import torch

    both = _with_backward(row.call, _tensors(row))
    return {"torch": torch, "eager": row.function(), "fused": row.fused(), "both": both}


def _first_calls():
    """Each round takes the next function, with a new constant in it, so that neither side's cache has its kernels."""
    import torch

    def first_call(rows, factors, speed_up):
        row, factor = next(rows), 1 + factors.random() / 100
        function, inputs = row.function(), _tensors(row)

        def scaled(*given):
            return row.call(function, [given[0] * factor, *given[1:]])

        return _with_backward(lambda f, given: f(*given), inputs)(speed_up(scaled, inputs))

    def fused(f, inputs):
        return sm.fuse(f, shapes=[x.shape[1:] for x in inputs], batched=True)

    def compiled(f, inputs):
        torch.compiler.reset()
        return torch.compile(f, dynamic=False)

    seed = random.random()
    calls = {
        f.__name__: functools.partial(first_call, itertools.cycle(_SAMPLE), random.Random(seed), f)
        for f in (fused, compiled)
    }
    return {"torch": torch, **calls}


def _gaussians():
    import torch
    from gsplat.cuda import _torch_impl as gsplat

    def render(means, quats, scales, coefficients, views, Ks):
        covariances, _ = gsplat._quat_scale_to_covar_preci(quats, scales, compute_preci=False)
        projected = gsplat._fully_fused_projection(means, covariances, views, Ks, 640, 480)
        return *projected[:4], gsplat._spherical_harmonics(3, means, coefficients)

    each = {"means": makers.ahead, "quats": makers.normal(4), "scales": makers.uniform(0.002, 0.02, 3)}
    each["coefficients"] = makers.normal(16, 3)
    inputs = [
        *(torch.tensor(x).requires_grad_() for x in arrays(100_000, np.float32, **each).values()),
        *map(torch.tensor, arrays(1, np.float32, views=makers.small_poses, Ks=makers.cameras).values()),
    ]
    whole = sm.fuse(render, shapes=[Shape(1, *x.shape[1:]) for x in inputs])

    def fused(*given):
        """gsplat's own axis of Gaussians is 1 long in a record."""
        return whole(*(x[:, None] for x in given[:4]), *given[4:])

    return {"torch": torch, "eager": render, "fused": fused, "both": _with_backward(lambda f, x: f(*x), inputs)}


def _small_calls():
    gain, offset, axis = 2.0, 0.5, np.array([0.0, 0.6, 0.8])

    def bare(v: Vec3) -> Scalar:
        return 2.0 * (v @ [0.0, 0.6, 0.8]) + 0.5

    def with_options(v: Vec3, gain: float, offset: float = 0.5) -> Scalar:
        return gain * (v @ [0.0, 0.6, 0.8]) + offset

    def with_constants(v: Vec3) -> Scalar:
        return gain * (v @ axis) + offset

    return {"v": np.ones(3), **{f.__name__: sm.fuse(f) for f in (bare, with_options, with_constants)}}


def _training():
    """The model of the recipe "One line in a model"."""
    import roma
    import torch

    def deform(points, motions):
        rotations = roma.rotvec_to_rotmat(motions[:, :3])
        return (rotations @ points[:, :, None])[:, :, 0] + motions[:, 3:]

    names = as_tensors(lambda: arrays(20_000, np.float32, points=makers.normal(3), targets=makers.normal(3)))()

    @functools.cache
    def learner(f):
        torch.manual_seed(0)
        field = torch.nn.Sequential(torch.nn.Linear(3, 32), torch.nn.ReLU(), torch.nn.Linear(32, 6))
        return field, torch.optim.Adam(field.parameters(), lr=1e-5)

    def step(f):
        field, optimiser = learner(f)
        optimiser.zero_grad()
        loss = (f(names["points"], field(names["points"])) - names["targets"]).square().mean()
        loss.backward()
        optimiser.step()
        return loss, [x.grad for x in field.parameters()]

    return {**names, "step": step, "eager": deform, "fused": sm.fuse(deform, shapes=[Vec3, Shape(6)], batched=True)}


def whole_jobs():
    yield Contest("gsplat's projection and harmonics, 100,000", _gaussians, "both(fused)", _rivals("both({})", 0.25))
    yield Contest("a training step with one fused line", _training, "step(fused)", _rivals("step({})", 1))
    rival = Rival("torch.compile", "compiled()", 0.2, is_slow=True)
    yield Contest("first call of a fused function, and backward", _first_calls, "fused()", [rival], is_fresh=True)


def small_calls():
    for name, call in (("options", "with_options(v, 2.0)"), ("three constants", "with_constants(v)")):
        yield Contest(f"one fused call with {name}", _small_calls, call, [own("one with none", "bare(v)", 1.15)])


def each_function():
    for row in FUNCTIONS if os.environ.get("EVERY_FUSED") else _SAMPLE:
        name = f"{EACH}{row.module.partition('.')[0]} {row.name}"
        rivals = _rivals("both({})", 1, **peers.roma_comparison(row.name))
        yield Contest(name, functools.partial(_one_function, row), "both(fused)", rivals, 10_000)


def median(rows):
    """The row, if any, that sums up the single functions' rows against torch.compile."""
    rows = [row for row in rows if row["contest"].startswith(EACH) and row["goal"] and "ratio" in row]
    figures = {key: float(np.median([row[key] for row in rows])) for key in ("ours", "theirs", "ratio") if rows}
    return [{**rows[0], **figures, "contest": MEDIAN, "goal": 0.3}] if len(rows) > 1 else []


def _count_unfused():
    import torch

    count = 0
    for row in FUNCTIONS:
        try:
            row.call(row.fused(), [torch.tensor(x, dtype=torch.float32) for x in row.arrays(2)])
        except (TypeError, ValueError, RuntimeError) as error:
            print(error, file=sys.stderr)
            count += 1
    return count


def share_that_fuses():
    def setup():
        for row in FUNCTIONS:
            row.function()  # A missing library skips the row.
        return {"count": _count_unfused}

    rival = Rival("all the functions", str(len(FUNCTIONS)), 0.1, as_ours=None, is_slow=True)
    yield Contest(UNFUSED, setup, "count()", [rival], is_count=True)


GROUPS = [whole_jobs, small_calls, share_that_fuses, each_function]
