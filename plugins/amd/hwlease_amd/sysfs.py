"""Reads the GPUs from the sysfs files of AMD's driver (amdgpu) and of its compute part (KFD).

This needs neither ROCm nor root, and runs no tool.
"""

from __future__ import annotations

import os
from collections.abc import Sequence

from hwlease import Device, DriverError, Host, toolkit
from hwlease_amd import card, models, processes, topology
from hwlease_amd.topology import Node

ACCESS_FIX = "join the group that owns it, usually `render` or `video`, and log in again"

_GPU_HEAPS = (1, 2)
"""The `heap_type`s of a GPU's own memory: 1 for the part that the CPU can address, and 2 for the rest."""
_DESKTOP_MIB = 4096
"""A graphical desktop is assumed to use at most this much memory, or half the card's if that is less."""


def devices(host: Host) -> list[Device]:
    """Return the GPUs that AMD's runtime would find.

    Raises `DriverError` if the runtime could not start, as when this user may not open a GPU's node.
    """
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
    # If this user may not open /dev/kfd or any one render node, AMD's runtime fails for all GPUs. The nodes
    # /dev/dri/cardN are not checked: jobs do not need them, although amd-smi does (ROCm/amdsmi#184).
    files = ("/dev/kfd", *(node.render_node for node in nodes))
    if forbidden := next((file for file in files if not os.access(host.path(file), os.R_OK | os.W_OK)), None):
        problem = f"this user may not open {forbidden}"
        if not all(device.integrated for device in found):
            raise DriverError(problem, ACCESS_FIX)
        # A server with NVIDIA's cards often also has an integrated Radeon that its users may not open. Mark
        # that GPU unhealthy instead of raising, so that users of the NVIDIA cards see no errors about AMD.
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
    """Return a GPU with its card's health, load, power and temperature.

    On a partitioned card, only the first partition gets the three readings, as in amd-smi.
    """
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
    """Return a GPU's UUID, or None for a partition or for an id that several GPUs report.

    Before Linux 6.18, all partitions of a card report the same id.
    """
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
    """Return an unpartitioned GPU with its memory, and with a higher idle limit if it needs one.

    The limit rises if the GPU's memory is the host's RAM, or if the GPU drives a display.
    """
    vram_mib = card.memory_mib(host, node.pci, "vram_total")
    total_mib = _runtime_memory_mib(host, node) or vram_mib
    # A GPU inside a CPU reports as `vram` only the RAM that the firmware has set aside for it. If that is
    # small, jobs allocate ordinary host RAM instead, which the driver counts under `gtt`.
    uses_gtt = device.integrated and (total_mib or 0) > (vram_mib or 0)
    used_mib = card.memory_mib(host, node.pci, "gtt_used" if uses_gtt else "vram_used")
    device = device.replace(memory_total_mib=total_mib, memory_used_mib=used_mib)
    # High load with no listed process may come from a Vulkan or OpenGL job, which KFD does not list. Keep the
    # low idle limit then, so that the job's memory makes the GPU busy.
    if (device.utilization or 0) >= models.WORKING_LOAD and not device.pids:
        return device
    if device.integrated or node.properties.get("device_id") == models.MI300A_ID:
        return device.replace(idle_memory_mib=total_mib or used_mib or device.idle_memory_mib)
    if not node.is_instinct and card.drives_display(host, node.pci):
        desktop_mib = min(_DESKTOP_MIB, (total_mib or 0) // 2)
        return device.replace(idle_memory_mib=max(device.idle_memory_mib, desktop_mib))
    return device


def _with_partition_memory(host: Host, node: Node, device: Device, knows_processes: bool) -> Device:
    """Return a partition with its memory.

    The card's sysfs files give only the use of all partitions together, so the used memory is the sum over
    this partition's processes.
    """
    total_mib, card_mib = _runtime_memory_mib(host, node), card.memory_mib(host, node.pci, "vram_total")
    # The driver normally divides the memory evenly among the partitions (amdgpu_amdkfd_xcp_memory_size in
    # Linux). If each partition instead reports the whole card's memory, the partitions share that memory.
    # They are then put in one `memory_group`, so that their shares cannot add up to more than the card has.
    has_whole_memory = total_mib and card_mib and total_mib > 0.75 * card_mib
    return device.replace(
        memory_total_mib=total_mib,
        memory_used_mib=sum(device.pid_memory_mib.values()) if knows_processes else None,
        memory_group=f"amd:{node.pci}" if has_whole_memory else None,
    )
