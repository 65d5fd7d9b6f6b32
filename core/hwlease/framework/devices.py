"""What a device is called, whether it is in use, and whether it is one of the host's main devices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from hwlease._base.units import format_mib
from hwlease.records import Device, State, Traits

ROOM_FOR_A_SMALL_JOB_MIB = 768
_DISPLAY_CARD_RATIO = 4
"""A card is taken for a display card if the largest card has over this many times its memory."""
_LAPTOP_GPU_MIB = 4096
"""The most memory that a laptop's second GPU, such as an MX250, is assumed to have.

Such a GPU has the same PCI class as a compute card, so only the size of the memory tells the two apart.
"""


def stable_names(device: Device) -> tuple[str, ...]:
    """Return the names that are the same in every process and container: the PCI address and the UUID.

    A device may have neither. Claims are locked under these names, so their spelling must never change.
    """
    address = (f"pci:{_with_part(device.pci, device)}",) if device.pci else ()
    # A vendor's library and its tool can differ in letter case, and in whether they print the prefix.
    uuid = (f"uuid:{device.uuid.lower().removeprefix('gpu-')}",) if device.uuid else ()
    return address + uuid


def index_name(device: Device) -> str:
    """Return a name such as `cuda:0`, for a device with no stable name. Indices vary between containers."""
    return _with_part(f"{device.backend}:{device.index}", device)


def key_of(device: Device, backend: str | None = None) -> str:
    """Return the value for `Device.key`: the UUID, or else the PCI address, or else the index name."""
    return device.uuid or _with_part(device.pci or f"{backend or device.backend}:{device.index}", device)


def _with_part(name: str, device: Device) -> str:
    return name if device.part is None else f"{name}/{device.part}"


def working_pids(device: Device) -> list[int]:
    """Return the device's processes, except passive ones such as a display server."""
    return [pid for pid in device.pids if pid not in device.passive_pids]


def why_busy(device: Device) -> str | None:
    """Say what the driver shows of the device's use, or return None if it shows none."""
    if device.busy_reason:
        return device.busy_reason
    if pids := working_pids(device):
        return f"in use by pid {', '.join(map(str, pids[:8]))}"
    if device.memory_used_mib is not None and device.memory_used_mib > device.idle_memory_mib:
        return f"{format_mib(device.memory_used_mib)} in use, with no visible owner"
    if device.pids_fault and not _is_plainly_idle(device):
        return f"perhaps in use, as its processes cannot be listed ({device.pids_fault})"
    return None


def driver_state(device: Device) -> State:
    """Return a visible device's state as its driver shows it, which takes no account of leases."""
    return "unhealthy" if device.healthy is False else "busy" if why_busy(device) else "free"


def memory_shows_use(device: Device) -> bool:
    """Return whether used memory is a sign of a job. It is not where the device uses the host's RAM, say."""
    if device.memory_used_mib is None:
        return False
    return device.memory_total_mib is None or device.idle_memory_mib < device.memory_total_mib


def _is_plainly_idle(device: Device) -> bool:
    """Return whether the device has no load, and uses so little memory that no job is likely to be on it."""
    # A small job can use less than `idle_memory_mib`, and is then noticed only by its pid. Here the pids
    # cannot be listed, so use a lower limit.
    limit_mib = device.idle_memory_mib - ROOM_FOR_A_SMALL_JOB_MIB
    holds_memory = memory_shows_use(device) and (device.memory_used_mib or 0) > max(limit_mib, 0)
    # A MIG instance never reports a utilization, so its used memory alone decides.
    has_no_load = device.utilization == 0 or (device.utilization is None and memory_shows_use(device))
    return has_no_load and not holds_memory


def main_devices(devices: Sequence[Device], traits: Callable[[str], Traits]) -> list[Device]:
    """Return all but integrated GPUs, display cards and the devices of plugins that are not `by_default`."""
    by_default = {name: traits(name).by_default for name in {device.backend for device in devices}}
    cards = [device for device in devices if by_default[device.backend] and not device.integrated]
    largest_mib = _largest_card_mib(cards)
    return [card for card in cards if not _is_display_card(card, largest_mib)]


def _largest_card_mib(devices: Sequence[Device]) -> int:
    """Return the memory of the largest card. A divided card has the memory of all its slices."""
    sizes: Counter[tuple[str, int]] = Counter()
    for device in {device.memory_group or device.key: device for device in devices}.values():
        sizes[device.backend, device.index] += device.memory_total_mib or 0
    return max(sizes.values(), default=0)


def _is_display_card(device: Device, largest_mib: int) -> bool:
    if device.part is not None or device.memory_total_mib is None:
        return False
    if device.compute_only and device.memory_total_mib > _LAPTOP_GPU_MIB:
        return False
    return device.memory_total_mib * _DISPLAY_CARD_RATIO < largest_mib
