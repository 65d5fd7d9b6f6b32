"""Finding a query's jobs in one block of the history, with as little parsing as possible.

A block that is not in the cache is parsed in two steps. The first reads only what the filters test, from
every line, since lines may be out of order. The second is several times slower, and reads the chosen lines.
"""

from __future__ import annotations

import io
import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from hwlease.features.history.block_cache import CacheEntry
from hwlease.features.history.columns import Columns, RowMaker
from hwlease.features.history.entry import DAMAGE, NewerFormat, read_entry, read_outline
from hwlease.features.history.filters import Filters

LONGEST_LINE_BYTES = 32 << 20
_SHARE_WORTH_CACHING = 0.25
"""If a query chooses more of a block's lines than this, all are parsed, so that later queries parse none."""


class Contents(NamedTuple):
    """What has been read from a block."""

    line_count: int
    latest_end: float = math.inf
    """A Unix time by which all jobs had ended. It is infinite if that is not known."""
    columns: tuple[Any, ...] = ()
    """The jobs, as `Columns.of` takes them. It is empty if they have not been read."""
    damaged: tuple[int, ...] = ()
    """The position within the block of each line that cannot be read."""
    too_new: int = 0


def find_in_block(data: bytes, filters: Filters, cache: CacheEntry) -> Contents:
    """Return the jobs that match, and the unreadable lines that might have matched."""
    contents = Contents(*saved) if (saved := cache.load()) else None
    if contents and filters.since is not None and contents.latest_end < filters.since:
        return Contents(contents.line_count)
    if not contents or not contents.columns:
        lines = _lines(data)
        chosen, latest_end = _choose(lines, filters)
        if len(chosen) > len(lines) * _SHARE_WORTH_CACHING:
            cache.save(tuple(contents := _parse(lines, range(len(lines)))))
        else:
            if not contents and latest_end < math.inf:
                cache.save(tuple(Contents(len(lines), latest_end)))
            contents = _parse(lines, chosen) if chosen else Contents(len(lines))
    if damaged := contents.damaged:
        chosen, _ = _choose(list(map(_lines(data).__getitem__, damaged)), filters)
        damaged = tuple(damaged[position] for position in chosen)
    return contents._replace(columns=tuple(Columns.of(contents.columns).matching(filters)), damaged=damaged)


def _lines(data: bytes) -> list[bytes]:
    return io.BytesIO(data).readlines()


def _choose(lines: Sequence[bytes], filters: Filters) -> tuple[Sequence[int], float]:
    """Return the positions of the lines that match or are unreadable, and a `Contents.latest_end`."""
    if filters == Filters():
        return range(len(lines)), math.inf
    outlines, positions, unreadable = [], [], []
    for position, line in enumerate(lines):
        try:
            outlines.append(read_outline(line))
            positions.append(position)
        except DAMAGE:
            if not line.isspace():
                unreadable.append(position)
    # Converting the dates is a quarter of the work, and only `--since` needs them.
    ends = [math.inf] if filters.since is None else [job.end_time() for job in outlines]
    chosen = filters.positions(ends, [job.name for job in outlines], (not job.succeeded for job in outlines))
    latest_end = math.inf if unreadable else max(ends, default=-math.inf)
    return sorted([*unreadable, *map(positions.__getitem__, chosen)]), latest_end


def _parse(lines: Sequence[bytes], positions: Iterable[int]) -> Contents:
    offsets, make_row = list(accumulate(map(len, lines), initial=0)), RowMaker().row
    rows, damaged, too_new = [], [], 0
    for position in positions:
        try:
            if len(line := lines[position]) > LONGEST_LINE_BYTES:
                damaged.append(position)
            elif not line.isspace():
                rows.append(make_row(offsets[position], read_entry(line)))
        except NewerFormat:
            too_new += 1
        except DAMAGE:
            damaged.append(position)
    jobs = Columns.of(zip(*rows, strict=True))
    latest_end = math.inf if damaged or too_new else max(jobs.ends(), default=-math.inf)
    return Contents(len(lines), latest_end, tuple(jobs), tuple(damaged), too_new)
