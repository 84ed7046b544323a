"""Our calls beside their peers. `make compare` and the asv suite both run this table.

A contender is an expression, timed as written in the namespace of its contest, so that no wrapper is timed with it.
"""

import contextlib
import functools
import sys

import smallmat as sm

from .. import topics
from ._contest import Contest as Contest
from ._contest import Rival as Rival

CONTESTS = {contest.name: contest for module in topics(__name__) for group in module.GROUPS for contest in group()}
ALL_CORES = sm.get_num_threads()


@functools.lru_cache(maxsize=1)
def _blas(modules):
    """Finding the libraries takes longer than a sample does, so it is done again only after an import."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def use_threads(count, namespace):
    count = count or ALL_CORES
    sm.set_num_threads(count)
    if "torch" in namespace:
        namespace["torch"].set_num_threads(count)
    with contextlib.suppress(KeyError):
        namespace["cv2"].setNumThreads(count)
    if not namespace.get("on_gpu"):
        # Spare BLAS threads spin after a call. They slow NumPy's own code, and take turns on the next contender's core.
        _blas(len(sys.modules)).limit(limits=count)
