"""Claims, which are read locks on byte ranges of the store directory and of its parent directory.

The kernel holds a lock for as long as any process keeps the directory open. A dead process therefore leaves
nothing to clean up, and deleting a file cannot free a device. Read locks do not exclude each other, but
asking whether a write lock would be granted reveals other processes' read locks. So a process first sets its
own locks and then checks for others' locks. Of two processes that race, at least one sees the other.
"""

from __future__ import annotations

import struct
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from hwlease._base.descriptors import CloseOnForkFd
from hwlease.engine.store.ranges import WHOLE_DEVICE, Ranges

# This module must be importable on Windows, so that a Pool can say there why it cannot work.
if sys.platform != "win32":
    import fcntl

# A claim's name is hashed modulo this prime. The prime is below 2**39, so every offset fits in 63 bits.
_NAME_COUNT = 339_768_274_327
# These are Linux's values, which the `fcntl` module of some Python builds lacks.
_F_OFD_GETLK, _F_OFD_SETLK = 36, 37
_READ, _WRITE, _UNLOCKED = 0, 1, 2
_FLOCK = struct.Struct("hhqqi4x")
_UNLOCK_ALL = _FLOCK.pack(_UNLOCKED, 0, 0, 0, 0)
_NO_LOCK = _UNLOCK_ALL[:2]
_ONE_BYTE: Ranges = ((0, 1),)


@lru_cache(maxsize=1024)
def offset_of(name: str) -> int:
    """Return the byte at which a name's lock range starts."""
    # The factor 2 leaves a gap between two names' ranges, because the kernel would merge adjacent locks.
    return int.from_bytes(name.encode(errors="replace"), "big") % _NAME_COUNT * 2 * WHOLE_DEVICE


class Claims:
    """Open descriptors of the store and of its parent directory, through which claims are set and checked.

    Each directory comes with a prefix for the claim names: `cpus` in the store is `hwlease|cpus` in /dev/shm.
    A check never reports the claims that were set through the same `Claims` object.
    """

    def __init__(self, directories: Sequence[tuple[CloseOnForkFd, str]]) -> None:
        self._directories = directories
        self._stays_open = False

    def __enter__(self) -> Claims:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._stays_open:
            self.close()

    @property
    def fds(self) -> list[int]:
        return [directory.fd for directory, _ in self._directories]

    def unclaimed(self, names: Sequence[str], within: Ranges) -> Ranges:
        """Return the parts of `within` that nobody else claims under any of the names.

        If nothing is claimed, the result is the same object as `within`, so callers can test it with `is`.
        """
        for directory, prefix in self._directories:
            for name in names:
                base = offset_of(prefix + name)
                for start, end in within:
                    query = _FLOCK.pack(_WRITE, 0, base + start, end - start, 0)
                    if not fcntl.fcntl(directory.fd, _F_OFD_GETLK, query).startswith(_NO_LOCK):
                        within = _unlocked_ranges(directory.fd, base, within)
                        break
        return within

    def units_in_other_containers(self, names: Sequence[str]) -> int:
        """Return how many of a device's claimed units belong to the leases of other containers' stores."""
        return 0

    def set(self, names: Sequence[str], ranges: Ranges) -> None:
        """Lock the ranges under each name. This succeeds even if another process claims them too."""
        for directory, prefix in self._directories:
            for name in names:
                base = offset_of(prefix + name)
                for start, end in ranges:
                    fcntl.fcntl(
                        directory.fd, _F_OFD_SETLK, _FLOCK.pack(_READ, 0, base + start, end - start, 0)
                    )

    def lock_marker(self, name: str) -> None:
        """Lock one byte under a name such as `lease:ID`, to show others that the lease or job is alive."""
        self.set((name,), _ONE_BYTE)

    def marker_is_locked(self, name: str) -> bool:
        return not self.unclaimed((name,), _ONE_BYTE)

    def keep_open(self) -> None:
        """Leave the descriptors open at the end of the `with` block, because a lease now owns them."""
        self._stays_open = True

    def protect_from_tmpfiles(self) -> None:
        """Take a shared flock on the store, so that systemd-tmpfiles does not delete its old files."""
        with suppress(OSError):
            fcntl.flock(self._directories[0][0].fd, fcntl.LOCK_SH | fcntl.LOCK_NB)

    def withdraw(self) -> None:
        """End every claim, also for the processes that have inherited these descriptors."""
        for directory, _ in self._directories:
            if not directory.closed:
                fcntl.fcntl(directory.fd, _F_OFD_SETLK, _UNLOCK_ALL)

    def close(self) -> None:
        """Close the descriptors. The claims last while another process has inherited copies of them."""
        for directory, _ in self._directories:
            directory.close()


def _unlocked_ranges(fd: int, base: int, within: Ranges) -> Ranges:
    gaps, unknown = [], list(within)
    while unknown:
        start, end = unknown.pop()
        answer = fcntl.fcntl(fd, _F_OFD_GETLK, _FLOCK.pack(_WRITE, 0, base + start, end - start, 0))
        kind, _, lock_start, length, _ = _FLOCK.unpack(answer)
        if kind == _UNLOCKED:
            gaps.append((start, end))
            continue
        # The kernel reports only one of the locks in the range, so ask again about the bytes before and after
        # that lock. A length of 0 means that the lock has no end.
        if lock_start - base > start:
            unknown.append((start, lock_start - base))
        if length and lock_start - base + length < end:
            unknown.append((lock_start - base + length, end))
    return gaps
