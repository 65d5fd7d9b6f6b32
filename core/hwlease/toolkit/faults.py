"""Rules for queries that fail: when a device is unhealthy, and when its processes are unknown."""

from __future__ import annotations

import re
from collections.abc import Sequence

from hwlease.framework.devices import ROOM_FOR_A_SMALL_JOB_MIB
from hwlease.host import Host
from hwlease.records import Device

_ERROR = re.compile(r"\b(?:(?:unknown )?error|err|fail(?:ed|ure)?|unable|denied|lost|timed? ?out)\b", re.I)


def errors_in(text: str) -> list[str]:
    """Return the words with which a tool reports errors, such as `ERR` or `failed`. `N/A` is no error."""
    return _ERROR.findall(text)


def process_error(text: str) -> str | None:
    """Return the line in which a tool says that it cannot list the processes, or None if there is none."""
    lines = (" ".join(line.strip("| \t").split()) for line in text.splitlines())
    # A line that begins with a number describes one process, and is skipped. Otherwise a job whose program is
    # called `process-error` would be taken for an error message.
    about_processes = (line for line in lines if "process" in line.lower() and not line[:1].isdecimal())
    return next(filter(errors_in, about_processes), None)


def with_errors(device: Device, errors: Sequence[str]) -> Device:
    """Return the device, marked unhealthy if it gave errors in place of its load, temperature and power.

    A memory reading is no sign of health, because a driver can still report the memory after a card's
    firmware has stopped.

    Args:
        device: The device, as read so far.
        errors: The errors of the queries for load, temperature and power. One error is not enough,
            because a working virtual card may fail one of these queries and not offer the other two.
    """
    if len(errors) < 2 or _has_readings(device):
        return device
    return _unhealthy(device, f"its load, temperature and power cannot be read ({errors[0]})")


def mark_unreadable(devices: Sequence[Device]) -> list[Device]:
    """Return the devices, marking as unhealthy each that lacks readings or a PCI address which others have.

    A tool prints `N/A` both when a query fails and when the model has no such sensor. Only a comparison with
    other cards of the same model tells the two apart.

    A device whose PCI address cannot be read must not be leased. Leases identify a device by its address, so
    without the address hwlease might not notice that another process has already leased the device.
    """
    models_with_readings = {device.name for device in devices if _has_readings(device)}
    any_has_address = any(device.pci for device in devices)

    def marked(device: Device) -> Device:
        if device.name in models_with_readings and not _has_readings(device):
            return _unhealthy(device, "it gives no load, temperature or power, unlike others of its model")
        if any_has_address and not device.pci:
            return _unhealthy(device, "its PCI address cannot be read")
        return device

    return [marked(device) for device in devices]


def with_process_fault(host: Host, device: Device, fault: str | None, unused_mib: int = 0) -> Device:
    """Return the device with `pids_fault` set, and warn the user. A `fault` of None changes nothing.

    A device whose processes are unknown is free only if it has no load and at most 256 MiB in use. If this
    vendor's cards hold more than that without any job, pass the amount as `unused_mib`.
    """
    if fault is None:
        return device
    host.warn(f"processes cannot be listed, so a device that is not plainly idle counts as busy: {fault}")
    idle_mib = max(device.idle_memory_mib, unused_mib + ROOM_FOR_A_SMALL_JOB_MIB)
    return device.replace(pids_fault=fault, idle_memory_mib=idle_mib)


def _has_readings(device: Device) -> bool:
    return any(reading is not None for reading in (device.utilization, device.temperature_c, device.power_w))


def _unhealthy(device: Device, fault: str) -> Device:
    return device if device.healthy is False else device.replace(healthy=False, fault=fault)
