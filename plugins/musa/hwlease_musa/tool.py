"""Reads cards by running mthreads-gmi, for hosts where libmtml cannot be used."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hwlease import Device, DriverError, Host, Link, Sensor, toolkit
from hwlease_musa import FOLDERS, TOOL, cards, report, table
from hwlease_musa.visibility import VARIABLE

INTERVAL_S = 3
OPTIONAL_CALL_TIMEOUT_S = 12
"""The timeout of the calls for links and processes, without which the cards can still be listed."""

# This is the most memory that a card holds without any job. Users report up to 562 MiB on an idle S4000.
_UNUSED_MIB = 576
_REPORT_ARGUMENTS = ("-q", "--json")
_PROCESS_FIELDS = ("pids", "passive_pids", "pid_memory_mib", "idle_memory_mib")
_LINK_KINDS: dict[str, Any] = {"MT": "fabric", "SPB": "switch", "MPB": "switches"}
_INSTALL_FIX = "install the MUSA driver, or mount it into this container"
# In a container the tool can be an empty file, which prints nothing (MooreThreads/torch_musa#79).
_NO_OUTPUT_FIX = f"in a container, check that the runtime mounts the real {TOOL}: it may be an empty file"
_FAILURE_FIX = f"run `{TOOL}` by hand; after a change of driver, reload the mtgpu module or reboot"


def devices(host: Host) -> list[Device]:
    """Return the cards in the plain table, with their UUIDs and power from the JSON report.

    If only one of the two outputs can be read, it is used alone. Raise `DriverError` if neither can.
    """
    gmi = _gmi(host)
    listed = gmi.ask(table.parse_table) or []
    no_output = not gmi.said.strip()
    process_fault = table.process_fault(gmi.said) if listed else gmi.fault or toolkit.process_error(gmi.said)
    reported = {card.index: card for card in gmi.ask_twice(report.parse_report, *_REPORT_ARGUMENTS) or ()}
    if not listed and not reported:
        raise gmi.failure(_NO_OUTPUT_FIX if no_output else _FAILURE_FIX)
    for failed_call in gmi.refusals:
        host.note(failed_call)
    merged = reported | {card.index: _with_uuid_and_power(card, reported.get(card.index)) for card in listed}
    found = [merged[index] for index in sorted(merged)]
    found = [toolkit.with_process_fault(host, card, process_fault, _UNUSED_MIB) for card in found]
    return toolkit.mark_unreadable(toolkit.without_repeated_uuids(found))


def add_processes(host: Host, devices: Sequence[Device]) -> list[Device]:
    """Return the library's cards with the processes that the plain table lists for them."""
    listed: list[Device] = []
    try:
        gmi = _gmi(host)
        listed = gmi.ask(table.parse_table, timeout=OPTIONAL_CALL_TIMEOUT_S) or []
        fault = table.process_fault(gmi.said) if listed else gmi.refusals[0]
    except toolkit.Missing as missing:
        host.note(f"processes are unknown, so only memory in use makes a card busy: {missing}")
        return list(devices)
    except DriverError as failure:
        fault = str(failure)
    by_address = {card.pci: card for card in listed if card.pci}

    def completed(device: Device) -> Device:
        if card := by_address.get(device.pci or ""):
            device = device.replace(**{field: getattr(card, field) for field in _PROCESS_FIELDS})
        unlisted = None if card else f"{TOOL} does not list card {device.index}"
        return toolkit.with_process_fault(host, device, fault or unlisted, _UNUSED_MIB)

    return [completed(device) for device in devices]


def links(host: Host, devices: Sequence[Device]) -> list[Link]:
    """Return the links in `mthreads-gmi topo -m`, or [] if this release lacks that call."""
    matrix = _gmi(host).require(str, "topo", "-m", timeout=OPTIONAL_CALL_TIMEOUT_S)
    return toolkit.link_matrix(matrix or "", "GPU", _LINK_KINDS)


def sensors(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    """Return a sensor of sampled power for each card."""
    return cards.sensors(devices, INTERVAL_S)


def read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    """Return watts by sensor id from a new JSON report, leaving out any sensor without a reading."""
    return toolkit.watts_by_sensor(sensors, _gmi(host).ask(report.parse_report, *_REPORT_ARGUMENTS) or ())


def _with_uuid_and_power(device: Device, reported: Device | None) -> Device:
    """Copy the UUID and power from the JSON report's card, unless that card has another PCI address."""
    if reported is None or reported.pci not in (None, device.pci):
        return device
    return device.replace(uuid=reported.uuid, power_w=reported.power_w)


def _gmi(host: Host) -> toolkit.Tool:
    # Unset MUSA_VISIBLE_DEVICES so that the tool lists every card. It is not known whether the tool obeys
    # that variable.
    return toolkit.Tool(host, [TOOL], FOLDERS, env={VARIABLE: None}, fix=_INSTALL_FIX)
