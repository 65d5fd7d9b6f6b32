"""What a device is called, and whether it is in use."""

from __future__ import annotations

from hwlease._base.units import format_mib
from hwlease.records import Device


def stable_names(device: Device) -> tuple[str, ...]:
    """Return the names that are the same in every process and container: the PCI address and the UUID.

    A device may have neither. Claims are locked under these names, so their spelling must never change.
    """
    address = (f"pci:{_with_part(device.pci, device)}",) if device.pci else ()
    # A vendor's library and its tool can differ in letter case, and in whether they print the prefix.
    uuid = (f"uuid:{device.uuid.lower().removeprefix('gpu-')}",) if device.uuid else ()
    return address + uuid


def index_name(device: Device) -> str:
    """Return a name such as `cuda:0`. It stands in for a stable name, but containers may disagree on it."""
    return _with_part(f"{device.backend}:{device.index}", device)


def key_of(device: Device) -> str:
    """Return the value for `Device.key`: the UUID, or else the PCI address, or else the index name."""
    return device.uuid or (_with_part(device.pci, device) if device.pci else index_name(device))


def _with_part(name: str, device: Device) -> str:
    return name if device.part is None else f"{name}/{device.part}"


def working_pids(device: Device) -> list[int]:
    """Return the device's processes, without those that sit on idle devices too, such as a display server."""
    return [pid for pid in device.pids if pid not in device.passive_pids]


def why_busy(device: Device) -> str | None:
    """Say what the driver shows of the device's use, or return None if it shows none."""
    if device.busy_reason:
        return device.busy_reason
    if pids := working_pids(device):
        return f"in use by pid {', '.join(map(str, pids[:8]))}"
    if device.memory_used_mib is not None and device.memory_used_mib > device.idle_memory_mib:
        return f"{format_mib(device.memory_used_mib)} in use, with no visible owner"
    return None
