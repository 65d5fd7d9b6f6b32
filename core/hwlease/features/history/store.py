"""Reading the history file, whose lines may be incomplete, edited, out of order or from a later release.

Every query reads the whole file, in blocks of whole lines, and spreads the blocks over the CPUs.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import IO, NamedTuple

from xxhash import xxh3_128_digest

from hwlease.errors import Error
from hwlease.features.history.block_cache import NO_ENTRY, BlockCache
from hwlease.features.history.blocks import LONGEST_LINE_BYTES, Contents, find_in_block
from hwlease.features.history.columns import Columns
from hwlease.features.history.filters import Filters
from hwlease.features.history.workers import map_in_parallel

BLOCK_BYTES = 2 << 20


class Block(NamedTuple):
    """The jobs that match a query in one part of the file, and a function that reads the part again."""

    jobs: Columns
    read: Callable[[], bytes]

    def lines(self) -> list[bytes]:
        """Return the line of each job. Raises `Error` if the file has been edited since they were found."""
        data = self.read()
        return [data[offset : data.find(b"\n", offset) + 1 or None] for offset in self.jobs.offsets]


class _Span(NamedTuple):
    """Where a block is in the file."""

    number: int
    start: int
    size: int


class History:
    """An open history file, which has one job's report on each line. A missing file is an empty history.

    Raises:
        Error: The file cannot be opened.
    """

    def __init__(self, path: str, environ: Mapping[str, str]) -> None:
        self.path = path
        self.damaged: list[int] = []
        """The line numbers of the unreadable lines that were skipped and might have matched the query."""
        self.too_new = 0
        """How many lines were skipped because they are in a later release's format."""
        self._cache = BlockCache(environ, path)
        self._file = open(self._open(), "rb")  # noqa: SIM115

    def close(self) -> None:
        self._file.close()

    def find(self, filters: Filters) -> Iterator[Block]:
        """Yield the blocks that have matching jobs, in the order of the file."""
        # Allocate and free one large buffer. glibc then keeps freed buffers of up to this size instead of
        # returning them to the kernel, so each block reuses the previous block's memory. Getting new memory
        # for every block would add a fifth to the time of an uncached query.
        bytes(8 * BLOCK_BYTES)
        spans, first_line = list(_spans(self._file)), 1
        results = map_in_parallel(partial(self._find_in, filters), spans)
        for (contents, digest), span in zip(results, spans, strict=True):
            self.damaged += [first_line + position for position in contents.damaged]
            self.too_new += contents.too_new
            first_line += contents.line_count
            if (jobs := Columns.of(contents.columns)).offsets:
                yield Block(jobs, partial(self._read_again, span, digest))
        self._cache.keep_only(sum(span.size >= BLOCK_BYTES for span in spans))

    def _open(self) -> int:
        try:
            # Without O_NONBLOCK, opening a FIFO would wait for a writer.
            fd = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:
            return os.open(os.devnull, os.O_RDONLY)
        except OSError as error:
            raise self._unreadable(str(error.strerror)) from None
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            os.close(fd)
            raise self._unreadable("it is not a regular file")
        return fd

    def _unreadable(self, why: str) -> Error:
        return Error(f"cannot read the history in {self.path}: {why}; HWLEASE_HISTORY names another file")

    def _find_in(self, filters: Filters, span: _Span) -> tuple[Contents, bytes]:
        data, digest = self._read(span)
        # The file's last, short block changes whenever a job is added, so caching it would gain nothing.
        entry = self._cache.entry(span.number, digest) if span.size >= BLOCK_BYTES else NO_ENTRY
        return find_in_block(data, filters, entry), digest

    def _read(self, span: _Span) -> tuple[bytes, bytes]:
        data = os.pread(self._file.fileno(), span.size, span.start)
        return data, xxh3_128_digest(data)

    def _read_again(self, span: _Span, earlier_digest: bytes) -> bytes:
        data, digest = self._read(span)
        if digest != earlier_digest:
            raise Error(f"the history in {self.path} was edited while it was being read; try again")
        return data


def _spans(file: IO[bytes]) -> Iterator[_Span]:
    """Divide the file, up to its present size, into blocks of whole lines.

    An overlong line is cut, so that a damaged file cannot fill the memory.
    """
    number, start, size = 0, 0, os.fstat(file.fileno()).st_size
    while start < size:
        file.seek(min(start + BLOCK_BYTES, size) - 1)
        rest = file.readline(LONGEST_LINE_BYTES + 1)
        yield _Span(number, start, file.tell() - start)
        while rest and not rest.endswith(b"\n"):
            rest = file.readline(LONGEST_LINE_BYTES)
        number, start = number + 1, file.tell() if rest else size
