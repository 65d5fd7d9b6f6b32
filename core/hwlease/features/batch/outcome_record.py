"""The record of a named batch that is not detached.

A batch gives its name to its jobs. Without a record of the batch itself, `hwlease wait NAME` and
`--after NAME` would report the outcome of its last job as that of the whole batch.
"""

from __future__ import annotations

import os
import sys

from hwlease.engine.pool import OwnRecord, Report, Stopped, history_path
from hwlease.errors import Error
from hwlease.features.batch.scheduler import Scheduler


def start_record(batch_id: str, name: str | None) -> OwnRecord | None:
    """Return a new record, or None if the batch needs none or it cannot be written."""
    # The record keeps `hwlease wait NAME` from finding one of the batch's jobs in the history and taking it
    # for the batch. Without a name or a history, that cannot happen.
    if name is None or history_path(os.environ) is None:
        return None
    report = Report(command=("hwlease", *sys.argv[1:]), id=batch_id, name=name)
    try:
        record = OwnRecord(os.environ, report, {"kind": "batch"})
    except Error:
        return None
    record.note_start()
    return record


def finish_record(record: OwnRecord, scheduler: Scheduler) -> None:
    """Give the record the status with which the batch is about to exit."""
    request = scheduler.stop_request if isinstance(scheduler.error, Stopped) else None
    record.finish(
        record.batch_report(
            ended="stopped" if scheduler.signal or request else "exit",
            exit_code=scheduler.exit_status,
            stopped_by=request.stopped_by if request else None,
            stop_reason=request.reason if request else None,
        )
    )
