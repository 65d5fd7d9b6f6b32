"""The files of deferred requests (`--after`), which wait for other jobs to succeed before they queue.

A deferred request has a record like a waiter's. Its FIFO is named `after1.ID` and not `wait1...`, so the
request is not part of the queue and delays nobody.
"""

from __future__ import annotations

import os
from contextlib import suppress

from hwlease._base.descriptors import CloseOnForkFd
from hwlease.engine.store import queue_entries
from hwlease.engine.store.directory import DEFERRED, DRAFT, HOLDER, REQUEST, WAITER, Store, is_id, new_id
from hwlease.engine.store.format1 import private_text, read_waiter, waiter_text
from hwlease.engine.store.model import WaiterRecord


def read_deferred(store: Store) -> list[WaiterRecord]:
    """Return the deferred requests, oldest first, and remove the files that killed requests have left."""
    listing = store.listing()
    queued = {entry.id for entry in queue_entries.read_queue(store, listing=listing)}
    records = []
    for request_id in (name.removeprefix(DEFERRED) for name in listing if name.startswith(DEFERRED)):
        if not is_id(request_id) or request_id in queued:
            continue
        if is_deferred(store, request_id):
            records.append(read_waiter(store, request_id))
        elif store.stat(DEFERRED + request_id):
            store.remove_record(REQUEST + request_id)
            store.remove(DEFERRED + request_id)
    return sorted(filter(None, records), key=lambda record: record.owner.since)


def watch_deferred(store: Store, request_id: str) -> CloseOnForkFd | None:
    """Open a deferred request's FIFO, which closes once the request is queued, granted or gone."""
    return store.watch(DEFERRED + request_id)


def is_deferred(store: Store, request_id: str) -> bool:
    if fifo := watch_deferred(store, request_id):
        fifo.close()
    return fifo is not None


def watch_any(store: Store, request_id: str) -> CloseOnForkFd | None:
    """Open a FIFO that closes when a request leaves its present state: deferred, queued or granted."""
    kinds = DEFERRED, WAITER, HOLDER
    names = (name for name in store.listing() if name.endswith(request_id) and name.startswith(kinds))
    return next(filter(None, map(store.watch, names)), None)


class OwnDeferredEntry:
    """The record and FIFO of this process's deferred request. `close` may be called even before `publish`."""

    def __init__(self, store: Store, request_id: str) -> None:
        self._store, self._pid = store, os.getpid()
        self._fifo_name, self._record_name = DEFERRED + request_id, REQUEST + request_id
        self._fifo: CloseOnForkFd | None = None
        self._published: WaiterRecord | None = None
        self.tick_s = queue_entries.tick_s_behind(sum(name.startswith(DEFERRED) for name in store.listing()))
        """How often `publish` must be called."""

    def publish(self, waiter: WaiterRecord) -> None:
        """Touch the FIFO to show that we are not suspended, and rewrite any missing or outdated file.

        If the store is full or is being deleted, the next call tries again.
        """
        with suppress(OSError):
            if waiter is not self._published or not self._store.stat(self._record_name):
                self._store.claims(create=True).close()
                self._store.replace(self._record_name, waiter_text(waiter))
                self._store.add_private(self._record_name, private_text(waiter.owner))
                self._published = waiter
            if self._fifo and os.fstat(self._fifo.fd).st_nlink:
                queue_entries.touch(self._fifo, self.tick_s)
            else:
                self._create_fifo()

    def _create_fifo(self) -> None:
        if self._fifo:
            self._fifo.close()
            self._fifo = None
        # Open the FIFO before giving it its real name. Other processes delete a FIFO that nobody has open.
        self._fifo = self._store.make_fifo(draft := DRAFT + new_id())
        queue_entries.touch(self._fifo, self.tick_s)
        self._store.rename(draft, self._fifo_name)

    def close(self, keep_record: bool = False) -> None:
        """Remove the files. A request that has joined the queue still needs its record (`keep_record`)."""
        if self._pid == os.getpid():
            self._store.remove(self._fifo_name)
            if not keep_record:
                self._store.remove_record(self._record_name)
        if self._fifo:
            self._fifo.close()
            self._fifo = None
