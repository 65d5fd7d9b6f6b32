"""Choosing the lines that may match a query, in a fraction of the time that parsing them in full takes."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from datetime import datetime

from hwlease.features.history.entry import DAMAGE, Outline, read_outline
from hwlease.features.history.filters import Filters, Summary

_SUCCESS = re.compile(rb'\{"schema": 1, "command": \[[^\]]*\], "exit_code": 0, "ended": "exit"')
"""How hwlease begins the line of a job that succeeded. A line that begins in any other way is parsed."""


def candidates(lines: Sequence[bytes], filters: Filters) -> tuple[Sequence[int], Summary | None]:
    """Return the positions of the lines that may match. A line that cannot be read may match any query.

    Also return a summary of all the lines, if the query needed their outlines and each could be read.
    """
    positions: Sequence[int] = range(len(lines))
    summary = None
    if filters.since is not None or filters.name is not None:
        positions, summary = _by_time_and_name(lines, filters)
    if filters.failed:
        positions = [position for position in positions if not _SUCCESS.match(lines[position])]
    return positions, summary


def _by_time_and_name(lines: Sequence[bytes], filters: Filters) -> tuple[list[int], Summary | None]:
    jobs, readable, unreadable = [], [], []
    for position, line in enumerate(lines):
        try:
            jobs.append(read_outline(line))
            readable.append(position)
        except DAMAGE:
            if not line.isspace():
                unreadable.append(position)
    names = [job.name for job in jobs]
    summary = None if unreadable else (_latest_end(jobs), tuple(set(names)))
    if summary and filters.rule_out(summary):
        return [], summary
    chosen = filters.by_time_and_name(map(Outline.end_time, jobs), names)
    return sorted([*unreadable, *map(readable.__getitem__, chosen)]), summary


def _latest_end(jobs: Sequence[Outline]) -> float:
    """Return a Unix time by which all the jobs had ended, or infinity if a job's date is unusable."""
    # Convert only the earliest and the latest date to a Unix time. Converting every date would add a third to
    # a query's time.
    try:
        starts = [datetime.fromisoformat(job.found_lost or job.started) for job in jobs]
        latest_start = max(starts).timestamp() if min(starts).timestamp() >= 0 else math.inf
    except DAMAGE:
        return math.inf
    # One second is added because `started` leaves out the milliseconds.
    return latest_start + 1 + max([job.wall_s for job in jobs])
