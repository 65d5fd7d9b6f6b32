"""Converts `Card`s to hwlease's devices and sensors.

The rules for when a GPU is busy or unhealthy, and for how a job names it, are applied here, so that NVIDIA's
library (NVML) and nvidia-smi cannot disagree on them. `cards` explains the terms MIG and MPS.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from hwlease import Device, Host, Sensor, toolkit
from hwlease_cuda import visibility
from hwlease_cuda.cards import IDLE_MIB, Card, Instance, Usage

_GRACE_MODELS = frozenset(("GH200", "GB200", "GB300"))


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
    # On a host with one GPU, index 0 cannot select a wrong GPU. So never switch to its UUID if the UUID is
    # unknown, or lacks the prefix `GPU-` that CUDA expects, as on a Jetson.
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

    Several GPUs can have one address if a wrapper of nvidia-smi sets `MPS_VIEW_VARIABLE`. The tool then lists
    each part of a GPU that the Multi-Process Service (MPS) has divided.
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
        # MIG divides a GPU into GPU instances, and each of those into compute instances. The compute
        # instances of one GPU instance have their own processors, but share its memory.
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
    # If the GPU has load but lists no job, the load is assumed to come from a job in another container. Keep
    # the low idle limit then, so that the job's memory makes the GPU busy.
    if card.is_loaded and device.pids == device.passive_pids:
        return device
    unlisted_mib = _unlisted_mib(host, card, usage)
    return device.replace(idle_memory_mib=unlisted_mib) if unlisted_mib > device.idle_memory_mib else device


def _has_mps(host: Host, usage: Usage) -> bool:
    """Return whether jobs can reach the GPU through the Multi-Process Service (MPS).

    An exclusive compute mode allows only one process on a GPU. Under MPS that process is the MPS server, so
    several jobs can still share the GPU.
    """
    from hwlease_cuda import processes

    return visibility.has_mps_daemon(host) or any(map(processes.is_mps_server, usage.processes))


def _unlisted_mib(host: Host, card: Card, usage: Usage) -> int:
    """Return how much memory an idle GPU may show as used although the driver lists no process for it.

    Under Windows, and where the memory also serves as the host's RAM, that can be all of the memory.
    """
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
