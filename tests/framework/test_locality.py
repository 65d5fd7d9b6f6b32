"""Reading a device's NUMA node, nearby CPUs and PCI links from sysfs."""

from pathlib import Path

import pytest

from hwlease import Device
from hwlease.framework import locality

PCI = "/sys/bus/pci/devices"


def add_pci_device(host, path, **files):
    address = path.rpartition("/")[2]
    for name, text in {"class": "0x030200", **files}.items():
        folder = host.add_file(f"/sys/devices/{path}/{name}", text).parent
    Path(host.path(PCI)).mkdir(parents=True, exist_ok=True)
    Path(host.path(f"{PCI}/{address}")).symlink_to(folder)
    return address


def test_near_cpus_come_from_the_list_or_else_the_mask(machine):
    listed = add_pci_device(machine, "pci0000:00/0000:01:00.0", local_cpulist="0-1,8\n\0", numa_node="1\n")
    masked = add_pci_device(
        machine, "pci0000:00/0000:02:00.0", local_cpus="00000001,00000003\n", numa_node="-1\n"
    )
    garbled = add_pci_device(machine, "pci0000:00/0000:03:00.0", local_cpulist="many")
    assert [locality.near_cpus(machine, pci) for pci in (listed, masked, garbled)] == [
        (0, 1, 8),
        (0, 1, 32),
        (),
    ]
    assert [locality.numa_node(machine, pci) for pci in (listed, masked, garbled)] == [1, None, None]


SWITCH = "pci0000:00/0000:00:01.0/0000:01:00.0"


@pytest.mark.parametrize(
    ("path", "node", "kind"),
    [
        (f"{SWITCH}/0000:02:01.0/0000:04:00.0", 0, "switch"),
        (f"{SWITCH}/0000:02:01.0/0000:04:00.0/0000:05:00.0/0000:06:00.0", 0, "switches"),
        ("pci0000:00/0000:00:02.0/0000:07:00.0", 0, "bridge"),
        ("pci0000:40/0000:40:01.0/0000:41:00.0", 0, "node"),
        ("pci0000:80/0000:80:01.0/0000:81:00.0", 1, "system"),
        ("pci0000:00/0000:00:09.0", 1, "system"),
        ("pci0000:80/0000:80:01.0/0000:81:00.0", None, None),
    ],
)
def test_links_follow_the_pci_tree(machine, path, node, kind):
    first = Device(
        index=0, name="X1", pci=add_pci_device(machine, f"{SWITCH}/0000:02:00.0/0000:03:00.0"), numa_node=0
    )
    second = Device(index=1, name="X1", pci=add_pci_device(machine, path), numa_node=node)
    expected = [kind] if kind else []
    assert [link.kind for link in locality.pci_links(machine, [first, second])] == expected


def test_near_cpus_are_used_when_nodes_are_unknown(machine):
    devices = [Device(index=index, name="X1", near_cpus=[cpu]) for index, cpu in enumerate([0, 0, 8])]
    assert [link.kind for link in locality.pci_links(machine, devices)] == ["node", "system", "system"]
