"""Requests with `--after`, which wait for other jobs before they queue, but show in `status` meanwhile."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing

from hwlease._base.waits import Sleep, Wait
from hwlease.engine.queue.acquisition import Acquisition
from hwlease.engine.queue.waiting import raise_if_stopped
from hwlease.engine.store.deferred import OwnDeferredEntry, read_deferred, watch_deferred
from hwlease.engine.store.model import HOST, Demand, WaiterRecord
from hwlease.engine.store.queue_entries import TICK_S, is_suspended

_NO_DEMAND = Demand(0, (), HOST, 0, frozenset(), HOST, allow_busy=False, may_backfill=False)


class Deferral:
    """Publishes a request as deferred (waiting for other jobs) from the first `show` until `end`.

    Args:
        acquisition: The request.
        shown_request: The request's options, as `status` shows them.
    """

    def __init__(self, acquisition: Acquisition, shown_request: dict[str, object]) -> None:
        self._store, self._id = acquisition.store, acquisition.owner.id
        self._entry = OwnDeferredEntry(self._store, self._id)
        self._record = WaiterRecord(acquisition.owner, os.geteuid(), _NO_DEMAND, shown_request, "", False, ())
        self._has_ended = False

    def show(self, awaited_ids: Sequence[str], reason: str) -> None:
        """Publish which jobs the request still waits for."""
        request = self._record.request | {"after": list(awaited_ids)}
        self._record = self._record._replace(request=request, reason=reason)
        self._entry.publish(self._record)

    def keep_up(self) -> Wait[None]:
        """Refresh the request's files until `end`. This never returns. `hwlease stop` raises `Stopped`."""
        while True:
            yield Sleep((), None if self._has_ended else self._entry.tick_s)
            if not self._has_ended:
                self.raise_if_stopped()
                self._entry.publish(self._record)

    def raise_if_stopped(self) -> None:
        raise_if_stopped(self._store, self._id)

    def let_earlier_go_first(self, succeeded_ids: Sequence[str]) -> Wait[None]:
        """Wait until this user's earlier requests that awaited only these jobs have joined the queue."""
        for other in reversed(read_deferred(self._store)):
            awaited = other.request.get("after")
            is_earlier = other.uid == os.geteuid() and other.owner.since < self._record.owner.since
            is_ready = isinstance(awaited, list) and all(each in succeeded_ids for each in awaited)
            if is_earlier and is_ready and (fifo := watch_deferred(self._store, other.owner.id)):
                with closing(fifo):
                    while not is_suspended(fifo) and not (yield Sleep([fifo.fd], TICK_S)):
                        pass

    def end(self, is_queued: bool = False) -> None:
        """Stop showing the request as deferred. Calling this again does nothing."""
        if not self._has_ended:
            self._has_ended = True
            self._entry.close(keep_record=is_queued)
