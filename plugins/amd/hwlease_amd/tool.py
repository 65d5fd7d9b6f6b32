"""Reads the GPUs through amd-smi, where sysfs has no KFD topology. One call gives everything."""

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

# libdrm calls an APU, and any card that it does not know, "AMD Radeon Graphics".
_CARD_NAME = re.compile(r"Instinct|\bMI\d|\b(RX|WX|VII)\b|\b[WVR]\d{3,4}")
_MOST_CARVE_OUT_MIB = 4096
"""An APU's memory up to this size is only what the firmware has set aside. Jobs get the host's RAM."""
_ROUNDING = 0.95
"""A process's memory is printed with one decimal, so it may seem to exceed its card's by a little."""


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
    """Return HIP's number for each GPU, or None where the tool does not know it."""
    printed = [toolkit.integer(row.get("hip-id")) for row in rows]
    known = sorted(each for each in printed if each is not None)
    if len(rows) == 1:
        return [0]
    if not known or len(set(known)) < len(known):
        raise DriverError("`amd-smi` does not say which HIP device each GPU is", FIX)
    if len(known) < len(rows):
        return printed
    # The tool takes its numbers from KFD's nodes (ROCm/rocm-systems#4406), so in a container they have gaps.
    return [known.index(each) for each in printed if each is not None]


def _device(row: Row, rows: Sequence[Row], hip_id: int | None) -> Device:
    index, address = toolkit.integer(row.get("gpu")), toolkit.pci_address(row.get("bdf"))
    if index is None or address is None:
        raise DriverError(
            f"`amd-smi` lists a GPU without its index or address: {' '.join(row.values())}", FIX
        )
    # A partition is printed as a PCI function. Only the first partition's lines describe the card.
    siblings = [other for other in rows if other["bdf"][:-1] == row["bdf"][:-1]]
    mode, _, memory_mode = siblings[0].get("partition-mode", "N/A").replace("N/A", "").partition("/")
    is_partition = mode != "SPX" and (bool(mode) or len(siblings) > 1)
    name = _model_name(siblings[0] if is_partition else row)
    used_mib, total_mib = _memory_mib(row)
    if is_partition and row is siblings[0]:
        # Its memory is printed as the whole card's too (ROCm/amdsmi#132), but partitions are of one size.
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
        # The memory is the desktop's or the host's too, so it says nothing about jobs.
        is_carve_out = total_mib <= _MOST_CARVE_OUT_MIB
        device = device.replace(
            idle_memory_mib=total_mib, memory_total_mib=None if is_carve_out else total_mib
        )
    if hip_id is None:
        return device.replace(healthy=False, fault="amd-smi does not say which HIP device it is")
    return device


def _model_name(row: Row) -> str:
    """Return a GPU's name. The tool puts dots in place of the start of a long one."""
    name = row.get("gpu-name", "")
    return "AMD GPU" if name in ("", "N/A") else re.sub(r"^\.\.\. ?(?=Instinct|Radeon)", "AMD ", name)


def _is_integrated(row: Row) -> bool:
    """Return whether a GPU lacks every sign of a card: a power limit, an OAM slot and a card's name."""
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
    """Return a process as it is on one GPU. The tool lists it under GPUs that it does not use, too."""
    if (pid := toolkit.integer(row.get("pid"))) is None:
        raise DriverError(f"`amd-smi` lists a process without its pid: {' '.join(row.values())}", FIX)
    name, mib, used_mib = row.get("name", ""), toolkit.mib(row.get("vram_mem"), "B"), device.memory_used_mib
    if _uses_host_memory(device):
        sizes = [toolkit.mib(row.get(heading), "B") for heading in ("vram_mem", "gtt_mem", "mem_usage")]
        mib = max((size for size in sizes if size is not None), default=None)
    elif used_mib is not None and (mib is None or mib * _ROUNDING > used_mib):
        # Release 26.2.2 prints a process's whole memory under every GPU, so the card's own figure decides.
        return toolkit.Process(pid, None, name, passive=used_mib <= device.idle_memory_mib)
    return toolkit.Process(pid, mib, name, passive=mib == 0)


def _with_unreadable_marked(devices: Sequence[Device]) -> list[Device]:
    """Mark each whole Instinct that lacks the readings of its peers. A Radeon may only be asleep."""
    compared = [device for device in devices if device.part is None and "Instinct" in device.name]
    marked = {device.index: device for device in toolkit.mark_unreadable(compared)}
    return [marked.get(device.index, device) for device in devices]
