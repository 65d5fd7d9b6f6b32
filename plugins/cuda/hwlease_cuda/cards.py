"""The description of a GPU that NVML and nvidia-smi share, and its conversion to hwlease's records.

`library` and `report` each fill in a `Card`. The rules for busy, unhealthy and how a job names the GPU are
applied here, so that the two sources cannot disagree on them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from hwlease import Device, Host, Sensor, toolkit
from hwlease_cuda import visibility

IDLE_MIB = 1024
"""A GPU with more memory in use than this is busy, even if no process is listed on it."""
DESKTOP_APP_MIB = 512
"""A process that both draws and computes counts as a job only if it holds at least this much memory.

Desktop programs can hold a compute context: a recorded report of an RTX 4000 Ada lists a browser as `C+G`.
"""

UNKNOWN_MODEL = "NVIDIA GPU"
MISMATCH_FIX = "the driver was upgraded while loaded: reboot, or reload the nvidia kernel modules"
DRIVER_FIX = "load or reinstall NVIDIA's driver, and see `dmesg | grep NVRM`; start a container with --gpus"


class Process(NamedTuple):
    """A process that has a compute context, a graphics context or both on a GPU."""

    pid: int
    name: str
    memory_mib: int | None
    compute: bool
    graphics: bool


class Usage(NamedTuple):
    """The memory and the processes of a GPU or of a MIG instance."""

    memory_total_mib: int | None = None
    memory_used_mib: int | None = None
    processes: Sequence[Process] = ()


class Instance(NamedTuple):
    """A MIG compute instance, which is the smallest part of a partitioned GPU that a job can use."""

    gpu_instance: int
    compute_instance: int
    uuid: str | None
    profile: str | None
    usage: Usage


class Health(NamedTuple):
    """The driver's indicators of whether a GPU is fit to run jobs."""

    unreachable: str | None = None
    """This is the driver's error message if the GPU does not answer."""
    recovery_action: str | None = None
    """The driver asks for this action, such as "Reset". It is "" for none, and None on an older driver."""
    remap_failed: bool = False
    remap_pending: bool = False
    uncorrected_errors: int = 0
    prohibited: bool = False

    @property
    def fault(self) -> str | None:
        """Return the reason why the GPU must not be leased, or None if there is none."""
        if self.unreachable:
            return self.unreachable
        if self.recovery_action:
            return f"the driver asks for recovery: {self.recovery_action}"
        if self.remap_failed:
            return "a faulty row of its memory could not be remapped"
        return "its compute mode is Prohibited" if self.prohibited else None


class Card(NamedTuple):
    """One physical GPU, as NVML or nvidia-smi describes it."""

    # mypy objects to this field because it hides the method `tuple.index`.
    index: int  # type: ignore[assignment]
    health: Health
    name: str = UNKNOWN_MODEL
    uuid: str | None = None
    pci: str | None = None
    utilization: int | None = None
    power_w: float | None = None
    temperature_c: float | None = None
    usage: Usage = Usage()
    instances: Sequence[Instance] | None = None
    """This is None if MIG is off, and empty if MIG is on but this process can use no instance."""


def to_devices(host: Host, cards: Sequence[Card]) -> list[Device]:
    """Return a device for each whole GPU and for each MIG instance.

    Jobs name the devices by index, unless an index could select the wrong GPU. In that case all devices are
    named by UUID, because CUDA_VISIBLE_DEVICES cannot mix the two kinds.
    """
    if any(card.instances is not None for card in cards):
        uuid_reason: str | None = "MIG is on"
    elif any(card.health.unreachable for card in cards):
        uuid_reason = "CUDA may skip a GPU that does not answer, and renumber the rest"
    else:
        uuid_reason = visibility.reason_for_uuids(host)
    if uuid_reason and cards:
        host.note(f"jobs get UUIDs, not indices: {uuid_reason}")
    devices = []
    for card in cards:
        _warn_of_memory_errors(host, card)
        if card.instances and card.uuid:
            host.once(visibility.parent_uuids)[card.index] = card.uuid
            devices += [_instance_device(card, instance) for instance in card.instances]
        else:
            devices.append(_whole_gpu_device(card, by_uuid=bool(uuid_reason)))
    return devices


def _whole_gpu_device(card: Card, by_uuid: bool) -> Device:
    fault = card.health.fault
    if not fault and card.instances is not None:
        fault = "MIG is on, but this process can use no instance; create one with `nvidia-smi mig -cgi ID -C`"
    if not fault and by_uuid and not card.uuid:
        fault = "its UUID cannot be read, and an index may name another GPU"
    return _device_with_usage(
        card.usage,
        visible_id=card.uuid if by_uuid and card.uuid else str(card.index),
        name=card.name,
        uuid=card.uuid,
        utilization=card.utilization,
        power_w=card.power_w,
        **_card_fields(card, fault),
    )


def _instance_device(card: Card, instance: Instance) -> Device:
    """Return the device for one MIG instance.

    Its power and utilization stay unknown, because the driver does not measure them for an instance.
    """
    return _device_with_usage(
        instance.usage,
        visible_id=instance.uuid or f"MIG-{card.uuid}/{instance.gpu_instance}/{instance.compute_instance}",
        name=f"{card.name} MIG {instance.profile or f'{instance.usage.memory_total_mib} MiB'}",
        uuid=instance.uuid,
        part=f"{instance.gpu_instance}.{instance.compute_instance}",
        **_card_fields(card, card.health.fault),
    )


def _card_fields(card: Card, fault: str | None) -> dict[str, Any]:
    """Return the `Device` fields that a GPU and its MIG instances have in common."""
    return {
        "index": card.index,
        "pci": card.pci,
        "temperature_c": card.temperature_c,
        "healthy": not fault if fault or card.health.recovery_action is not None else None,
        "fault": fault,
    }


def _device_with_usage(usage: Usage, **fields: Any) -> Device:
    """Return a device with the given fields, its memory figures and its compute processes.

    A process that only draws, such as Xorg, is not listed. Its memory is added to `idle_memory_mib`, or a
    large desktop would be mistaken for a job in another container.
    """
    graphics_mib = sum(each.memory_mib or 0 for each in usage.processes if not each.compute)
    device = Device(
        memory_total_mib=usage.memory_total_mib,
        memory_used_mib=usage.memory_used_mib,
        idle_memory_mib=IDLE_MIB + graphics_mib,
        **fields,
    )
    computing = (each for each in usage.processes if each.compute)
    return toolkit.with_processes(
        device,
        (toolkit.Process(each.pid, each.memory_mib, each.name, _is_passive(each)) for each in computing),
    )


def _is_passive(process: Process) -> bool:
    """Return whether a process with a compute context should leave the GPU free to lease.

    That holds for a small desktop program, and for the server of NVIDIA's Multi-Process Service (MPS), which
    keeps a context on every GPU even when it has no clients. The MPS behaviour is unverified.
    """
    small = process.memory_mib is not None and process.memory_mib < DESKTOP_APP_MIB
    return small and (process.graphics or process.name.endswith("nvidia-cuda-mps-server"))


def _warn_of_memory_errors(host: Host, card: Card) -> None:
    toolkit.warn_of_ecc(host, card.index, card.health.uncorrected_errors)
    if card.health.remap_pending:
        host.warn(f"device {card.index} has a faulty row of memory that will be remapped at its next reset")


def one_per_card(devices: Sequence[Device]) -> list[Device]:
    """Return one device for each physical GPU. The MIG instances of a GPU all have that GPU's index."""
    return list({device.index: device for device in devices}.values())


def to_sensor(device: Device, method: Literal["counter", "sampled"], interval_s: float) -> Sensor:
    """Return the energy sensor of the physical GPU that the device belongs to.

    A counter is read in millijoules and a sampled sensor in watts. A MIG instance has no counter of its own
    (ml-energy/zeus, zeus/device/gpu/nvidia.py).
    """
    no_reading = method == "sampled" and device.power_w is None and not device.part
    return Sensor(
        id=f"cuda:{device.index}",
        name=device.name.partition(" MIG ")[0],
        method=method,
        scale=1e-3 if method == "counter" else 1.0,
        devices=(device.index,),
        interval_s=interval_s,
        fault=(device.fault or "this GPU reports neither energy nor power") if no_reading else None,
    )
