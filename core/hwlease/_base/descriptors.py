"""File descriptors that are closed in a forked child.

A child that kept a copy of a claim's descriptor, for example, would keep the lease after its parent died.
"""

from __future__ import annotations

import errno
import os
import threading
from contextlib import suppress

from hwlease._base.fork_hooks import register_own_fork_hooks
from hwlease.errors import Shortage

fork_lock = threading.RLock()
"""Hold this lock from opening a descriptor until it is wrapped in a `CloseOnForkFd`.

Every fork takes the lock too, so no other thread can fork a child that would keep the descriptor open.
"""

_open: set[CloseOnForkFd] = set()


class CloseOnForkFd:
    """A descriptor that is closed by `close()` and in a forked child, but never by the garbage collector.

    The object takes ownership of `fd`. If `fd` is 0, 1 or 2, it is moved to a higher number.
    """

    __slots__ = ("fd",)

    def __init__(self, fd: int) -> None:
        self.fd = above_streams(fd)
        _open.add(self)

    @classmethod
    def open(cls, path: str, flags: int, dir_fd: int | None = None, mode: int = 0o666) -> CloseOnForkFd:
        with fork_lock:
            return cls(os.open(path, flags, mode, dir_fd=dir_fd))

    @property
    def closed(self) -> bool:
        return self.fd < 0

    def close(self) -> None:
        with fork_lock:
            fd, self.fd = self.fd, -1
            if fd >= 0:
                os.close(fd)
            _open.discard(self)


def above_streams(fd: int) -> int:
    """Return `fd`, or if it is 0, 1 or 2, move it to a higher number and return that number.

    If a program has closed its standard streams, the next files that it opens get the numbers 0, 1 and 2. If
    a file of hwlease's kept one of those numbers, the program could print into that file, or close it by
    redirecting the stream.
    """
    if not 0 <= fd <= 2:
        return fd
    import fcntl

    try:
        return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)
    finally:
        os.close(fd)


def explain_exhaustion(error: OSError) -> None:
    """Raise an `Error` that gives the fix if `error` means that file descriptors have run out."""
    if error.errno == errno.ENFILE:
        raise Shortage(
            "this host is out of file descriptors; end some programs, or raise the sysctl fs.file-max"
        ) from None
    if error.errno == errno.EMFILE:
        raise Shortage(
            f"this process is out of file descriptors; raise its limit of {os.sysconf('SC_OPEN_MAX')} with "
            "`ulimit -n` (a lease takes 3 to 9, and a job 1 more)"
        ) from None


def _close_in_child() -> None:
    for descriptor in list(_open):
        with suppress(OSError):
            descriptor.close()
    fork_lock.release()


register_own_fork_hooks(before=fork_lock.acquire, parent=fork_lock.release, child=_close_in_child)
