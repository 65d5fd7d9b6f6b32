"""The records of running batches.

Only a batch's next job is in the queue, so these records are the only way to see how many jobs remain.
Leasing does not depend on the records, and earlier releases ignore them.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from hwlease._base.json_types import expect
from hwlease.engine.store.claims import Claims
from hwlease.engine.store.directory import BATCH, Store, is_id, new_id
from hwlease.engine.store.format1 import (
    abridged,
    owner_fields,
    private_text,
    read_private_command,
    read_record,
)
from hwlease.engine.store.model import Owner
from hwlease.errors import Error


class BatchCounts(NamedTuple):
    """The number of a batch's jobs in each state."""

    total: int
    succeeded: int
    """This includes the jobs that succeeded before the batch was resumed."""
    failed: int
    running: int
    to_run: int
    """The jobs that have yet to start, including retries and the job that waits in the queue."""


class BatchRecord(NamedTuple):
    """A batch, as its record in the store describes it."""

    owner: Owner
    uid: int
    counts: BatchCounts


class OwnBatch:
    """The record of this process's batch, which `status` shows from the first `update` until `close`.

    No method raises, because a batch must keep running even if its record cannot be written.
    """

    def __init__(
        self, store: Store, name: str | None, command: Sequence[str], batch_id: str | None = None
    ) -> None:
        self._store, self.id = store, batch_id or new_id()
        self._owner = Owner(self.id, name, os.getpid(), abridged(command), time.time())
        self._claims: Claims | None = None
        self._written: BatchCounts | None = None

    def update(self, counts: BatchCounts) -> None:
        """Write the record if the counts have changed, or if someone has deleted it."""
        name = BATCH + self.id
        with suppress(OSError, Error):
            if is_missing := self._store.stat(name) is None:
                self._lock_marker()
            if is_missing or counts != self._written:
                self._store.replace(name, _batch_text(self._owner, counts))
                self._written = counts
            if is_missing:
                self._store.add_private(name, private_text(self._owner))

    def _lock_marker(self) -> None:
        """Lock the marker which shows that this batch is alive, and remove the records of killed batches."""
        self.close()
        self._claims = self._store.claims(create=True)
        self._claims.lock_marker(_marker(self.id))
        _live_ids(self._store)

    def close(self) -> None:
        self._store.remove_record(BATCH + self.id)
        if self._claims:
            self._claims.close()
            self._claims = None


def read_batches(store: Store) -> list[BatchRecord]:
    """Return the records of the running batches, oldest first."""
    records = (read_record(store, BATCH, each, _parse_batch) for each in _live_ids(store))
    return sorted(filter(None, records), key=lambda record: record.owner.since)


def read_batch_command(store: Store, record: BatchRecord) -> tuple[str, ...]:
    """Return the batch's whole command if this user may read it, or else only its program and script."""
    return read_private_command(store, BATCH + record.owner.id, record.uid) or record.owner.command


def _marker(batch_id: str) -> str:
    return f"batch:{batch_id}"


def _live_ids(store: Store) -> list[str]:
    """Return the ids of the running batches, and remove the records that killed batches have left."""
    live = []
    with store.claims() as claims:
        for name in store.listing():
            if name.startswith(BATCH) and is_id(batch_id := name.removeprefix(BATCH)):
                if claims.marker_is_locked(_marker(batch_id)):
                    live.append(batch_id)
                else:
                    store.remove_record(name)
    return live


def _batch_text(owner: Owner, counts: BatchCounts) -> str:
    return json.dumps(
        {
            **owner_fields(owner),
            "total": counts.total,
            "succeeded": counts.succeeded,
            "failed": counts.failed,
            "running": counts.running,
            "to_run": counts.to_run,
        }
    )


def _parse_batch(record: Any, owner: Owner, uid: int) -> BatchRecord:
    counts = [expect(int, record[key]) for key in ("total", "succeeded", "failed", "running", "to_run")]
    if not all(0 <= count < 2**32 for count in counts):
        raise ValueError(counts)
    return BatchRecord(owner, uid, BatchCounts(*counts))
