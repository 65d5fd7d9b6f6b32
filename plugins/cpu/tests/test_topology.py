"""Reading CPUs from sysfs and limits from cgroups."""

import json
import shutil
import subprocess

import attrs
import pytest

import hwlease
from engine.placement.layouts import hybrid_cpus, make_cpus, write_sysfs
from hwlease._base.units import format_cpu_list
from hwlease.testing import FakeHost
from hwlease_cpu import hwlease_cpus
from support import CAPTURES, needs_captures

CPU = "/sys/devices/system/cpu"


@pytest.fixture
def host(tmp_path):
    return FakeHost(tmp_path)


@pytest.mark.parametrize("cpus", [make_cpus(nodes=2, caches=2, cores=2), hybrid_cpus()])
def test_a_layout_is_read_as_it_was_written(host, cpus):
    write_sysfs(host, cpus)
    assert hwlease_cpus(host) == cpus


def test_offline_cpus_are_left_out_though_lists_name_them(host):
    write_sysfs(host, make_cpus(cores=2))
    host.add_file(f"{CPU}/online", "1-7\n\0")
    cpus = hwlease_cpus(host)
    assert (cpus.online, cpus.cores, cpus.numa[0]) == (7, 4, (1, 4, 5))
    assert cpus.layout[3] == hwlease.Cpu(id=4, core=4, package=0, node=0, l3=1, kind=1)


def test_an_old_kernel_has_only_bitmaps(host):
    for cpu in (0, 32):
        host.add_file(f"{CPU}/cpu{cpu}/topology/thread_siblings", "00000001,00000001\n")
        host.add_file(f"{CPU}/cpu{cpu}/topology/physical_package_id", "-1\n")
    host.add_file("/sys/devices/system/node/node8/cpumap", "00000001,00000000\n")
    host.add_file("/sys/devices/system/node/node250/cpulist", "\n")
    cpus = hwlease_cpus(host)
    assert cpus.layout == (hwlease.Cpu(0, 0), hwlease.Cpu(32, 0, node=8))
    assert cpus.nodes == (8, 250)


def test_kinds_come_from_intels_list_or_from_capacities(host):
    write_sysfs(host, make_cpus(packages=1, cores=5, threads=1))
    for cpu, capacity in enumerate([718, 731, 997, 1024, 300]):
        host.add_file(f"{CPU}/cpu{cpu}/cpu_capacity", f"{capacity}\n")
    assert [cpu.kind for cpu in hwlease_cpus(host).layout] == [1, 1, 0, 0, 2]
    host.add_file("/sys/devices/cpu_atom/cpus", "3-4\n")
    assert [cpu.kind for cpu in hwlease_cpus(host).layout] == [0, 0, 0, 1, 1]


def test_low_power_cores_are_the_slowest_kind(host):
    write_sysfs(host, make_cpus(packages=1, cores=4, threads=1))
    host.add_file("/sys/devices/cpu_atom/cpus", "1-2\n")
    host.add_file("/sys/devices/cpu_lowpower/cpus", "3\n")
    assert [cpu.kind for cpu in hwlease_cpus(host).layout] == [0, 1, 1, 2]
    for cpu in range(4):
        host.add_file(f"{CPU}/cpu{cpu}/cache/index3/shared_cpu_list", "0-1\n" if cpu < 2 else "")
    assert [cpu.kind for cpu in hwlease_cpus(host).layout] == [0, 1, 2, 2]


def test_a_root_without_cpu_files_leaves_the_real_cpus(host):
    assert hwlease_cpus(host) == attrs.evolve(hwlease_cpus(hwlease.Host({})), quota=None)


def test_a_large_host_costs_about_one_read_for_each_core(host, monkeypatch):
    write_sysfs(host, make_cpus(caches=4, cores=9))
    reads, read = [], host.read
    monkeypatch.setattr(host, "read", lambda path: reads.append(path) or read(path))
    assert hwlease_cpus(host).cores == 72
    assert len(reads) <= 72 + 25


V2 = {"/proc/mounts": "none /cg cgroup2 rw 0 0", "/proc/self/cgroup": "0::/jobs/7"}
V1 = {
    "/proc/mounts": "x /cg/2 cgroup2 rw 0 0\nx /cg cgroup rw,cpuacct,cpu 0 0\nx /sets cgroup rw,cpuset 0 0",
    "/proc/self/cgroup": "3:cpuset:/job\n2:cpu,cpuacct:/docker/1f\n0::/",
}


@pytest.mark.parametrize(
    ("files", "quota", "allowed"),
    [
        (V2, None, "0-3"),
        (V2 | {"/cg/jobs/7/cpu.max": "max 100000", "/cg/jobs/cpuset.cpus.effective": "1-2"}, None, "1-2"),
        (V2 | {"/cg/jobs/7/cpu.max": "400000 100000", "/cg/jobs/cpu.max": "75000 50000"}, 1.5, "0-3"),
        (V2 | {"/cg/jobs/7/cpu.max": "1 0", "/cg/jobs/7/cpuset.cpus.effective": "what"}, None, "0-3"),
        (V2 | {"/proc/self/cgroup": "0::/../other", "/cg/cpu.max": "1 1"}, None, "0-3"),
        (V1 | {"/cg/docker/1f/cpu.cfs_quota_us": "-1", "/sets/job/cpuset.cpus": "2-9"}, None, "2-3"),
        (V1 | {"/cg/cpu.cfs_quota_us": "200000", "/cg/cpu.cfs_period_us": "100000"}, 2, "0-3"),
    ],
)
def test_cgroups_limit_time_and_cpus(host, files, quota, allowed):
    for path, text in {f"{CPU}/online": "0-3", **files}.items():
        host.add_file(path, f"{text}\n")
    cpus = hwlease_cpus(host)
    assert (cpus.quota, format_cpu_list(cpus.allowed), cpus.online) == (quota, allowed, 4)


EXTRA_EXPECTATIONS = {
    "core-i7-1370p-hybrid": {"slow": "12-19"},
    "epyc-7451-2s-16-l3": {"caches": 16},
    "gb10-arm-hybrid-capacity": {"slow": "0-4,10-14", "caches": 2},
    "kunpeng-920-2s-4-nodes": {"caches": 4},
    "opteron-6134-4s-cgroup2-job-step": {"allowed": "0-5"},
    "power9-6x-v100-cpuless-nodes": {"allowed": "0-15"},
}


@needs_captures
@pytest.mark.skipif(not shutil.which("tar"), reason="needs tar")
@pytest.mark.parametrize("case", sorted(CAPTURES.glob("cpu/*")), ids=lambda case: case.name)
def test_recorded_machines(host, case):
    subprocess.run(["tar", "xzf", case / "root.tar.gz", "-C", host.path("/")], check=True)
    cpus = hwlease_cpus(host)
    found = {
        "cpus": cpus.online,
        "cores": cpus.cores,
        "packages": cpus.packages,
        "numa": {str(node): format_cpu_list(members) for node, members in cpus.numa.items()},
        "slow": format_cpu_list(cpu.id for cpu in cpus.layout if cpu.kind),
        "caches": len({cpu.l3 for cpu in cpus.layout}),
        "allowed": format_cpu_list(cpus.allowed),
    }
    expected = json.loads((case / "case.json").read_text())["expect"]
    expected |= {"slow": ""} | EXTRA_EXPECTATIONS.get(case.name, {})
    assert {name: found[name] for name in expected} == expected
