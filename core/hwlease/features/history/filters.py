"""Choosing the jobs that a query asks for."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Sequence
from typing import NamedTuple

Summary = tuple[float, tuple[str | None, ...]]
"""A summary of a block's jobs: a Unix time by which all had ended, and their distinct names."""


class Filters(NamedTuple):
    """The flags of `hwlease history` that choose jobs."""

    since: float | None = None
    name: str | None = None
    failed: bool = False

    def rule_out(self, summary: Summary) -> bool:
        """Return whether the summary is enough to tell that none of its jobs matches."""
        latest_end, names = summary
        return not self.by_time_and_name([latest_end] * len(names), names)

    def by_time_and_name(self, ends: Iterable[float], names: Sequence[str | None]) -> Sequence[int]:
        """Return the positions of the jobs that match `since` and `name`, given each job's end and name."""
        positions: Sequence[int] = range(len(names))
        if (since := self.since) is not None:
            positions = [position for position, end in enumerate(ends) if end >= since]
        if self.name is not None:
            # A name such as `sweep[1]` also matches itself, although it is a pattern for `sweep1`.
            matching = {self.name, *fnmatch.filter(filter(None, set(names)), self.name)}
            positions = [position for position in positions if names[position] in matching]
        return positions
