"""Reads the cards through Hygon's build of librocm_smi64, with ctypes. This is the preferred source.

The functions, structures and constants follow Hygon's header, of which Project-HAMi/dcu-dcgm has a copy in
pkg/dcgm/include/rocm_smi.h. HYGON-AI/hcu-dcgm has a newer one, with `rsmi_dev_power_get` and a process's
memory on each card. Each public function raises `DriverError` if the library cannot be started.
"""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Sequence
from ctypes import byref, c_float, c_int64, c_uint16, c_uint32, c_uint64
from functools import partial

from hwlease import Device, DriverError, Host, Link, Sensor, toolkit
from hwlease_hygon import HYHAL_HOMES, cards, driver

_FILE_NAMES = ("librocm_smi64.so", "librocm_smi64.so.2")
_DTK_FOLDERS = (".hyhal/rocm_smi/lib", "lib", "rocm_smi/lib")
_HYGON_VENDOR_ID = 0x1D94
_MEMORY_VRAM = _TEMP_EDGE = _TEMP_CURRENT = _POWER_SENSOR = 0
_LINK_XGMI = 2
_NOT_SUPPORTED, _NO_PERMISSION, _NOT_FOUND, _TOO_SMALL = 2, 4, 10, 11
# A query that fails with one of these statuses does not make the card unhealthy.
_QUERY_UNAVAILABLE = (_NOT_SUPPORTED, _NO_PERMISSION)
_STATUSES = {
    1: "bad argument",
    _NOT_SUPPORTED: "not supported",
    3: "cannot read the driver's file",
    _NO_PERMISSION: "permission denied",
    8: "initialisation failed",
    _NOT_FOUND: "not found",
    14: "no data",
    16: "busy",
}


class ProcessInfo(ctypes.Structure):
    """The record that `rsmi_compute_process_info_get` fills in for each process."""

    _fields_ = (
        ("pid", c_uint32),
        ("pasid", c_uint32),
        ("vram_bytes", c_uint64),
        ("sdma_us", c_uint64),
        ("compute_units", c_uint32),
    )


def devices(host: Host) -> list[Device]:
    """Return Hygon's cards. Others are left out, as the loaded library may be AMD's of the same name.

    Raises `DriverError` if no card has both a PCI address and a memory size, so that the tool is tried.
    """
    rsmi = host.once(_open)
    count = c_uint32()
    rsmi.query("rsmi_num_monitor_devices", byref(count))
    vendors = [rsmi.read_int(c_uint16, "rsmi_dev_vendor_id_get", index) for index in range(count.value)]
    if _HYGON_VENDOR_ID not in vendors:
        return []
    found = [
        _device(host, rsmi, index)
        for index, vendor in enumerate(vendors)
        if vendor in (_HYGON_VENDOR_ID, None)
    ]
    if not any(device.pci and device.memory_total_mib for device in found):
        reason = found[0].fault or "it lacks the functions"
        raise DriverError(f"librocm_smi64 gives no card's address and memory: {reason}", driver.FIX)
    return cards.complete_devices(host, found, *_processes(rsmi))


def links(host: Host, devices: Sequence[Device]) -> list[Link]:
    """Return the direct (XGMI) links between the cards. Raises `DriverError` if no link type can be read.

    The library reports every other pair of cards as just "PCIe". Those pairs are left out, because hwlease
    finds more detail about PCIe paths in sysfs.
    """
    rsmi = host.once(_open)
    types = {
        (a.index, b.index): rsmi.read_int(
            c_uint32, "rsmi_topo_get_link_type", a.index, b.index, byref(c_uint64())
        )
        for a, b in itertools.combinations(devices, 2)
    }
    if set(types.values()) == {None}:
        raise DriverError("librocm_smi64 gives no link types")
    return [
        Link(a=a, b=b, kind="fabric", label="XGMI") for (a, b), kind in types.items() if kind == _LINK_XGMI
    ]


def sensors(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    """Return a sensor for each card: its energy counter if that works, or else its power, if known."""
    rsmi = host.once(_open)
    found: list[Sensor] = []
    for device in devices:
        if _joules(rsmi, device.index):
            found += cards.card_sensor(device, devices, method="counter")
        elif _watts(rsmi, device.index):
            found += cards.card_sensor(device, devices, method="sampled", interval_s=0.25)
    return found


def read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    """Return joules for counters and watts for sampled sensors, by sensor id. Failed reads are omitted."""
    rsmi = host.once(_open)
    readers = {"counter": _joules, "sampled": _watts}
    return {
        sensor.id: value
        for sensor in sensors
        for index in toolkit.current_indices(sensor, partial(_pci_address, rsmi))[:1]
        if (value := readers[sensor.method](rsmi, index))
    }


def _open(host: Host) -> toolkit.CLibrary:
    folders = [f"{home}/lib" for home in HYHAL_HOMES]
    folders += [f"{home}/{folder}" for home in driver.dtk_homes(host) for folder in _DTK_FOLDERS]
    candidates = [f"{place}/{name}" for place in folders for name in _FILE_NAMES]
    # AMD's library has the same file name, so let the dynamic linker search its own path only on a host where
    # Hygon's driver is loaded.
    rsmi = toolkit.CLibrary(host, candidates + list(_FILE_NAMES if driver.is_loaded(host) else ()), _STATUSES)
    try:
        rsmi.call("rsmi_init", c_uint64(0))
    except toolkit.CallError as error:
        raise DriverError(str(error), driver.FIX) from None
    return rsmi


def _device(host: Host, rsmi: toolkit.CLibrary, index: int) -> Device:
    host.report_progress()
    with rsmi.errors(_QUERY_UNAVAILABLE) as faults:
        total = rsmi.read_int(c_uint64, "rsmi_dev_memory_total_get", index, _MEMORY_VRAM)
    used = rsmi.read_int(c_uint64, "rsmi_dev_memory_usage_get", index, _MEMORY_VRAM)
    unique_id = rsmi.read_int(c_uint64, "rsmi_dev_unique_id_get", index)
    with rsmi.errors(_QUERY_UNAVAILABLE) as errors:
        millidegrees = rsmi.read_int(c_int64, "rsmi_dev_temp_metric_get", index, _TEMP_EDGE, _TEMP_CURRENT)
        load, power_w = rsmi.read_int(c_uint32, "rsmi_dev_busy_percent_get", index), _watts(rsmi, index)
    device = Device(
        index=index,
        name=_name(rsmi, index),
        uuid=toolkit.hsa_uuid(f"{unique_id or 0:016x}"),
        pci=_pci_address(rsmi, index),
        memory_total_mib=toolkit.mib(total, "B") or None,
        memory_used_mib=toolkit.mib(used, "B"),
        labels=toolkit.labels(architecture=_architecture(rsmi, index)),
        utilization=load,
        power_w=power_w,
        temperature_c=None if millidegrees is None else millidegrees / 1000,
        healthy=False if faults else None,
        fault=next(iter(faults), None),
    )
    return toolkit.with_errors(device, errors)


def _architecture(rsmi: toolkit.CLibrary, index: int) -> str | None:
    """Return the name of the card's architecture, such as gfx928, or None if it is unknown.

    For gfx928, the library may give either the decimal number 928 or 0x928 (gpustack/runtime,
    detector/pyrocmsmi).
    """
    number = rsmi.read_int(c_uint64, "rsmi_dev_target_graphics_version_get", index)
    if not number or number > 0xFFFF:
        return None
    return f"gfx{number}" if number < 2000 else f"gfx{number:x}"


def _name(rsmi: toolkit.CLibrary, index: int) -> str:
    model_id = rsmi.read_int(c_uint16, "rsmi_dev_id_get", index)
    return cards.model_name(
        rsmi.read_text(256, "rsmi_dev_name_get", index) or (hex(model_id) if model_id else None)
    )


def _pci_address(rsmi: toolkit.CLibrary, index: int) -> str | None:
    """Unpack the result of `rsmi_dev_pci_id_get`. Bits 28 to 31 number a partition, and are ignored."""
    bits = rsmi.read_int(c_uint64, "rsmi_dev_pci_id_get", index)
    return f"{bits >> 32:04x}:{bits >> 8 & 0xFF:02x}:{bits >> 3 & 0x1F:02x}.{bits & 7}" if bits else None


def _processes(rsmi: toolkit.CLibrary) -> tuple[list[cards.Process], str | None]:
    """Return the processes, and the reason why some may be missing, if there is one."""
    # "Not found" is no fault: it means that a process exited between the two calls.
    with rsmi.errors((_NOT_SUPPORTED, _NOT_FOUND)) as errors:
        read_array = partial(rsmi.read_array, too_small=_TOO_SMALL, count_last=True)
        listed = read_array(ProcessInfo, "rsmi_compute_process_info_get") or []
        indices = [read_array(c_uint32, "rsmi_compute_process_gpus_get", info.pid) or [] for info in listed]
    return [_process(rsmi, *pair) for pair in zip(listed, indices, strict=True)], next(iter(errors), None)


def _process(rsmi: toolkit.CLibrary, listed: ProcessInfo, indices: list[int]) -> cards.Process:
    # Hygon's library derives from AMD's (ROCm/rocm_smi_lib), whose list of processes leaves each one's memory
    # at 0. So ask again by pid, and treat a size of 0 as unknown.
    info = rsmi.read(ProcessInfo, "rsmi_compute_process_info_by_pid_get", listed.pid) or listed
    mib_by_index = {
        index: size
        for index in indices
        if (on_card := rsmi.read(ProcessInfo, "rsmi_compute_process_info_by_device_get", listed.pid, index))
        and (size := toolkit.mib(on_card.vram_bytes, "B"))
    }
    return cards.Process(listed.pid, indices, toolkit.mib(info.vram_bytes, "B") or None, mib_by_index)


def _watts(rsmi: toolkit.CLibrary, index: int) -> float | None:
    # Try both calls. According to the header, newer chips do not support `rsmi_dev_power_ave_get`, and older
    # libraries have only that call. `rsmi_dev_power_get` gives either average or current power.
    either_kind = c_uint64()
    if rsmi.read(c_uint32, "rsmi_dev_power_get", index, byref(either_kind)) is not None and either_kind.value:
        return toolkit.watts(either_kind.value / 1e6)
    average = rsmi.read_int(c_uint64, "rsmi_dev_power_ave_get", index, _POWER_SENSOR)
    return toolkit.watts((average or 0) / 1e6)


def _joules(rsmi: toolkit.CLibrary, index: int) -> float | None:
    count, step_uj = c_uint64(), c_float()
    timestamp = rsmi.read(c_uint64, "rsmi_dev_energy_count_get", index, byref(count), byref(step_uj))
    # The counter is unverified on a real card, so take a value of 0, or one with all bits set, to mean that
    # the card has no counter.
    has_counter = timestamp is not None and 0 < count.value < 2**63 and step_uj.value > 0
    return count.value * step_uj.value / 1e6 if has_counter else None
