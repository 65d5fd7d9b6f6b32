"""Finding the devices that a user has listed by index, key, PCI address or UUID."""

from __future__ import annotations

from collections.abc import Sequence

from hwlease._base.pci import pci_address
from hwlease._base.units import format_cpu_list
from hwlease.engine.placement.device_entries import SHORTEST_UUID_PREFIX, backend_in, is_index
from hwlease.engine.placement.refusals import describe_faults
from hwlease.errors import Unsatisfiable, UsageError
from hwlease.framework.advice import unknown_backend
from hwlease.framework.inventory import Inventory
from hwlease.framework.manager import Plugins
from hwlease.records import Device


def find_listed(
    ids: Sequence[str], devices: Sequence[Device], inventory: Inventory, plugins: Plugins
) -> list[Device]:
    """Return the devices that `ids` names, in the order of `devices`.

    Raises `Unsatisfiable` if a device is missing or the list mixes vendors, and `UsageError` if the list is
    ambiguous or names a device twice.
    """
    matches = {entry: _named_by(entry, devices, plugins) for entry in ids}
    for entry, found in matches.items():
        if not found:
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
        # An index names all of a card's slices, such as MIG instances, but a UUID prefix must be unique.
        if len(own) > 1 and not (entry.isdecimal() or backend_in(entry)):
            fix = "give more of the UUID, or an index from `hwlease ls`"
            raise UsageError(f"{entry!r} fits {len(own)} devices; {fix}")
        keys += [device.key for device in own]
    if len(set(keys)) < len(keys):
        raise UsageError(f"the device list {','.join(ids)} names a device twice")
    return [device for device in devices if device.key in keys]


def find_excluded(
    ids: Sequence[str], devices: Sequence[Device], plugins: Plugins
) -> tuple[set[str], list[str]]:
    """Return the keys of the devices that `ids` names, and the entries of `ids` that match no device.

    Users exclude failing cards, which may vanish at any time, so a missing device is no error. An unknown
    backend raises `UsageError`.
    """
    keys: set[str] = set()
    missing = []
    for entry in ids:
        if (name := backend_in(entry)) is None:
            found = [device for device in devices if is_named_by(device, entry)]
        elif backend := plugins.resolve(name):
            found = [d for d in devices if d.backend == backend and is_named_by(d, entry.partition(":")[2])]
        else:
            raise UsageError(f"cannot exclude {entry!r:.80}: {unknown_backend(plugins, name)}")
        # Do not report `rocm:0` as missing if no rocm device is listed: that backend may not have been read.
        if not found and (name is None or any(d.backend == plugins.resolve(name) for d in devices)):
            missing.append(entry)
        keys.update(device.key for device in found)
    return keys, missing


def _named_by(entry: str, devices: Sequence[Device], plugins: Plugins) -> list[Device]:
    if (name := backend_in(entry)) is None:
        return [device for device in devices if is_named_by(device, entry)]
    backend = plugins.resolve(name)
    if not (own := [device for device in devices if device.backend == backend]):
        raise Unsatisfiable(
            f"{entry} is not of the {devices[0].backend} backend; a lease holds devices of one vendor only"
        )
    return [device for device in own if is_named_by(device, entry.partition(":")[2])]


def is_named_by(device: Device, entry: str) -> bool:
    """Return whether an index, key, PCI address or start of a UUID names the device."""
    if is_index(entry):
        return int(entry) == device.index
    if "/" not in entry and (address := pci_address(entry)) and address == device.pci:
        return True
    entry, uuid = entry.lower(), (device.uuid or "").lower()
    return entry == device.key.lower() or (
        len(entry) >= SHORTEST_UUID_PREFIX and uuid.startswith((entry, f"gpu-{entry}"))
    )
