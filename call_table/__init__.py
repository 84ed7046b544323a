"""A typical call of every function and every variant of it. The tests and the dashboard both run this table."""

import importlib
import pkgutil

_TOPICS = [importlib.import_module(x.name) for x in pkgutil.iter_modules(__path__, f"{__name__}.")]
CALLS = {call.name: call for topic in _TOPICS for call in getattr(topic, "ROWS", ())}
