"""The names under which a device is claimed. Their spelling is part of the store's format."""

from __future__ import annotations

from hwlease.records import Device


def stable_names(device: Device) -> tuple[str, ...]:
    """Names that hold across readers, plugins and containers. A device may have none."""
    address = (f"pci:{_with_part(device.pci, device)}",) if device.pci else ()
    # Readers differ in letter case, and in whether they print this prefix.
    uuid = (f"uuid:{device.uuid.lower().removeprefix('gpu-')}",) if device.uuid else ()
    return address + uuid


def index_name(device: Device) -> str:
    """What is left to call a device that has no stable name."""
    return _with_part(f"{device.backend}:{device.index}", device)


def key_of(device: Device) -> str:
    return device.uuid or (_with_part(device.pci, device) if device.pci else index_name(device))


def _with_part(name: str, device: Device) -> str:
    return name if device.part is None else f"{name}/{device.part}"
