"""Ranges among the values of a grid, such as `1..5`. They follow bash's `{1..5}`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from hwlease.errors import UsageError

_WHOLE = r"([+-]?\d{1,30})"
_RANGE = re.compile(rf"{_WHOLE} *\.\. *{_WHOLE}(?: *\.\. *{_WHOLE})?")
_NUMBER = r"[+-]?(?:\d[\d_]*(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d+)?"
# This matches values that were probably meant as a range, such as `0.1..0.5`, `1...5`, `1..` and a quoted
# `{1..5}`, but not `../data` or `main..topic`. A word processor turns three dots into U+2026.
_MEANT_AS_RANGE = re.compile(rf"[{{[]?{_NUMBER}(?: *(?:\.\.\.?|\u2026)[=<]? *(?:{_NUMBER})?){{1,2}}[]}}]?")


class Range(NamedTuple):
    """Whole numbers from `first` to `last`, which is included if a step lands on it."""

    first: int
    last: int
    step: int
    """The step is negative if the range counts down."""
    digits: int
    """The length to which each number is padded with zeros."""

    @property
    def size(self) -> int:
        # `len(range(...))` would overflow for a huge range, whose size is needed in order to refuse it.
        return (self.last - self.first) // self.step + 1

    def values(self) -> Iterator[str]:
        return (f"{self.first + index * self.step:0{self.digits}}" for index in range(self.size))


def parse_value(name: str, value: str) -> Range | str:
    """Return the range that one of an axis's values stands for, or else the value's text."""
    if found := _RANGE.fullmatch(value):
        return _range(name, found)
    if _MEANT_AS_RANGE.fullmatch(value):
        escaped = re.sub(r"(?=\.\.|\u2026)", r"\\", value, count=1)
        raise UsageError(
            f"--grid {name}={value:.80} is not a range of whole numbers, written as 1..5 or 0..100..10; "
            f"list the values with commas, or write '{name}={escaped:.80}' if the job should get this text"
        )
    unescaped = re.sub(r"\\(?=\.\.|\u2026)", "", value)
    return unescaped if _MEANT_AS_RANGE.fullmatch(unescaped) else value


def _range(name: str, found: re.Match[str]) -> Range:
    first, last, step = int(found[1]), int(found[2]), int(found[3] or 1)
    # `0..10..100` puts the step in the middle, as Julia and MATLAB do, and would give only the first value.
    if step == 0 or (step < 0 and first < last) or 0 < abs(last - first) < abs(step):
        raise UsageError(
            f"--grid {name}={found[0]} cannot go from {first} to {last} in steps of {step}; "
            "write FIRST..LAST..STEP, as in 0..100..10"
        )
    ends = [end.lstrip("+") for end in (found[1], found[2])]
    is_padded = any(re.match(r"-?0\d", end) for end in ends)
    digits = max(map(len, ends)) if is_padded else 1
    return Range(first, last, abs(step) if first <= last else -abs(step), digits)
