"""Parsing a mask: the value of a variable that lists the visible devices, as `CUDA_VISIBLE_DEVICES` does."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

from hwlease.host import Host
from hwlease.records import Device


def pick(
    devices: Sequence[Device], mask: str, matches: Callable[[Device, str], bool] | None = None
) -> list[Device]:
    """Return the devices that a comma-separated mask names, in the mask's order.

    As in most runtimes, the rest of the mask is ignored from the first entry that names no device, names
    several, or repeats a device. For example, `0,-1,1` gives device 0 alone.

    Args:
        devices: All of the backend's devices.
        mask: The variable's value.
        matches: A function that says whether an entry names a device. By default an entry is a `visible_id`,
            a UUID, or the start of a UUID.
    """
    picked: list[Device] = []
    for entry in mask.split(","):
        found = [device for device in devices if (matches or _is_named)(device, entry.strip())]
        if len(found) != 1 or found[0] in picked:
            break
        picked += found
    return picked


def has_nvidia(host: Host) -> bool:
    """Return whether the host has NVIDIA's driver, in which case CUDA_VISIBLE_DEVICES selects its cards.

    nvidia-smi and the driver's library count as evidence too, because the device nodes can be missing if the
    driver is broken, or if a container was given only the library.
    """
    folders = filter(None, host.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    return (
        any(map(host.exists, ("/dev/nvidiactl", "/dev/nvidia0", "/proc/driver/nvidia/version")))
        or host.which("nvidia-smi", ("/usr/bin", "/usr/lib/wsl/lib", "/usr/local/nvidia/bin")) is not None
        or any(os.path.exists(f"{folder}/libnvidia-ml.so.1") for folder in folders if "/stubs" not in folder)
    )


def _is_named(device: Device, entry: str) -> bool:
    if entry == device.visible_id:
        return True
    # The entry 7 must not select a device just because its UUID starts with 7.
    if not entry or entry.isdigit():
        return False
    return (device.uuid or "").lower().startswith(entry.lower())
