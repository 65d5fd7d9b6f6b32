"""Adding a finished job to its user's history, which is a file with one report on each line."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress

from hwlease._base.files import absolute, append_json_line, make_folders, other_owner, user_folder
from hwlease.engine.jobs.report import Report

NEVER_STARTED = ("not_started", "cancelled", "dependency")
"""The values of `ended` in the history for detached jobs that never ran."""


def history_path(environ: Mapping[str, str]) -> str | None:
    """Return the path of the history file, or None if it is switched off or the user has no home folder."""
    if chosen := environ.get("HWLEASE_HISTORY"):
        # No shell expands the ~ in a Dockerfile's ENV or in a systemd unit.
        path = os.path.expanduser(chosen)
        return None if path.lower() == "off" or path.startswith("~/") else absolute(path)
    folder = user_folder(environ, "XDG_STATE_HOME", ".local/state")
    return folder and os.path.join(folder, "history.jsonl")


def append(path: str, report: Report) -> None:
    """Append a report. Raises OSError."""
    append_fields(path, report.to_dict())


def append_fields(path: str, report: Mapping[str, object]) -> None:
    """Append a report's keys, and create the file for this user alone if it is missing. Raises OSError."""
    if not os.path.exists(path):
        _create(path)
    fd = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o600)
    try:
        append_json_line(fd, report)
    finally:
        os.close(fd)


def describe_problem(path: str, error: OSError) -> str:
    return (
        f"cannot add to the history {path}: {error.strerror}; HWLEASE_HISTORY names another file, or is `off`"
    )


def _create(path: str) -> None:
    # Under `sudo -E`, HWLEASE_HISTORY may name a file in a user's folder, which that user must still write.
    owner = other_owner(path) if os.geteuid() == 0 else None
    for folder in make_folders(os.path.dirname(path), 0o700):
        if owner:
            os.lchown(folder, *owner)
    # Another job may create the file first, and some file systems refuse a change of mode or of owner.
    with suppress(FileExistsError, PermissionError):
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            os.fchmod(fd, 0o600)
            if owner:
                os.fchown(fd, *owner)
        finally:
            os.close(fd)
