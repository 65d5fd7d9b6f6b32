"""Opening the CSV file that `--trace` writes. It may replace only an empty file or a finished trace."""

from __future__ import annotations

import errno
import fcntl
import os
import tempfile
from contextlib import suppress
from typing import BinaryIO, NamedTuple

COLUMNS = ("time_s", "part", "power_w", "utilization", "memory_mib")
HEADER = ",".join(COLUMNS).encode() + b"\n"
NOT_IN_TOTAL = " (not in total)"
"""The suffix for the name of a sensor whose energy another sensor already includes.

For example, the sensor of a CPU package includes the energy of its cores.
"""

_ROOM_FOR_ID = 16
"""The bytes that `TraceTarget.own_path` may add to a file's name."""


class TraceTarget(NamedTuple):
    """The value of `--trace`."""

    path: str
    for_each_job: bool = False
    """Whether several jobs get this value, as in a batch."""
    modified_ns: int | None = None
    """When the file at `path` had last been written as the job was submitted, or None if there was none."""

    @property
    def is_unchanged(self) -> bool:
        """Whether no other job has written a trace at `path` since this job was submitted."""
        return _modified_ns(self.path) in (None, self.modified_ns)

    def own_path(self, lease_id: str) -> str:
        """Return a path that no other job has: `t.csv` gives `t.ID.csv`."""
        stem, suffix = os.path.splitext(self.path)
        return f"{stem}.{lease_id}{suffix}"


def checked_target(path: str, for_each_job: bool) -> TraceTarget:
    """Check a path before the job queues, and change nothing. Raises `OSError` if it cannot be used."""
    real = os.path.realpath(path)
    folder, name = os.path.split(real)
    if os.path.isdir(real) or path.endswith("/"):
        raise OSError(errno.EISDIR, "it is a directory; name a file")
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(errno.EINVAL, "it is a device or a pipe; name a file, which `tail -f` can follow")
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OSError(
            error.errno, f"{folder}: {error.strerror}; choose a folder that you can write to"
        ) from None
    if len(os.fsencode(name)) + _ROOM_FOR_ID > os.pathconf(folder, "PC_NAME_MAX"):
        raise OSError(errno.ENAMETOOLONG, "its name is too long")
    if os.path.exists(real) and not for_each_job:
        if any(os.path.samestat(os.stat(real), os.fstat(fd)) for fd in (1, 2)):
            raise OSError(errno.EBUSY, "it is where the job's own output goes; name another file")
        _open_if_replaceable(real).close()
    return TraceTarget(real, for_each_job, _modified_ns(real))


def _modified_ns(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None


def start_trace(path: str) -> BinaryIO:
    """Return a file that has only the header, and is locked until it is closed. Raises `OSError`."""
    file = _open_if_replaceable(path)
    try:
        file.truncate(0)
        file.write(HEADER)
    except OSError:
        file.close()
        raise
    return file


def _open_if_replaceable(path: str) -> BinaryIO:
    file = open(path, "a+b", buffering=0)  # noqa: SIM115
    if not _lock(file):
        problem = "a running job is writing its trace there; name another file"
    elif os.pread(file.fileno(), len(HEADER), 0) not in (b"", HEADER):
        problem = "the file there is not a trace as hwlease wrote it; name another file, or remove that one"
    else:
        return file
    file.close()
    raise OSError(errno.EEXIST, problem)


def _lock(file: BinaryIO) -> bool:
    """Lock the file, and return False if another process already has the lock.

    `lockf` is used because a forked child does not inherit its lock, as it would a lock from `flock`.
    """
    with suppress(OSError):  # Some network file systems have no locks.
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
    return True
