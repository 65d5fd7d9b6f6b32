"""The file that `hwlease run --report` writes. It replaces only an earlier report or an empty file."""

from __future__ import annotations

import errno
import json
import os
from contextlib import suppress
from typing import Any

from hwlease._base.files import write_atomically
from hwlease.engine.jobs.report import Report

_LARGEST_REPORT_BYTES = 32 * 2**20
_LARGEST_BLANK_BYTES = 4096


def read_report(path: str) -> dict[str, Any] | None:
    """Return the report that a file holds, or None if it holds anything else or cannot be read."""
    if not os.path.isfile(path):
        return None
    with suppress(OSError, ValueError, RecursionError), open(path, "rb") as file:
        text = file.read(_LARGEST_REPORT_BYTES)
        # A report that is a single line belongs to a history, or to a batch's results.
        if text.count(b"\n") != 1 and not file.read(1):
            found = json.loads(text)
            if isinstance(found, dict) and found.keys() >= {"schema", "command", "exit_code", "ended"}:
                return found
    return None


def holds_other_data(path: str) -> bool:
    """Return whether writing a report to this path would destroy something that is not a report."""
    if os.path.isfile(path):
        return not _is_blank(path) and read_report(path) is None
    return os.path.isdir(path)


def _is_blank(path: str) -> bool:
    """Return whether a file has nothing but white space, as after `echo > report.json`."""
    with suppress(OSError), open(path, "rb") as file:
        return not file.read(_LARGEST_BLANK_BYTES).strip() and not file.read(1)
    return os.path.getsize(path) == 0


def write_report(path: str, report: Report) -> None:
    """Write a report to a file, either completely or not at all.

    Raises:
        FileExistsError: The job has put its own data at the path. The error names the file beside it that
            got the report instead.
        OSError: The report cannot be written.
    """
    if not holds_other_data(path):
        _write(path, report.to_dict(), like=path)
        return
    folder, name = os.path.split(path)
    # The name is cut short so that it stays within 255 bytes, even at four bytes a character.
    other = os.path.join(folder, f"{os.path.splitext(name)[0]:.50}.hwlease-{os.urandom(4).hex()}.json")
    _write(other, report.to_dict(), like=path)
    raise FileExistsError(
        errno.EEXIST, f"something else was saved there meanwhile, so the report is in {other}"
    )


def replace_earlier_report(path: str, report: Report, **overrides: str | None) -> None:
    """If an earlier run's report is at the path, replace it, so that nobody mistakes it for this run's."""
    if read_report(path) is not None:
        try:
            _write(path, report.to_dict() | overrides, like=path)
        except OSError:
            # A file can be emptied even on a full disk, or in a folder that allows no new files.
            with suppress(OSError):
                os.truncate(path, 0)


def _write(path: str, fields: dict[str, Any], like: str) -> None:
    """Write a JSON file, with the owner and permissions of the file `like` if there is one."""
    text = json.dumps(fields, indent=1) + "\n"
    if os.path.exists(path) and not os.path.isfile(path):
        # A named pipe or a device such as /dev/null is written to, since replacing it would destroy it.
        with open(path, "w") as stream:
            stream.write(text)
        return
    path, earlier = os.path.realpath(path), os.stat(like) if os.path.isfile(like) else None
    # A report holds the whole command, whose arguments may be secret.
    write_atomically(path, text, mode=0o600, sync=True)
    if earlier:
        # Only root may give a file away, and some file systems have no owners or modes at all.
        with suppress(OSError):
            os.chown(path, earlier.st_uid if os.geteuid() == 0 else -1, earlier.st_gid, follow_symlinks=False)
        with suppress(OSError):
            os.chmod(path, earlier.st_mode & 0o777)
