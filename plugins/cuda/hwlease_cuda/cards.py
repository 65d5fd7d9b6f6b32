"""The description of a GPU that NVML and nvidia-smi share, and its conversion to hwlease's records.

`library` and `report` each fill in a `Card`. The rules for busy, unhealthy and how a job names the GPU are
applied here, so that the two sources cannot disagree on them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from hwlease import Device, Host, Sensor, toolkit
from hwlease_cuda import visibility

IDLE_MIB = 1024
"""A GPU with more memory in use than this is busy, even if no process is listed on it."""
DESKTOP_MIB = 4096
"""A desktop is taken to need at most this much memory, or half of a smaller GPU's."""
DESKTOP_LOAD, IDLE_LOAD = 50, 10
"""From these percentages on, a GPU with a desktop and a GPU without one are taken to be at work."""

UNKNOWN_MODEL = "NVIDIA GPU"
MISMATCH_FIX = "the driver was upgraded while loaded: reboot, or reload the nvidia kernel modules"
DRIVER_FIX = "load or reinstall NVIDIA's driver, and see `dmesg | grep NVRM`; start a container with --gpus"
MPS_VIEW_VARIABLE = "NVML_MPS_DEVICE_ENUMERATION"
"""This makes NVML list the parts into which MPS divides GPUs, with no processes, health or energy (nvml.h).

It is unset for reading, so that a GPU is leased under the same names with and without it.
"""

# These are words of the models' names. The first set is Jetson and DGX Spark, which use the host's RAM.
_SYSTEMS_ON_CHIP = frozenset(("GB10", "Orin", "Thor", "Xavier", "(nvgpu)"))
_GRACE_MODELS = frozenset(("GH200", "GB200", "GB300"))


class Process(NamedTuple):
    """A process that has a compute context, a graphics context or both on a GPU."""

    pid: int
    name: str
    """This is empty if the name cannot be read."""
    memory_mib: int | None
    compute: bool
    graphics: bool


class Usage(NamedTuple):
    """The memory and the processes of a GPU or of a MIG instance."""

    memory_total_mib: int | None = None
    memory_used_mib: int | None = None
    processes: Sequence[Process] = ()
    processes_fault: str | None = None
    """This is the driver's error message if it has a list of processes but did not give it."""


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
    compute_mode: str = "Default"
    """This is spelled as nvidia-smi does: Default, Exclusive_Thread, Prohibited or Exclusive_Process."""

    @property
    def fault(self) -> str | None:
        """Return the reason why the GPU must not be leased, or None if there is none."""
        if self.unreachable:
            return self.unreachable
        if self.recovery_action:
            return f"the driver asks for recovery: {self.recovery_action}"
        if self.remap_failed:
            return "a faulty row of its memory could not be remapped"
        return "its compute mode is Prohibited" if self.compute_mode == "Prohibited" else None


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
    minor: int | None = None
    """The number in /dev/nvidiaN, which is not always the index."""
    labels: Mapping[str, str | None] = {}
    drives_display: bool = False
    under_windows: bool = False
    """Whether the driver is that of Windows, as in WSL2."""
    coherent: bool = False
    """Whether the GPU is joined to the CPU so that Linux can use its memory as a NUMA node."""
    shows_others_processes: bool = False
    """WSL2 lists every process on every GPU, as a recorded report shows. `to_devices` fills this in."""

    @property
    def is_on_chip(self) -> bool:
        """Whether the GPU is part of the CPU's chip and has no memory of its own."""
        return not _SYSTEMS_ON_CHIP.isdisjoint(self.name.split())

    @property
    def is_loaded(self) -> bool:
        """Whether the GPU shows more load than it would with no job."""
        has_desktop = self.drives_display or self.under_windows
        return (self.utilization or 0) >= (DESKTOP_LOAD if has_desktop else IDLE_LOAD)

    @property
    def desktop_mib(self) -> int:
        """The most memory that a desktop is taken to use on this GPU."""
        return max(IDLE_MIB, min(DESKTOP_MIB, (self.usage.memory_total_mib or 0) // 2))


def failed_readings(errors: Sequence[str], temperature_c: float | None) -> str | None:
    """Return the value for `Health.unreachable` if a GPU's firmware has stopped answering, or else None.

    `errors` has the messages that came in place of its name, utilization, power and temperature. One is no
    fault, because some working GPUs, such as those of laptops, fail to give their power.
    """
    return f"its readings fail: {errors[0]}" if len(errors) > 1 and temperature_c is None else None


def to_devices(host: Host, cards: Sequence[Card]) -> list[Device]:
    """Return a device for each whole GPU and for each MIG instance.

    Jobs name the devices by index, unless an index could select the wrong GPU. In that case all devices are
    named by UUID, because CUDA_VISIBLE_DEVICES cannot mix the two kinds.
    """
    if uuid_reason := _reason_for_uuids(host, cards):
        host.note(f"jobs get UUIDs, not indices: {uuid_reason}")
    has_discrete_card = not all(card.is_on_chip for card in cards)
    devices = []
    for card in cards:
        if card.under_windows and len(cards) > 1:
            card = card._replace(shows_others_processes=True)
        _warn_of_memory_errors(host, card)
        if card.instances and card.uuid:
            host.once(visibility.parent_uuids)[card.index] = card.uuid
            devices += [_instance_device(host, card, instance) for instance in card.instances]
        else:
            integrated = card.is_on_chip and has_discrete_card
            devices.append(_whole_gpu_device(host, card, bool(uuid_reason), _part(card, cards), integrated))
    return devices


def _reason_for_uuids(host: Host, cards: Sequence[Card]) -> str | None:
    if any(card.instances is not None for card in cards):
        return "MIG is on"
    # The only GPU is number 0 to every program. A Jetson's UUID lacks the prefix that CUDA expects.
    if len(cards) < 2 and not any((card.uuid or "").startswith("GPU-") for card in cards):
        return None
    if any(card.health.unreachable for card in cards):
        return "CUDA may skip a GPU that does not answer, and renumber the rest"
    addresses = [card.pci for card in cards if card.pci]
    if len(set(addresses)) < len(addresses):
        return "several GPUs have one PCI address"
    return visibility.reason_for_uuids(host)


def _part(card: Card, cards: Sequence[Card]) -> str | None:
    """Return the GPU's position among those at its PCI address, or None if it is the only one there.

    The parts of a GPU that MPS divides are listed so if a wrapper of nvidia-smi sets `MPS_VIEW_VARIABLE`.
    """
    indices = [other.index for other in cards if card.pci and other.pci == card.pci]
    return str(indices.index(card.index)) if len(indices) > 1 else None


def _whole_gpu_device(host: Host, card: Card, by_uuid: bool, part: str | None, integrated: bool) -> Device:
    fault = card.health.fault
    if not fault and card.instances is not None:
        fault = "MIG is on, but this process can use no instance; create one with `nvidia-smi mig -cgi ID -C`"
    if not fault and by_uuid and not card.uuid:
        fault = "its UUID cannot be read, and an index may name another GPU"
    return _device(
        host,
        card,
        card.usage,
        fault,
        visible_id=visibility.with_prefix(card.uuid) if by_uuid and card.uuid else str(card.index),
        name=card.name,
        uuid=card.uuid,
        part=part,
        integrated=integrated,
        # WSL2 has /dev/dxg for all GPUs, and no node for each.
        files=() if card.minor is None or card.under_windows else (f"/dev/nvidia{card.minor}",),
        utilization=card.utilization,
        power_w=card.power_w,
    )


def _instance_device(host: Host, card: Card, instance: Instance) -> Device:
    """Return the device for one MIG instance.

    Its power and utilization stay unknown, because the driver does not measure them for an instance.
    """
    return _device(
        host,
        card,
        instance.usage,
        card.health.fault,
        visible_id=instance.uuid or f"MIG-{card.uuid}/{instance.gpu_instance}/{instance.compute_instance}",
        name=f"{card.name} MIG {instance.profile or f'{instance.usage.memory_total_mib} MiB'}",
        uuid=instance.uuid,
        part=f"{instance.gpu_instance}.{instance.compute_instance}",
        files=_instance_files(host, card, instance),
        # The compute instances of one GPU instance divide its processors, but not its memory.
        memory_group=f"{card.uuid}/{instance.gpu_instance}",
    )


def _instance_files(host: Host, card: Card, instance: Instance) -> tuple[str, ...]:
    """Return the nodes that a process needs for a MIG instance, or () unless all three are known.

    They are those of its GPU, its GPU instance and its compute instance (NVIDIA's MIG user guide).
    """
    gpu_instance = f"gpu{card.minor}/gi{instance.gpu_instance}"
    names = (f"{gpu_instance}/access", f"{gpu_instance}/ci{instance.compute_instance}/access")
    minors = host.once(_capability_minors)
    if not all(name in minors for name in names):
        return ()
    return (f"/dev/nvidia{card.minor}", *(f"/dev/nvidia-caps/nvidia-cap{minors[name]}" for name in names))


def _capability_minors(host: Host) -> dict[str, str]:
    """Read the driver's fixed table, which has lines such as `gpu0/gi1/ci0/access 13`."""
    words = (host.read("/proc/driver/nvidia-caps/mig-minors") or "").split()
    return dict(zip(words[::2], words[1::2], strict=False))


def _device(host: Host, card: Card, usage: Usage, fault: str | None, **fields: Any) -> Device:
    """Return a device with the given fields, and with those that a GPU and an instance get alike."""
    device = Device(
        index=card.index,
        pci=card.pci,
        labels=toolkit.labels(**card.labels),
        temperature_c=card.temperature_c,
        healthy=not fault if fault or card.health.recovery_action is not None else None,
        fault=fault,
        shareable=not card.health.compute_mode.startswith("Exclusive") or _has_mps(host, usage),
        memory_total_mib=usage.memory_total_mib,
        memory_used_mib=usage.memory_used_mib,
        idle_memory_mib=IDLE_MIB,
        pids_fault=None if fault else usage.processes_fault,
        **fields,
    )
    if device.pids_fault:
        host.warn(f"the processes of device {card.index} cannot be listed ({device.pids_fault})")
    if usage.processes:
        from hwlease_cuda import processes

        device = processes.with_processes(device, card, usage.processes)
    # Load that no listed job explains comes from a job in another container, whose memory must then count.
    if card.is_loaded and device.pids == device.passive_pids:
        return device
    unlisted_mib = _unlisted_mib(host, card, usage)
    return device.replace(idle_memory_mib=unlisted_mib) if unlisted_mib > device.idle_memory_mib else device


def _has_mps(host: Host, usage: Usage) -> bool:
    """Return whether jobs can go through MPS, whose server is their one process in an exclusive mode."""
    from hwlease_cuda import processes

    return visibility.has_mps_daemon(host) or any(map(processes.is_mps_server, usage.processes))


def _unlisted_mib(host: Host, card: Card, usage: Usage) -> int:
    """Return how much memory may be in use, with no job running, by owners that the driver does not list."""
    if card.under_windows or card.is_on_chip or _is_numa_node(host, card):
        return usage.memory_total_mib or usage.memory_used_mib or 0
    # In a container the driver leaves out the processes of other pid namespaces, such as the desktop's.
    if card.drives_display and not any(each.graphics for each in usage.processes):
        return card.desktop_mib
    return 0


def _is_numa_node(host: Host, card: Card) -> bool:
    """Return whether Linux manages the GPU's memory, so that cached files count as used memory (nvml.h)."""
    if not card.coherent and _GRACE_MODELS.isdisjoint(card.name.split()):
        return False
    return 'CoherentGPUMemoryMode: "driver"' not in (host.read("/proc/driver/nvidia/params") or "")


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
