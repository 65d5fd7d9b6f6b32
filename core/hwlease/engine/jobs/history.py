"""Adding a finished job to its user's history, which is a file with one report on each line."""

from __future__ import annotations

import os
from collections.abc import Mapping

from hwlease._base.files import append_json_line, user_folder
from hwlease.engine.jobs.report import Report


def history_path(environ: Mapping[str, str]) -> str | None:
    """Return the path of the history file, or None if the user has switched the history off."""
    if chosen := environ.get("HWLEASE_HISTORY"):
        return None if chosen.lower() == "off" else os.path.abspath(chosen)
    return os.path.join(user_folder(environ, "XDG_STATE_HOME", ".local/state"), "history.jsonl")


def append(path: str, report: Report) -> None:
    """Append a report, and create the file for this user alone if it is missing. Raises OSError."""
    flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK
    try:
        fd = os.open(path, flags, 0o600)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        fd = os.open(path, flags, 0o600)
    try:
        append_json_line(fd, report.to_dict())
    finally:
        os.close(fd)
