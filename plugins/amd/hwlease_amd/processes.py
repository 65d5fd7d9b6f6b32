"""The compute processes on each GPU, as AMD's compute driver (KFD) lists them in sysfs.

KFD has a folder for each compute process, but none for a program that only draws.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hwlease import Host, toolkit
from hwlease_amd.topology import Node

_PROCESSES = "/sys/class/kfd/kfd/proc"
_MIB = 2**20


class GpuProcesses(NamedTuple):
    """The processes that use one GPU."""

    found: list[toolkit.Process]
    fault: str | None = None
    """Why `found` may be incomplete, or None if it is complete."""


def by_node(host: Host, nodes: Sequence[Node]) -> dict[int, GpuProcesses]:
    """Return each GPU's processes by its node's number, or nothing if this kernel keeps no list.

    The pids are the host's, even in a container.
    """
    if not host.exists(_PROCESSES):
        return {}
    if not os.access(host.path(_PROCESSES), os.R_OK | os.X_OK):
        return {node.number: GpuProcesses([], f"{_PROCESSES} cannot be read") for node in nodes}
    queued_on = {
        int(os.path.basename(folder)): {
            host.read(f"{queue}/gpuid") for queue in host.find(f"{folder}/queues", r"\d+")
        }
        for folder in host.find(_PROCESSES, r"\d+")
    }
    return {node.number: _on_gpu(host, node, queued_on) for node in nodes}


def _on_gpu(host: Host, node: Node, queued_on: Mapping[int, set[str | None]]) -> GpuProcesses:
    """Return the processes that have a command queue or memory on a GPU.

    `queued_on` maps each pid to the ids of the GPUs on which the process has a queue.

    A `vram_*` file alone does not show that a process uses the GPU. Any process that starts the runtime has
    such a file for every GPU (ROCm/legacy-rocm-build#4411), as does AMD's monitoring agent.
    """
    gpu_id = host.read(f"{node.folder}/gpu_id")
    if queued_on and not gpu_id:
        return GpuProcesses([], f"{node.folder}/gpu_id cannot be read")
    found, fault = [], None
    for pid, gpu_ids in queued_on.items():
        file = f"{_PROCESSES}/{pid}/vram_{gpu_id}"
        text = host.read(file)
        # The file is gone if the process has just ended.
        if text is None and host.exists(file):
            fault = f"{file} cannot be read"
        size = toolkit.integer(text)
        if gpu_id in gpu_ids or (size or 0) >= _MIB:
            found.append(toolkit.Process(pid, toolkit.mib(size, "B")))
    return GpuProcesses(found, fault)
