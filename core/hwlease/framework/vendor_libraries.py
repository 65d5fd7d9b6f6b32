"""Blocking vendors' libraries, so that plugins fall back to tools, whose output can be recorded or faked."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_allowed_folders: list[str] = []
"""The `unless_under` of each call that is in force. Only the latest call counts."""


def block_vendor_libraries(unless_under: str = os.devnull) -> None:
    """Make ctypes in this process fail to load any library from outside the folder `unless_under`."""
    _install_audit_hook()
    _allowed_folders.append(f"{unless_under}/")


@contextmanager
def blocked(unless_under: str) -> Iterator[None]:
    """Block vendors' libraries until the `with` block ends."""
    block_vendor_libraries(unless_under)
    try:
        yield
    finally:
        _allowed_folders.pop()


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_refuse_dlopen)


def _refuse_dlopen(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "ctypes.dlopen" and _allowed_folders and arguments[0]:
        name = os.fsdecode(arguments[0])
        if not name.startswith(_allowed_folders[-1]):
            # Use the dynamic linker's message, so that a binding treats the library as not installed.
            raise OSError(f"{name}: cannot open shared object file: No such file or directory")
