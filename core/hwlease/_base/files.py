"""Where a user's files go, and writing files so that a crash cannot leave one half written."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import suppress


def user_folder(environ: Mapping[str, str], variable: str, default: str) -> str:
    """Return hwlease's folder under an XDG variable, or else under `default` in the user's home folder."""
    base = environ.get(variable, "")
    # The XDG specification says that a relative path is to be ignored.
    if not os.path.isabs(base):
        base = os.path.join(environ.get("HOME") or os.path.expanduser("~"), default)
    return os.path.join(base, "hwlease")


def write_atomically(path: str, text: str, *, mode: int = 0o666, sync: bool = False) -> None:
    """Replace a file in one step, so that a reader sees either its old text or its new text.

    Args:
        path: The file to create or replace.
        text: Its new text.
        mode: Its permissions, before the umask is applied.
        sync: Whether to wait until the text is on the disk.

    Raises:
        OSError: The file cannot be written. It is then left as it was.
    """
    draft = os.path.join(os.path.dirname(path), f".hwlease-{os.urandom(6).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w", encoding="utf-8") as file:
            file.write(text)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise


def append_json_line(fd: int, record: Mapping[str, object]) -> None:
    """Append a record to a file of JSON lines. `fd` must be open for reading and for appending.

    If a crash cut the last line short, the record starts on a new line. The record is one write, so the
    lines of concurrent writers never mix. Only a full disk cuts a write short, and the next one then raises.
    """
    size = os.fstat(fd).st_size
    is_cut_short = size > 0 and os.pread(fd, 1, size - 1) != b"\n"
    data = (b"\n" if is_cut_short else b"") + json.dumps(record).encode() + b"\n"
    while data:
        data = data[os.write(fd, data) :]
