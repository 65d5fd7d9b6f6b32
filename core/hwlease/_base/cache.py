"""A cache of results that are slow to compute. Losing a cached result costs only time."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from hwlease._base.files import make_folders, user_folder, write_atomically


class Cache:
    """One JSON file in the user's cache folder. Neither reading nor writing it ever raises."""

    def __init__(self, environ: Mapping[str, str], name: str) -> None:
        folder = user_folder(environ, "XDG_CACHE_HOME", ".cache")
        self._path = folder and os.path.join(folder, f"{name}.json")

    def load(self) -> Any:
        """Return the saved value, or None if it is missing, damaged, or writable by another user."""
        if not self._path:
            return None
        with (
            suppress(OSError, ValueError, RecursionError),
            open(os.open(self._path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file,
        ):
            status = os.fstat(file.fileno())
            if status.st_uid == os.geteuid() and not status.st_mode & 0o022:
                return json.loads(file.read(status.st_size))
        return None

    def save(self, value: object) -> None:
        if self._path:
            with suppress(OSError):
                make_folders(os.path.dirname(self._path), 0o700)
                write_atomically(self._path, json.dumps(value), mode=0o600)
