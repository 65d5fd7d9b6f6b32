"""Reads the GPUs with one run of amd-smi, for hosts where sysfs does not show the compute driver (KFD)."""

from __future__ import annotations

import re
from collections.abc import Sequence

from hwlease import Device, DriverError, Host, toolkit
from hwlease_amd import TOOL_FOLDERS, models, table
from hwlease_amd.table import Row

FIX = (
    "check that the amdgpu module is loaded, that you are in the groups `render` and `video`, and that "
    "`amd-smi` (ROCm 7 or later) lists the GPUs; a container needs /dev/kfd and /dev/dri"
)

# This matches the model names of separate cards. The name "AMD Radeon Graphics" is left out, because libdrm
# gives that name both to a GPU inside a CPU (an APU) and to any card that libdrm does not know.
_CARD_NAME = re.compile(r"Instinct|\bMI\d|\b(RX|WX|VII)\b|\b[WVR]\d{3,4}")
_MOST_CARVE_OUT_MIB = 4096
"""An APU that reports at most this much memory is showing only the RAM that the firmware has set aside.

Its jobs allocate ordinary host RAM instead, so its real total is unknown.
"""
_ROUNDING = 0.95
"""A process's memory is multiplied by this before it is compared with the card's used memory.

The tool rounds a process's memory to one decimal, so the figure can be slightly above the card's.
"""


def devices(host: Host) -> list[Device]:
    """Return the GPUs in the tool's table. Raises `DriverError` if the tool fails or its table is damaged."""
    smi = toolkit.Tool(host, ["amd-smi"], TOOL_FOLDERS, env=dict.fromkeys(toolkit.HIP_MASKS), fix=FIX)
    if not (report := smi.ask(table.parse)):
        raise smi.failure()
    labels = toolkit.labels(driver_version=report.driver_version)
    fault = toolkit.process_error(smi.said)
    if report.processes is None:
        fault = fault or "amd-smi prints no table of processes"
    found = []
    for row, hip_id in zip(report.gpus, _hip_ids(report.gpus), strict=True):
        device = _device(row, report.gpus, hip_id)
        device = device.replace(labels={**labels, **device.labels})
        toolkit.warn_of_ecc(host, device.index, toolkit.integer(row.get("uec")))
        own = [each for each in report.processes or () if each.get("gpu") == row["gpu"]]
        device = toolkit.with_processes(device, [_process(each, device) for each in own])
        found.append(toolkit.with_process_fault(host, device, fault))
    return _with_unreadable_marked(found)


def _hip_ids(rows: Sequence[Row]) -> list[int | None]:
    """Return each GPU's number in HIP_VISIBLE_DEVICES, or None where the tool does not know the number."""
    printed = [toolkit.integer(row.get("hip-id")) for row in rows]
    known = sorted(each for each in printed if each is not None)
    if len(rows) == 1:
        return [0]
    if not known or len(set(known)) < len(known):
        raise DriverError("`amd-smi` does not say which HIP device each GPU is", FIX)
    if len(known) < len(rows):
        return printed
    # The tool derives its numbers from the host's KFD nodes (ROCm/rocm-systems#4406), so they have gaps in a
    # container that has only some of the GPUs. The runtime counts from 0 without gaps, so renumber them.
    return [known.index(each) for each in printed if each is not None]


def _device(row: Row, rows: Sequence[Row], hip_id: int | None) -> Device:
    index, address = toolkit.integer(row.get("gpu")), toolkit.pci_address(row.get("bdf"))
    if index is None or address is None:
        raise DriverError(
            f"`amd-smi` lists a GPU without its index or address: {' '.join(row.values())}", FIX
        )
    # The tool prints a partition's number as the last digit of its PCI address, so rows that differ only in
    # that digit belong to one card. Only the first of those rows gives the card's name and mode.
    siblings = [other for other in rows if other["bdf"][:-1] == row["bdf"][:-1]]
    mode, _, memory_mode = siblings[0].get("partition-mode", "N/A").replace("N/A", "").partition("/")
    is_partition = mode != "SPX" and (bool(mode) or len(siblings) > 1)
    name = _model_name(siblings[0] if is_partition else row)
    used_mib, total_mib = _memory_mib(row)
    if is_partition and row is siblings[0]:
        # For the first partition, the tool prints the whole card's memory (ROCm/amdsmi#132). All partitions
        # have the same size, so take the size from the last partition.
        total_mib = _memory_mib(siblings[-1])[1] or total_mib
    device = Device(
        index=index,
        visible_id=f"unknown-{index}" if hip_id is None else str(hip_id),
        name=models.partition_name(name, mode) if is_partition else name,
        pci=f"{address[:-1]}0" if is_partition else address,
        part=address[-1] if is_partition else None,
        labels=toolkit.labels(compute_partition=mode, memory_partition=memory_mode),
        integrated=not is_partition and _is_integrated(row),
        memory_total_mib=total_mib,
        memory_used_mib=used_mib,
        idle_memory_mib=models.INSTINCT_IDLE_MIB if "Instinct" in name else models.IDLE_MIB,
        utilization=toolkit.integer(row.get("gfx-uti")),
        power_w=toolkit.watts(_fraction(row.get("power-usage"))[0]),
        temperature_c=toolkit.number(re.sub(r"[^\d.-]", "", row.get("temp", ""))),
    )
    if total_mib and _uses_host_memory(device):
        # This GPU's memory is the host's RAM, of which a desktop alone can use gigabytes. So only a process
        # makes it busy.
        is_carve_out = total_mib <= _MOST_CARVE_OUT_MIB
        device = device.replace(
            idle_memory_mib=total_mib, memory_total_mib=None if is_carve_out else total_mib
        )
    if hip_id is None:
        return device.replace(healthy=False, fault="amd-smi does not say which HIP device it is")
    return device


def _model_name(row: Row) -> str:
    """Return a GPU's name, restoring the start of a long name such as `...deon 8060S Graphics`."""
    name = row.get("gpu-name", "")
    if shortened := re.fullmatch(r"\.\.\. ?(\w+) (.*)", name):
        for family in ("Instinct", "Radeon"):
            if family.endswith(shortened[1]):
                return f"AMD {family} {shortened[2]}"
    return "AMD GPU" if name in ("", "N/A") else name


def _is_integrated(row: Row) -> bool:
    """Return whether a GPU seems to be inside the CPU, because nothing marks it as a separate card.

    A card has a power limit, a slot number as an accelerator module (OAM), or a card's model name.
    """
    limit_w = _fraction(row.get("power-usage"))[1]
    return not (limit_w or row.get("oam-id", "").isdecimal() or _CARD_NAME.search(row.get("gpu-name", "")))


def _uses_host_memory(device: Device) -> bool:
    return device.integrated or "MI300A" in device.name


def _fraction(text: str | None) -> tuple[float | None, float | None]:
    """Return the two numbers in a value such as `94/560 W`, `N/A/0 W` or `12 W`."""
    first, _, second = (text or "").replace("N/A", "").partition("/")
    return toolkit.number(first), toolkit.number(second)


def _memory_mib(row: Row) -> tuple[int | None, int | None]:
    """Return the used and the total memory."""
    text = row.get("mem-usage", "")
    unit = text.partition(" ")[2] or "MB"
    used, total = (toolkit.mib(f"{each} {unit}") for each in _fraction(text))
    return used, total or None


def _process(row: Row, device: Device) -> toolkit.Process:
    """Return a process with its memory on one GPU, marked passive if it does not use that GPU.

    The tool also lists a process under GPUs that the process does not use.
    """
    if (pid := toolkit.integer(row.get("pid"))) is None:
        raise DriverError(f"`amd-smi` lists a process without its pid: {' '.join(row.values())}", FIX)
    name, mib, used_mib = row.get("name", ""), toolkit.mib(row.get("vram_mem"), "B"), device.memory_used_mib
    if _uses_host_memory(device):
        sizes = [toolkit.mib(row.get(heading), "B") for heading in ("vram_mem", "gtt_mem", "mem_usage")]
        mib = max((size for size in sizes if size is not None), default=None)
    elif used_mib is not None and (mib is None or mib * _ROUNDING > used_mib):
        # The process's figure is missing, or exceeds all memory in use on this GPU. Release 26.2.2 prints a
        # process's total over all GPUs under each of them. So the process counts as a job here only if the
        # GPU's own used memory is above its idle limit, or the GPU shows load.
        is_idle = used_mib <= device.idle_memory_mib and (device.utilization or 0) < models.WORKING_LOAD
        return toolkit.Process(pid, None, name, passive=is_idle)
    return toolkit.Process(pid, mib, name, passive=mib == 0)


def _with_unreadable_marked(devices: Sequence[Device]) -> list[Device]:
    """Mark as unhealthy each unpartitioned Instinct that lacks readings which others of its model have.

    Radeons are left out, because a Radeon without readings may just be asleep.
    """
    compared = [device for device in devices if device.part is None and "Instinct" in device.name]
    marked = {device.index: device for device in toolkit.mark_unreadable(compared)}
    return [marked.get(device.index, device) for device in devices]
