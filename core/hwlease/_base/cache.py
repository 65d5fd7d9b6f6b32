"""Answers that are slow to find, kept in the user's cache folder. Losing one of them costs only time."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from hwlease._base.files import user_folder, write_atomically


class Cache:
    """One JSON file in the user's cache folder. Neither reading nor writing it ever raises."""

    def __init__(self, environ: Mapping[str, str], name: str) -> None:
        self._path = os.path.join(user_folder(environ, "XDG_CACHE_HOME", ".cache"), f"{name}.json")

    def load(self) -> Any:
        """Return the saved value, or None if it is missing, damaged, or writable by another user."""
        with (
            suppress(OSError, ValueError, RecursionError),
            open(os.open(self._path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file,
        ):
            status = os.fstat(file.fileno())
            if status.st_uid == os.geteuid() and not status.st_mode & 0o022:
                return json.loads(file.read(status.st_size))
        return None

    def save(self, value: object) -> None:
        with suppress(OSError):
            if self._is_in_own_folder():
                os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
                write_atomically(self._path, json.dumps(value), mode=0o600)

    def _is_in_own_folder(self) -> bool:
        """Under `sudo -E`, HOME is another user's, and root must not leave files of its own there."""
        folder = self._path
        while folder.startswith("/") and not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        return folder.startswith("/") and os.stat(folder).st_uid == os.geteuid()
