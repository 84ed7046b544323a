"""A contest, its rivals, and the inputs that several contests share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import smallmat as sm
from call_table import makers

from .. import peers

MOST_RECORDS = 10**9  # the tests lower it
IMPORTS = "import numpy as np, smallmat as sm\n"


class Rival(NamedTuple):
    name: str
    expression: str
    goal: float | None = None  # the most that our time may be, over the rival's
    setup: Callable[[dict], dict] | None = None  # more names, given the contest's; ImportError skips the rival
    as_ours: str | None = "result"  # its result in our form, or None for a yardstick, which computes something else
    our_part: str = "ours"  # what that is compared with. Both expressions may use `result` and `ours`.
    tolerance: float | None = None  # as a share of each array's largest element, where rounding is not all that differs
    threads: int | None = None  # where it differs from the contest's
    is_own: bool = False  # it is smallmat, used in another way
    is_slow: bool = False  # it takes so long to set up that only the slow tests check it
    allowance: float = 0  # seconds that we may take beyond the goal

    @property
    def is_peer(self):
        """Whether it does the same work without smallmat."""
        return self.as_ours is not None and not self.is_own


class Contest(NamedTuple):
    name: str
    setup: Callable[[], dict]
    expression: str
    rivals: list[Rival]
    items: int = 1
    threads: int | None = 1  # None for all cores
    is_alone: bool = False  # it is timed in a new process, where no other contest has imported anything
    is_count: bool = False  # each expression gives a number, which is compared in place of its time
    is_fresh: bool = False  # each call starts from nothing, so there is nothing to warm up

    def namespace(self):
        return {"np": np, "peers": peers, **{name: getattr(sm, name) for name in sm.__all__}, **self.setup()}


def warp(setup, **comparison):
    return Rival("Warp", "warp()", None, setup, is_slow=True, **comparison)


def own(name, expression, goal=None, **options):
    return Rival(name, expression, goal, is_own=True, **options)


def compiled(expression, make, goal=None, dynamic=False, **comparison):
    """torch.compile of `make(names)`, which `expression` calls `{}`."""

    def setup(names):
        return {"compiled": names["torch"].compile(make(names), dynamic=dynamic)}

    return Rival("torch.compile", expression.format("compiled"), goal, setup, is_slow=True, **comparison)


def plain_and_compiled(expression, make, goal=None, dynamic=False, **options):
    plain = Rival("plain torch", expression.format("plain"), None, lambda names: {"plain": make(names)}, **options)
    return [plain, compiled(expression, make, goal, dynamic)._replace(**options)]


def new_process(name, script, goal=30, warm=False):
    """A whole process that runs the script, with a warm cache or an empty one. It may use `np` and `sm`."""
    script = IMPORTS + script

    def setup():
        if warm:
            peers.python(script)
        return {"script": script}

    rival = Rival("import numpy", "peers.python('import numpy')", goal, as_ours=None, is_slow=True)
    return Contest(name, setup, f"peers.python(script, warm={warm})", [rival], is_fresh=True)


def on_one_openmp_thread(function):
    """pykdtree, which must have been imported, would otherwise take every core."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().wrap(limits=1, user_api="openmp")(function)


def arrays(count, dtype, **makers):
    """With no count, single records. Large batches repeat a block, which is quicker to make."""
    rng = np.random.default_rng(0)
    if count is None:
        return {name: make(rng, 1)[0].astype(dtype) for name, make in makers.items()}
    count = min(count, MOST_RECORDS)
    blocks = {name: make(rng, min(count, 100_000)).astype(dtype) for name, make in makers.items()}
    return {name: np.resize(block, (count, *block.shape[1:])) for name, block in blocks.items()}


def pair_of(make, count=None, dtype=np.float64):
    def setup():
        names = arrays(count, dtype, a=make, b=make)
        return {**names, "out": np.empty_like(names["a"])}

    return setup


def as_tensors(setup, *trained, device="cpu"):
    def wrapped():
        import torch

        if device == "cuda" and not torch.cuda.is_available():
            raise ImportError("no CUDA device", name="a CUDA device")
        names = {k: torch.tensor(x, device=device) if isinstance(x, np.ndarray) else x for k, x in setup().items()}
        for name in trained:
            names[name].requires_grad_()
        return {**names, "torch": torch, "grad": torch.autograd.grad, "on_gpu": device == "cuda"}

    return wrapped


def camera_scene(count, dtype):
    shared = arrays(None, dtype, T=makers.small_poses, K=makers.cameras, dist=makers.radtan[5])
    return {**shared, **arrays(count, dtype, points=makers.ahead)}


def panda(count, dtype):
    robot = {"origins": peers.PANDA_ORIGINS.astype(dtype), "axes": np.tile([0, 0, 1], (7, 1)).astype(dtype)}
    return {**robot, **arrays(count, dtype, q=makers.normal(7))}


MATRICES = {n: makers.normal(n, n) for n in (3, 4)}
DTYPES = (np.float32, np.float64)
MILLIONS = 10_000_000
PROJECT = "project(points, K, cam_from_world=T, dist=dist)"
