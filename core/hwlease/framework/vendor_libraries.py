"""Having plugins do without vendors' libraries, whose answers cannot be recorded or faked."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_only_under: list[str] = []


def block_vendor_libraries(unless_under: str = os.devnull) -> None:
    """From now on ctypes finds no library in this process, but for those in one folder."""
    _listen()
    _only_under.append(f"{unless_under}/")


@contextmanager
def blocked(unless_under: str) -> Iterator[None]:
    block_vendor_libraries(unless_under)
    try:
        yield
    finally:
        _only_under.pop()


@cache
def _listen() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "ctypes.dlopen" and _only_under and arguments[0]:
        name = os.fsdecode(arguments[0])
        if not name.startswith(_only_under[-1]):
            # The dynamic linker's own words, which bindings look for.
            raise OSError(f"{name}: cannot open shared object file: No such file or directory")
