"""What `hwlease show` says about a job: the keys of its report, as far as they are known yet."""

from __future__ import annotations

import os
from typing import Any

from hwlease._base.units import format_cpu_list, utc_timestamp
from hwlease.engine.jobs.job_records import has_started, without_placeholders
from hwlease.engine.jobs.report import Report
from hwlease.engine.pool.job_control.live_jobs import LiveRecord
from hwlease.engine.pool.job_control.lookup import KnownJob
from hwlease.engine.store.batches import BatchRecord, read_batch_command
from hwlease.engine.store.directory import Store, user_name
from hwlease.engine.store.format1 import read_command
from hwlease.engine.store.model import LeaseRecord, WaiterRecord
from hwlease.engine.store.owner_pids import local_pid

_KNOWN_AT_SUBMISSION = ("id", "name", "user", "host", "version", "command", "cwd", "log")
_KNOWN_AT_GRANT = ("parent", "devices", "memory_mib", "memory_fraction", "cpus", "started", "waited_s")


def describe_job(store: Store, job: KnownJob) -> dict[str, Any]:
    """Return a job as `hwlease show --json` prints it."""
    recorded = job.record.details if job.record else {}
    details: dict[str, Any] = dict.fromkeys(Report(command=()).to_dict()) | {
        "schema": 1,
        "devices": [],
        "state": "finished",
        "kind": recorded.get("kind", "job"),
        "submitted": recorded.get("submitted"),
        "after": recorded.get("after", []),
        "reason": None,
        "until": None,
        "jobs": None,
    }
    if job.report:
        details |= without_placeholders(job.report)
        # The history gives every job a `started` time, even one that never started.
        ran = has_started(job.report["ended"], job.report.get("waited_s", 0))
        return details if ran else details | {"started": None}
    if job.live:
        details |= _from_store(store, job.live)
    if job.record:
        is_granted = recorded.get("has_started", False)
        known = _KNOWN_AT_SUBMISSION + (_KNOWN_AT_GRANT if is_granted else ())
        details |= {key: job.record.report.get(key) for key in known}
        if not isinstance(job.live, LeaseRecord):
            details["state"] = "running" if is_granted else "waiting"
    return details


def _from_store(store: Store, live: LiveRecord) -> dict[str, Any]:
    owner = live.owner
    known: dict[str, Any] = {
        "id": owner.id,
        "name": owner.name,
        "user": user_name(live.uid),
        "host": os.uname().nodename,
        "cwd": _folder_of(local_pid(owner)),
        "command": list(
            read_batch_command(store, live) if isinstance(live, BatchRecord) else read_command(store, live)
        ),
    }
    if isinstance(live, WaiterRecord):
        return known | {"state": "waiting", "submitted": utc_timestamp(owner.since), "reason": live.reason}
    known |= {"state": "running", "started": utc_timestamp(owner.since)}
    if isinstance(live, BatchRecord):
        return known | {"kind": "batch", "jobs": live.counts._asdict()}
    return known | {
        "parent": live.grant.parent,
        "devices": [{"key": each.key, "backend": live.grant.backend} for each in live.grant.devices],
        "memory_mib": live.grant.memory_mib,
        "cpus": format_cpu_list(live.grant.cpus) or None,
        "until": None if live.until is None else utc_timestamp(live.until),
    }


def _folder_of(pid: int | None) -> str | None:
    try:
        return os.readlink(f"/proc/{pid}/cwd")
    except OSError:
        return None
