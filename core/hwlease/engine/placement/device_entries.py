"""Turning a device list as it was typed, such as `0-2` or `cuda:0, cuda:3`, into single entries."""

from __future__ import annotations

import re
from collections.abc import Iterable

from hwlease._base.pci import pci_address
from hwlease._base.units import split_list
from hwlease.errors import UsageError
from hwlease.records import Device

SHORTEST_UUID_PREFIX = 8
"""The fewest characters that can name a device by its UUID. So `12345678` is a UUID prefix, not an index."""


def parse_device_list(listed: object) -> tuple[tuple[str, ...], str | None]:
    """Return the entries of a device list, and the backend of the first entry like `cuda:0`, if there is one.

    `listed` is text, an index, a device, or a sequence of those. Ranges are expanded. Raises `UsageError`.
    """
    ids = _entries(listed)
    if not ids:
        raise _not_a_list(ids)
    if len(set(ids)) < len(ids):
        raise UsageError(f"the device list {','.join(ids)} names a device twice")
    return tuple(ids), next(filter(None, map(backend_in, ids)), None)


def parse_exclusions(listed: object) -> tuple[str, ...]:
    """Return the entries of a list of devices to leave out, which may be empty or name a device twice."""
    items = [item for item in _items(listed) if str(item).strip()]
    # Excluding an absent device is allowed, so this is the only chance to reject a typo such as `3.7`.
    for entry in _entries([item for item in items if not isinstance(item, Device)]):
        if not _could_name_a_device(entry):
            raise _not_a_list([entry])
    return tuple(dict.fromkeys(_entries(items)))


def _could_name_a_device(entry: str) -> bool:
    """Return whether an entry is an index, or has the form of a key, a PCI address or the start of a UUID."""
    is_key = re.fullmatch(r"[a-zA-Z][\w-]*[:-]\d+(/\w+)?", entry)
    return bool(entry.isdecimal() or is_key or pci_address(entry)) or len(entry) >= SHORTEST_UUID_PREFIX


def _items(listed: object) -> Iterable[object]:
    return listed if isinstance(listed, Iterable) and not isinstance(listed, str) else [listed]


def _entries(listed: object) -> list[str]:
    ids: list[str] = []
    for item in _items(listed):
        if isinstance(item, Device):
            ids.append(item.key)
        else:
            ids += (each for entry in split_list(str(item)) for each in _expanded(entry))
    if not all(ids) or any(entry.startswith("-") for entry in ids):
        raise _not_a_list(ids)
    return ids


def _not_a_list(ids: list[str]) -> UsageError:
    shown = ",".join(ids)
    return UsageError(f"{shown!r:.80} is not a device list; write indices or UUIDs, as in `0,3` or `0-3`")


def _expanded(entry: str) -> list[str]:
    """Expand a range: `0-2` becomes `0`, `1` and `2`, and `cuda:0-1` becomes `cuda:0` and `cuda:1`."""
    if entry.lower() == "cpu":
        raise UsageError(f"{entry!r} is no accelerator; for a job that needs only CPUs, ask for 0 devices")
    if entry.lower() in ("all", "auto", "gpu", "cuda"):
        raise UsageError(
            f"{entry!r} names no particular device; write indices from `hwlease ls`, as in `0` or `0-3`"
        )
    if not (found := re.fullmatch(r"([a-z][\w-]*:)?(\d{1,4})(?:-(\d{1,4}))?", entry.lower())):
        return [entry]
    # TensorFlow and JAX write `gpu:0` for a device of any vendor.
    prefix = "" if found[1] in (None, "gpu:") else found[1]
    return [f"{prefix}{index}" for index in range(int(found[2]), int(found[3] or found[2]) + 1)] or [entry]


def is_index(entry: str) -> bool:
    """Return whether an entry of a device list is an index."""
    return entry.isdecimal() and len(entry) < SHORTEST_UUID_PREFIX


def backend_in(entry: str) -> str | None:
    """Return `cuda` for the entry `cuda:0`, or None for an entry of any other form, such as a PCI address."""
    name, _, index = entry.partition(":")
    return name if index.isdecimal() and name[:1].isalpha() else None
