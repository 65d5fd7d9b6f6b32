"""The entry points of the installed distributions.

Importing importlib_metadata and scanning with it would add over a third to the time of a launch. So the
result of a scan is cached, and is used until an `entry_points.txt` on `sys.path` is added, changed or
removed.
"""

import os
import sys
import zlib
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

from hwlease._base.cache import Cache


class EntryPoint(NamedTuple):
    """The name of an importable object. It is enough to load the same object in another process."""

    name: str
    target: str
    """Either `module` or `module:attribute`."""
    distribution: str

    def load(self) -> Any:
        """Import the module, and return it or its attribute."""
        module, _, attribute = self.target.partition(":")
        loaded = import_module(module.strip())
        for step in filter(None, attribute.strip().split(".")):
            loaded = getattr(loaded, step)
        return loaded


def installed(group: str, environ: Mapping[str, str]) -> list[EntryPoint]:
    """Return the entry points of a group, sorted by name. `environ` says where the cache is."""
    files = _entry_point_files()
    if files is None:
        return _scan(group)
    # The file's name has a checksum of the folders on `sys.path`, so that each virtual environment gets its
    # own cache file.
    cache = Cache(environ, f"entry-points-{group}-{_checksum(list(files)):08x}")
    with suppress(TypeError, ValueError):
        checksums, rows = cache.load()
        if checksums == [_checksum(files), _checksum(rows)]:
            return [EntryPoint(*row) for row in rows]
    found = _scan(group)
    rows = list(map(list, found))
    cache.save([[_checksum(files), _checksum(rows)], rows])
    return found


def _checksum(value: object) -> int:
    return zlib.crc32(ascii(value).encode())


def _scan(group: str) -> list[EntryPoint]:
    import importlib_metadata

    found: dict[str, list[EntryPoint]] = {}
    for distribution in importlib_metadata.distributions():
        # The damaged metadata of some unrelated package is no reason to refuse a job.
        with suppress(Exception):
            if points := distribution.entry_points.select(group=group):
                name = distribution.name
                # A value may end in extras, as in `module [gpu]`, which are no part of what is imported.
                own = [EntryPoint(each.name, each.value.partition("[")[0].strip(), name) for each in points]
                # Of two distributions with one name, Python imports the one that comes first on sys.path.
                found.setdefault(name, own)
    return sorted(point for own in found.values() for point in own)


def _entry_point_files() -> dict[str, list[tuple[object, ...]]] | None:
    """Return the inode, size and change time of every `entry_points.txt`, by folder of `sys.path`.

    Return None if a zip archive or a custom finder could provide further entry points. Changes to those
    cannot be detected, so the cache is then not used.
    """
    for finder in sys.meta_path:
        name = getattr(finder, "__name__", type(finder).__name__)
        if hasattr(finder, "find_distributions") and name not in ("PathFinder", "MetadataPathFinder"):
            return None
    files: dict[str, list[tuple[object, ...]]] = {}
    for folder in sys.path:
        try:
            names = os.listdir(folder or os.curdir)
        except NotADirectoryError:
            return None
        except OSError:
            continue
        for name in sorted(name for name in names if name.lower().endswith((".dist-info", "egg-info"))):
            with suppress(OSError):
                file = os.stat(os.path.join(folder, name, "entry_points.txt"))
                files.setdefault(folder, []).append((name, file.st_ino, file.st_size, file.st_ctime_ns))
    return files
