"""The queue, which is one FIFO for each waiter, named by its arrival time and a digest of its demand.

The queue decides who goes first and wakes waiters. Damage to it can change the order of grants, but cannot
give a device to two jobs.
"""

from __future__ import annotations

import json
import os
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Literal, NamedTuple

from hwlease._base.descriptors import CloseOnForkFd
from hwlease.engine.store.directory import DRAFT, REQUEST, WAITER, Store, is_id, new_id
from hwlease.engine.store.format1 import demand_fields, read_waiter, waiter_text
from hwlease.engine.store.model import Demand, WaiterRecord

TICK_S = 1.0
"""How often a waiter touches its FIFO to show that it is not suspended."""
STALE_S = 3.0
"""A waiter that has not touched its FIFO for this long counts as suspended."""


class QueueEntry(NamedTuple):
    """A waiter's position in the queue, as the name of its FIFO gives it."""

    arrival: str
    demand_digest: str
    """This is equal for waiters that ask for exactly the same."""
    id: str

    @property
    def fifo_name(self) -> str:
        return f"{WAITER}{self.arrival}.{self.demand_digest}.{self.id}"


def _digest_of(demand: Demand) -> str:
    text = json.dumps(demand_fields(demand)).encode()
    return f"{zlib.crc32(text):08x}{zlib.adler32(text):08x}"


def read_queue(
    store: Store, *, ahead_of: QueueEntry | None = None, listing: Iterable[str] | None = None
) -> list[QueueEntry]:
    """Return the queue in the order in which it is served. Only this function decides that order.

    Args:
        store: The store that holds the queue.
        ahead_of: If given, only the entries that are served before this one are returned.
        listing: The result of `store.listing()`, if the caller has it already.
    """
    # "~" sorts after every digit and letter. Comparing names spares parsing those of later waiters.
    last = f"{WAITER}{ahead_of.arrival}.~" if ahead_of else f"{WAITER}~"
    entries = []
    for name in store.listing() if listing is None else listing:
        if WAITER < name < last and len(parts := name.split(".")) == 4:
            _, arrival, digest, waiter_id = parts
            if not ahead_of or (arrival, waiter_id) < (ahead_of.arrival, ahead_of.id):
                entries.append(QueueEntry(arrival=arrival, demand_digest=digest, id=waiter_id))
    return sorted(entries, key=lambda entry: (entry.arrival, entry.demand_digest, entry.id))


def watch(store: Store, entry: QueueEntry) -> CloseOnForkFd | None:
    """Open a waiter's FIFO. If the waiter is gone, remove its files and return None."""
    fifo = store.watch(entry.fifo_name) if is_id(entry.id) else None
    if fifo is None and is_id(entry.id) and store.stat(entry.fifo_name):
        store.remove(REQUEST + entry.id, entry.fifo_name)
    return fifo


def is_suspended(fifo: CloseOnForkFd) -> bool:
    """Return whether a waiter has stopped touching its FIFO, as after Ctrl-Z, or the FIFO was deleted."""
    status = os.fstat(fifo.fd)
    return status.st_nlink == 0 or abs(time.time() - status.st_mtime) > STALE_S


def waiter_state(store: Store, waiter_id: str) -> Literal["waiting", "suspended"] | None:
    """Return the state of the waiter with this id, or None if it is not in the queue."""
    for entry in read_queue(store, listing=[name for name in store.listing() if name.endswith(waiter_id)]):
        if fifo := watch(store, entry):
            # A waiter that is leaving the queue has just deleted its FIFO, and is not suspended.
            suspended = is_suspended(fifo) and store.stat(entry.fifo_name) is not None
            fifo.close()
            return "suspended" if suspended else "waiting"
    return None


def watch_predecessor(store: Store, earlier: Sequence[QueueEntry], own: QueueEntry) -> CloseOnForkFd | None:
    """Open the FIFO of the nearest earlier waiter that asks for the same and is not suspended, if any."""
    for entry in reversed(earlier):
        if entry.demand_digest == own.demand_digest and (fifo := watch(store, entry)):
            if not is_suspended(fifo):
                return fifo
            fifo.close()
    return None


def runs_of_waiters(
    store: Store, queue: Iterable[QueueEntry], consulted: list[QueueEntry]
) -> Iterator[Iterator[WaiterRecord]]:
    """Return the waiters that are not suspended, grouped into runs of neighbours that ask for the same.

    A record is read only when the caller reaches it. Its entry is then appended to `consulted`.
    """

    def read(run: Iterable[QueueEntry]) -> Iterator[WaiterRecord]:
        for entry in run:
            if fifo := watch(store, entry):
                suspended = is_suspended(fifo)
                fifo.close()
                if not suspended and (waiter := read_waiter(store, entry.id)):
                    consulted.append(entry)
                    yield waiter

    return (read(run) for _, run in groupby(queue, key=lambda entry: entry.demand_digest))


class OwnQueueEntry:
    """A request's own entry in the queue. Creating this joins the queue, and `close` leaves it."""

    def __init__(self, store: Store, waiter: WaiterRecord) -> None:
        self._store, self._waiter = store, waiter
        self.entry = QueueEntry(f"{time.time_ns():020}", _digest_of(waiter.demand), waiter.owner.id)
        self._fifo: CloseOnForkFd | None = None
        self._touched = 0.0
        self._publish()

    def _publish(self) -> None:
        """Create the waiter's FIFO and record. If the store has been deleted, the next tick tries again."""
        self._touched = time.monotonic()
        try:
            self._create_files()
        except FileNotFoundError:
            pass
        except OSError as error:
            self._store.fail(error)

    def _create_files(self) -> None:
        self.close()
        # Open the FIFO before giving it its real name. Other processes delete a waiter's FIFO if nobody has
        # it open.
        draft = DRAFT + new_id()
        self._fifo = self._store.make_fifo(draft)
        try:
            self._store.replace(REQUEST + self.entry.id, waiter_text(self._waiter))
            self._store.rename(draft, self.entry.fifo_name)
        except BaseException:
            self._store.remove(draft)
            self.close()
            raise

    def update(self, demand: Demand, reason: str, blocked_from_outside: bool) -> None:
        """Rewrite the waiter's record if it has changed. A new demand also renames the FIFO."""
        before = self._waiter
        self._waiter = before._replace(
            demand=demand, reason=reason, blocked_from_outside=blocked_from_outside
        )
        if demand != before.demand:
            # Create the new FIFO before removing the old one, so that the waiter is never missing from the
            # queue.
            old_name, old_fifo, self._fifo = self.entry.fifo_name, self._fifo, None
            self.entry = self.entry._replace(demand_digest=_digest_of(demand))
            try:
                self._publish()
            finally:
                if old_name != self.entry.fifo_name:
                    self._store.remove(old_name)
                if old_fifo:
                    old_fifo.close()
        elif self._waiter != before:
            with suppress(OSError):
                self._store.replace(REQUEST + self.entry.id, waiter_text(self._waiter))

    @property
    def next_tick_s(self) -> float:
        """The seconds until `tick` is due."""
        return self._touched + TICK_S - time.monotonic()

    def tick(self) -> bool:
        """Touch the FIFO to show that this waiter is not suspended.

        If someone has deleted the waiter's files, create them again at the same position and return True.
        """
        if self._fifo and os.fstat(self._fifo.fd).st_nlink and self._store.stat(REQUEST + self.entry.id):
            os.utime(self._fifo.fd)
            self._touched = time.monotonic()
            return False
        self._store.claims(create=True).close()
        self._publish()
        return True

    def close(self) -> None:
        # In a forked child the descriptor is closed already, and the files are the parent's.
        if self._fifo and not self._fifo.closed:
            self._store.remove(REQUEST + self.entry.id, self.entry.fifo_name)
            self._fifo.close()
        self._fifo = None
