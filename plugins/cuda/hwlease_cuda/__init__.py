"""The hwlease plugin for NVIDIA GPUs and MIG (Multi-Instance GPU) instances.

hwlease imports this file at every launch, so each hook imports the modules that it needs when it is called.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import hwlease
from hwlease import Detection, Device, Host, Link, Sensor, Traits

if TYPE_CHECKING:
    from hwlease.toolkit import Sources

PRIORITY = 50
TOOL_FOLDERS = ("/usr/bin", "/usr/lib/wsl/lib", "/usr/local/nvidia/bin")
LIBRARY_FOLDERS = ("/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64", "/usr/lib")


@hwlease.hookimpl
def hwlease_detect(host: Host) -> Detection | None:
    # WSL2 has no /dev/nvidia0 (giovtorres/slurm-docker-cluster#105), and a container may get only the
    # driver's library, so nvidia-smi and the library also count as evidence. The library in the CUDA
    # toolkit's stubs folder does not count, because the toolkit can be installed without a GPU.
    folders = filter(None, host.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    libraries = (f"{folder}/libnvidia-ml.so.1" for folder in folders if "/stubs" not in folder)
    evidence = (
        next(filter(host.exists, ("/dev/nvidiactl", "/dev/nvidia0", "/proc/driver/nvidia/version")), None)
        or host.which("nvidia-smi", TOOL_FOLDERS)
        or next(filter(os.path.exists, libraries), None)
    )
    return Detection(priority=PRIORITY, evidence=evidence) if evidence else None


@hwlease.hookimpl
def hwlease_traits() -> Traits:
    # Only an open /dev/nvidia-uvm shows that a process has started CUDA. /dev/nvidiactl and /dev/nvidiaN do
    # not, because NVIDIA's management library (NVML) opens them too.
    return Traits(
        aliases=("nvidia",),
        runtime_files=("/dev/nvidia-uvm",),
        torch_device="cuda",
        distributed_backend="nccl",
    )


@hwlease.hookimpl
def hwlease_enumerate(host: Host) -> list[Device]:
    from hwlease_cuda import visibility

    return visibility.mark_unknown_order(host, _sources().devices(host))


@hwlease.hookimpl
def hwlease_visible_env(host: Host, devices: Sequence[Device]) -> dict[str, str]:
    from hwlease_cuda import visibility

    return visibility.variables(host, devices)


@hwlease.hookimpl
def hwlease_mask(host: Host, devices: Sequence[Device]) -> list[Device] | None:
    from hwlease_cuda import visibility

    return visibility.inherited(host, devices)


@hwlease.hookimpl
def hwlease_links(host: Host, devices: Sequence[Device]) -> list[Link]:
    return _sources().links(host, devices)


@hwlease.hookimpl
def hwlease_container_files(host: Host) -> list[str]:
    # NVIDIA's container runtimes mount both the library and nvidia-smi from the host. Both files are returned
    # even if this process uses only one, because another container may have been given only the other. The
    # nvidia-smi on PATH may be a site's wrapper script, so the usual folders are searched too. Device nodes
    # are left out, because hwlease keeps these files open, and an open node keeps its GPU from being reset.
    paths = [
        _loaded_library(),
        host.which("nvidia-smi"),
        *(host.path(f"{folder}/libnvidia-ml.so.1") for folder in LIBRARY_FOLDERS),
        *(host.path(f"{folder}/nvidia-smi") for folder in TOOL_FOLDERS),
    ]
    return [path for path in dict.fromkeys(paths) if path and os.access(path, os.R_OK)]


def _loaded_library() -> str | None:
    """Return the path of the NVML library that this process has loaded, or None if it has loaded none."""
    with open("/proc/self/maps", "rb", buffering=0) as file:
        before, name, after = file.readall().partition(b"/libnvidia-ml.so")
    line = before[before.rfind(b"\n") + 1 :] + name + after[: after.find(b"\n")]
    return os.fsdecode(line[line.index(b"/") :]) if name else None


@hwlease.hookimpl
def hwlease_energy(host: Host, devices: Sequence[Device]) -> list[Sensor]:
    return _sources().sensors(host, devices)


@hwlease.hookimpl
def hwlease_read_energy(host: Host, sensors: Sequence[Sensor]) -> dict[str, float]:
    return _sources().read_energy(host, sensors)


def _sources() -> Sources:
    from hwlease import toolkit
    from hwlease_cuda import library, tool

    return toolkit.Sources(library, tool)
