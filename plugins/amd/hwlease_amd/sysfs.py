"""Reads the GPUs from the files of KFD and amdgpu. This needs neither ROCm nor root, and runs no tool."""

from __future__ import annotations

import os
from collections.abc import Sequence

from hwlease import Device, DriverError, Host, toolkit
from hwlease_amd import card, models, processes, topology
from hwlease_amd.topology import Node

ACCESS_FIX = "join the group that owns it, usually `render` or `video`, and log in again"

_GPU_HEAPS = (1, 2)
"""The values of `heap_type` for the GPU's memory that the CPU can address, and for the rest of it."""
_DESKTOP_MIB = 4096
"""A desktop is taken to need at most this much memory, or half of a smaller card's."""
_WORKING_LOAD = 50
"""From this percentage on, a GPU's load is taken to be more than a desktop's."""


def devices(host: Host) -> list[Device]:
    """Return the GPUs that the runtime would find. Raises `DriverError` if it could not start."""
    nodes = topology.gpu_nodes(host)
    if not nodes:
        host.note("no GPU has its render node here; start a container with `--device /dev/dri`")
    listed = processes.by_node(host, nodes)
    readings: dict[str, card.Readings] = {}
    found = []
    for index, node in enumerate(nodes):
        if node.pci not in readings:
            readings[node.pci] = card.readings(host, node.pci)
        device = _with_readings(host, node, _identified(host, index, node, nodes), readings[node.pci])
        found.append(_with_use(host, node, device, listed.get(node.number)))
        host.report_progress()
    # One forbidden node makes the runtime fail as a whole. The nodes /dev/dri/cardN are not needed, though
    # amd-smi asks for them (ROCm/amdsmi#184).
    files = ("/dev/kfd", *(node.render_node for node in nodes))
    if forbidden := next((file for file in files if not os.access(host.path(file), os.R_OK | os.W_OK)), None):
        problem = f"this user may not open {forbidden}"
        if not all(device.integrated for device in found):
            raise DriverError(problem, ACCESS_FIX)
        # Few users of a server may open its CPU's GPU, and a failed backend would show in their messages.
        return [device.replace(healthy=False, fault=f"{problem}; {ACCESS_FIX}") for device in found]
    return found


def _identified(host: Host, index: int, node: Node, nodes: Sequence[Node]) -> Device:
    is_partition = node.partition is not None
    mode, model = card.compute_partition(host, node.pci), models.model_name(host, node)
    return Device(
        index=index,
        visible_id=str(node.hip_id),
        name=models.partition_name(model, mode) if is_partition else model,
        uuid=_uuid(node, nodes),
        pci=node.pci,
        part=str(node.partition) if is_partition else None,
        files=[node.render_node],
        labels=toolkit.labels(
            architecture=node.architecture,
            driver_version=host.read("/sys/module/amdgpu/version"),
            compute_partition=mode,
            memory_partition=card.memory_partition(host, node.pci),
        ),
        integrated=topology.is_integrated(host, node),
        idle_memory_mib=models.INSTINCT_IDLE_MIB if node.is_instinct else models.IDLE_MIB,
    )


def _with_readings(host: Host, node: Node, device: Device, readings: card.Readings) -> Device:
    """Return a GPU with its card's health. Like amd-smi, only a first partition shows the card's readings."""
    read = device.replace(
        utilization=readings.utilization, power_w=readings.power_w, temperature_c=readings.temperature_c
    )
    read = toolkit.with_errors(read, readings.errors)
    if node.partition:
        return device.replace(healthy=read.healthy, fault=read.fault)
    if node.is_instinct:
        toolkit.warn_of_ecc(host, device.index, toolkit.uncorrected_errors(host, node.pci))
    return read


def _with_use(host: Host, node: Node, device: Device, listed: processes.GpuProcesses | None) -> Device:
    """Return a GPU with its processes and its memory."""
    if listed:
        device = toolkit.with_process_fault(host, toolkit.with_processes(device, listed.found), listed.fault)
    if node.partition is None:
        return _with_card_memory(host, node, device)
    return _with_partition_memory(host, node, device, knows_processes=bool(listed and not listed.fault))


def _uuid(node: Node, nodes: Sequence[Node]) -> str | None:
    """Return a GPU's UUID, unless others have it too, as a card's partitions do before Linux 6.18."""
    unique_id = node.properties.get("unique_id", 0)
    if node.partition is not None or sum(each.properties.get("unique_id") == unique_id for each in nodes) > 1:
        return None
    return toolkit.hsa_uuid(f"{unique_id:016x}")


def _runtime_memory_mib(host: Host, node: Node) -> int | None:
    """Return how much memory the runtime may allocate on a GPU."""
    banks = (topology.read_properties(host, each) for each in host.find(f"{node.folder}/mem_banks", r"\d+"))
    size = sum(bank.get("size_in_bytes", 0) for bank in banks if bank.get("heap_type") in _GPU_HEAPS)
    return toolkit.mib(size, "B") or None


def _with_card_memory(host: Host, node: Node, device: Device) -> Device:
    """Return a whole GPU with its memory, and with as much of it counted as idle as a desktop explains."""
    vram_mib = card.memory_mib(host, node.pci, "vram_total")
    total_mib = _runtime_memory_mib(host, node) or vram_mib
    # An APU's "VRAM" is what the firmware has set aside. If that is small, jobs get the host's RAM (GTT).
    uses_gtt = device.integrated and (total_mib or 0) > (vram_mib or 0)
    used_mib = card.memory_mib(host, node.pci, "gtt_used" if uses_gtt else "vram_used")
    device = device.replace(memory_total_mib=total_mib, memory_used_mib=used_mib)
    # KFD does not list a program that uses Vulkan or OpenGL. Its load reveals it, and then its memory counts.
    if (device.utilization or 0) >= _WORKING_LOAD and not device.pids:
        return device
    if device.integrated or node.properties.get("device_id") == models.MI300A_ID:
        return device.replace(idle_memory_mib=total_mib or used_mib or device.idle_memory_mib)
    if not node.is_instinct and card.drives_display(host, node.pci):
        desktop_mib = min(_DESKTOP_MIB, (total_mib or 0) // 2)
        return device.replace(idle_memory_mib=max(device.idle_memory_mib, desktop_mib))
    return device


def _with_partition_memory(host: Host, node: Node, device: Device, knows_processes: bool) -> Device:
    """Return a partition with its memory. The card's files cover all partitions, so its processes count."""
    total_mib, card_mib = _runtime_memory_mib(host, node), card.memory_mib(host, node.pci, "vram_total")
    # The driver normally divides the memory evenly (amdgpu_amdkfd_xcp_memory_size in Linux). If it does not,
    # each partition reports all of it.
    has_whole_memory = total_mib and card_mib and total_mib > 0.75 * card_mib
    return device.replace(
        memory_total_mib=total_mib,
        memory_used_mib=sum(device.pid_memory_mib.values()) if knows_processes else None,
        memory_group=f"amd:{node.pci}" if has_whole_memory else None,
    )
