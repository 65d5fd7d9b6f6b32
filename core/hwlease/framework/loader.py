"""Which plugins are installed, and which of them the user wants."""

from __future__ import annotations

import os
import sys
import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from hwlease._base.cache import Cache
from hwlease.errors import UsageError


class PluginRef(NamedTuple):
    """Where a plugin comes from: enough to load it again in another process."""

    name: str
    target: str
    """`module`, or `module:attribute`."""
    origin: str
    """The distribution that declares it."""


def installed(environ: Mapping[str, str]) -> list[PluginRef]:
    """Importing importlib_metadata takes longer than all else in a launch, so its answer is cached."""
    folders = _distributions()
    if folders is None:
        return _scan()
    cache = Cache(environ, f"plugins-{zlib.crc32(ascii(list(folders)).encode()):08x}")
    state = zlib.crc32(ascii(folders).encode())
    with suppress(TypeError, ValueError):
        seal, listed = cache.load()
        if seal == [state, zlib.crc32(ascii(listed).encode())]:
            return [PluginRef(*fields) for fields in listed]
    sources = _scan()
    listed = list(map(list, sources))
    cache.save([[state, zlib.crc32(ascii(listed).encode())], listed])
    return sources


def _scan() -> list[PluginRef]:
    import importlib_metadata

    sources: dict[str, list[PluginRef]] = {}
    for distribution in importlib_metadata.distributions():
        with suppress(Exception):  # a stranger's damaged metadata is no reason to refuse a job
            if points := distribution.entry_points.select(group="hwlease"):
                origin = distribution.name  # of two that have one name, the first on the path is imported
                sources.setdefault(origin, [PluginRef(point.name, point.value, origin) for point in points])
    return sorted(ref for own in sources.values() for ref in own)


def _distributions() -> dict[str, list[tuple[object, ...]]] | None:
    """By folder of `sys.path`, the state of each list of entry points; None if more could be elsewhere."""
    for finder in sys.meta_path:
        name = getattr(finder, "__name__", type(finder).__name__)
        if hasattr(finder, "find_distributions") and name not in ("PathFinder", "MetadataPathFinder"):
            return None
    folders: dict[str, list[tuple[object, ...]]] = {}
    for folder in sys.path:
        try:
            names = os.listdir(folder or os.curdir)
        except NotADirectoryError:  # an archive
            return None
        except OSError:
            continue
        for name in sorted(name for name in names if name.lower().endswith((".dist-info", "egg-info"))):
            with suppress(OSError):
                file = os.stat(os.path.join(folder, name, "entry_points.txt"))
                folders.setdefault(folder, []).append((name, file.st_ino, file.st_size, file.st_ctime_ns))
    return folders


class Selection:
    """`HWLEASE_PLUGINS`: `cuda,rapl` for only these, or `-hygon` for all but."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        setting = environ.get("HWLEASE_PLUGINS", "")
        entries = setting.lower().replace(",", " ").split()
        self.only = [entry for entry in entries if not entry.startswith("-")]
        self._without = [entry[1:] for entry in entries if entry.startswith("-")]
        if self.only and self._without:
            raise UsageError(
                f"HWLEASE_PLUGINS={setting!r} mixes two forms; list the plugins to load (a,b) "
                "or those to leave out (-a,-b)"
            )

    def allows(self, name: str) -> bool:
        return name.lower() in self.only if self.only else name.lower() not in self._without
