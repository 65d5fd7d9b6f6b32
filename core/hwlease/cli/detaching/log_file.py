"""The file that gets a detached job's output."""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from hwlease._base.files import absolute, make_folders
from hwlease.engine.pool import JobRecords
from hwlease.errors import Error, UsageError

_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK


class LogFile(NamedTuple):
    """An open log. A file that the user names is appended to, so that no earlier output is lost."""

    path: str
    fd: int
    start: int
    """The size that the file had before this job."""
    is_new: bool

    def discard(self) -> str:
        """Remove the log of a refused job, and return its text. Keep a file that existed before the job."""
        text = ""
        if self.is_new:
            with suppress(OSError), open(self.path, errors="replace") as file:
                text = file.read()
                os.unlink(self.path)
        return text


def open_log(environ: Mapping[str, str], job_id: str, chosen: str | None, report_file: str | None) -> LogFile:
    """Open the log that `--log` names, or else a new one in the user's state folder. Raises `Error`."""
    if (state_folder := JobRecords(environ).state_folder) is None:
        raise Error("a detached job keeps its record in your home folder, and you have none; set HOME")
    if chosen is not None:
        return _open_chosen(chosen, report_file)
    try:
        make_folders(folder := f"{state_folder}/logs", 0o700)
        return _open(f"{folder}/{job_id}.log")
    except OSError as error:
        raise Error(
            f"cannot keep the job's log in {state_folder}: {error.strerror}; "
            "XDG_STATE_HOME names another folder"
        ) from None


def _open_chosen(chosen: str, report_file: str | None) -> LogFile:
    path = absolute(chosen, follow_links=True)
    if not chosen:
        problem = "the file's name is empty"
    elif os.path.isdir(path) or chosen.endswith("/"):
        problem = "it is a directory; name a file"
    elif path == report_file != os.devnull:
        problem = "the report goes there; name another file"
    elif path != os.devnull and os.path.exists(chosen) and not stat.S_ISREG(os.stat(chosen).st_mode):
        problem = "a terminal or a pipe would not outlast your login; name a file"
    else:
        try:
            return _open(path)
        except OSError as error:
            problem = f"{error.strerror}; choose a file that you can write to"
    raise UsageError(f"cannot write the log to {chosen!r}: {problem}")


def _open(path: str) -> LogFile:
    try:
        fd, is_new = os.open(path, _FLAGS | os.O_CREAT | os.O_EXCL, 0o600), True
    except FileExistsError:
        fd, is_new = os.open(path, _FLAGS), False
    os.set_blocking(fd, True)
    if is_new:
        # A umask such as 0277 would make the log read-only. chmod fails on file systems without modes (FAT).
        with suppress(OSError):
            os.fchmod(fd, 0o600)
    return LogFile(path, fd, os.fstat(fd).st_size, is_new)
