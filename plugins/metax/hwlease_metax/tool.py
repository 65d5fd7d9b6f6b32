"""Reads the cards through mx-smi, when the library fails or when a card is split into slices (sGPUs).

The tool's table has the readings, and its `-L` list has the UUIDs. Either one is enough to list the cards.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from hwlease import Device, DriverError, Host, Link, Sensor, toolkit
from hwlease_metax import HOMES, TOOLS, cards, output, visibility

SAMPLE_INTERVAL_S = 3.0
TOPOLOGY_TIMEOUT_S = 12.0

_FOLDERS = [f"{home}/bin" for home in HOMES]


def devices(host: Host) -> list[Device]:
    """Return the cards, or the slices in a container that sees only slices.

    Raises `DriverError` if the tool is missing, or if neither the table nor the list has a device.
    """
    smi = _smi(host)
    table = smi.ask_twice(output.parse_table)
    if smi.fault and host.find("/dev", r"sgpu\d+"):
        # Do not fall back to `-L`: it might list a whole card, of which this container was given only a
        # slice.
        raise DriverError(smi.fault, cards.FIX)
    process_fault = output.process_fault(smi.said) if table else None
    rows = table.cards if table else []
    host.once(_boards).update({card.device.index: card.board for card in rows})
    if table and table.only_slices:
        # This container was given only slices. Skip `-L`, whose output in such a container is unverified: it
        # might list a whole card, of which the container owns only a slice.
        slices = _first_slice_per_gpu(host, [card.device for card in rows])
        slices = [toolkit.with_process_fault(host, each, process_fault) for each in slices]
        return cards.complete_devices(host, slices, table.processes)
    listed = smi.ask_twice(output.parse_list, "-L") or []
    if not rows and not listed:
        raise smi.failure()
    found = {device.index: device for device in listed}
    found |= {card.device.index: _merge_list_entry(card.device, listed) for card in rows}
    if table is None:
        host.note(smi.refusals[0])
    elif len(found) < table.attached:
        host.warn(f"{smi.name} counts {table.attached} GPUs, but shows only {len(found)}")
    processes = table.processes if table else smi.ask(output.parse_processes, "--show-process") or {}
    if table is None:
        # If `--show-process` printed the version banner, the call is supported, and a missing list of
        # processes is a fault. An older release rejects the call and prints no banner, so its output is
        # checked only for error messages.
        check = output.process_fault if re.search(r"smi\s+version:", smi.said) else toolkit.process_error
        process_fault = smi.fault or check(smi.said)
    in_order = [found[index] for index in sorted(found)]
    in_order = [toolkit.with_process_fault(host, each, process_fault, cards.UNUSED_MIB) for each in in_order]
    return cards.complete_devices(host, in_order, processes)


def links(host: Host, devices: Sequence[Device]) -> list[Link]:
    """Return the links in `mx-smi topo -m`, or [] if this release lacks that call. `MX` means MetaXLink."""

    def matrix(text: str) -> list[Link]:
        return toolkit.link_matrix(text, "GPU", {"MX": "fabric"})

    return _smi(host).require(matrix, "topo", "-m", timeout=TOPOLOGY_TIMEOUT_S) or []


def sensors(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    """Return a sampled power sensor for each board that reports its power."""
    return cards.board_sensors(devices, host.once(_boards), SAMPLE_INTERVAL_S)


def read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    """Run mx-smi and return watts by sensor id. Raises `DriverError` if the tool prints no table.

    The table has no energy counter, so the counter sensors that `library` created are omitted.
    """
    if all(sensor.method == "counter" for sensor in sensors):
        return {}
    smi = _smi(host)
    if not (table := smi.ask(output.parse_table)):
        raise smi.failure()
    return toolkit.watts_by_sensor(sensors, [card.device for card in table.cards])


def is_installed(host: Host) -> bool:
    """Return whether mx-smi or ht-smi is on PATH or in one of MetaX's folders."""
    return any(host.which(name, _FOLDERS) for name in TOOLS)


def _smi(host: Host) -> toolkit.Tool:
    return toolkit.Tool(host, TOOLS, _FOLDERS, env=dict.fromkeys(visibility.MASKS), fix=cards.FIX)


def _boards(host: Host) -> dict[int, int | None]:
    """Create the map from device index to board number, which is kept through `host.once`.

    `devices` fills it from the table, so that `sensors` need not run the tool again.
    """
    return {}


def _merge_list_entry(device: Device, listed: Sequence[Device]) -> Device:
    """Return a device from the table with the UUID, address and health of its entry in the `-L` list.

    The entry must match by PCI address as well as by index, because indices shift if a card drops off the bus
    between the two calls. The table's health is kept unless it is unknown or the list reports a fault.
    """
    for entry in listed:
        if entry.index == device.index and device.pci in (entry.pci, None):
            health_source = entry if entry.healthy is False or device.healthy is None else device
            return device.replace(
                uuid=entry.uuid, pci=entry.pci, healthy=health_source.healthy, fault=health_source.fault
            )
    return device


def _first_slice_per_gpu(host: Host, slices: Sequence[Device]) -> list[Device]:
    firsts = {device.index: device for device in reversed(slices)}
    if len(firsts) < len(slices):
        host.warn("a mask cannot tell apart the slices of one GPU, so only the first of each is listed")
    return sorted(firsts.values(), key=lambda device: device.index)
