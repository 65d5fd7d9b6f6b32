"""Placement from end to end: sysfs, a plugin's devices and the command line."""

import json

import pytest

from engine.placement.layouts import build_two_sockets


@pytest.fixture
def two_sockets(machine):
    build_two_sockets(machine)
    return machine


def test_auto_counts_hidden_devices_and_sizes_the_pools(two_sockets):
    dry_run = two_sockets.dry_run("-n", "1", "--cpus", "auto", ACME_VISIBLE_DEVICES="0")
    assert (dry_run["cpus"], dry_run["env"]["OMP_NUM_THREADS"]) == ("4-7,20-23", "8")


def test_a_pair_comes_from_one_node_with_cpus_near_it(two_sockets):
    dry_run = two_sockets.dry_run("-n", "2", "--cpus", "4", ACME_VISIBLE_DEVICES="0,1,3")
    assert ([device["index"] for device in dry_run["devices"]], dry_run["cpus"]) == ([0, 1], "6-7,22-23")


def test_a_cpuset_that_leaves_the_near_node_empty_is_obeyed_with_a_warning(two_sockets):
    """https://github.com/It4innovations/hyperqueue/issues/629"""
    two_sockets.add_file("/proc/mounts", "none /cg cgroup2 rw 0 0\n")
    two_sockets.add_file("/cg/cpuset.cpus.effective", "0-3,16-19\n")
    done = two_sockets.ask("run", "--device", "3", "--cpus", "auto", "--dry-run", "--", "true")
    assert json.loads(done.stdout)["cpus"] == "3,19"
    assert "none of the CPUs near the devices (8-15,24-31) is allowed" in done.stderr


def test_the_topology_shows_a_running_job(sim):
    sim.hold("-n", "1", "--cpus", "1", "--name", "train")
    held = [line for line in sim.ask("ls", "--topology").stdout.splitlines() if "held by train" in line]
    assert len(held) == 2
    assert "1 core, CPUs" in held[0]
    assert "sim 3" in held[1]
