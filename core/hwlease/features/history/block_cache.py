"""The cache of what was read from each block of a history file. Losing it costs only time."""

from __future__ import annotations

import marshal
import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from xxhash import xxh3_128, xxh3_128_hexdigest

from hwlease._base.files import make_folders, user_folder
from hwlease._base.version import VERSION

_CHECKSUM_BYTES = 16
_LAYOUT = 1
"""Raise this whenever the saved values change their form or their meaning."""


class BlockCache:
    """A folder that only its user can open, with one file for each block. No method raises an error.

    A file begins with a checksum of the block's bytes and of the saved value. The value is therefore used
    only if both are unchanged, whatever has happened to the history's size and times.
    """

    def __init__(self, environ: Mapping[str, str], history_path: str) -> None:
        name = f"history-{xxh3_128_hexdigest(os.fsencode(history_path))}"
        base = user_folder(environ, "XDG_CACHE_HOME", ".cache")
        # For a user with no home folder, this is a path that can be neither read nor created.
        self._folder = os.path.join(base or os.devnull, name)
        # marshal's format depends on the Python version, and a date with no offset depends on the time zone.
        self._context = ascii((_LAYOUT, VERSION, sys.version, time.tzname, time.timezone)).encode()

    def load(self, number: int, block: bytes) -> Any:
        """Return the value that was saved for exactly this block, or None."""
        with suppress(OSError):
            if self._is_private():
                with open(os.path.join(self._folder, str(number)), "rb") as file:
                    checksum, saved = file.read(_CHECKSUM_BYTES), file.read()
                if checksum == self._checksum(block, saved):
                    return marshal.loads(saved)
        return None

    def save(self, number: int, block: bytes, value: Any) -> None:
        """Save a value. If two processes do so at once and garble the file, its checksum will not match."""
        with suppress(OSError):
            make_folders(self._folder, 0o700)
            if self._is_private():
                saved, flags = marshal.dumps(value), os.O_WRONLY | os.O_CREAT | os.O_TRUNC
                with open(os.open(os.path.join(self._folder, str(number)), flags, 0o600), "wb") as file:
                    file.write(self._checksum(block, saved) + saved)

    def keep_only(self, count: int) -> None:
        """Delete the files of all but the first `count` blocks, as after the history was cut short."""
        with suppress(OSError):
            if self._is_private():
                for name in set(os.listdir(self._folder)).difference(map(str, range(count))):
                    os.unlink(os.path.join(self._folder, name))

    def _checksum(self, block: bytes, saved: bytes) -> bytes:
        checksum = xxh3_128(self._context)
        checksum.update(block)
        checksum.update(saved)
        return checksum.digest()

    def _is_private(self) -> bool:
        status = os.lstat(self._folder)
        return status.st_uid == os.geteuid() and not status.st_mode & 0o077
