"""Builds the device and sensor records, in the same way for libmtml and for mthreads-gmi."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hwlease import Device, Sensor, toolkit


def make_device(
    index: int, name: str | None, fault: str | None = None, errors: Sequence[str] = (), **fields: Any
) -> Device:
    """Return a device with these fields. It is unhealthy if it has a fault or gives no reading at all.

    `errors` has the error messages that came in place of the card's load, temperature and power.
    """
    readings = (fields.get(field) for field in ("memory_total_mib", "utilization", "temperature_c"))
    if not fault and all(reading is None for reading in readings):
        fault = "the driver gives none of its readings"
    if fault:
        fields["healthy"] = False
    device = Device(index=index, name=name or "Moore Threads GPU", fault=fault, **fields)
    return toolkit.with_errors(device, errors)


def sensors(devices: Sequence[Device], interval_s: float) -> list[Sensor]:
    """Return a sensor of sampled power for each card, because libmtml's header has no energy counter."""
    return [
        Sensor(
            id=f"musa:{device.index}",
            name=f"{device.name} {device.index}",
            method="sampled",
            devices=[device.index],
            interval_s=interval_s,
            fault=None if device.power_w else "the driver gives no power reading",
        )
        for device in devices
    ]
