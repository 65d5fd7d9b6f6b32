"""Reading a list of devices as `--device` does, for a plugin's own commands."""

from __future__ import annotations

from collections.abc import Iterable

from hwlease._base.pci import pci_address
from hwlease._base.units import format_cpu_list
from hwlease.engine.pool import backend_in, describe_faults, is_index, is_named_by, parse_device_list
from hwlease.errors import Unsatisfiable, UsageError
from hwlease.framework.inventory import Inventory
from hwlease.records import Device


def device_entries(words: Iterable[str]) -> tuple[str, ...]:
    """Return the single entries of a device list such as `["0-2,5", "cuda:7"]`. Raises `UsageError`."""
    return parse_device_list(list(words))[0]


def find_devices(entry: str, inventory: Inventory) -> list[Device]:
    """Return the devices that one entry names. An index or a PCI address names every slice of its card.

    Raises:
        Unsatisfiable: The entry names no device.
        UsageError: The entry fits several cards.
    """
    found = [device for device in inventory.devices if _is_meant(device, entry, inventory)]
    if not found:
        message = f"there is no device {entry!r:.80}; this host has {_listing(inventory)} (see `hwlease ls`)"
        raise Unsatisfiable(f"{message}. {describe_faults(inventory, None)}".rstrip(". "))
    backends = dict.fromkeys(device.backend for device in found)
    if is_index(entry) and len(backends) > 1:
        forms = " or ".join(f"{backend}:{entry}" for backend in backends)
        raise UsageError(f"several backends have a device {entry}; write {forms}")
    if len(found) > 1 and not (is_index(entry) or backend_in(entry) or pci_address(entry)):
        raise UsageError(f"{entry!r} fits {len(found)} devices; give more of the UUID")
    return found


def _is_meant(device: Device, entry: str, inventory: Inventory) -> bool:
    if is_named_by(device, entry):
        return True
    if not (name := backend_in(entry)) or not is_named_by(device, entry.partition(":")[2]):
        return False
    return name in map(str.lower, (device.backend, *inventory.traits(device.backend).aliases))


def _listing(inventory: Inventory) -> str:
    indices: dict[str, list[int]] = {}
    for device in inventory.devices:
        indices.setdefault(device.backend, []).append(device.index)
    return " and ".join(f"{backend}:{format_cpu_list(own)}" for backend, own in indices.items()) or "none"
