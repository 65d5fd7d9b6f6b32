"""Finding single jobs in the history, without parsing the lines of all the others."""

from __future__ import annotations

import json
import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_TEXT_OR_NULL = (str, type(None))
_KEYS_THAT_ARE_USED: dict[str, type | tuple[type, ...]] = {
    "id": _TEXT_OR_NULL,
    "name": _TEXT_OR_NULL,
    "host": str,
    "command": list,
    "devices": list,
    "started": str,
    "wall_s": (int, float),
    "ended": str,
    "exit_code": int,
}


def is_report(fields: dict[str, Any]) -> bool:
    """Return whether an object has the keys that every release's reports have."""
    return all(key in fields and isinstance(fields[key], kind) for key, kind in _KEYS_THAT_ARE_USED.items())


def reports_with(path: str | None, key: str, text: str, as_prefix: bool = False) -> Iterator[dict[str, Any]]:
    """Yield the reports whose `key` is `text`, or with `as_prefix` begins with it, newest first."""
    if path is None or not os.path.isfile(path):
        return
    needle = f'"{key}": {json.dumps(text)}'.encode()[: -1 if as_prefix else None]
    # An empty file cannot be mapped, which raises ValueError.
    with (
        suppress(OSError, ValueError),
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        line_start = len(data)
        while (found := data.rfind(needle, 0, line_start)) >= 0:
            line_start = data.rfind(b"\n", 0, found) + 1
            data.seek(line_start)
            if (report := _parse(data.readline())) and (report[key] or "").startswith(text):
                yield report


def _parse(line: bytes) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(report := json.loads(line), dict) and is_report(report):
            return report
    return None
