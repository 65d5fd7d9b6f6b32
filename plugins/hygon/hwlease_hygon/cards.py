"""The steps that `library` and `tool` share, so that both give the same records for the same card."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hwlease import Device, Host, Sensor, toolkit
from hwlease_hygon import driver


class Process(NamedTuple):
    """A process that uses one or more cards, as the driver reports it."""

    pid: int
    indices: list[int]
    memory_mib: int | None
    """The memory that the process uses, summed over all of its cards."""
    mib_by_index: Mapping[int, int] = {}
    """The memory that the process uses on each card, which only newer libraries report."""

    def mib_on(self, index: int) -> int | None:
        """Return the memory that the process uses on one of its cards, or None if that is unknown."""
        return self.mib_by_index.get(index, self.memory_mib if len(self.indices) == 1 else None)


def complete_devices(
    host: Host, devices: Sequence[Device], processes: Sequence[Process], process_fault: str | None
) -> list[Device]:
    """Return the devices with their processes, nodes, partition numbers and runtime indices filled in.

    Devices that have the same PCI address are partitions of one card, and are numbered in `part`. Warns of
    uncorrected ECC errors. `process_fault` says why `processes` may be incomplete.
    """
    labels = toolkit.labels(driver_version=driver.version(host))
    completed = []
    for device in toolkit.without_repeated_uuids(devices):
        toolkit.warn_of_ecc(host, device.index, toolkit.uncorrected_errors(host, device.pci))
        partitions = _indices_on_card(device, devices)
        identified = device.replace(
            part=str(partitions.index(device.index)) if len(partitions) > 1 else None,
            # A partition gets no files, because sysfs lists /dev/dri nodes only for the whole card, and does
            # not say which partition uses which.
            files=toolkit.drm_nodes(host, device.pci) if len(partitions) == 1 else (),
            labels={**labels, **device.labels},
        )
        on_device = [
            toolkit.Process(each.pid, each.mib_on(device.index))
            for each in processes
            if device.index in each.indices
        ]
        identified = toolkit.with_process_fault(host, identified, process_fault)
        completed.append(toolkit.with_processes(identified, on_device))
    return _renumber_accessible(host, toolkit.mark_unreadable(completed))


def model_name(name: str | None) -> str:
    """Return the name to show for a card: the reported name, "DCU 0x6210" for a device id, or else "DCU".

    A card is reported by its device id when the host's pci.ids file does not list its model.
    """
    return f"DCU {name}" if name and name.startswith("0x") else name or "DCU"


def card_sensor(device: Device, devices: Sequence[Device], **fields: Any) -> list[Sensor]:
    """Return a list that holds the sensor of the device's card. `fields` are passed to `Sensor`.

    One sensor covers all partitions of a card, so the list is empty for every partition but the first.
    """
    covered = _indices_on_card(device, devices)
    first = device.index == covered[0]
    return [Sensor(id=f"hygon:{device.index}", name=device.name, devices=covered, **fields)] if first else []


def _renumber_accessible(host: Host, devices: list[Device]) -> list[Device]:
    """Number the accessible cards from 0, as the runtime does, and mark the other cards unhealthy.

    sysfs lists all of the host's cards even if a container or a cgroup allows only some. In a container that
    has only the host's card 2, the runtime (HIP) calls that card 0 (AlanJager/gpuworks,
    internal/agent/gpu/hygon_injection.go).
    """
    accessible = [driver.can_open_render_node(host, device.pci) for device in devices]
    if True not in accessible or False not in accessible:
        return devices
    numbers, fault = itertools.count(), "this process may not use its node in /dev/dri"
    return [
        device.replace(visible_id=f"host-{device.index}", healthy=False, fault=fault)
        if allowed is False
        else device.replace(visible_id=str(next(numbers)))
        for device, allowed in zip(devices, accessible, strict=True)
    ]


def _indices_on_card(device: Device, devices: Sequence[Device]) -> list[int]:
    return (
        sorted(other.index for other in devices if other.pci == device.pci) if device.pci else [device.index]
    )
