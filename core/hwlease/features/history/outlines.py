"""Choosing lines by their outlines, which are quicker to read than whole jobs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import datetime

from hwlease.features.history.entry import DAMAGE, Outline, read_outline
from hwlease.features.history.filters import Filters, Summary


class Outlines:
    """The `Outline` of each of some lines. A line that cannot be read counts as matching any query."""

    def __init__(self, lines: Sequence[bytes]) -> None:
        self._jobs: list[Outline] = []
        self._positions: list[int] = []
        self._unreadable: list[int] = []
        for position, line in enumerate(lines):
            try:
                self._jobs.append(read_outline(line))
                self._positions.append(position)
            except DAMAGE:
                if not line.isspace():
                    self._unreadable.append(position)
        self._names = [job.name for job in self._jobs]

    def positions(self, filters: Filters) -> list[int]:
        """Return the positions of the lines that may match."""
        failures = (not job.succeeded for job in self._jobs)
        chosen = filters.positions(map(Outline.end_time, self._jobs), self._names, failures)
        return sorted([*self._unreadable, *map(self._positions.__getitem__, chosen)])

    def summary(self) -> Summary | None:
        """Return a summary of the jobs, or None if a line could not be read."""
        return None if self._unreadable else (self._latest_end(), tuple(set(self._names)))

    def _latest_end(self) -> float:
        # Compare the dates as they are, and convert only the extremes. Converting every date to a Unix time
        # would add a third to a query's time.
        try:
            starts = [datetime.fromisoformat(job.found_lost or job.started) for job in self._jobs]
            latest_start = max(starts).timestamp() if min(starts).timestamp() >= 0 else math.inf
        except DAMAGE:
            return math.inf
        # One second is added because `started` leaves out the milliseconds.
        return latest_start + 1 + max([job.wall_s for job in self._jobs])
