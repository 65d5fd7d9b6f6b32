"""Finding a query's jobs in one block of the history, with as little parsing as possible.

A block is a run of whole lines, of about 2 MiB. If a block is not in the cache, `candidates` takes a quick
look at every line, since lines may be out of order. Only the lines that it chooses are parsed in full.
"""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from hwlease.features.history.block_cache import CacheEntry
from hwlease.features.history.candidates import candidates
from hwlease.features.history.columns import Columns, RowMaker
from hwlease.features.history.entry import DAMAGE, NewerFormat, read_entry
from hwlease.features.history.filters import Filters, Summary

LONGEST_LINE_BYTES = 32 << 20
_FRACTION_WORTH_CACHING = 0.25
"""If a query chooses more than this fraction of a block's lines, the whole block is parsed and cached."""


class Contents(NamedTuple):
    """What has been read from a block."""

    line_count: int
    summary: Summary | None = None
    """The block's summary, or None if the block has a line that cannot be read."""
    columns: tuple[Any, ...] = ()
    """The jobs, as `Columns.of` takes them, or nothing if only the summary has been read."""
    damaged: tuple[int, ...] = ()
    """The position within the block of each line that cannot be read."""
    too_new: int = 0
    """How many lines are in a later release's format."""


def find_in_block(data: bytes, filters: Filters, cache: CacheEntry) -> Contents:
    """Return the jobs that match, and the unreadable lines that might have matched."""
    contents = Contents(*saved) if (saved := cache.load()) else None
    if contents and contents.summary and filters.rule_out(contents.summary):
        return Contents(contents.line_count)
    if not contents or not contents.columns:
        contents = _read(_lines(data), filters, cache)
    if damaged := contents.damaged:
        positions, _ = candidates(list(map(_lines(data).__getitem__, damaged)), filters)
        damaged = tuple(damaged[position] for position in positions)
    jobs = Columns.of(contents.columns).matching(filters)
    return Contents(contents.line_count, None, tuple(jobs), damaged, contents.too_new)


def _lines(data: bytes) -> list[bytes]:
    return io.BytesIO(data).readlines()


def _read(lines: Sequence[bytes], filters: Filters, cache: CacheEntry) -> Contents:
    """Parse at least the lines that may match, and cache the results that do not depend on the filters."""
    positions, summary = candidates(lines, filters)
    if len(positions) > len(lines) * _FRACTION_WORTH_CACHING:
        cache.save(tuple(contents := _parse(lines, range(len(lines)))))
        return contents
    if summary:
        cache.save(tuple(Contents(len(lines), summary)))
    return _parse(lines, positions)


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
    summary = None if damaged or too_new else (max(jobs.ends(), default=0), tuple(set(jobs.names)))
    return Contents(len(lines), summary, tuple(jobs), tuple(damaged), too_new)
