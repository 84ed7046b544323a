"""Random programs with views, writes in place, integers, casts and gradient controls match eager Python, or raise."""

import random
import re

import numpy as np
import pytest

import smallmat as sm

# Each statement keeps {a}, {b} and {c} vectors of 3, of whatever dtype, and m a 3x3 matrix. `xp` is the library.
SHARED = """
    {a} = {b} + {c} ; {a} = {b} * {c} ; {a} = {b} - {k} ; {a} = {b} / 2 ; {a} = {b} * 0.75 ; {a} = -{b}
    {a} = abs({b}) ; {a} = {b} // 2 ; {a} = {b} % 3 ; {a} = {b} ** 2 ; {a} = xp.floor({b}) ; {a} = xp.maximum({b}, {c})
    {a} = xp.sign({b}) ; {a} = xp.where({b} > {c}, {b}, {a}) ; {a} = {b} < {c} ; {a} = ({b} > 0) * {c}
    {a} = xp.clip({b}, -1, {k}) ; {a} = {b} ; {a} = {b}[:] ; {a} = m[{k}] ; {a} = m[:, {k}] ; {a} = m.T[{k}]
    {a} = m.reshape(9)[{k}::3] ; m = m.T ; {a} += {b} ; {a} *= 2 ; {a} -= {k} ; {a}[{k}] = {b}[0]
    {a}[:2] = {b}[1:] * 1 ; {a}[{b} > 0] = {k} ; {a}[:] = {b} / 2 ; m[{k}] = {b} * 1 ; m *= 0.5 ; m[{k}, 1] += {b}[2]
    m = {b}[:, None] * {c} ; {a} = (m * {b}).sum(1) ; {a} = {b}[[2, 0, 0]] ; {a} = {b} + {c}.sum()
    {a} = {b} * {c}.max() ; {a} = {b} + {c}[{a}.argmax()] ; {a}[{b}.argmin()] = {k} ; {a} = {b}.cumsum(0)
    {a} = xp.stack([{b}[0], {c}[1], {a}[2]]) ; {a} = xp.concatenate([{b}[1:], {c}[:1]]) ; {a} = xp.roll({b}, 1)
    {a} = xp.zeros_like({b}) ; {a} = xp.full_like({b}, 2) ; {a} = {b} & {c} ; {a} = {b} >> 1
"""
OWN = {
    "numpy": """
    {a} = {b}.astype(int) ; {a} = {b}.astype(np.float32) ; {a} = {b}.astype(float) ; {a} = {b}.astype(np.int32)
    {a} = {b}.astype({c}.dtype) ; {a} = {b}.copy() ; {a} = {b}[::-1] ; {a} = np.einsum("ii->i", m) ; {a} = np.sort({b})
    {a} = np.asarray({b}) ; {a} = np.array([{b}[0], {c}[1], {k}]) ; np.add({b}, {c}, out={a}) ; {a} = m @ {b}
    {a}.sort() ; {a} = np.argsort({b} + [0, 0.001, 0.002]) ; {a} = m.ravel()[3:6] ; {a} = np.round({b}) ; {a}.fill({k})
    """,
    "torch": """
    {a} = {b}.long() ; {a} = {b}.double() ; {a} = {b}.float() ; {a} = {b}.int() ; {a} = {b}.to({c}.dtype)
    {a} = {b}.clone() ; {a} = {b}.detach() ; {a} = {b}.data ; {a} = {b} * {c}.detach()
    {a} = {b}.new_tensor({c}.tolist()) ; {a} = {b}.flip(0) ; with xp.no_grad(): {a} = {b} * {c}
    with xp.no_grad(): {a} += 1 ; {a}.data.mul_(2) ; {a} = Doubled.apply({b}) ; {a} = m.diagonal() ; {a}.clamp_(min=0)
    {a}.copy_({b} * 1) ; {a} = {b}.sort(stable=True)[0] ; m = m.contiguous() ; {a} = m.unbind(1)[{k}] ; {a} = m.amax(0)
    {a}.masked_fill_({b} > 0, 1) ; {a} = {b} * {c}[0].item() ; {a}.zero_()
    """,
}
RECORDS = np.random.default_rng(0).integers(-24, 25, (6, 5, 3)) / 8  # Eighths leave little to round, and make ties.


def statements(library):
    return [x.strip() for x in re.split(" ; |\n", SHARED + OWN[library]) if x.strip()]


def compiled(lines, names):
    lines = ["r = r * 1", "x, y, m = r[0], r[1] * 1, r[2:]", "z = x + y", *lines, "return x, y, z, m, r"]
    exec("\n    ".join(["def f(r):", *lines]), names)
    return names["f"]


def on_numpy(f, is_fused):
    with np.errstate(all="ignore"):
        return f(RECORDS) if is_fused else tuple(map(np.stack, zip(*map(f, RECORDS))))


def on_torch(f, is_fused):
    """With the gradient of a mix of the results."""
    import torch

    records = torch.tensor(RECORDS, dtype=torch.float32, requires_grad=True)
    results = f(records) if is_fused else tuple(map(torch.stack, zip(*map(f, records))))
    loss = sum((x * torch.arange(1, 4) * k).sum() for k, x in enumerate(results, 1) if x.requires_grad)
    return tuple(x.detach().numpy() for x in (*results, *torch.autograd.grad(loss, records)))


def names_for(library):
    if library == "numpy":
        return {"np": np, "xp": np}
    torch = pytest.importorskip("torch")

    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x + 1)
        backward = staticmethod(lambda ctx, gradient: 2 * gradient)

    return {"xp": torch, "Doubled": Doubled}


def program(seed, library, run):
    """It grows by statements that eager Python accepts."""
    rng, lines, names = random.Random(seed), [], names_for(library)
    while len(lines) < 8:
        line = rng.choice(statements(library)).format(**dict(zip("abc", rng.choices("xyz", k=3))), k=rng.randrange(3))
        try:
            run(compiled([*lines, line], names), False)
        except (TypeError, ValueError, RuntimeError, IndexError):
            continue
        lines.append(line)
    return lines, compiled(lines, names)


@pytest.mark.parametrize("library", OWN)
@pytest.mark.parametrize("first", [0, *(pytest.param(k, marks=pytest.mark.slow) for k in range(10, 200, 10))])
def test_a_program_matches_or_raises(library, first):
    run, wrong, refused = on_numpy if library == "numpy" else on_torch, [], []
    for seed in range(first, first + 10):
        lines, f = program(seed, library, run)
        try:
            found = run(sm.fuse(f, shapes=[sm.Shape(5, 3)]), True)
        except (TypeError, ValueError, RuntimeError) as error:
            assert str(error).startswith("fuse: f (<string>, line"), lines
            refused.append((lines, error))
            continue
        for name, ours, theirs in zip([*"xyzmr", "gradient"], found, run(f, False)):
            if ours.dtype != theirs.dtype or not np.allclose(ours, theirs, 1e-5, 1e-5, equal_nan=True):
                wrong.append(f"{name} of {' ; '.join(lines)}: {ours.dtype} for {theirs.dtype}")
                break
    assert not wrong, "\n".join(wrong)
    assert len(refused) <= 3, refused
