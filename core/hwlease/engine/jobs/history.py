"""The file of a user's finished jobs: one report a line, only ever appended to."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping

from hwlease.engine.jobs.report import Report


def history_path(environ: Mapping[str, str]) -> str | None:
    """None when history is off."""
    if chosen := environ.get("HWLEASE_HISTORY"):
        return None if chosen.lower() == "off" else os.path.abspath(chosen)
    state = environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(state):
        state = os.path.join(environ.get("HOME") or os.path.expanduser("~"), ".local", "state")
    return os.path.join(state, "hwlease", "history.jsonl")


def append(path: str, report: Report) -> None:
    """Raises OSError."""
    flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK
    try:
        fd = os.open(path, flags, 0o600)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        fd = os.open(path, flags, 0o600)
    try:
        append_line(fd, report.to_dict())
    finally:
        os.close(fd)


def append_line(fd: int, record: Mapping[str, object]) -> None:
    """A line of JSON that a torn line before it does not spoil. `fd` is open to read and to append.

    It is one write, so concurrent writers never mix, unless the disk fills: then the next write says why.
    """
    size = os.fstat(fd).st_size
    torn = size > 0 and os.pread(fd, 1, size - 1) != b"\n"
    data = b"\n" * torn + json.dumps(record).encode() + b"\n"
    while data:
        data = data[os.write(fd, data) :]
