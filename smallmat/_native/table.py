"""The plans of one function."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Collection, Hashable

from .._core.locking import planning
from . import structs
from .capi import Owner

MOST_PLANS = 512
# Without the GIL, threads that count references to one table slow each other down. So a function's first tables
# last as long as it does, and the entry need not count.
_MOST_LASTING = 64 if structs.IS_FREE_THREADED else 0


class _Addresses(bytes):
    """The plans' addresses, and their numbers in the order of search, which the entry changes.

    The entry holds this during a call, so it owns all that they point to.
    """

    plans: dict[Hashable, tuple[structs.Plan, Owner]]


class Table:
    def __init__(self, fallback: Callable[..., object]) -> None:
        self.holder: list[object] = [None, fallback, False, False]
        self._lasting: list[_Addresses] = []
        self.clear()

    def _replace(self, plans: dict[Hashable, tuple[structs.Plan, Owner]]) -> None:
        listed = [plan for plan, _ in plans.values()]
        order = sorted(range(len(listed)), key=lambda k: listed[k].used_at)[::-1]
        addresses = _Addresses(struct.pack(f"{2 * len(listed)}q", *map(ctypes.addressof, listed), *order))
        addresses.plans = self._plans = plans
        self.holder[structs.PLANS] = addresses
        is_lasting = len(self._lasting) < _MOST_LASTING
        self._lasting += [addresses] * is_lasting
        self.holder[structs.LASTING_PLANS] = is_lasting and addresses

    def guard(self, guards: bytes) -> None:
        """No plan is used unless these `guards.Guards` pass."""
        self.holder[structs.GUARDS] = guards or False

    def __contains__(self, key: Hashable) -> bool:
        return key in self._plans

    def __len__(self) -> int:
        return len(self._plans)

    def add(self, key: Hashable, plan: structs.Plan, owner: Owner) -> None:
        """When the table is full, the plan that has gone unused the longest makes room."""
        with planning:
            plans = dict(self._plans)
            plan.used_at = max((other.used_at for other, _ in plans.values()), default=0) - 1  # after the one in use
            if len(plans) >= MOST_PLANS:
                del plans[min(plans, key=lambda key: plans[key][0].used_at)]
            plan.successor = len(plans)
            self._replace({**plans, key: (plan, owner)})

    def discard(self, kernels: Collection[int]) -> None:
        """Drop the plans that run the kernels at these addresses."""
        with planning:
            self._replace({key: entry for key, entry in self._plans.items() if entry[0].kernel not in kernels})

    def clear(self) -> None:
        with planning:
            self._replace({})
