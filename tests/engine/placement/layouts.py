"""Made-up machines for tests of placement: their CPUs, their devices and the links between devices."""

import itertools

from hypothesis import strategies as st

from hwlease import Cpu, Cpus, Device, Link
from hwlease._base.units import format_cpu_list


def make_cpus(packages=2, nodes=1, caches=1, cores=8, threads=2, quota=None):
    """Return a CPU layout. Each count is per the level above it, as in 8 cores per cache.

    As Linux does on x86, it numbers the first thread of every core before any second thread.
    """
    total = packages * nodes * caches * cores
    layout = tuple(
        Cpu(
            id=thread * total + core,
            core=core,
            package=core // (cores * caches * nodes),
            node=core // (cores * caches),
            l3=core - core % cores,
        )
        for thread in range(threads)
        for core in range(total)
    )
    return Cpus(layout=layout, allowed=range(len(layout)), nodes=range(packages * nodes), quota=quota)


def hybrid_cpus():
    """Return six fast cores with two threads (CPUs 0-11), and eight slow ones with one (CPUs 12-19)."""
    fast = [Cpu(cpu, cpu - cpu % 2, 0, 0, 0, kind=0) for cpu in range(12)]
    slow = [Cpu(cpu, cpu, 0, 0, 0, kind=1) for cpu in range(12, 20)]
    return Cpus(layout=(*fast, *slow), allowed=range(20), nodes=[0])


def write_sysfs(host, cpus):
    """Give a fake host these CPUs."""
    files = {
        "core": "topology/thread_siblings_list",
        "package": "topology/core_siblings_list",
        "l3": "cache/index3/shared_cpu_list",
    }
    host.add_file("/sys/devices/system/cpu/online", format_cpu_list(cpu.id for cpu in cpus.layout))
    for cpu in cpus.layout:
        folder = f"/sys/devices/system/cpu/cpu{cpu.id}"
        host.add_file(f"{folder}/topology/physical_package_id", f"{cpu.package}\n")
        host.add_file(f"{folder}/cache/index3/level", "3\n")
        for level, file in files.items():
            sharers = (other.id for other in cpus.layout if getattr(other, level) == getattr(cpu, level))
            host.add_file(f"{folder}/{file}", f"{format_cpu_list(sharers)}\n")
    for node, members in cpus.numa.items():
        host.add_file(f"/sys/devices/system/node/node{node}/cpulist", f"{format_cpu_list(members)}\n")


ACME_PLUGIN = """
import hwlease

@hwlease.hookimpl
def hwlease_detect():
    return hwlease.Detection(priority=60, evidence="a test")

@hwlease.hookimpl
def hwlease_enumerate():
    return [hwlease.Device(index=i, name="X1", uuid=f"acme-{i}", pci=f"0000:0{i}:00.0") for i in range(4)]

@hwlease.hookimpl
def hwlease_visible_env(devices):
    return {"ACME_VISIBLE_DEVICES": ",".join(device.visible_id for device in devices)}
"""


def build_two_sockets(machine):
    """Put devices 0 and 1 on node 0 (CPUs 0-7,16-23), and devices 2 and 3 on node 1 (CPUs 8-15,24-31)."""
    write_sysfs(machine, make_cpus())
    for index in range(4):
        machine.add_file(f"/sys/bus/pci/devices/0000:0{index}:00.0/numa_node", f"{index // 2}\n")
    site = machine.add_file("/site/hwlease_acme.py", ACME_PLUGIN).parent
    machine.add_file("/site/acme-1.dist-info/METADATA", "Name: acme\nVersion: 1\n")
    machine.add_file("/site/acme-1.dist-info/entry_points.txt", "[hwlease]\nacme = hwlease_acme\n")
    machine.environ |= {"PYTHONPATH": str(site), "HWLEASE_PLUGINS": "acme,cpu"}


def make_devices(nodes, backend="acme", name="X1", first=0):
    """Return one device on each of these NUMA nodes."""
    return [
        Device(backend=backend, key=f"{backend}-{index}", index=index, name=name, numa_node=node)
        for index, node in enumerate(nodes, first)
    ]


def nested_links(count, **group_sizes):
    """Return links for devices in nested groups, smallest first: `nested_links(8, fabric=2, node=4)`."""

    def kind(a, b):
        return next((kind for kind, size in group_sizes.items() if a // size == b // size), "system")

    pairs = itertools.combinations(range(count), 2)
    return [Link(backend="acme", a=a, b=b, kind=kind(a, b)) for a, b in pairs]


def places(cpus, ids, level):
    """Return the cores, L3 caches, nodes or packages that these CPUs are in."""
    return {getattr(cpu, level) for cpu in cpus.layout if cpu.id in ids}


any_cpus = st.builds(
    make_cpus,
    packages=st.integers(1, 3),
    nodes=st.integers(1, 3),
    caches=st.integers(1, 3),
    cores=st.integers(1, 5),
    threads=st.sampled_from([1, 2, 4]),
)
