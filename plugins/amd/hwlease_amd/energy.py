"""The energy sensors. A card has one, which covers all of its partitions, or both dies of an MI250."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hwlease import Device, Host, Sensor, toolkit
from hwlease_amd import NODES, card, topology

HWMON_INTERVAL_S, TOOL_INTERVAL_S = 0.25, 5.0

_JOULES_PER_COUNT = 15.3e-6
_COUNTER_OFFSETS = {(1, 3): 24, (1, 4): 24, (1, 5): 88, (1, 6): 16, (1, 7): 24, (1, 8): 24}
"""The byte offset of the energy counter in each version of the file `gpu_metrics`.

The layouts are in ROCm/amdsmi, rocm_smi_gpu_metrics.h.
"""
_UNSUPPORTED_COUNT = 2**64 - 1
_PARTITION_COUNTS = {"DPX": 2, "TPX": 3, "QPX": 4}
_CPU_COUNTER = "/sys/class/powercap/intel-rapl:0/energy_uj"


def sensors(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    """Return a sensor for each card whose energy or power can be read."""
    found: list[Sensor] = []
    for device in devices:
        is_covered = any(device.index in sensor.devices for sensor in found)
        if is_covered or not device.pci or not (source := _source(host, device.pci, device)):
            continue
        addresses = device.pci, _second_die(host, device, devices)
        covered = [other for other in devices if other.pci in addresses]
        # The power of a GPU inside a CPU (an APU) includes the CPU's cores. If the CPU's own energy counter
        # can be read, adding both to a total would count that energy twice.
        is_counted_twice = device.integrated and host.read(_CPU_COUNTER) is not None
        found.append(
            Sensor(
                id=f"amd:{device.pci}",
                name=device.name,
                devices=[other.index for other in covered],
                covers_unlisted=_may_lack_parts(host, covered),
                in_total=not is_counted_twice,
                **source,
            )
        )
    return found


def read(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    """Return the counters' values, and the watts of the sensors that only amd-smi can read."""
    watts: dict[str | None, float] = {}
    if any(sensor.method == "sampled" for sensor in sensors):
        from hwlease_amd import tool

        watts = {device.pci: device.power_w for device in tool.devices(host) if device.power_w}
    readings = {}
    for sensor in sensors:
        pci = sensor.id.removeprefix("amd:")
        if value := _counter(host, pci) if sensor.method == "counter" else watts.get(pci):
            readings[sensor.id] = value
    return readings


def _source(host: Host, pci: str, device: Device) -> dict[str, Any] | None:
    """Return the fields of a `Sensor` that say how a card is read, or None if it cannot be."""
    if not host.listdir(NODES):
        return {"method": "sampled", "interval_s": TOOL_INTERVAL_S} if device.power_w else None
    if card.is_asleep(host, pci):
        # A sleeping card's power file cannot be read, so use the file without checking that it works. It
        # becomes readable when the job wakes the card.
        file = next(iter(toolkit.hwmon_files(host, pci, "power1_(average|input)")), None)
    elif topology.is_instinct(device.labels.get("architecture")) and _counter(host, pci):
        # Only an Instinct's energy counter is trusted. A Radeon's stays at 0, or grows far too slowly.
        return {"method": "counter", "scale": _JOULES_PER_COUNT}
    else:
        file = toolkit.power_file(host, pci)
    return (
        {"method": "sampled", "path": file, "scale": 1e-6, "interval_s": HWMON_INTERVAL_S} if file else None
    )


def _counter(host: Host, pci: str) -> int | None:
    metrics = card.metrics(host, pci)
    if not metrics or (offset := _COUNTER_OFFSETS.get(metrics.version)) is None:
        return None
    field = metrics.content[offset : offset + 8]
    count = int.from_bytes(field, "little")
    return count if len(field) == 8 and count != _UNSUPPORTED_COUNT else None


def _may_lack_parts(host: Host, listed: Sequence[Device]) -> bool:
    """Return whether a card may have a die or partitions that this container was not given."""
    first = listed[0]
    if first.part is None:
        return "MI250" in first.name and len(listed) < 2
    if count := _PARTITION_COUNTS.get(first.labels.get("compute_partition", "")):
        return len(listed) < count
    # In CPX mode, the number of partitions depends on the model, so it is unknown whether all are listed.
    # Assume that some are missing if the container hides any of the host's GPUs.
    return topology.hides_gpus(host)


def _second_die(host: Host, device: Device, devices: Sequence[Device]) -> str | None:
    """Return the PCI address of an MI250's second die, or None if the card has no such die.

    The two dies are separate GPUs, and are neighbours in PCI order. The first reports the power of both, and
    the second reports 0 W.
    """
    if "MI250" not in device.name:
        return None
    # A container may have been given dies of two different cards, so the next listed GPU need not be this
    # card's second die. Look for the next address among all of the host's GPUs.
    bound = filter(None, map(toolkit.pci_address, host.listdir("/sys/bus/pci/drivers/amdgpu")))
    addresses = sorted({*bound, *(each.pci for each in devices if each.pci)})
    following = next((address for address in addresses if address > (device.pci or "")), None)
    return None if any(each.pci == following and each.power_w for each in devices) else following
