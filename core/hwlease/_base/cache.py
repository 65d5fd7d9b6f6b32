"""Answers that are slow to find, kept in the user's cache folder. Losing or damaging one costs only time."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any


class Cache:
    def __init__(self, environ: Mapping[str, str], name: str) -> None:
        folder = environ.get("XDG_CACHE_HOME", "")
        if not os.path.isabs(folder):
            folder = os.path.join(environ.get("HOME") or os.path.expanduser("~"), ".cache")
        self._path = os.path.join(folder, "hwlease", f"{name}.json")

    def load(self) -> Any:
        """None unless the file is whole, and nobody else could have written it."""
        with (
            suppress(OSError, ValueError, RecursionError),
            open(os.open(self._path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file,
        ):
            status = os.fstat(file.fileno())
            if status.st_uid == os.geteuid() and not status.st_mode & 0o022:
                return json.loads(file.read(status.st_size))
        return None

    def save(self, value: object) -> None:
        draft = f"{self._path}.{os.getpid()}"
        with suppress(OSError):
            if self._may_create():
                os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
                    json.dump(value, file)
                os.replace(draft, self._path)
        with suppress(OSError):
            os.unlink(draft)

    def _may_create(self) -> bool:
        """Not in the home of another user, as under `sudo -E`, nor for a user who has none."""
        folder = self._path
        while folder.startswith("/") and not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        return folder.startswith("/") and os.stat(folder).st_uid == os.geteuid()
