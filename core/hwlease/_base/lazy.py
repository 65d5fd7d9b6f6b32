"""Exporting names from a package without importing their modules until the names are used."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Mapping
from importlib import import_module
from typing import Any


def lazy_exports(
    package: str, names_by_module: Mapping[str, Collection[str]], submodules: Collection[str] = ()
) -> Callable[[str], Any]:
    """Return a `__getattr__` function for a package.

    Args:
        package: The package's `__name__`.
        names_by_module: The names to export, under the full name of the module that defines them.
        submodules: The package's own modules that may be used as attributes without being imported first.
    """

    def get(name: str) -> Any:
        if name in submodules:
            return import_module(f"{package}.{name}")
        for module, names in names_by_module.items():
            if name in names:
                value = getattr(import_module(module), name)
                setattr(sys.modules[package], name, value)
                return value
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return get
