"""Telling the jobs on a GPU from passive processes, which leave the GPU free to lease.

The passive processes are desktop programs and the server of NVIDIA's Multi-Process Service (MPS).

This module is imported only if a GPU has processes.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from hwlease import Device, toolkit
from hwlease_cuda.cards import IDLE_MIB, Card, Process

SMALL_MIB = 512
"""A process that both draws and computes may be a desktop program while it holds less memory than this.

Desktop programs can hold a compute context: a recorded report of an RTX 4000 Ada lists a browser as `C+G`.
"""
RENDERER_MIB = 128
"""On a GPU with load, unknown graphics programs count as a job if together they hold this much."""
NAMELESS_SERVER_MIB = 64
"""A compute process whose name is unknown is assumed to be an MPS server if it holds at most this much.

An MPS server with no clients holds some tens of MiB, which is less than a job's CUDA context takes.
"""
CONTEXT_MIB = 256
"""Under Windows, a GPU with less memory than this in use cannot hold a job's CUDA context.

WSL2 lists every process on every GPU, so the processes listed on such a GPU belong to other GPUs.
"""

# Browsers, editors and chat programs can hold gigabytes, so they are recognised by name and not by size.
# Programs built on Chromium draw in a helper process, which is recognised by flags such as
# `--type=gpu-process`.
_DESKTOP_APP = re.compile(
    r"(?i)(^|/)(firefox|chrome|chromium|msedge|brave|opera|vivaldi|electron|code|cursor|slack|discord|zoom"
    r"|thunderbird|spotify|nautilus|hyprland|cosmic)[\w.-]*( |$)|--type=gpu-process|--variations-seed-version"
)


def with_processes(device: Device, card: Card, processes: Sequence[Process]) -> Device:
    """Return a copy of a device that records its processes, and which of them are passive.

    A passive process that only draws, such as Xorg, is left out of the device's `pids`, and its memory is
    added to `idle_memory_mib`.
    """
    known = {each.pid for each in processes if is_mps_server(each) or _is_desktop_app(each)}
    # `toolkit.with_processes` recognises display servers by name, so this call adds them to `known`.
    known = set(_with_passive(device, processes, known).passive_pids)
    drawing = [each for each in processes if each.pid not in known and _may_be_desktop_app(each)]
    has_job = len(known) + len(drawing) < len(processes)
    passive = known if _are_rendering(drawing, card, has_job) else known | {each.pid for each in drawing}
    if card.shows_others_processes and (device.memory_used_mib or 0) < CONTEXT_MIB and not card.is_loaded:
        passive = {each.pid for each in processes}
    unlisted = [each for each in processes if each.pid in passive and not each.compute]
    device = device.replace(idle_memory_mib=device.idle_memory_mib + _total_mib(unlisted))
    return _with_passive(device, [each for each in processes if each not in unlisted], passive)


def _with_passive(device: Device, processes: Sequence[Process], passive: set[int]) -> Device:
    return toolkit.with_processes(
        device,
        (toolkit.Process(each.pid, each.memory_mib, each.name, each.pid in passive) for each in processes),
    )


def is_mps_server(process: Process) -> bool:
    """Return whether a process is the server of NVIDIA's Multi-Process Service (MPS), doing no work itself.

    The server keeps a context on every GPU even when it has no clients. In a container that is shown the
    host's pids, the server's name cannot be read, and only its small size tells it from a job. The MPS
    behaviour is unverified.
    """
    if process.memory_mib is None or not process.compute:
        return False
    if process.name:
        return process.name.endswith("nvidia-cuda-mps-server") and process.memory_mib < SMALL_MIB
    return not process.graphics and process.memory_mib <= NAMELESS_SERVER_MIB


def _is_desktop_app(process: Process) -> bool:
    return process.graphics and _DESKTOP_APP.search(process.name) is not None


def _may_be_desktop_app(process: Process) -> bool:
    is_small = process.memory_mib is not None and process.memory_mib < SMALL_MIB
    return process.graphics and (is_small or not process.compute)


def _are_rendering(drawing: Sequence[Process], card: Card, has_job: bool) -> bool:
    """Return whether the unknown graphics programs in `drawing` are a job, such as a simulator's workers.

    They are a job if together they hold more memory than a desktop would, or if the GPU has load and no
    compute job explains it. Their memory is added up because a job may have many small workers.
    """
    if _total_mib(drawing) > (card.desktop_mib if card.drives_display else IDLE_MIB):
        return True
    may_cause_load = any(each.memory_mib is None for each in drawing) or _total_mib(drawing) >= RENDERER_MIB
    return card.is_loaded and may_cause_load and not has_job


def _total_mib(processes: Sequence[Process]) -> int:
    return sum(each.memory_mib or 0 for each in processes)
