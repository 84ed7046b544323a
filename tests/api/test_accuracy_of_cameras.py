"""The cameras' rounding errors against mpmath, and their second derivatives."""

import mpmath as mp
import numpy as np
import oracles
import pytest
from accuracy import ANGLES, assert_accurate, length, some_then_all
from backends import on
from helpers import both_dtypes

import smallmat as sm
from call_table import makers

torch = pytest.importorskip("torch")


def radtan(p, d):
    x, y = p[:2] / p[2]
    s = x * x + y * y
    radial = (1 + d[0] * s + d[1] * s**2 + d[4] * s**3) / (1 + d[5] * s + d[6] * s**2 + d[7] * s**3)
    return np.array(
        [x * radial + 2 * d[2] * x * y + d[3] * (s + 2 * x * x), y * radial + d[2] * (s + 2 * y * y) + 2 * d[3] * x * y]
    )


def fisheye(p, d):
    angle = mp.atan2(length(p[:2]), p[2])
    return p[:2] / length(p[:2]) * (angle + sum(k * angle ** (2 * n + 3) for n, k in enumerate(d)))


def thin_prism_fisheye(p, d):
    (k1, k2, p1, p2, k3, k4, *prism), (x, y) = d, fisheye(p, [])
    s = x * x + y * y
    tangential = radtan(np.array([x, y, 1]), [0, 0, p1, p2, 0, 0, 0, 0])
    return tangential + np.array([x, y]) * (k1 * s + k2 * s**2 + k3 * s**3 + k4 * s**4) + np.array(prism) * s


def undistort(pixel, d):
    return np.append(list(mp.findroot(lambda x, y: list(radtan(np.array([x, y, 1]), d) - pixel), list(pixel))), 1)


def unified(p, xi):
    return p[:2] / (p[2] + xi * length(p))


def double_sphere(p, d):
    moved = p + np.array([0, 0, d[0] * length(p)])
    return p[:2] / (d[1] * length(moved) + (1 - d[1]) * moved[2])


def equirectangular(p):
    return np.array([mp.atan2(p[0], p[2]), mp.asin(p[1] / length(p))])


def ray_of(forward):
    """The inverse of a projection, for rays that are ahead."""

    def inverse(pixel, *dist):
        x, y = mp.findroot(lambda x, y: list(forward(np.array([x, y, 1]), *dist) - pixel), list(pixel))
        return np.array([x, y, 1]) / length([x, y, 1])

    return inverse


def wide_lenses(rays):
    eye, pixels, cases = np.eye(3, dtype=int), rays[::4, :2] / 3, {}
    models = {
        "double_sphere": (double_sphere, [[-0.2, 0.6]]),
        "unified": (
            lambda p, d: radtan(np.append(unified(p, d[0]), 1), [*d[1:], 0, 0, 0, 0]),
            [[0.9, *makers.RADTAN[:4]]],
        ),
        "thin_prism_fisheye": (thin_prism_fisheye, [[4e-3, -2e-3, 2e-3, -1e-3, 8e-4, -2e-4, 1e-3, -2e-3]]),
        "equirectangular": (equirectangular, []),
    }
    for model, (forward, dist) in models.items():
        for f, reference, x in ((sm.project, forward, rays), (sm.pixel_rays, ray_of(forward), pixels)):
            ours = lambda x, d=None, f=f, model=model: f(x, eye, dist=d, model=model)  # noqa: E731
            cases[f"{f.__name__}-{model}"] = (ours, reference, x, *(np.tile(d, (len(x), 1)) for d in dist))
    return cases


def inputs():
    rng, count = np.random.default_rng(0), len(ANGLES)
    w = oracles.normalize(rng.standard_normal((count, 3))) * ANGLES[:, None]
    rays = np.column_stack([np.sin(0.6 * ANGLES)[:, None] * [0.6, -0.8], np.cos(0.6 * ANGLES)])
    ahead, dist = np.column_stack([w[:, :2] / 4, np.ones(count)]), np.tile(makers.RADTAN, (count, 1))
    eye = np.eye(3, dtype=int)
    return {
        "project-radtan": (lambda p, d: sm.project(p, eye, dist=d), radtan, ahead, dist),
        "project-fisheye": (
            lambda p, d: sm.project(p, eye, dist=d, model="fisheye"),
            fisheye,
            rays,
            makers.fisheye(rng, count) / 5,
        ),
        "unproject-radtan": (lambda p, d: sm.unproject(p, 1, eye, dist=d), undistort, ahead[::4, :2], dist[::4]),
        "pixel_rays-radtan": (lambda p, d: sm.pixel_rays(p, eye, dist=d), ray_of(radtan), ahead[::4, :2], dist[::4]),
        "pixel_rays-fisheye": (
            lambda p, d: sm.pixel_rays(p, eye, dist=d, model="fisheye"),
            ray_of(fisheye),
            rays[::4, :2],
            makers.fisheye(rng, count)[::4] / 5,
        ),
        **wide_lenses(rays),
    }


CASES = inputs()
QUICK = ("project-radtan", "project-fisheye", "unproject-radtan")


@on("cpu", "cuda")
@both_dtypes
@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in CASES])
@some_then_all
def test_values_and_derivatives(name, step, dtype, backend):
    assert_accurate(CASES[name], dtype, backend, step=step)


@pytest.mark.parametrize(
    ("f", "size"),
    [
        (lambda x: sm.project(x + torch.tensor([0, 0, 1]), np.eye(3), model="fisheye"), 3),
        (lambda x: sm.pixel_rays(x, np.eye(3), dist=[0.1, 0, 0, 0], model="fisheye"), 2),
        (lambda x: sm.unproject(x, 1, np.eye(3), dist=makers.RADTAN), 2),
    ],
)
@pytest.mark.slow
def test_first_and_second_derivatives_on_the_axis(f, size):
    x = torch.zeros(size, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(f, x, fast_mode=True) and torch.autograd.gradgradcheck(f, x, fast_mode=True)
    weighted = lambda x: (f(x) * f(x).detach().cos()).sum()  # noqa: E731
    torch.testing.assert_close(
        torch.func.jacrev(torch.func.grad(weighted))(x), torch.autograd.functional.hessian(weighted, x)
    )
