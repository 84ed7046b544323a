"""One lock around everything that compiles or imports lazily, so that a fork never copies such work half done."""

import functools
import importlib
import os
import threading
from typing import Any

building = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=building.acquire, after_in_parent=building.release, after_in_child=building.release)


@functools.cache
def lazy(module: str) -> Any:
    """Import one of our modules that needs a heavy or optional library."""
    with building:
        return importlib.import_module(f"smallmat.{module}")
