"""The queue: a FIFO for each waiter, named by its arrival and by a digest of what it asks.

It decides order and wakes sleepers. Safety does not depend on it.
"""

from __future__ import annotations

import json
import os
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from hwlease._base.descriptors import CloseOnForkFd
from hwlease.engine.store.directory import DRAFT, REQUEST, WAITER, Store, is_id, new_id
from hwlease.engine.store.format1 import WaiterRecord, demand_fields, read_waiter, waiter_text
from hwlease.engine.store.model import Demand

TICK_S = 1.0
"""How often a waiter shows that it is not stopped."""
STALE_S = 3.0


class QueueEntry(NamedTuple):
    """Places sort in order of arrival."""

    arrival: str
    demand_digest: str
    id: str

    @property
    def file(self) -> str:
        return WAITER + ".".join(self)


def digest_of(demand: Demand) -> str:
    """Equal for waiters who ask exactly the same, of whom only the first needs to watch the holders."""
    text = json.dumps(demand_fields(demand)).encode()
    return f"{zlib.crc32(text):08x}{zlib.adler32(text):08x}"


def entries(names: Iterable[str], before: QueueEntry | None = None) -> list[QueueEntry]:
    last = f"{WAITER}{before.arrival}.~" if before else f"{WAITER}~"
    split = (name.split(".")[1:] for name in names if WAITER < name < last)
    found = [QueueEntry(*parts) for parts in split if len(parts) == 3]
    return sorted(
        place for place in found if not before or (place.arrival, place.id) < (before.arrival, before.id)
    )


def watch(store: Store, place: QueueEntry) -> CloseOnForkFd | None:
    """The waiter's FIFO, or None if it is gone. Sweeps what a dead one has left."""
    fifo = store.watch(place.file) if is_id(place.id) else None
    if fifo is None and is_id(place.id) and store.stat(place.file):
        store.remove(REQUEST + place.id, place.file)
    return fifo


def is_suspended(fifo: CloseOnForkFd) -> bool:
    status = os.fstat(fifo.fd)
    return status.st_nlink == 0 or abs(time.time() - status.st_mtime) > STALE_S


def runs_of_waiters(
    store: Store, queue: Iterable[QueueEntry], seen: list[QueueEntry]
) -> Iterator[Iterator[WaiterRecord]]:
    """The waiters that are not stopped, in runs of one shape. Each that is read is entered in `seen`."""

    def read(run: Iterable[QueueEntry]) -> Iterator[WaiterRecord]:
        for place in run:
            if fifo := watch(store, place):
                stopped = is_suspended(fifo)
                fifo.close()
                if not stopped and (waiter := read_waiter(store, place.id)):
                    seen.append(place)
                    yield waiter

    return (read(run) for _, run in groupby(queue, key=lambda place: place.demand_digest))


class OwnQueueEntry:
    """This process's own place in the queue."""

    def __init__(self, store: Store, waiter: WaiterRecord) -> None:
        self._store, self._waiter = store, waiter
        self.place = QueueEntry(f"{time.time_ns():020}", digest_of(waiter.demand), waiter.owner.id)
        self._fifo: CloseOnForkFd | None = None
        self._touched = 0.0
        self._publish()

    def _publish(self) -> None:
        """If the store is deleted meanwhile, the next tick tries again."""
        self._touched = time.monotonic()
        try:
            self._post()
        except FileNotFoundError:
            pass
        except OSError as error:
            self._store.fail(error)

    def _post(self) -> None:
        self.close()
        # Opened before it takes its name, or a passer-by would sweep it as dead.
        draft = DRAFT + new_id()
        self._fifo = self._store.make_fifo(draft)
        try:
            self._store.replace(REQUEST + self.place.id, waiter_text(self._waiter))
            self._store.rename(draft, self.place.file)
        except BaseException:
            self._store.remove(draft)
            self.close()
            raise

    def update(self, demand: Demand, reason: str, blocked_from_outside: bool) -> None:
        before = self._waiter
        self._waiter = before._replace(
            demand=demand, reason=reason, blocked_from_outside=blocked_from_outside
        )
        if demand != before.demand:
            # Under both names for a moment, so that nobody who looks finds its place empty.
            old_file, old_fifo, self._fifo = self.place.file, self._fifo, None
            self.place = self.place._replace(demand_digest=digest_of(demand))
            try:
                self._publish()
            finally:
                if old_file != self.place.file:
                    self._store.remove(old_file)
                if old_fifo:
                    old_fifo.close()
        elif self._waiter != before:
            with suppress(OSError):
                self._store.replace(REQUEST + self.place.id, waiter_text(self._waiter))

    @property
    def next_tick_s(self) -> float:
        return self._touched + TICK_S - time.monotonic()

    def tick(self) -> bool:
        """Show life. True if the store had lost this waiter, which has now taken its old place again."""
        if self._fifo and os.fstat(self._fifo.fd).st_nlink and self._store.stat(REQUEST + self.place.id):
            os.utime(self._fifo.fd)
            self._touched = time.monotonic()
            return False
        self._store.claims(create=True).close()
        self._publish()
        return True

    def close(self) -> None:
        # In a forked child the descriptor is closed already, and the files are the parent's.
        if self._fifo and not self._fifo.closed:
            self._store.remove(REQUEST + self.place.id, self.place.file)
            self._fifo.close()
        self._fifo = None
