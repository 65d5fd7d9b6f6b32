"""Appending ended leases to the files in `usage/`, which hold a line of JSON for each.

Anyone can create a file there under any name, so a file's leases are credited to the file's owner, whatever
the file is called.
"""

from __future__ import annotations

import os
import stat
import time
from contextlib import suppress

import hwlease
from hwlease import toolkit

SCHEMA = 1
LARGEST_FILE_BYTES = 1 << 30
"""A usage file that is larger than this is not read.

hwlease starts a new file when a user's file reaches half of this size, which is about five million leases.
"""

_MODE = 0o644
_TO_APPEND = os.O_RDWR | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK


def record_lease(folder: str, lease: hwlease.LeaseInfo, held_s: float, *, simulated: bool) -> None:
    """Append a lease to this user's file.

    Every user can read the file, so the lease's name and command are left out.
    """
    line: dict[str, object] = {
        "schema": SCHEMA,
        "id": lease.id,
        "ended": round(time.time(), 3),
        "held_s": held_s,
        "devices": round(_device_count(lease), 4),
    }
    # `totals` does not count a lease's devices while its `parent` runs. So a lease with devices records a
    # parent only if an enclosing lease holds devices too, and not if the enclosing leases hold only CPUs.
    if parent := lease.device_parent if lease.devices else lease.parent:
        line["parent"] = parent
    if simulated or any(device.backend == "sim" for device in lease.devices):
        line["simulated"] = True
    try:
        fd = _open_own_file(f"{folder}/usage")
        try:
            toolkit.append_json_line(fd, line)
        finally:
            os.close(fd)
    except OSError as error:
        fix = "check that its disk has room, or have root run `hwlease lab init` again"
        raise hwlease.DriverError(
            f"cannot record the lease in {folder}/usage: {error.strerror}", fix
        ) from None


def _device_count(lease: hwlease.LeaseInfo) -> float:
    """Return how many devices a lease holds. A share of a quarter of a device counts as 0.25."""
    if share_mib := lease.memory_mib:
        return sum(min(1.0, share_mib / (device.memory_total_mib or share_mib)) for device in lease.devices)
    return len(lease.devices) * (lease.memory_fraction or 1)


def _open_own_file(folder: str) -> int:
    """Open the file `UID.jsonl` or, if someone else has taken that name, a file like `UID-3f9a1c2e.jsonl`."""
    uid = os.geteuid()
    usual = f"{folder}/{uid}.jsonl"
    if (fd := _open_if_own(usual)) is not None or (fd := _create(usual)) is not None:
        return fd
    # The usual name is tried again, because another job of this user may just have created it.
    for name in sorted(os.listdir(folder)):
        is_candidate = name.startswith((f"{uid}.", f"{uid}-")) and name.endswith(".jsonl")
        if is_candidate and (fd := _open_if_own(f"{folder}/{name}")) is not None:
            return fd
    while (fd := _create(f"{folder}/{uid}-{os.urandom(4).hex()}.jsonl")) is None:
        continue
    return fd


def _create(path: str) -> int | None:
    try:
        fd = os.open(path, _TO_APPEND | os.O_CREAT | os.O_EXCL, _MODE)
    except FileExistsError:
        return None
    with suppress(OSError):
        os.fchmod(fd, _MODE)  # Under the umask 077, other users' `lab usage` could not read the file.
    return fd


def _open_if_own(path: str) -> int | None:
    """Open a file that `_create` has made for this user, or return None if the path is no such file.

    The folder's sticky bit keeps other users from replacing the file between the check and the open.
    """
    with suppress(FileNotFoundError):
        status = os.lstat(path)
        is_own = status.st_uid == os.geteuid() and status.st_mode == stat.S_IFREG | _MODE
        # Refuse a file with a second hard link. Another user could have linked one of this user's other files
        # here, to have hwlease append to it.
        if is_own and status.st_nlink == 1 and status.st_size < LARGEST_FILE_BYTES // 2:
            return os.open(path, _TO_APPEND)
    return None
