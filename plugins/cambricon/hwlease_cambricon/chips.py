"""The steps that `library` and `tool` share, so that both give the same device for the same chip."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from hwlease import Device, Host, toolkit

UNKNOWN_MODEL = "Cambricon MLU"
PROHIBITED = "its compute mode is Prohibited"
FIX = (
    "check that the cambricon_drv module is loaded and that cnmon lists the cards; "
    "a container needs /dev/cambricon_ctl and /dev/cambricon_devN"
)

_NODE = "/dev/cambricon_dev"
# These are the prefixes of a chip's device nodes. Which of them exist depends on the driver, and all end in
# the N of the chip's /dev/cambricon_devN (Cambricon/cambricon-k8s-device-plugin,
# device-plugin/pkg/mlu/server.go).
_NODES = (_NODE, "/dev/cambricon_ipcm", "/dev/cambr-msgq:", "/dev/cambr-rpc:", "/dev/cmsg_ctrl", "/dev/commu")
# The MLU200 series uses memory even without a process: 967 MiB on an MLU220-M2 (Firefly's manual for that
# card), and 2,966 MiB on an MLU270-F4 (lcw918110/monitor, tests/fixtures/accel). The MLU290 is assumed to be
# like the MLU270. Later models use none.
_IDLE_MIB = {"MLU220": 1792, "MLU270": 3840, "MLU290": 3840}


def uuid(text: str | None) -> str | None:
    """Return a UUID as masks spell it, without `MLU-`. Return None for a placeholder or for part of one."""
    found = re.fullmatch(r"(?:MLU-)?(\w{8}(?:-\w{4}){3}-\w{12})", text or "")
    return found[1] if found and found[1].strip("0-") else None


def address(numbers: Sequence[int]) -> str | None:
    """Return the PCI address with this domain, bus, device and function, or None if all four are 0."""
    return toolkit.pci_address("{:04x}:{:02x}:{:02x}.{:x}".format(*numbers)) if any(numbers) else None


def sliced(how: str) -> str:
    """Return the `busy_reason` of a card that is split into slices.

    A sliced card counts as busy even if it looks idle, because a container may have been given one of its
    slices.
    """
    return f"split into slices ({how})"


def node_number(device: Device) -> int | None:
    """Return the N of /dev/cambricon_devN for a device from `complete_devices`, or None if it is unknown."""
    return next((int(path.removeprefix(_NODE)) for path in device.files if path.startswith(_NODE)), None)


def complete_devices(host: Host, devices: Sequence[Device], minors: Mapping[int, int]) -> list[Device]:
    """Return the devices with their nodes, with split cards marked busy and unreadable ones unhealthy.

    `minors` maps a device's index to the minor number of its node in /dev, where the library gave one.
    """
    numbers = _node_numbers(host, devices, minors)
    completed = []
    for device in toolkit.without_repeated_uuids(devices):
        number = numbers.get(device.index)
        device = device.replace(
            idle_memory_mib=_IDLE_MIB.get(device.name[:6], device.idle_memory_mib),
            files=[] if number is None else filter(host.exists, (f"{node}{number}" for node in _NODES)),
            busy_reason=device.busy_reason or _slices_in_files(host, device.pci, number),
        )
        completed.append(toolkit.with_process_fault(host, device, device.pids_fault))
    return toolkit.mark_unreadable(completed)


def _node_numbers(host: Host, devices: Sequence[Device], minors: Mapping[int, int]) -> Mapping[int, int]:
    """Return the number of each device's node, by index.

    Outside a container, the node's number equals the index. A container keeps the host's node names but is
    expected to number its devices from 0, so nodes and devices are matched in order. If there are more nodes
    than devices or fewer, as when a device cgroup hides some devices, the library's `minors` are returned
    instead.
    """
    present = sorted(int(path.removeprefix(_NODE)) for path in host.find("/dev", r"cambricon_dev\d+"))
    if len(present) != len(devices):
        return minors
    return dict(zip(sorted(device.index for device in devices), present, strict=True))


def _slices_in_files(host: Host, pci: str | None, number: int | None) -> str | None:
    """Return a `busy_reason` if /dev or sysfs shows that the card is split into slices.

    These files are checked because older releases of the library and of cnmon do not report slices.
    """
    if number is not None and (nodes := host.find("/dev/cambricon-caps", rf"cap_dev{number}_mi\d+")):
        return sliced(nodes[0])
    if pci and host.read(f"/sys/bus/pci/devices/{pci}/sriov_numvfs") not in (None, "0"):
        return sliced("SR-IOV")
    return None
