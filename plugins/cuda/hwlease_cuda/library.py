"""Reads GPUs through NVML, NVIDIA's management library, using the nvidia-ml-py binding.

The constants and the behaviour of each call are documented in NVIDIA's header, nvml.h.
"""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pynvml

from hwlease import Device, DriverError, Host, Link, Sensor, toolkit
from hwlease_cuda import cards, conversion
from hwlease_cuda.cards import Card, Health, Instance, Process, Usage
from hwlease_cuda.visibility import FORBIDDEN

COUNTER_INTERVAL_S, SAMPLE_INTERVAL_S = 1.0, 0.25

_LOST_STATUSES = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)
_DENIED_STATUSES = (pynvml.NVML_ERROR_NO_PERMISSION, pynvml.NVML_ERROR_OPERATING_SYSTEM)
_BROKEN_STATUSES = (pynvml.NVML_ERROR_UNKNOWN, pynvml.NVML_ERROR_TIMEOUT, pynvml.NVML_ERROR_NOT_READY)
_NO_FUNCTION = pynvml.NVML_ERROR_FUNCTION_NOT_FOUND
# This is NVML_FI_DEV_GET_GPU_RECOVERY_ACTION in nvml.h. Older bindings do not define that name.
_RECOVERY_ACTION_FIELD = 230
_RECOVERY_ACTIONS = {
    0: "",
    1: "Reset",
    2: "Reboot",
    3: "Drain P2P",
    4: "Drain and Reset",
    5: "Recover IMEX Domain",
    6: "Bus Reset",
    7: "System Reboot",
}
_COMPUTE_MODES = {1: "Exclusive_Thread", 2: "Prohibited", 3: "Exclusive_Process"}
# This maps NVML's number for an architecture to the name that nvidia-smi prints for it.
_ARCHITECTURES = {
    2: "Kepler",
    3: "Maxwell",
    4: "Pascal",
    5: "Volta",
    6: "Turing",
    7: "Ampere",
    8: "Ada Lovelace",
    9: "Hopper",
    10: "Blackwell",
    13: "Rubin",
}
_PCIE_LINK_KINDS: dict[int, Any] = {
    0: "board",
    10: "switch",
    20: "switches",
    30: "bridge",
    40: "node",
    50: "system",
}
_SWITCH = "NVSwitch"


class _Gpu:
    """The NVML handle of a GPU or a MIG instance, with calls that return None instead of raising."""

    def __init__(self, handle: Any, unreachable: str | None = None) -> None:
        self.handle, self.unreachable = handle, unreachable
        self.last_status = 0
        self.errors: dict[str, str] = {}
        """The message of each call that failed with one of `_BROKEN_STATUSES`, keyed by `get`'s `what`."""

    def get(self, what: str, *arguments: Any) -> Any:
        """Call `nvmlDeviceGet<what>`. Return None if it fails or the binding has no such function.

        The call's status is kept in `last_status`. If it says that the GPU is lost, `unreachable` is set.
        """
        function = getattr(pynvml, f"nvmlDeviceGet{what}", None)
        self.last_status = 0 if function else _NO_FUNCTION
        try:
            return None if function is None or self.handle is None else function(self.handle, *arguments)
        except UnicodeDecodeError:
            return None
        except pynvml.NVMLError as error:
            self.last_status = error.value
            if error.value in _LOST_STATUSES:
                self.unreachable = str(error)
            elif error.value in _BROKEN_STATUSES:
                self.errors[what] = str(error)
            return None


class _Session:
    """The initialisation of NVML, which is done once in each process.

    A forked child must initialise NVML again, or it finds no GPUs (NVIDIA/cuCascade#138).
    """

    def __init__(self, host: Host) -> None:
        self._pid: int | None = None

    def start(self) -> None:
        if self._pid == os.getpid():
            return
        os.environ.pop(cards.MPS_VIEW_VARIABLE, None)
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
                raise toolkit.Missing("libnvidia-ml.so.1 is not installed", cards.DRIVER_FIX) from None
            if error.value == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
                raise DriverError("NVML: Driver/library version mismatch", cards.MISMATCH_FIX) from None
            raise DriverError(f"NVML: {error}", cards.DRIVER_FIX) from None
        self._pid = os.getpid()


def _gpu(host: Host, index: int) -> _Gpu:
    host.once(_Session).start()
    host.report_progress()
    try:
        return _Gpu(pynvml.nvmlDeviceGetHandleByIndex(index))
    except pynvml.NVMLError as error:
        return _Gpu(None, FORBIDDEN if error.value in _DENIED_STATUSES else str(error))


def devices(host: Host) -> list[Device]:
    """Return every GPU and MIG instance. Raise `DriverError` if NVML cannot start or count them."""
    host.once(_Session).start()
    try:
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        raise DriverError(f"NVML cannot count the GPUs: {error}", cards.DRIVER_FIX) from None
    models: dict[str, dict[str, Any]] = {}
    return conversion.to_devices(host, [_card(index, _gpu(host, index), models) for index in range(count)])


def _card(index: int, gpu: _Gpu, models: dict[str, dict[str, Any]]) -> Card:
    """Read one GPU. `models` keeps the result of `_model_fields` by the model's name, to save calls."""
    name = gpu.get("Name")
    if name and name not in models:
        models[name] = _model_fields(gpu)
    rates, mig_mode = gpu.get("UtilizationRates"), gpu.get("MigMode")
    temperature = gpu.get("TemperatureV", pynvml.NVML_TEMPERATURE_GPU)
    temperature = temperature or gpu.get("Temperature", pynvml.NVML_TEMPERATURE_GPU)
    return Card(
        index=index,
        name=name or cards.UNKNOWN_MODEL,
        uuid=gpu.get("UUID") or None,
        pci=_address(gpu),
        minor=gpu.get("MinorNumber"),
        drives_display=bool(gpu.get("DisplayActive")),
        utilization=rates.gpu if rates else None,
        power_w=_watts(gpu),
        temperature_c=temperature,
        usage=_usage(gpu),
        instances=list(_instances(gpu)) if mig_mode and mig_mode[0] else None,
        # Health is read last, because any of the calls above may discover that the GPU is lost.
        health=_health(gpu, temperature),
        **models.get(name, {}),
    )


def _model_fields(gpu: _Gpu) -> dict[str, Any]:
    """Return the fields of `Card` that are the same for all of a host's GPUs of one model."""
    capability, chip_to_chip = gpu.get("CudaComputeCapability"), gpu.get("C2cModeInfoV")
    return {
        "labels": {
            "driver_version": _system_text(pynvml.nvmlSystemGetDriverVersion),
            "architecture": _ARCHITECTURES.get(gpu.get("Architecture")),
            "compute_capability": capability and f"{capability[0]}.{capability[1]}",
        },
        "coherent": bool(chip_to_chip and chip_to_chip.isC2cEnabled),
        # The DriverModel call succeeds only under Windows (nvml.h). An older driver has only version 1 of the
        # call.
        "under_windows": bool(gpu.get("DriverModel") or gpu.get("DriverModel_v1")),
    }


def _address(gpu: _Gpu) -> str | None:
    return toolkit.pci_address(pci.busId) if (pci := gpu.get("PciInfo")) else None


def _watts(gpu: _Gpu) -> float | None:
    return toolkit.watts((gpu.get("PowerUsage") or 0) / 1000)


def _usage(gpu: _Gpu) -> Usage:
    # Version 2 of the call is preferred. Version 1 counts the memory that the driver reserves as used
    # (nvml.h), so its figure is higher than nvidia-smi's.
    memory = gpu.get("MemoryInfo", pynvml.nvmlMemory_v2) or gpu.get("MemoryInfo")
    compute, fault = _process_memory(gpu, "Compute")
    mps_clients, mps_fault = _process_memory(gpu, "MPSCompute")
    graphics, graphics_fault = _process_memory(gpu, "Graphics")
    compute |= mps_clients
    processes = [
        Process(pid, _system_text(pynvml.nvmlSystemGetProcessName, pid), mib, pid in compute, pid in graphics)
        for pid, mib in (graphics | compute).items()
    ]
    sizes = (memory.total, memory.used) if memory and memory.total else (None, None)
    total_mib, used_mib = (toolkit.mib(size, "B") for size in sizes)
    return Usage(total_mib, used_mib, processes, fault or mps_fault or graphics_fault)


def _process_memory(gpu: _Gpu, kind: str) -> tuple[dict[int, int | None], str | None]:
    """Return the MiB that each process holds, by pid, and the error if the list cannot be read.

    `kind` is Compute, MPSCompute or Graphics.
    """
    # Call the versioned functions. On a driver older than the binding, the unversioned one raises
    # NVMLLibraryMismatchError, which is not an NVMLError (`throwOnVersionMismatch` in pynvml.py).
    found = gpu.get(f"{kind}RunningProcesses_v3")
    if gpu.last_status == _NO_FUNCTION:
        found = gpu.get(f"{kind}RunningProcesses_v2")
    # An old driver may have neither function. For graphics processes and MPS clients, assume that there is no
    # list to read. Every driver has a list of compute processes, so for those the missing functions mean that
    # a job could go unnoticed, which is a fault.
    has_no_list = gpu.last_status == pynvml.NVML_ERROR_NOT_SUPPORTED or (
        gpu.last_status == _NO_FUNCTION and kind != "Compute"
    )
    fault = str(pynvml.NVMLError(gpu.last_status)) if gpu.last_status and not has_no_list else None
    return {process.pid: toolkit.mib(process.usedGpuMemory, "B") for process in found or ()}, fault


def _system_text(function: Callable[..., str], *arguments: Any) -> str:
    try:
        return str(function(*arguments))
    except (pynvml.NVMLError, UnicodeDecodeError):
        return ""


def _instances(gpu: _Gpu) -> Iterator[Instance]:
    for slot in range(gpu.get("MaxMigDeviceCount") or 0):
        instance = _Gpu(gpu.get("MigDeviceHandleByIndex", slot))
        gpu_instance, compute_instance = instance.get("GpuInstanceId"), instance.get("ComputeInstanceId")
        if gpu_instance is not None and compute_instance is not None:
            profile = (instance.get("Name") or "").partition(" MIG ")[2] or None
            yield Instance(gpu_instance, compute_instance, instance.get("UUID"), profile, _usage(instance))


def _health(gpu: _Gpu, temperature_c: int | None) -> Health:
    [field] = gpu.get("FieldValues", [_RECOVERY_ACTION_FIELD]) or [None]
    action = field.value.uiVal if field and field.nvmlReturn == pynvml.NVML_SUCCESS else None
    _, _, remap_pending, remap_failed = gpu.get("RemappedRows") or (0, 0, 0, 0)
    errors = gpu.get("TotalEccErrors", pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC)
    readings = ("Name", "UtilizationRates", "PowerUsage", "Temperature")
    failures = [gpu.errors[what] for what in readings if what in gpu.errors]
    return Health(
        recovery_action=None if action is None else _RECOVERY_ACTIONS.get(action, f"action {action}"),
        remap_failed=bool(remap_failed),
        remap_pending=bool(remap_pending),
        uncorrected_errors=errors or 0,
        compute_mode=_COMPUTE_MODES.get(gpu.get("ComputeMode"), "Default"),
        unreachable=gpu.unreachable or cards.failed_readings(failures, temperature_c),
    )


def links(host: Host, devices: Sequence[Device]) -> list[Link]:
    """Return the link between each pair of GPUs: NVLink if they have it, and otherwise their PCIe path.

    If two GPUs are connected through an NVSwitch, their number of lanes is the smaller of their two counts of
    links to the switch.
    """
    gpus = {device: _gpu(host, device.index) for device in conversion.one_per_card(devices)}
    peers = {device: Counter(_nvlink_peers(gpu)) for device, gpu in gpus.items()}
    found = []
    for a, b in itertools.combinations(gpus, 2):
        direct = peers[a][b.pci] if b.pci else 0
        if lanes := direct or min(peers[a][_SWITCH], peers[b][_SWITCH]):
            found.append(Link(a=a.index, b=b.index, kind="fabric", lanes=lanes, label=f"NV{lanes}"))
        elif gpus[b].handle and (
            kind := _PCIE_LINK_KINDS.get(gpus[a].get("TopologyCommonAncestor", gpus[b].handle))
        ):
            found.append(Link(a=a.index, b=b.index, kind=kind))
    return found


def _nvlink_peers(gpu: _Gpu) -> Iterator[str | None]:
    """Yield what each active NVLink is connected to: `_SWITCH`, or the PCI address of another GPU."""
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        active = gpu.get("NvLinkState", link)
        # NVML rejects the link number once it is past this GPU's last link.
        if gpu.last_status == pynvml.NVML_ERROR_INVALID_ARGUMENT:
            return
        if active and gpu.get("NvLinkRemoteDeviceType", link) == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
            yield _SWITCH
        elif active and (pci := gpu.get("NvLinkRemotePciInfo", link)):
            yield toolkit.pci_address(pci.busId)


def sensors(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    """Return one sensor for each physical GPU.

    It is the energy counter, which GPUs have from Volta on (nvml.h), or sampled power on an older GPU.
    """
    return [
        conversion.to_sensor(device, "sampled", SAMPLE_INTERVAL_S)
        if _millijoules(_gpu(host, device.index)) is None
        else conversion.to_sensor(device, "counter", COUNTER_INTERVAL_S)
        for device in conversion.one_per_card(devices)
    ]


def _millijoules(gpu: _Gpu) -> int | None:
    count: int | None = gpu.get("TotalEnergyConsumption")
    # nvml.h defines NVML_VALUE_NOT_AVAILABLE as -1, which reads as 2**64 - 1 in this unsigned counter.
    return count if count is not None and count < 2**63 else None


def read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    """Return millijoules or watts by sensor id, leaving out any sensor that cannot be read now."""
    readers = {"counter": _millijoules, "sampled": _watts}
    return {
        sensor.id: value
        for sensor in sensors
        for index in toolkit.current_indices(sensor, lambda index: _address(_gpu(host, index)))
        if (value := readers[sensor.method](_gpu(host, index))) is not None
    }
