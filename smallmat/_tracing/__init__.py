"""What NumPy's and torch's calls mean on traced values. Importing this package gives those values their protocols."""

from .protocols import install

install()
