"""Rules for all vendors: which processes make a device busy, and what memory (ECC) errors mean."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from hwlease.host import Host
from hwlease.records import Device

# This matches display servers, login screens and compositors. These programs keep a card open all day, but
# must not make it busy.
_DESKTOP = re.compile(
    r"X|Xorg(\.bin)?|Xwayland|Xvnc|gdm3?|sddm|lightdm|[\w.-]+-greeter(-\w+)?"
    r"|gnome-(shell|remote-desktop-daemon)|mutter(-x11-frames)?|plasmashell|cinnamon|xfwm4|marco"
    r"|(ukui-|deepin-)?kwin(_\w+)?|kylin-wlcom|weston|sway|picom|compiz"
)


class Process(NamedTuple):
    """A process that a driver lists on a device."""

    pid: int
    memory_mib: int | None = None
    name: str = ""
    """The process's program name or command line."""
    passive: bool = False
    """Whether the plugin knows that the process is not a job, and so does not make the device busy."""


def with_processes(device: Device, processes: Iterable[Process]) -> Device:
    """Return a copy of a device that records the processes on it.

    Args:
        device: The device, as read so far.
        processes: The processes that the driver lists on it. Display servers, login screens and compositors
            are recognised by name and count as passive.

    Returns:
        The device with `pids`, `passive_pids` and `pid_memory_mib` set, and with the memory of the passive
            processes added to `idle_memory_mib`.
    """
    by_pid = {process.pid: process for process in processes}
    sizes = {pid: each.memory_mib for pid, each in by_pid.items() if each.memory_mib is not None}
    passive = [pid for pid, each in by_pid.items() if each.passive or _is_desktop(each.name)]
    return device.replace(
        pids=sorted(by_pid),
        passive_pids=sorted(passive),
        pid_memory_mib=sizes,
        idle_memory_mib=device.idle_memory_mib + sum(sizes.get(pid, 0) for pid in passive),
    )


def _is_desktop(command: str) -> bool:
    program = command.strip().partition(" ")[0].rpartition("/")[2]
    return _DESKTOP.fullmatch(program) is not None


def warn_of_ecc(host: Host, index: int, uncorrected: int | None) -> None:
    """Warn the user if a device has had uncorrected ECC errors since its driver was loaded.

    Such errors do not make the device unhealthy, because the count stays up long after the driver has stopped
    using the memory that failed.

    Args:
        host: The host that the hook was given.
        index: The device's index.
        uncorrected: The number of errors. Nothing is said for 0 or None.
    """
    if uncorrected:
        host.warn(f"device {index} has had uncorrected ECC errors since the driver loaded ({uncorrected})")


def labels(**facts: str | None) -> dict[str, str]:
    """Return a value for `Device.labels`, without the facts that are None, empty or `N/A`."""
    return {key: text for key, text in facts.items() if text and text != "N/A"}
