"""The cache of what was read from each block of a history file. Losing it costs only time."""

from __future__ import annotations

import marshal
import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from hwlease._base.files import make_folders, user_folder
from hwlease._base.version import VERSION

_CHECKSUM_BYTES = 16
_LAYOUT = 4
"""The version of the cache's format. Increase it when the saved values change in form or meaning."""


class BlockCache:
    """A folder that only its user can open, with one file for each block. No method raises an error."""

    def __init__(self, environ: Mapping[str, str], history_path: str) -> None:
        name = f"history-{xxh3_128_hexdigest(os.fsencode(history_path))}"
        base = user_folder(environ, "XDG_CACHE_HOME", ".cache")
        # For a user with no home folder, this is a path that can be neither read nor created.
        self._folder = os.path.join(base or os.devnull, name)
        # marshal's format depends on the Python version, and a date with no offset depends on the time zone.
        self._context = ascii((_LAYOUT, VERSION, sys.version, time.tzname, time.timezone)).encode()

    def entry(self, number: int, block_digest: bytes) -> CacheEntry:
        return CacheEntry(os.path.join(self._folder, str(number)), self._context + block_digest)

    def keep_only(self, count: int) -> None:
        """Delete the files of all but the first `count` blocks, in case the history has become shorter."""
        with suppress(OSError):
            if _is_private(self._folder):
                for name in set(os.listdir(self._folder)).difference(map(str, range(count))):
                    os.unlink(os.path.join(self._folder, name))


class CacheEntry(NamedTuple):
    """The file of one block. No method raises an error.

    The file begins with a checksum over `key` and the saved value. `key` includes a digest of the block's
    bytes. So a value is used only if neither the block nor the value has changed, and the cache never depends
    on the history file's size or modification time.
    """

    path: str
    key: bytes

    def load(self) -> Any:
        """Return the value that was saved for exactly this block, or None."""
        with suppress(OSError):
            if _is_private(os.path.dirname(self.path)):
                with open(self.path, "rb") as file:
                    checksum, saved = file.read(_CHECKSUM_BYTES), file.read()
                if checksum == xxh3_128_digest(self.key + saved):
                    return marshal.loads(saved)
        return None

    def save(self, value: Any) -> None:
        """Save a value. If two processes do so at once and garble the file, its checksum will not match."""
        with suppress(OSError):
            make_folders(folder := os.path.dirname(self.path), 0o700)
            if _is_private(folder):
                saved, flags = marshal.dumps(value), os.O_WRONLY | os.O_CREAT | os.O_TRUNC
                with open(os.open(self.path, flags, 0o600), "wb") as file:
                    file.write(xxh3_128_digest(self.key + saved) + saved)


NO_ENTRY = CacheEntry(os.path.join(os.devnull, "none"), b"")
"""An entry that saves and loads nothing, because no file can exist under /dev/null."""


def _is_private(folder: str) -> bool:
    status = os.lstat(folder)
    return status.st_uid == os.geteuid() and not status.st_mode & 0o077
