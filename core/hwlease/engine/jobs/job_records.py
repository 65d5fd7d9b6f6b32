"""The records of detached jobs, which outlast the lease store and a reboot (docs/reference/formats.md).

A record begins as the report of a job that was lost, and each later line replaces some of its keys. The job's
supervisors keep it locked, and move it out of the folder `unfinished` once they have added the true outcome.
So an unlocked record in `unfinished` belongs to a lost job.
"""

from __future__ import annotations

import fcntl
import json
import os
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from hwlease._base.files import append_json_line, make_folders, user_folder
from hwlease._base.procfs import boot_id
from hwlease._base.units import utc_timestamp
from hwlease.engine.jobs import history
from hwlease.engine.jobs.history_search import is_report
from hwlease.engine.store.directory import is_id

_UNFINISHED, _SUFFIX = "unfinished", ".jsonl"
_OWN_KEY = "detached"
"""The key under which a record keeps its `details`, the fields that a report does not have."""
_RESERVED_BYTES = 128
"""The length of a record's first line, which reserves room for the outcome in case the disk fills up."""


class JobRecord(NamedTuple):
    """A detached job, as its record describes it."""

    path: str
    report: dict[str, Any]
    details: dict[str, Any]
    """The fields that a report does not have, such as the job's `kind` and `has_started`."""

    @property
    def id(self) -> str:
        return os.path.basename(self.path).removesuffix(_SUFFIX)

    @property
    def has_ended(self) -> bool:
        return os.path.basename(os.path.dirname(self.path)) != _UNFINISHED

    @property
    def is_local(self) -> bool:
        """Whether the job was submitted on this host. Several hosts may share one home folder."""
        is_same_boot = boot_id() and self.details.get("boot_id") == boot_id()
        return bool(is_same_boot or self.report["host"] == os.uname().nodename)

    def is_log_overwritten(self) -> bool:
        """Return whether the log no longer has what it had when the job ended. Appending changes nothing."""
        with suppress(OSError, KeyError):
            found = _checksum_before(self.report["log"], self.details["log_end"])
            return bool(found != self.details["log_checksum"])
        return False

    def is_unsupervised(self) -> bool:
        """Return whether the supervisors are known to be gone. Another host's locks may not show here."""
        if self.is_local:
            with suppress(OSError), open(self.path, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return True
        return False


class JobRecords:
    """One user's records. `state_folder` is None, and there are none, if the user has no home folder."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.state_folder = user_folder(environ, "XDG_STATE_HOME", ".local/state")
        self._ended = f"{self.state_folder or os.devnull}/jobs"
        self._unfinished = f"{self._ended}/{_UNFINISHED}"

    def unfinished_ids(self) -> list[str]:
        return _ids_in(self._unfinished)

    def ended_ids(self) -> list[str]:
        return _ids_in(self._ended)

    def unfinished(self) -> Iterator[JobRecord]:
        found = (_read(f"{self._unfinished}/{each}{_SUFFIX}") for each in self.unfinished_ids())
        return filter(None, found)

    def ended_since(self, unix_time: float) -> Iterator[JobRecord]:
        """Yield the records of the jobs that ended at or after a time, from the latest to the earliest."""
        dated = []
        for path in (f"{self._ended}/{each}{_SUFFIX}" for each in self.ended_ids()):
            with suppress(OSError):
                dated.append((os.stat(path).st_mtime, path))
        recent = (path for ended_at, path in sorted(dated, reverse=True) if ended_at >= unix_time)
        return filter(None, map(_read, recent))

    def read(self, job_id: str) -> JobRecord | None:
        """Return a job's record, or None if it is missing or damaged."""
        # Records move from `unfinished` to the ended folder, so this order finds one that is being moved.
        return _read(f"{self._unfinished}/{job_id}{_SUFFIX}") or _read(f"{self._ended}/{job_id}{_SUFFIX}")

    def create(self, report: Mapping[str, Any], details: Mapping[str, Any]) -> str:
        """Write a record to the disk and return its path. It stays locked, also in forks. Raises OSError."""
        make_folders(self._unfinished, 0o700)
        path = f"{self._unfinished}/{report['id']}{_SUFFIX}"
        # An unlocked record looks like a lost job, so the file gets its real name only once it is locked.
        fd = os.open(draft := f"{path}.draft", os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            os.fchmod(fd, 0o600)
            fcntl.flock(fd, fcntl.LOCK_EX)
            os.write(fd, b" " * _RESERVED_BYTES + b"\n")
            append_json_line(fd, {**report, _OWN_KEY: {**details, "boot_id": boot_id()}})
            os.rename(draft, path)
            os.fsync(fd)
        except BaseException:
            os.close(fd)
            for each in (draft, path):
                with suppress(OSError):
                    os.unlink(each)
            raise
        return path


def update(path: str, report: Mapping[str, Any], **details: Any) -> None:
    """Replace keys of an unfinished record. Raises OSError."""
    fd = os.open(path, os.O_RDWR | os.O_APPEND)
    try:
        append_json_line(fd, {**report, _OWN_KEY: details})
    finally:
        os.close(fd)


def _checksum_before(path: str, end: int) -> int:
    """Return a checksum of the last bytes before an offset in a file."""
    fd, start = os.open(path, os.O_RDONLY | os.O_NONBLOCK), max(0, end - 256)
    try:
        return zlib.crc32(os.pread(fd, end - start, start))
    finally:
        os.close(fd)


def finish(path: str, report: Mapping[str, Any]) -> None:
    """Give a record its job's outcome, even on a full disk. Do nothing if the record is gone."""
    details = {}
    with suppress(OSError):
        details["log_end"] = os.path.getsize(report["log"] or "")
        details["log_checksum"] = _checksum_before(report["log"], details["log_end"])
    with suppress(OSError):
        try:
            update(path, report, **details)
        except OSError:
            outcome = {key: report[key] for key in ("ended", "exit_code", "signal", "wall_s")}
            with open(path, "r+b", buffering=0) as file:
                file.write(json.dumps(outcome).encode().ljust(_RESERVED_BYTES))
        # The modification time serves as the job's end time. Set it from this host's clock, because a file
        # server's clock may be behind, and a batch would then seem to end before its last job.
        with suppress(OSError):
            os.utime(path, (now := time.time(), now))
        os.rename(path, _ended_path(path))


def finish_as_lost(record: JobRecord) -> None:
    """Add an unsupervised job to the history. If several processes call this, the rename lets one do it."""
    with suppress(OSError):
        os.rename(record.path, ended_path := _ended_path(record.path))
        try:
            # The supervisors may have written more between the reading of the record and their death.
            if (latest := _read(ended_path)) and (history_file := latest.details.get("history_file")):
                history.append_fields(history_file, latest.report | {"found_lost": utc_timestamp()})
        except OSError:
            os.rename(ended_path, record.path)  # A later command tries again.


def has_started(ended: str, waited_s: float | None) -> bool:
    """Return whether a finished job ever ran. A job that was lost in the queue has no `waited_s`."""
    return ended not in history.NEVER_STARTED and waited_s is not None


def without_placeholders(report: dict[str, Any]) -> dict[str, Any]:
    """Return a stored report as it is shown.

    A lost job's `wall_s` is unknown, so it is shown as None. It is stored as 0, because the first release
    treats a report whose `wall_s` is null as damaged.
    """
    return report | {"wall_s": None} if report.get("ended") == "lost" else report


def _ended_path(path: str) -> str:
    unfinished, name = os.path.split(path)
    return os.path.join(os.path.dirname(unfinished), name)


def _ids_in(folder: str) -> list[str]:
    try:
        return list(filter(is_id, (name.removesuffix(_SUFFIX) for name in os.listdir(folder))))
    except OSError:
        return []


def _read(path: str) -> JobRecord | None:
    report: dict[str, Any] = {}
    details: dict[str, Any] = {}
    with suppress(OSError), open(path, "rb") as file:
        reserved = file.readline()
        for line in (*file, reserved):
            # A full disk or a power cut can leave half a line.
            with suppress(ValueError, TypeError, AttributeError):
                fields = json.loads(line)
                details |= fields.pop(_OWN_KEY, {})
                report |= fields
    return JobRecord(path, report, details) if is_report(report) else None
