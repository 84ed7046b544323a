"""A typical call of every function and every variant of it. The tests and the dashboard both run this table."""

from .. import topics

CALLS = {call.name: call for module in topics(__name__) for call in module.ROWS}
