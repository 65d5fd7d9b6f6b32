"""Checking the types of values in JSON that another process, or a person, may have written."""

from __future__ import annotations

from typing import Any, TypeVar

T = TypeVar("T")


def expect(kind: type[T], value: Any) -> T:
    """Return the value if it has exactly this type, so that `true` is no int. Otherwise raise TypeError."""
    if type(value) is not kind:
        raise TypeError(value)
    return value


def expect_or_none(kind: type[T], value: Any) -> T | None:
    """Return the value if it is None or has exactly this type. Otherwise raise TypeError."""
    return None if value is None else expect(kind, value)
