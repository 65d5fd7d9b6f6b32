"""Reads the chips through libcndev.so. This is the preferred source.

Each public function raises `DriverError` if the library cannot be started.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from ctypes import c_uint32
from functools import partial
from typing import Any

from hwlease import Device, Host, Link, Sensor, toolkit
from hwlease_cambricon import boards, chips, cndev
from hwlease_cambricon.cndev import Cndev, Number

SAMPLE_INTERVAL_S = 0.5

_EXCLUSIVE, _PROHIBITED = 1, 2
_DRIVER_RUNNING = 4
_DRIVER_STATES = {5: "failed to start", 6: "is being reset", 7: "failed to reset", 8: "has an unknown error"}
_SLICING_MODES = {"MIM": "cndevGetMimMode", "sMLU": "cndevGetSMLUMode"}
# This maps the relations that `cndevTopologyGetRelationship` returns to hwlease's kinds of link.
_LINK_KINDS: dict[int, Any] = {1: "board", 2: "switch", 3: "switches", 4: "bridge", 5: "node", 6: "system"}


def devices(host: Host) -> list[Device]:
    """Return a device for each chip. A chip that cannot be read keeps its index, and is unhealthy."""
    lib = host.once(Cndev)
    found, minors = [], {}
    for index in range(lib.count()):
        host.report_progress()
        try:
            handle = lib.handle(index)
        except toolkit.CallError as error:
            found.append(Device(index=index, name=chips.UNKNOWN_MODEL, healthy=False, fault=str(error)))
            continue
        found.append(_device(host, lib, index, handle))
        if (minor := lib.optional(c_uint32, "cndevDeviceGetMinorNumber", handle)) is not None:
            minors[index] = minor.value
    return chips.complete_devices(host, found, minors)


def _device(host: Host, lib: Cndev, index: int, handle: int) -> Device:
    with lib.errors((cndev.NOT_SUPPORTED, cndev.NO_PERMISSION)) as errors:
        load = lib.optional(Number, "cndevGetDeviceUtilizationInfo", handle)
        temperature = lib.optional(cndev.Temperature, "cndevGetTemperatureInfo", handle)
        power_w = _power_w(lib, handle)
    memory = lib.optional(cndev.Memory, "cndevGetMemoryUsageV2", handle)
    has_memory = memory and memory.total > 0
    mode = _mode(lib, "cndevGetComputeMode", handle)
    slicing = [name for name, function in _SLICING_MODES.items() if _mode(lib, function, handle)]
    healthy, fault = (False, chips.PROHIBITED) if mode == _PROHIBITED else _health(lib, handle)
    if ecc := lib.optional(cndev.Ecc, "cndevGetECCInfo", handle):
        toolkit.warn_of_ecc(host, index, ecc.uncorrected)
    device = Device(
        index=index,
        name=lib.model(handle) or chips.UNKNOWN_MODEL,
        uuid=_uuid(lib.optional(cndev.Uuid, "cndevGetUUID", handle)),
        pci=_address(lib, handle),
        labels=_labels(lib, handle),
        shareable=mode != _EXCLUSIVE,
        memory_total_mib=memory.total if has_memory else None,
        memory_used_mib=memory.used if has_memory else None,
        utilization=load.value if load and 0 <= load.value <= 100 else None,
        power_w=power_w,
        temperature_c=temperature and next((c for c in (temperature.chip, temperature.board) if c > 0), None),
        healthy=healthy,
        fault=fault,
        busy_reason=chips.sliced(f"{slicing[0]} mode") if slicing else None,
    )
    return _with_processes(lib, toolkit.with_errors(device, errors), handle)


def _with_processes(lib: Cndev, device: Device, handle: int) -> Device:
    try:
        running = lib.processes(handle)
    except toolkit.CallError as error:
        return device if error.status == cndev.NOT_SUPPORTED else device.replace(pids_fault=str(error))
    processes = (toolkit.Process(each.pid, toolkit.mib(each.physical_kib, "KiB")) for each in running)
    return toolkit.with_processes(device, processes)


def _health(lib: Cndev, handle: int) -> tuple[bool | None, str | None]:
    """Return a device's `healthy` and `fault`."""
    try:
        health = lib.get(cndev.Health, "cndevGetCardHealthState", handle)
    except toolkit.CallError as error:
        return (False, str(error)) if error.status == cndev.IN_TROUBLE else (None, None)
    if health.driver_state != _DRIVER_RUNNING:
        return False, f"its driver {_DRIVER_STATES.get(health.driver_state, 'is still starting')}"
    if not (health.is_healthy and health.is_device_good):
        return False, "the driver reports that it has a problem"
    return True, None


def _mode(lib: Cndev, function: str, handle: int) -> int | None:
    mode = lib.optional(Number, function, handle)
    return mode.value if mode else None


def _power_w(lib: Cndev, handle: int) -> float | None:
    power = lib.optional(cndev.Power, "cndevGetDevicePowerInfo", handle)
    return toolkit.watts(power.usage) if power else None


def _uuid(result: cndev.Uuid | cndev.FarEnd | None) -> str | None:
    return chips.uuid(result.uuid.decode(errors="replace")) if result else None


def _labels(lib: Cndev, handle: int) -> dict[str, str]:
    if not (versions := lib.optional(cndev.Versions, "cndevGetVersionInfo", handle)):
        return {}
    driver, firmware = (".".join(map(str, numbers)) for numbers in (versions.driver, versions.firmware))
    return toolkit.labels(driver_version=driver, firmware_version=firmware)


def _handles(lib: Cndev, indices: Iterable[int]) -> dict[int, int]:
    """Return the handle of each of these devices that has one, by index."""
    handles = {}
    for index in indices:
        with suppress(toolkit.CallError):
            handles[index] = lib.handle(index)
    return handles


def _boards(lib: Cndev, devices: Sequence[Device]) -> list[boards.Board]:
    handles = _handles(lib, (device.index for device in devices if boards.has_two_chips(device)))
    serials = {index: lib.optional(cndev.Serial, "cndevGetCardSN", each) for index, each in handles.items()}
    return boards.group(devices, {index: each.card for index, each in serials.items() if each and each.card})


def links(host: Host, devices: Sequence[Device]) -> list[Link]:
    """Return the best link between each pair of chips.

    MLU-Link, Cambricon's direct link, is the best. Next comes a shared board, and then the PCIe path.
    """
    lib = host.once(Cndev)
    handles = _handles(lib, (device.index for device in devices))
    found = []
    for a, b in itertools.combinations(handles, 2):
        host.report_progress()
        relation = lib.optional(Number, "cndevTopologyGetRelationship", handles[a], handles[b])
        if relation and relation.value in _LINK_KINDS:
            found.append(Link(a=a, b=b, kind=_LINK_KINDS[relation.value]))
    found += boards.links(_boards(lib, devices))
    by_uuid = {device.uuid: device.index for device in devices if device.uuid}
    for index, handle in handles.items():
        host.report_progress()
        # Skip the ports whose far end is not a listed device. A cable may lead to another host, or to a card
        # that this container was not given.
        lanes = Counter(by_uuid[uuid] for uuid in _far_ends(lib, handle) if uuid in by_uuid)
        found += [
            Link(
                a=min(index, other), b=max(index, other), kind="fabric", lanes=count, label=f"MLULink{count}"
            )
            for other, count in lanes.items()
            if other != index
        ]
    return list({(link.a, link.b): link for link in found}.values())


def _far_ends(lib: Cndev, handle: int) -> list[str]:
    """Return the UUID at the far end of each of a device's MLU-Link ports that is not down."""
    uuids = []
    for port in range(lib.port_count(handle)):
        status = lib.optional(cndev.PortStatus, "cndevGetMLULinkStatusV2", handle, port)
        if status is None or status.mac_state:
            uuids.append(_uuid(lib.optional(cndev.FarEnd, "cndevGetMLULinkRemoteInfo", handle, port)))
    return list(filter(None, uuids))


def sensors(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    """Return a sensor for each board: its energy counter if it has one, or else its sampled power."""
    lib = host.once(Cndev)
    handles = _handles(lib, (device.index for device in devices))
    if not handles:
        return []
    found = []
    for board in _boards(lib, devices):
        host.report_progress()
        first = board[0]
        # It is not documented whether a chip's energy counter covers that chip or its whole board. So for a
        # board with two chips, power is sampled instead.
        if not boards.has_two_chips(first) and first.index in handles and lib.energy_mj(handles[first.index]):
            name = boards.sensor_id(first)
            found.append(
                Sensor(id=name, name=first.name, method="counter", scale=1e-3, devices=[first.index])
            )
        else:
            found.append(boards.power_sensor(board, SAMPLE_INTERVAL_S))
    return found


def read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    """Return each counter's millijoules and each sampled sensor's watts by id. Failed reads are omitted."""
    lib = host.once(Cndev)
    values = {}
    for sensor in sensors:
        read = lib.energy_mj if sensor.method == "counter" else partial(_power_w, lib)
        indices = toolkit.current_indices(sensor, lambda at: _address(lib, _handles(lib, [at]).get(at)))
        if value := next(filter(None, map(read, _handles(lib, indices).values())), None):
            values[sensor.id] = value
    return values


def _address(lib: Cndev, handle: int | None) -> str | None:
    pci = None if handle is None else lib.optional(cndev.Pci, "cndevGetPCIeInfoV2", handle)
    return chips.address(pci.address) if pci else None
