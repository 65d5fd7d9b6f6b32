"""Removing ended processes from an old reading, so that a finished job does not make its device look busy."""

from __future__ import annotations

from collections.abc import Collection

from hwlease.framework.devices import why_busy
from hwlease.framework.inventory import Inventory
from hwlease.records import Device


def without_processes(inventory: Inventory, pids: Collection[int]) -> Inventory:
    """Return the inventory without these processes, and with their memory counted as free."""
    return inventory.replace(devices=tuple(_without(device, pids) for device in inventory.devices))


def _without(device: Device, pids: Collection[int]) -> Device:
    if not any(pid in pids for pid in device.pids):
        return device
    freed_mib = sum(mib for pid, mib in device.pid_memory_mib.items() if pid in pids)
    used_mib = device.memory_used_mib
    device = device.replace(
        pids=[pid for pid in device.pids if pid not in pids],
        passive_pids=[pid for pid in device.passive_pids if pid not in pids],
        pid_memory_mib={pid: mib for pid, mib in device.pid_memory_mib.items() if pid not in pids},
        memory_used_mib=None if used_mib is None else max(0, used_mib - freed_mib),
        utilization=None,
    )
    return device.replace(state="free") if device.state == "busy" and not why_busy(device) else device
