"""Choosing the jobs that a query asks for."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable, Sequence
from itertools import compress, count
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
        return not self.positions([latest_end] * len(names), names, [True] * len(names))

    def positions(
        self, ends: Iterable[float], names: Sequence[str | None], failures: Iterable[object]
    ) -> Sequence[int]:
        """Return the positions of the jobs that match. Each argument has one item for each job."""
        tests: list[Iterable[object]] = []
        if (since := self.since) is not None:
            tests.append([end >= since for end in ends])
        if self.name is not None:
            pattern = re.compile(fnmatch.translate(self.name))
            matching = {self.name, *filter(pattern.match, filter(None, set(names)))}
            tests.append(map(matching.__contains__, names))
        if self.failed:
            tests.append(failures)
        return list(compress(count(), map(all, zip(*tests, strict=True)))) if tests else range(len(names))
