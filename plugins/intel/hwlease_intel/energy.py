"""The cards' energy sensors: the kernel's counters (hwmon), or else the power in the table of xpu-smi."""

from __future__ import annotations

from collections.abc import Sequence

from hwlease import Device, Host, Sensor
from hwlease_intel import sysfs

COUNTER_INTERVAL_S = 1.0
"""How often an energy counter is read.

The hardware's counter has 32 bits, and the driver notices that it has wrapped around only when it is read
(xe_hwmon.c).

At 1,000 W the counter wraps in 262 s, so reading it only at a job's start and end would lose most of the
job's energy.
"""
TOOL_INTERVAL_S = 3.0


def sensors(host: Host, device: Device) -> list[Sensor]:
    """Return a device's sensors. An integrated GPU has none, because the CPU's energy counter includes it."""
    if device.integrated:
        return []
    folder, sensor_id = f"/sys/bus/pci/devices/{device.pci}", f"intel:{device.pci}"
    if path := sysfs.package_input(host, folder, "energy"):
        is_package_only = device.labels.get("driver") == "xe"
        name = f"{device.name} (package, without the rest of the board)" if is_package_only else device.name
        return [_counter(host, device, sensor_id, name, path)]
    # A card's own counter includes its tiles (compute chips), so the tiles' counters are used only on a card
    # without its own.
    tiles = [f"{hwmon}/energy1_input" for hwmon in sysfs.hwmon_folders(host, folder, r"i915_gt\d+")]
    if tiles := list(filter(host.exists, tiles)):
        return [
            _counter(host, device, f"{sensor_id}/{tile}", f"{device.name} (one tile)", path)
            for tile, path in enumerate(tiles)
        ]
    if not device.power_w:
        return []
    return [
        Sensor(
            id=sensor_id,
            name=device.name,
            method="sampled",
            devices=[device.index],
            interval_s=TOOL_INTERVAL_S,
        )
    ]


def read_power(host: Host, sampled: Sequence[Sensor]) -> dict[str, float]:
    """Return the watts of the sampled sensors by id. Raises `DriverError` if xpu-smi prints no table."""
    from hwlease_intel import tool

    watts = {f"intel:{card.pci}": card.power_w for card in tool.table_cards(host)}
    return {sensor.id: power for sensor in sampled if (power := watts.get(sensor.id))}


def _counter(host: Host, device: Device, sensor_id: str, name: str, path: str) -> Sensor:
    is_readable = (host.read(path) or "").isdecimal()
    return Sensor(
        id=sensor_id,
        name=name,
        method="counter",
        scale=1e-6,
        path=path,
        devices=[device.index],
        interval_s=COUNTER_INTERVAL_S,
        fault=None if is_readable else f"{path} cannot be read",
        fix=None
        if is_readable
        else "check the file's permissions, and look for the driver's errors in dmesg",
    )
