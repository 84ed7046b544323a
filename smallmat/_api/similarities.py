"""Similarities: a rotation, a uniform scale and a translation, as `[sR | t]`."""

from .._core.arrays import Array, ArrayLike
from .._core.records import Sim3, Vec3
from .._dispatch.batch_rules import LeadingAxes
from .._dispatch.public import exposes
from .._formulas import se3, sim3

__all__ = ["sim3_compose", "sim3_exp", "sim3_invert", "sim3_log", "sim3_transform"]


@exposes(sim3.exp)
def sim3_exp(x: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The matrix exponential of `[hat(w) + log(s) I | v]`: `x` `(..., 7)` is `[v, w, log(s)]`, and gives `(..., 4, 4)`.

    GTSAM puts `w` first.

    Examples:
        >>> smallmat.sim3_exp([1, 0, 0, 0, 0, 0, np.log(2)])[0].round(4)
        array([2.    , 0.    , 0.    , 1.4427])
    """


@exposes(sim3.log)
def sim3_log(S: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """The `[v, w, log(s)]` `(..., 7)` whose `sim3_exp` is `S` `(..., 4, 4)`, with an angle in [0, pi].

    Examples:
        >>> smallmat.sim3_log(smallmat.sim3_exp([1, 2, 3, 0.1, 0.2, 0.3, -0.5]))
        array([ 1. ,  2. ,  3. ,  0.1,  0.2,  0.3, -0.5])
    """


def _sim3_compose(a: Sim3, b: Sim3) -> Sim3:
    return se3.compose(a, b)


@exposes(_sim3_compose)
def sim3_compose(a: ArrayLike[Array], b: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """`a @ b` for similarities `(..., 4, 4)` or `(..., 3, 4)`; `b` acts first. A pose is a similarity of scale 1.

    Examples:
        >>> smallmat.sim3_compose(np.diag([2, 2, 2, 1]), smallmat.make_pose(np.eye(3), [1, 0, 0]))[0]
        array([2., 0., 0., 2.])
    """


@exposes(sim3.invert)
def sim3_invert(S: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """`[R.T / s | -R.T @ t / s]`, the inverse `(..., 4, 4)` of a similarity. Use `inv` where the scale is not uniform.

    Examples:
        >>> smallmat.sim3_invert(np.diag([2, 2, 2, 1])).diagonal()
        array([0.5, 0.5, 0.5, 1. ])
    """


def _sim3_transform(S: Sim3, points: Vec3) -> Vec3:
    return se3.apply(S, points)


@exposes(_sim3_transform, LeadingAxes("points"))
def sim3_transform(S: ArrayLike[Array], points: ArrayLike[Array], *, out: ArrayLike[Array] | None = None) -> Array:
    """`s R @ p + t` for similarities `(..., 4, 4)` and points `(..., 3)`, lined up as in `transform_points`.

    Examples:
        >>> smallmat.sim3_transform(np.diag([2, 2, 2, 1]), [1, 2, 3])
        array([2., 4., 6.])
    """
