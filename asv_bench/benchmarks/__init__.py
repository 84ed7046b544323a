"""The tables of cases, and the asv suite that runs them."""

import importlib
import pkgutil
import sys


def topics(package):
    """The modules of a table, which has one for each topic."""
    names = [module.name for module in pkgutil.iter_modules(sys.modules[package].__path__)]
    return [importlib.import_module(f"{package}.{name}") for name in names if not name.startswith("_")]
