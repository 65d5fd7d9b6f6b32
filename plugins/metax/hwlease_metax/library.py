"""Reads the cards through libmxsml, with ctypes. This is the preferred source.

The functions, structures and constants follow MetaX's header (MetaX-MACA/go-mxsml, pkg/mxsml/MxSml.h). Each
public function raises `DriverError` if the library cannot be started.
"""

from __future__ import annotations

import ctypes
import itertools
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from ctypes import byref, c_char, c_int32, c_int64, c_uint32, c_uint64
from functools import partial
from typing import Literal

from hwlease import Device, DriverError, Host, Link, Sensor, toolkit
from hwlease_metax import HOMES, cards, tool

SAMPLE_INTERVAL_S = 0.25

_NAME = "libmxsml.so"
_BRAND_N, _MODE_VIRTUAL_FUNCTION = 1, 2
_ENGINE_DLA, _ENGINE_XCORE = 0, 4
_TEMP_HOTSPOT = 0
_VERSION_DRIVER = 1
_NOT_SUPPORTED, _NO_PERMISSION, _TOO_SMALL = 3, 8, 10
_STATUSES = {
    1: "failure",
    2: "no device",
    _NOT_SUPPORTED: "not supported",
    4: "cannot read the driver's file",
    6: "no such index",
    _NO_PERMISSION: "permission denied",
    9: "bad argument",
    21: "cannot open the device",
    23: "busy",
}
# This maps a result of `mxSmlGetDeviceTopology` to hwlease's kind of link and to mx-smi's label for it.
# Result 0 (the device itself) and result 7 (Ethernet, or undefined in older releases) give no link.
_LINK_TYPES: dict[
    int | None, tuple[Literal["switch", "switches", "bridge", "node", "fabric", "system"], str]
] = {
    1: ("switch", "PIX"),
    2: ("switches", "PXB"),
    3: ("bridge", "PHB"),
    4: ("node", "NODE"),
    5: ("fabric", "MX"),
    6: ("system", "SYS"),
}


class DeviceInfo(ctypes.Structure):
    """The result of `mxSmlGetDeviceInfo`, which identifies a card."""

    _fields_ = (
        ("index", c_uint32),
        ("unused", c_uint32),
        ("address", c_char * 32),
        ("gpu_id", c_uint32),
        ("node_id", c_uint32),
        ("uuid", c_char * 96),
        ("brand", c_uint32),
        ("mode", c_uint32),
        ("name", c_char * 32),
    )


class LimitedDevices(ctypes.Structure):
    """The result of `mxSmlGetAllLimitedDevices`: the indices of cards whose driver did not load."""

    _fields_ = (("count", c_int32), ("indices", c_int32 * 128))


class UnavailableReason(ctypes.Structure):
    """The result of `mxSmlGetDeviceUnavailableReason`."""

    _fields_ = (("code", c_int32), ("text", c_char * 64))


class Memory(ctypes.Structure):
    """The result of `mxSmlGetMemoryInfo`, in KiB. `vram` is the card's memory, and `xtt` is the host's."""

    _fields_ = tuple(
        (f"{pool}_{what}", c_int64) for pool in ("visible", "vram", "xtt") for what in ("total", "used")
    )


class EccErrors(ctypes.Structure):
    """The result of `mxSmlGetTotalEccErrors`."""

    _fields_ = tuple(
        (name, c_uint32)
        for name in ("sram_corrected", "sram_uncorrected", "dram_corrected", "dram_uncorrected", "retired")
    )


class PowerRail(ctypes.Structure):
    """One power rail in the result of `mxSmlGetBoardPowerInfo`. A board's power is the sum of its rails."""

    _fields_ = (("millivolts", c_uint32), ("milliamps", c_uint32), ("milliwatts", c_uint32))


class ProcessMemory(ctypes.Structure):
    """The memory that a process uses on one GPU."""

    _fields_ = (("address", c_char * 32), ("gpu_id", c_uint32), ("bytes", c_uint64))


class Process(ctypes.Structure):
    """An entry in the result of `mxSmlGetSingleGpuProcess`. The `_v2` and `_v3` calls use other layouts."""

    _fields_ = (
        ("pid", c_uint32),
        ("name", c_char * 64),
        ("count", c_uint32),
        ("per_gpu", ProcessMemory * 64),
    )


def devices(host: Host) -> list[Device]:
    """Return the cards and virtual functions, including cards whose driver did not load.

    If mx-smi is installed, raises `DriverError` in two cases so that the tool is used instead: when no card's
    memory can be read, and when a card is split into slices (sGPUs).
    """
    mxsml = host.once(_open)
    limited = mxsml.read(LimitedDevices, "mxSmlGetAllLimitedDevices") or LimitedDevices()
    # `mxSmlGetDeviceCount` returns the count where other functions return a status.
    indices = {*range(mxsml.status("mxSmlGetDeviceCount")), *limited.indices[: max(limited.count, 0)]}
    found = [_device(host, mxsml, index) for index in sorted(indices)]
    if found and not any(device.memory_total_mib for device in found) and tool.is_installed(host):
        raise DriverError(f"{_NAME} gives no card's memory: {found[0].fault or 'it lacks the function'}")
    processes: dict[int, list[toolkit.Process]] = {}
    for position, device in enumerate(found):
        host.report_progress()
        if ecc := mxsml.read(EccErrors, "mxSmlGetTotalEccErrors", device.index):
            toolkit.warn_of_ecc(host, device.index, ecc.sram_uncorrected + ecc.dram_uncorrected)
        with mxsml.errors([_NOT_SUPPORTED]) as errors:
            processes[device.index] = _processes(mxsml, device)
        found[position] = toolkit.with_process_fault(host, device, next(iter(errors), None), cards.UNUSED_MIB)
    completed = cards.complete_devices(host, found, processes)
    slicing = any(device.busy_reason == cards.SLICED for device in completed) or host.find("/dev", r"sgpu\d+")
    if slicing and tool.is_installed(host):
        raise DriverError("sGPU slices are in use, and only the tool shows whether they are this container's")
    return completed


def links(host: Host, devices: Sequence[Device]) -> list[Link]:
    """Return the direct link (MetaXLink) or the PCIe path of each pair of cards, where it is known."""
    mxsml = host.once(_open)
    return [
        Link(a=a.index, b=b.index, kind=link_type[0], label=link_type[1])
        for a, b in itertools.combinations(devices, 2)
        if (
            link_type := _LINK_TYPES.get(mxsml.read_int(c_uint32, "mxSmlGetDeviceTopology", a.index, b.index))
        )
    ]


def sensors(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    """Return each GPU's energy counter if that works, or else a sampled power sensor for its board.

    It is unverified whether a counter covers the GPU or its board, so GPUs that share a board are sampled.
    """
    mxsml = host.once(_open)
    boards = {
        device.index: _returned_value(mxsml, "mxSmlGetDeviceBoardId", device.index) for device in devices
    }
    gpus_on_board = Counter(board for board in boards.values() if board is not None)
    shared = {index for index, board in boards.items() if board is not None and gpus_on_board[board] > 1}
    counted = [each for each in devices if each.index not in shared and _millijoules(mxsml, each.index)]
    counters = [
        Sensor(id=f"metax:{each.index}", name=each.name, method="counter", scale=1e-3, devices=[each.index])
        for each in counted
    ]
    others = [device for device in devices if device not in counted]
    if not any(_watts(mxsml, device.index) for device in others):
        return counters
    return counters + cards.board_sensors(others, boards, SAMPLE_INTERVAL_S)


def read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    """Return millijoules for counters and watts for sampled sensors, by id. Failed reads are omitted."""
    mxsml = host.once(_open)
    readers = {"counter": _millijoules, "sampled": _watts}
    return {
        sensor.id: value
        for sensor in sensors
        for index in toolkit.current_indices(sensor, partial(_address, mxsml))[:1]
        if (value := readers[sensor.method](mxsml, index))
    }


def _address(mxsml: toolkit.CLibrary, index: int) -> str | None:
    info = mxsml.read(DeviceInfo, "mxSmlGetDeviceInfo", index)
    return toolkit.pci_address(_text(info.address)) if info else None


def _open(host: Host) -> toolkit.CLibrary:
    homes = filter(None, (*HOMES, host.environ.get("MACA_PATH")))
    mxsml = toolkit.CLibrary(host, [*(f"{home}/lib/{_NAME}" for home in homes), _NAME], _STATUSES)
    try:
        mxsml.call("mxSmlInit")
    except toolkit.CallError as error:
        raise DriverError(str(error), cards.FIX) from None
    return mxsml


def _device(host: Host, mxsml: toolkit.CLibrary, index: int) -> Device:
    host.report_progress()
    info = DeviceInfo()
    try:
        mxsml.query("mxSmlGetDeviceInfo", index, byref(info))
    except toolkit.CallError as error:
        if error.status is None:
            raise
        # For a card whose driver did not load, this call fills in only the index and the PCI address.
        limited = mxsml.read(DeviceInfo, "mxSmlGetLimitedDeviceInfo", index)
        pci = toolkit.pci_address(_text(limited.address)) if limited else None
        reason = f"its driver did not load: {error}" if limited else str(error)
        return Device(index=index, name=cards.UNKNOWN_MODEL, pci=pci, healthy=False, fault=reason)
    name = _text(info.name) or cards.UNKNOWN_MODEL
    with mxsml.errors((_NOT_SUPPORTED, _NO_PERMISSION)) as faults:
        memory = mxsml.read(Memory, "mxSmlGetMemoryInfo", index)
    with mxsml.errors((_NOT_SUPPORTED, _NO_PERMISSION)) as errors:
        hundredths = mxsml.read_int(c_int32, "mxSmlGetTemperatureInfo", index, _TEMP_HOTSPOT)
        load, power_w = _utilization(mxsml, index, info.brand), _watts(mxsml, index)
    available = mxsml.read_int(c_int32, "mxSmlGetDeviceState", index)
    fault = _unavailable_reason(mxsml, index) if available == 0 else next(iter(faults), None)
    device = Device(
        index=index,
        name=name.removesuffix(cards.VF_SUFFIX) + cards.VF_SUFFIX
        if info.mode == _MODE_VIRTUAL_FUNCTION
        else name,
        uuid=_text(info.uuid) or None,
        pci=toolkit.pci_address(_text(info.address)),
        memory_total_mib=toolkit.mib(memory.vram_total, "KiB") if memory and memory.vram_total > 0 else None,
        memory_used_mib=toolkit.mib(memory.vram_used, "KiB") if memory and memory.vram_used >= 0 else None,
        labels=toolkit.labels(driver_version=_driver_version(mxsml, index)),
        utilization=load,
        power_w=power_w,
        temperature_c=None if hundredths is None else hundredths / 100,
        healthy=not fault if fault or available else None,
        fault=fault,
        busy_reason=cards.SLICED if _returned_value(mxsml, "mxSmlGetSgpuCount", index) else None,
    )
    return toolkit.with_errors(device, errors)


def _driver_version(mxsml: toolkit.CLibrary, index: int) -> str | None:
    text = ctypes.create_string_buffer(64)
    with suppress(toolkit.CallError):
        mxsml.call("mxSmlGetDeviceVersion", index, _VERSION_DRIVER, text, byref(c_uint32(len(text))))
        return _text(text.value)
    return None


def _unavailable_reason(mxsml: toolkit.CLibrary, index: int) -> str:
    reason = mxsml.read(UnavailableReason, "mxSmlGetDeviceUnavailableReason", index)
    return f"Not Available({_text(reason.text)})" if reason and reason.text else "Not Available"


def _utilization(mxsml: toolkit.CLibrary, index: int, brand: int) -> int | None:
    """Return the utilisation of the card's compute engine in percent, or None if it is unknown.

    The library measures a card's engines separately. The one that computes is called DLA on the N series, and
    XCORE on the others (Syllo/nvtop, src/extract_gpuinfo_metax.c). That is unverified for the N260, so the
    other engine is tried if the first call fails.
    """
    for engine in (_ENGINE_DLA, _ENGINE_XCORE) if brand == _BRAND_N else (_ENGINE_XCORE, _ENGINE_DLA):
        if (percent := mxsml.read_int(c_int32, "mxSmlGetDeviceIpUsage", index, engine)) is not None:
            return percent if percent >= 0 else None
    return None


def _watts(mxsml: toolkit.CLibrary, index: int) -> float | None:
    rails = mxsml.read_array(PowerRail, "mxSmlGetBoardPowerInfo", index, too_small=_TOO_SMALL) or []
    return toolkit.watts(sum(rail.milliwatts for rail in rails) / 1000)


def _millijoules(mxsml: toolkit.CLibrary, index: int) -> float | None:
    # The counter is unverified on a real card, so take a value of 0, or one with all bits set, to mean that
    # the card has no counter.
    energy = mxsml.read_int(c_uint64, "mxSmlGetTotalEnergyConsumption", index)
    return energy if energy and energy < 2**63 else None


def _processes(mxsml: toolkit.CLibrary, device: Device) -> list[toolkit.Process]:
    processes = []
    for process in (
        mxsml.read_array(Process, "mxSmlGetSingleGpuProcess", device.index, too_small=_TOO_SMALL) or ()
    ):
        per_gpu = process.per_gpu[: process.count]
        on_device = [each.bytes for each in per_gpu if toolkit.pci_address(_text(each.address)) == device.pci]
        size = toolkit.mib(sum(on_device), "B") if on_device else None
        processes.append(toolkit.Process(process.pid, size, _text(process.name)))
    return processes


def _returned_value(mxsml: toolkit.CLibrary, function: str, index: int) -> int | None:
    """Call a function that returns a value instead of a status, and return that value.

    Returns None if an older library lacks the function, or if the function returns -1 to report an error.
    """
    answer = mxsml.status(function, index) if mxsml.has(function) else -1
    return answer if answer >= 0 else None


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace").strip()
