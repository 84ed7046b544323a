"""Letting public functions call their native entry directly, for as long as torch.compile is not loaded.

Dynamo cannot trace a builtin, only a Python function that names a twin. That extra frame is a seventh of a small
call, so it is left out until `torch._dynamo` is imported, which a finder that finds nothing gets to see.
"""

from __future__ import annotations

import sys
from typing import Any

_DYNAMO = "torch._dynamo"


class _Watcher:
    def __init__(self) -> None:
        self.replaced: list[tuple[dict[str, Any], str, Any]] = []
        self.has_seen_dynamo = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name == _DYNAMO:
            self.restore()

    def restore(self) -> None:
        self.has_seen_dynamo = True
        while self.replaced:
            namespace, name, call = self.replaced.pop()
            namespace[name] = call


_watcher = _Watcher()


def take(namespace: dict[str, Any], call: Any, entry: Any) -> None:
    """Put `entry` wherever `namespace` has `call`."""
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)
    for name in [name for name, value in list(namespace.items()) if value is call]:
        namespace[name] = entry
        _watcher.replaced.append((namespace, name, call))
    if _watcher.has_seen_dynamo or _DYNAMO in sys.modules:
        _watcher.restore()
