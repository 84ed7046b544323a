"""What NumPy's and torch's calls mean on traced values."""

from . import protocols as protocols
