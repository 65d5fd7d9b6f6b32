"""Reads the chips through libixml.so, with ctypes. This is the preferred source.

libixml has the function names and the ABI of NVIDIA's management library (NVML), plus some `ixml*` functions
of its own. The calls follow Iluvatar's header (Deep-Spark/go-ixml, pkg/ixml/api.h). The exception is
`ixmlDeviceGetBoardPowerUsage`, which that header lacks and which is known only from Go sources that call it.
Each public function raises `DriverError` if the library cannot be started.
"""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Sequence
from contextlib import suppress
from ctypes import c_char, c_int, c_uint, c_ulonglong, c_void_p
from typing import Any

from hwlease import Device, DriverError, Host, Link, Sensor, toolkit
from hwlease_iluvatar import chips, corex
from hwlease_iluvatar.chips import Chip

SAMPLE_INTERVAL_S = 0.5

_NO_PERMISSION, _TOO_SMALL, _LOST = 4, 7, 15
# These statuses mean "not supported" and "no such function".
_UNSUPPORTED = (3, 13)
# These are the compute modes, which the header numbers as NVML does.
_EXCLUSIVE_THREAD, _PROHIBITED, _EXCLUSIVE_PROCESS = 1, 2, 3
_STATUSES = {4: "no permission", 9: "driver not loaded", _LOST: "GPU is lost", 18: "version mismatch"}
_HEALTH_BITS = ("system hub", "MC", "too hot", "over-voltage", "ECC", "memory", "PCIe")
# This maps the levels that `nvmlDeviceGetTopologyCommonAncestor` returns to hwlease's kinds of link.
_LINK_KINDS: dict[int | None, Any] = {
    0: "board",
    10: "switch",
    20: "switches",
    30: "bridge",
    40: "node",
    50: "system",
}


class PciInfo(ctypes.Structure):
    """The result of `nvmlDeviceGetPciInfo`. Only its two forms of the bus id are used."""

    _fields_ = (("legacy_bus_id", c_char * 16), ("numbers", c_uint * 5), ("bus_id", c_char * 32))


class Memory(ctypes.Structure):
    """The result of `nvmlDeviceGetMemoryInfo`, in bytes."""

    _fields_ = (("total", c_ulonglong), ("free", c_ulonglong), ("used", c_ulonglong))


class Utilization(ctypes.Structure):
    """The result of `nvmlDeviceGetUtilizationRates`, in percent."""

    _fields_ = (("gpu", c_uint), ("memory", c_uint))


class Process(ctypes.Structure):
    """An entry in the result of `nvmlDeviceGetComputeRunningProcesses`. `used` is in bytes.

    The `_v3` call is avoided because Iluvatar's sources disagree on the size of its entries: 32 bytes in the
    header, but 24 in Deep-Spark/nvtop, src/extract_gpuinfo_iluvatar.c.
    """

    _fields_ = (("pid", c_uint), ("used", c_ulonglong))


class _Ixml(toolkit.CLibrary):
    """A loaded and initialised libixml."""

    def __init__(self, host: Host) -> None:
        folders = corex.folders(host, "lib64", "lib")
        # libixml depends on libixthunk, and CoreX's folders are often not on the dynamic linker's path. Load
        # libixthunk first, so that the linker finds it already loaded. This is unverified on a card.
        with suppress(DriverError):
            toolkit.CLibrary(host, ["libixthunk.so", *(f"{folder}/libixthunk.so" for folder in folders)])
        super().__init__(host, ["libixml.so", *(f"{folder}/libixml.so" for folder in folders)], _STATUSES)
        try:
            self.call(self.versioned_name("nvmlInit", "_v2"))
        except toolkit.CallError as error:
            library, driver = (version or "unknown" for version in self.versions(host))
            raise DriverError(f"libixml {library}, driver {driver}: {error}", corex.FIX) from None

    def versioned_name(self, function: str, *suffixes: str) -> str:
        """Return the function's name with the first suffix that the library has, or else with none."""
        return next((function + suffix for suffix in suffixes if self.has(function + suffix)), function)

    def versions(self, host: Host) -> tuple[str | None, str | None]:
        """Return the library's version and the driver's version. An unknown one is None."""
        driver = self.read_text(80, "nvmlSystemGetDriverVersion") or host.read("/sys/module/iluvatar/version")
        return self.read_text(80, "nvmlSystemGetNVMLVersion"), driver

    def handles(self) -> list[c_void_p | str]:
        """Return each chip's handle in index order, or an error message for a chip that gives none."""
        count = c_uint()
        self.query(self.versioned_name("nvmlDeviceGetCount", "_v2"), ctypes.byref(count))
        found: list[c_void_p | str] = []
        for index in range(count.value):
            try:
                handle = c_void_p()
                self.query(
                    self.versioned_name("nvmlDeviceGetHandleByIndex", "_v2"), index, ctypes.byref(handle)
                )
                found.append(handle)
            except toolkit.CallError as error:
                if error.status is None:
                    raise
                found.append(str(error))
        return found

    def pci(self, handle: c_void_p) -> str | None:
        info = self.read(PciInfo, self.versioned_name("nvmlDeviceGetPciInfo", "_v3", "_v2"), handle)
        address = (info.bus_id or info.legacy_bus_id) if info else b""
        return toolkit.pci_address(address.decode(errors="replace"))

    def power(self, function: str, handle: c_void_p) -> float | None:
        """Call one of the power functions, and return its result in watts, or None if it fails."""
        # It is unclear whether the result is in milliwatts or watts. The header says milliwatts, but
        # Deep-Spark/ix-exporter (pkg/collector/gpu_collector.go) shows the unscaled value as watts. So take a
        # value under 1000 as watts. A hung chip's value is left unscaled too, so that `chips.make_device`
        # recognises it.
        raw = self.read_int(c_uint, function, handle)
        return raw if raw is None or raw < 1000 or raw == chips.HUNG_WATTS else raw / 1000


def devices(host: Host) -> list[Device]:
    """Return a device for each chip. A chip that cannot be read keeps its index, and is unhealthy."""
    ixml = host.once(_Ixml)
    library, driver = ixml.versions(host)
    corex.report_version_mismatch(host, library, driver)
    found = [_device(host, ixml, index, handle) for index, handle in enumerate(ixml.handles())]
    labels = toolkit.labels(driver_version=driver)
    found = [device.replace(labels=labels) for device in toolkit.without_repeated_uuids(found)]
    return toolkit.mark_unreadable(found)


def _device(host: Host, ixml: _Ixml, index: int, handle: c_void_p | str) -> Device:
    host.report_progress()
    if isinstance(handle, str):
        return Device(index=index, name=chips.UNKNOWN_MODEL, healthy=False, fault=handle)
    memory = ixml.read(Memory, "nvmlDeviceGetMemoryInfo", handle)
    with ixml.errors((*_UNSUPPORTED, _NO_PERMISSION)) as errors:
        rates = ixml.read(Utilization, "nvmlDeviceGetUtilizationRates", handle)
        power_w = ixml.power("nvmlDeviceGetPowerUsage", handle)
        temperature_c = ixml.read_int(c_uint, "nvmlDeviceGetTemperature", handle, 0)
    with ixml.errors(_UNSUPPORTED) as process_errors:
        running = ixml.read_array(
            Process, "nvmlDeviceGetComputeRunningProcesses", handle, too_small=_TOO_SMALL
        )
    health = ixml.read_int(c_ulonglong, "ixmlDeviceGetHealth", handle)
    mode = ixml.read_int(c_int, "nvmlDeviceGetComputeMode", handle)
    device = chips.make_device(
        index=index,
        name=ixml.read_text(96, "nvmlDeviceGetName", handle),
        uuid=ixml.read_text(80, "nvmlDeviceGetUUID", handle),
        pci=ixml.pci(handle),
        minor=ixml.read_int(c_uint, "nvmlDeviceGetMinorNumber", handle),
        shareable=mode not in (_EXCLUSIVE_THREAD, _EXCLUSIVE_PROCESS),
        memory_total_mib=memory and toolkit.mib(memory.total, "B"),
        memory_used_mib=memory and toolkit.mib(memory.used, "B"),
        utilization=rates and rates.gpu,
        power_w=power_w,
        temperature_c=temperature_c,
        errors=errors,
        processes=[
            toolkit.Process(p.pid, toolkit.mib(p.used, "B") if p.used < 2**63 else None)
            for p in running or ()
        ],
        healthy=None if health is None else not health,
        fault=_fault(ixml, handle, health, mode),
    )
    return toolkit.with_process_fault(host, device, next(iter(process_errors), None), chips.UNUSED_MIB)


def _fault(ixml: _Ixml, handle: c_void_p, health: int | None, mode: int | None) -> str | None:
    if health:
        errors = [name for bit, name in enumerate(_HEALTH_BITS) if health >> bit & 1]
        return f"the driver reports errors: {', '.join(errors) or hex(health)}"
    with suppress(toolkit.CallError):
        if ixml.status("nvmlDeviceGetMemoryInfo", handle, ctypes.byref(Memory())) == _LOST:
            return _STATUSES[_LOST]
    return "its compute mode is Prohibited" if mode == _PROHIBITED else None


def _valid_handles(ixml: _Ixml) -> dict[int, c_void_p]:
    return {index: handle for index, handle in enumerate(ixml.handles()) if not isinstance(handle, str)}


def _board_ids(ixml: _Ixml, handles: dict[int, c_void_p]) -> dict[int, str]:
    """Return a board identifier for each chip that shares its board with another, by chip index."""
    boards: dict[int, str] = {}
    for a, b in itertools.combinations(handles, 2):
        if b not in boards and ixml.read_int(c_int, "nvmlDeviceOnSameBoard", handles[a], handles[b]):
            boards[b] = boards.setdefault(a, f"board of {a}")
    return boards


def _chips(ixml: _Ixml, devices: Sequence[Device]) -> list[Chip]:
    handles = _valid_handles(ixml)
    boards = _board_ids(ixml, handles)
    return [
        Chip(device, boards[device.index], ixml.power("ixmlDeviceGetBoardPowerUsage", handles[device.index]))
        if device.index in boards
        else Chip(device)
        for device in devices
    ]


def links(host: Host, devices: Sequence[Device]) -> list[Link]:
    """Return a "board" link for two chips on one board, and the PCIe path, if known, for any other pair."""
    ixml = host.once(_Ixml)
    handles = _valid_handles(ixml)
    found = {(link.a, link.b): link for link in chips.board_links(_chips(ixml, devices))}
    for a, b in itertools.combinations(handles, 2):
        level = ixml.read_int(c_int, "nvmlDeviceGetTopologyCommonAncestor", handles[a], handles[b])
        if level in _LINK_KINDS:
            found.setdefault((a, b), Link(a=a, b=b, kind=_LINK_KINDS[level]))
    return list(found.values())


def sensors(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    """Return a sampled power sensor for each board. libixml's header has no energy counter."""
    return chips.board_sensors(_chips(host.once(_Ixml), devices), SAMPLE_INTERVAL_S)


def read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    """Return the current watts of each sensor by its id. Failed reads are omitted."""
    ixml = host.once(_Ixml)
    current = []
    for index, handle in _valid_handles(ixml).items():
        own_w = toolkit.watts(ixml.power("nvmlDeviceGetPowerUsage", handle))
        device = Device(index=index, name=chips.UNKNOWN_MODEL, pci=ixml.pci(handle), power_w=own_w)
        current.append(Chip(device, board_w=ixml.power("ixmlDeviceGetBoardPowerUsage", handle)))
    return chips.power_readings(sensors, current)
