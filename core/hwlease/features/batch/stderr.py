"""Writing to stderr without blocking. A batch must go on while nobody reads, as in `2>&1 | less`."""

from __future__ import annotations

import io
import os
import select
import sys
import time
from contextlib import suppress

from hwlease._base.messages import plural, printable

_LARGEST_BACKLOG_BYTES = 1 << 20


class Stderr(io.StringIO):
    """A text stream that writes what stderr can take now, and keeps the rest for a later `flush`."""

    encoding = sys.stderr.encoding
    """rich draws its bar with ASCII unless this is a Unicode encoding."""

    def __init__(self) -> None:
        super().__init__()
        self._backlog, self._dropped, self._fd = bytearray(), 0, 2
        # A write to a terminal can block even after `poll` has reported room, so O_NONBLOCK is needed.
        # Setting that flag on descriptor 2 would affect the user's shell too, so open the terminal again.
        if os.isatty(2):
            with suppress(OSError):
                self._fd = os.open("/proc/self/fd/2", os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
        self._poller = select.poll()
        self._poller.register(self._fd, select.POLLOUT)

    @property
    def is_behind(self) -> bool:
        return bool(self._backlog)

    def isatty(self) -> bool:
        return os.isatty(self._fd)

    def say(self, message: str, may_drop: bool = False) -> None:
        """Write a line after `hwlease:`. With `may_drop`, it is left out if the reader is far behind."""
        if may_drop and len(self._backlog) > _LARGEST_BACKLOG_BYTES:
            self._dropped += 1
            return
        if self._dropped:
            self.write(f"hwlease: left out {plural(self._dropped, 'message')} while stderr was not read\n")
            self._dropped = 0
        self.write(f"hwlease: {printable(message)}\n")

    def write(self, text: str) -> int:
        self._backlog += text.encode(errors="backslashreplace")
        self.flush()
        return len(text)

    def flush(self) -> None:
        self.drain(0)

    def drain(self, seconds: float | None) -> None:
        """Write the backlog, and wait up to `seconds` (None for no limit) for the reader to take it."""
        began = time.monotonic()
        while self._backlog:
            timeout_ms = None if seconds is None else max(0, began + seconds - time.monotonic()) * 1000
            if not self._poller.poll(timeout_ms):
                return
            try:
                # Once `poll` has reported room in a pipe, writing up to PIPE_BUF bytes does not block.
                del self._backlog[: os.write(self._fd, self._backlog[: select.PIPE_BUF])]
            except BlockingIOError:
                if seconds is not None:
                    return
            except OSError:  # The reader has gone, or the terminal has hung up.
                self._backlog.clear()
