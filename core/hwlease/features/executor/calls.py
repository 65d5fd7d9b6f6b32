"""Naming a submitted function, and calling it for each item in a chunk of `map`."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from hwlease._base.messages import printable, shortened

_LONGEST_NAME = 80


class ForEach(partial[Any]):
    """Calls a function with each tuple of arguments in a chunk, and returns the list of results."""

    def __call__(self, chunk: Iterable[tuple[Any, ...]]) -> list[Any]:
        call = super().__call__
        return [call(*arguments) for arguments in chunk]


def name_of(function: object) -> str:
    """Return a callable's name for `hwlease status`.

    Other users see the name, so it is never a `repr`, which could show the arguments of a `partial`.
    """
    while isinstance(function, partial):
        function = function.func
    name = getattr(function, "__name__", None)
    return shortened(
        printable(name if name and isinstance(name, str) else type(function).__name__), _LONGEST_NAME
    )
