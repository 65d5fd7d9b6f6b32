"""Claims: read locks on byte ranges of the store directory itself, and of its parent.

The kernel holds them for as long as any process keeps the open directory, so there is nothing to clean up,
and no file whose deletion could free anything. Read locks do not exclude each other; but asking whether a
write lock would be granted shows everyone else's. So a claimant sets its locks and then looks: of two that
race, at least one sees the other.
"""

from __future__ import annotations

import struct
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache

from hwlease._base.descriptors import CloseOnForkFd
from hwlease.engine.store.ranges import WHOLE_DEVICE, Ranges

if sys.platform != "win32":  # where this module must still import, so that a Pool can say why it cannot work
    import fcntl

_SLOTS = 339_768_274_327  # a prime, below 2**39
# Linux's numbers for locks that belong to an open file description; not every Python build names them.
_GET, _SET = 36, 37
_READ, _WRITE, _UNLOCKED = 0, 1, 2
_FLOCK = struct.Struct("hhqqi4x")
_UNLOCK_ALL = _FLOCK.pack(_UNLOCKED, 0, 0, 0, 0)
_NO_LOCK = _UNLOCK_ALL[:2]
_ONE_BYTE: Ranges = ((0, 1),)


@lru_cache(maxsize=1024)
def offset_of(name: str) -> int:
    # Twice the span, or the kernel would merge one owner's locks on neighbouring slots.
    return int.from_bytes(name.encode(errors="replace"), "big") % _SLOTS * 2 * WHOLE_DEVICE


class Claims:
    """One claimant's open directories, each with the prefix that names take there."""

    def __init__(self, places: Sequence[tuple[CloseOnForkFd, str]]) -> None:
        self._places = places

    def __enter__(self) -> Claims:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def fds(self) -> list[int]:
        return [place.fd for place, _ in self._places]

    def unclaimed(self, names: Iterable[str], within: Ranges) -> Ranges:
        """The parts of `within` that nobody else claims under any of the names; itself if that is all."""
        for place, prefix in self._places:
            for name in names:
                base = offset_of(prefix + name)
                for start, end in within:
                    query = _FLOCK.pack(_WRITE, 0, base + start, end - start, 0)
                    if not fcntl.fcntl(place.fd, _GET, query).startswith(_NO_LOCK):
                        within = _gaps(place.fd, base, within)
                        break
        return within

    def set(self, names: Iterable[str], ranges: Ranges) -> None:
        for place, prefix in self._places:
            for name in names:
                base = offset_of(prefix + name)
                for start, end in ranges:
                    fcntl.fcntl(place.fd, _SET, _FLOCK.pack(_READ, 0, base + start, end - start, 0))

    def lock_marker(self, name: str) -> None:
        self.set((name,), _ONE_BYTE)

    def marker_is_locked(self, name: str) -> bool:
        return not self.unclaimed((name,), _ONE_BYTE)

    def hand_over(self) -> Claims:
        """The same claims under a new owner. Closing this one then does nothing."""
        places, self._places = self._places, ()
        return Claims(places)

    def protect_from_tmpfiles(self) -> None:
        """systemd-tmpfiles leaves alone a directory that someone holds a flock on."""
        with suppress(OSError):
            fcntl.flock(self._places[0][0].fd, fcntl.LOCK_SH | fcntl.LOCK_NB)

    def withdraw(self) -> None:
        """End every claim, also for the processes that have inherited these descriptors."""
        for place, _ in self._places:
            fcntl.fcntl(place.fd, _SET, _UNLOCK_ALL)

    def close(self) -> None:
        for place, _ in self._places:
            place.close()


def _gaps(fd: int, base: int, within: Ranges) -> Ranges:
    gaps, unknown = [], list(within)
    while unknown:
        start, end = unknown.pop()
        answer = fcntl.fcntl(fd, _GET, _FLOCK.pack(_WRITE, 0, base + start, end - start, 0))
        kind, _, at, length, _ = _FLOCK.unpack(answer)
        if kind == _UNLOCKED:
            gaps.append((start, end))
            continue
        # The kernel names any one lock that is in the way; a length of 0 means "to the end".
        if at - base > start:
            unknown.append((start, at - base))
        if length and at - base + length < end:
            unknown.append((at - base + length, end))
    return gaps
