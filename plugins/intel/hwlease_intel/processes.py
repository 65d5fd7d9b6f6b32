"""Tells the jobs on a card from monitors and from the programs of a desktop.

The process types in xpu-smi's table are no help, because the tool lists gnome-shell and firefox as compute
processes too.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from hwlease import Device, toolkit
from hwlease_intel import TOOL

OPEN_ONLY_MIB = 16
"""A process with less memory than this has only opened the card, and is not counted as using it.

For example, PyTorch counts the cards through the management interface of Intel's runtime (Level Zero), which
opens every card whatever the mask says.
"""
SMALL_MIB = 512
"""On a card that shows a desktop, an unknown program with less memory than this may be a desktop program."""
DESKTOP_MIB = 2048
"""If the unknown programs below `SMALL_MIB` together hold more than this, they count as a job's workers."""
WORKING_LOAD = 50
"""At this percentage of load, a browser or a small program counts as a job, such as off-screen rendering."""

_MONITOR = re.compile(r"xpumd|xpumcli|intel_gpu_top|nvtop")
_BROWSER = re.compile(r"firefox.*|chrom(e|ium).*|msedge|brave|electron|code")


def with_processes(device: Device, processes: Iterable[toolkit.Process]) -> Device:
    """Return a copy of a device that records its processes, and which of them are passive."""
    # xpu-smi lists itself as a process with up to 206 MiB. It is left out, or every card would look busy.
    users = [each for each in processes if _program(each) != TOOL and not _is_below(each, OPEN_ONLY_MIB)]
    display_servers = toolkit.with_processes(device, users).passive_pids
    known = {each.pid for each in users if _MONITOR.fullmatch(_program(each))}.union(display_servers)
    is_working = (device.utilization or 0) >= WORKING_LOAD
    known.update(each.pid for each in users if _BROWSER.fullmatch(_program(each)) and not is_working)
    small = {
        each.pid: each.memory_mib or 0
        for each in users
        if each.pid not in known and _is_below(each, SMALL_MIB)
    }
    windows = small if display_servers and not is_working and sum(small.values()) <= DESKTOP_MIB else {}
    return toolkit.with_processes(
        device, (each._replace(passive=each.pid in known or each.pid in windows) for each in users)
    )


def _program(process: toolkit.Process) -> str:
    return process.name.partition(" ")[0].rpartition("/")[2]


def _is_below(process: toolkit.Process, mib: int) -> bool:
    return process.memory_mib is not None and process.memory_mib < mib
