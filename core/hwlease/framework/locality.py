"""A device's NUMA node, nearby CPUs, PCI class and links to other devices, read from sysfs."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from contextlib import suppress

from hwlease._base.units import parse_cpu_list
from hwlease.errors import UsageError
from hwlease.host import PCI_DEVICES, Host
from hwlease.records import Device, Link, LinkKind


def numa_node(host: Host, pci: str) -> int | None:
    text = host.read(f"{PCI_DEVICES}/{pci}/numa_node") or ""
    return int(text) if text.isdecimal() else None  # Linux gives -1 if the firmware names no node.


def near_cpus(host: Host, pci: str) -> tuple[int, ...]:
    with suppress(UsageError, ValueError):
        if listed := host.read(f"{PCI_DEVICES}/{pci}/local_cpulist"):
            return parse_cpu_list(listed)
        bits = int((host.read(f"{PCI_DEVICES}/{pci}/local_cpus") or "0").replace(",", ""), 16)
        return tuple(cpu for cpu in range(bits.bit_length()) if bits >> cpu & 1)
    return ()


def is_compute_only(host: Host, pci: str) -> bool:
    """Return whether the PCI class is that of a 3D controller (a T4), a co-processor or an accelerator.

    The driver's own answer is unreliable: nvidia-smi, for example, says that an H100 has a display attached.
    """
    return (host.read(f"{PCI_DEVICES}/{pci}/class") or "").startswith(("0x0302", "0x0b40", "0x12"))


def pci_links(host: Host, devices: Sequence[Device]) -> list[Link]:
    """Return the links that the PCI tree and NUMA nodes imply. A pair with an unknown link is left out."""
    cards = sorted({device.index: device for device in devices}.values(), key=lambda device: device.index)
    paths = {card.index: _path_from_root(host, card.pci) for card in cards}
    kinds = (
        (a, b, _link_kind(a, b, paths[a.index], paths[b.index])) for a, b in itertools.combinations(cards, 2)
    )
    return [Link(backend=a.backend, a=a.index, b=b.index, kind=kind) for a, b, kind in kinds if kind]


def _path_from_root(host: Host, pci: str | None) -> list[str]:
    """Return the host bridge and then each PCI bridge on the way to the device, or [] if unknown."""
    found = re.search(r"/(pci[0-9a-f]+:[0-9a-f]+/.*)", host.realpath(f"{PCI_DEVICES}/{pci}")) if pci else None
    return found[1].split("/")[:-1] if found else []


def _link_kind(a: Device, b: Device, path_a: list[str], path_b: list[str]) -> LinkKind | None:
    if a.pci and a.pci == b.pci:
        return "board"
    shared = len(set(path_a) & set(path_b))
    if shared > 1:  # Both are under the same root port, so a PCIe switch joins them.
        return "switch" if max(len(path_a), len(path_b)) - shared <= 1 else "switches"
    same_node = _on_one_node(a, b)
    if same_node is False:  # A virtual machine can show devices of different nodes under one host bridge.
        return "system"
    if shared == 1:
        return "bridge"
    return "node" if same_node else None


def _on_one_node(a: Device, b: Device) -> bool | None:
    """Return whether two devices are on the same NUMA node, or None if that is unknown."""
    if a.numa_node is not None and b.numa_node is not None:
        return a.numa_node == b.numa_node
    return a.near_cpus == b.near_cpus if a.near_cpus and b.near_cpus else None
