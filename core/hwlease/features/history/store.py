"""Reading the history file, whose lines may be incomplete, edited, out of order or from a later release.

Every query reads the whole file, in blocks of whole lines. It parses only those that are not in the cache.
"""

from __future__ import annotations

import io
import math
import os
import stat
from collections.abc import Iterator, Mapping
from itertools import filterfalse
from operator import add
from typing import IO, Any, NamedTuple

from hwlease.errors import Error
from hwlease.features.history.block_cache import BlockCache
from hwlease.features.history.columns import Columns, Filters, RowMaker
from hwlease.features.history.entry import DAMAGE, NewerFormat, end_of_all, read_entry, read_timing

BLOCK_BYTES = 2 << 20
LONGEST_LINE_BYTES = 32 << 20


class Block(NamedTuple):
    """A part of the file, and the jobs in it that match a query."""

    data: bytes
    jobs: Columns

    def lines(self, last: int | None = None) -> list[bytes]:
        """Return the line of each job, or only of the `last` few."""
        data, offsets = self.data, self.jobs.offsets[-last:] if last else self.jobs.offsets
        return [data[offset : data.find(b"\n", offset) + 1 or None] for offset in offsets]


class _Contents(NamedTuple):
    """What has been read from a block. The cache saves it as a tuple, and each array in it as bytes."""

    line_count: int
    latest_end: float
    """A Unix time by which all jobs had ended. It is infinite if a line does not say when its job ended."""
    columns: tuple[Any, ...] | None = None
    """The jobs, or None if only their times have been read."""
    damaged: tuple[tuple[int, float], ...] = ()
    """The number within the block of each damaged line, and when its job ended."""
    too_new: int = 0


class History:
    """A history file, which has one job's report on each line. A missing file is an empty history."""

    def __init__(self, path: str, environ: Mapping[str, str]) -> None:
        self.path = path
        self.damaged: list[int] = []
        """The numbers of the lines that were skipped as unreadable, unless they are too old to matter."""
        self.too_new = 0
        """How many lines were skipped because they are in a later release's format."""
        self._cache = BlockCache(environ, path)

    def find(self, filters: Filters) -> Iterator[Block]:
        """Return an iterator over the blocks that have matching jobs, in the order of the file.

        A file that cannot be opened raises `Error` here, before the caller has printed anything.
        """
        try:
            # Without O_NONBLOCK, opening a FIFO would wait for a writer.
            fd = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:
            self._cache.keep_only(0)
            return iter(())
        except OSError as error:
            raise self._unreadable(str(error.strerror)) from None
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            os.close(fd)
            raise self._unreadable("it is not a regular file")
        return self._find(fd, filters)

    def _unreadable(self, why: str) -> Error:
        return Error(f"cannot read the history in {self.path}: {why}; HWLEASE_HISTORY names another file")

    def _find(self, fd: int, filters: Filters) -> Iterator[Block]:
        since = -math.inf if filters.since is None else filters.since
        lines_before = full_blocks = 0
        with open(fd, "rb") as file:
            for number, data in enumerate(_blocks(file)):
                contents = self._contents(number, data, since)
                if contents.columns and contents.latest_end >= since:
                    self.damaged += [lines_before + line for line, end in contents.damaged if end >= since]
                    self.too_new += contents.too_new
                    if (jobs := Columns.of(contents.columns).matching(filters)).offsets:
                        yield Block(data, jobs)
                lines_before += contents.line_count
                full_blocks += len(data) >= BLOCK_BYTES
        self._cache.keep_only(full_blocks)

    def _contents(self, number: int, data: bytes, since: float) -> _Contents:
        """Return a block's contents. The jobs may be left out if they all ended before `since`."""
        # The file's last block changes with every job, so saving it would gain nothing.
        is_full = len(data) >= BLOCK_BYTES
        saved = self._cache.load(number, data) if is_full else None
        contents = cached = _Contents(*saved) if saved else None
        if contents is None and since > -math.inf:
            contents = _read_times(data, since)
        if contents is None or (contents.columns is None and contents.latest_end >= since):
            contents = _read_jobs(data)
        if is_full and contents is not cached:
            self._cache.save(number, data, tuple(contents))
        return contents


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    """Yield the file, up to its present size, in blocks of whole lines.

    An overlong line is cut, so that a damaged file cannot fill the memory.
    """
    start, size = 0, os.fstat(file.fileno()).st_size
    while start < size:
        # Finding the block's end first lets one read fetch it, with no second copy to join two pieces.
        file.seek(min(start + BLOCK_BYTES, size) - 1)
        rest = file.readline(LONGEST_LINE_BYTES + 1)
        data = os.pread(file.fileno(), file.tell() - start, start)
        while rest and not rest.endswith(b"\n"):
            rest = file.readline(LONGEST_LINE_BYTES)
        yield data
        start = file.tell() if rest else size


def _read_times(data: bytes, since: float) -> _Contents | None:
    """Return a block's contents without the jobs, or None if its last job has ended since `since`."""
    lines = io.BytesIO(data).readlines()
    if not lines or _end_time(lines[-1]) >= since:
        return None
    try:
        return _Contents(len(lines), end_of_all(filterfalse(bytes.isspace, lines)))
    except DAMAGE:
        return None


def _read_jobs(data: bytes) -> _Contents:
    lines, make_row = io.BytesIO(data).readlines(), RowMaker().row
    rows, damaged, too_new, offset = [], [], 0, 0
    for number, line in enumerate(lines, 1):
        try:
            if len(line) > LONGEST_LINE_BYTES:
                damaged.append((number, math.inf))
            elif not line.isspace():
                rows.append(make_row(offset, read_entry(line)))
        except NewerFormat:
            too_new += 1
        except DAMAGE:
            damaged.append((number, _end_time(line)))
        offset += len(line)
    jobs = Columns.of(zip(*rows, strict=True))
    ends = [*map(add, jobs.starts, jobs.wall_s), *(end for _, end in damaged)]
    latest_end = math.inf if too_new else max(ends, default=-math.inf)
    return _Contents(len(lines), latest_end, tuple(jobs), tuple(damaged), too_new)


def _end_time(line: bytes) -> float:
    """Return when a line's job ended, or infinity if that cannot be read quickly."""
    try:
        timing = read_timing(line)
        return timing.start_time() + timing.wall_s
    except DAMAGE:
        return math.inf
