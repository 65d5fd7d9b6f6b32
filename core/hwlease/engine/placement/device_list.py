"""Reading a list of devices by index, key, PCI address or UUID, and finding the devices that it names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from hwlease._base.units import format_cpu_list, split_list
from hwlease.errors import Unsatisfiable, UsageError
from hwlease.records import Device

if TYPE_CHECKING:
    from hwlease.framework.inventory import Inventory
    from hwlease.framework.manager import Plugins

_SHORTEST_UUID_PREFIX = 8
"""A shorter entry that is all digits is an index."""


def parse_device_list(listed: object) -> tuple[tuple[str, ...], str | None]:
    """Return the entries of a device list, and the backend of the first entry like `cuda:0`, if there is one.

    `listed` is text, an index, a device, or a sequence of those. Ranges are expanded. Raises `UsageError`.
    """
    items = listed if isinstance(listed, Iterable) and not isinstance(listed, str) else [listed]
    ids: list[str] = []
    for item in items:
        if isinstance(item, Device):
            ids.append(item.key)
        else:
            ids += (each for entry in split_list(str(item)) for each in _expanded(entry))
    if not ids or not all(ids) or any(entry.startswith("-") for entry in ids):
        shown = ",".join(ids)
        raise UsageError(f"{shown!r:.80} is not a device list; write indices or UUIDs, as in `0,3` or `0-3`")
    if len(set(ids)) < len(ids):
        raise UsageError(f"the device list {','.join(ids)} names a device twice")
    return tuple(ids), next(filter(None, map(_backend_in, ids)), None)


def _expanded(entry: str) -> list[str]:
    """Return the single entries that one such as `0-2` or `cuda:0-2` stands for."""
    if entry.lower() in ("all", "auto", "cpu", "gpu", "cuda"):
        raise UsageError(
            f"{entry!r} names no particular device; write an index from `hwlease ls`, as in `0`, "
            "or give a number of devices instead (0 for a job that needs only CPUs)"
        )
    if not (found := re.fullmatch(r"([a-z][\w-]*:)?(\d{1,4})(?:-(\d{1,4}))?", entry.lower())):
        return [entry]
    # TensorFlow and JAX write `gpu:0` for a device of any vendor.
    prefix = "" if found[1] in (None, "gpu:") else found[1]
    return [f"{prefix}{index}" for index in range(int(found[2]), int(found[3] or found[2]) + 1)] or [entry]


def _backend_in(entry: str) -> str | None:
    """Return the `cuda` of `cuda:0`, or None for an entry of any other form, such as a PCI address."""
    name, _, index = entry.partition(":")
    return name if index.isdecimal() and name[:1].isalpha() else None


def find_listed(
    ids: Sequence[str], devices: Sequence[Device], inventory: Inventory, plugins: Plugins | None = None
) -> list[Device]:
    """Return the devices that `ids` names, in the order of `devices`.

    Raises `Unsatisfiable` if one is missing or they are of different vendors, and `UsageError` if the list is
    ambiguous or names a device twice.
    """
    matches = {entry: _named_by(entry, devices, plugins) for entry in ids}
    for entry, found in matches.items():
        if not found:
            from hwlease.engine.placement.refusals import describe_faults

            indices = format_cpu_list(device.index for device in devices)
            message = f"there is no device {entry!r}; this host has {indices} (see `hwlease ls`)"
            raise Unsatisfiable(f"{message}. {describe_faults(inventory, None)}".rstrip(". "))
    backends = set.intersection(*({device.backend for device in found} for found in matches.values()))
    if not backends:
        raise Unsatisfiable(f"devices {','.join(ids)} are of different vendors, and a lease holds only one's")
    if len(backends) > 1:
        raise UsageError(
            f"{' and '.join(sorted(backends))} each have a device {ids[0]}; name the backend too"
        )
    keys = []
    for entry, found in matches.items():
        own = [device for device in found if device.backend in backends]
        # An index names every slice of its card, but a UUID prefix must name one device.
        if len(own) > 1 and not (entry.isdecimal() or _backend_in(entry)):
            raise UsageError(f"{entry!r} fits {len(own)} devices; give more of the UUID")
        keys += [device.key for device in own]
    if len(set(keys)) < len(keys):
        raise UsageError(f"the device list {','.join(ids)} names a device twice")
    return [device for device in devices if device.key in keys]


def _named_by(entry: str, devices: Sequence[Device], plugins: Plugins | None) -> list[Device]:
    if (name := _backend_in(entry)) is None:
        return [device for device in devices if _matches(device, entry)]
    backend = plugins.resolve(name) if plugins else name
    if not (own := [device for device in devices if device.backend == backend]):
        raise Unsatisfiable(
            f"{entry} is not a {devices[0].backend} device, and a lease holds the devices of one vendor only"
        )
    return [device for device in own if _matches(device, entry.partition(":")[2])]


def _matches(device: Device, entry: str) -> bool:
    if entry.isdecimal() and len(entry) < _SHORTEST_UUID_PREFIX:
        return int(entry) == device.index
    entry, uuid = entry.lower(), (device.uuid or "").lower()
    return entry in (device.key.lower(), device.pci) or (
        len(entry) >= _SHORTEST_UUID_PREFIX and uuid.startswith(entry)
    )
