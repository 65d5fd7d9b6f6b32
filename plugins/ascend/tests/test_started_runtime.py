"""Tests of `use()` in a process that has opened the driver's control node."""

import mmap

import pytest

import hwlease

from . import servers


def test_only_a_mapping_of_the_control_node_shows_the_runtime(machine, monkeypatch):
    machine.environ["HWLEASE_NO_LIBRARIES"] = "1"
    servers.install_tool(machine, servers.server_a3())
    machine.enter(monkeypatch)
    monkeypatch.setattr("hwlease.engine.pool.runtimes._started_under_lease", None)
    with machine.add_file("/dev/davinci_manager", "memory").open("r+") as node:
        hwlease.use().release()
        with mmap.mmap(node.fileno(), 0), pytest.raises(hwlease.Error, match="davinci_manager mapped"):
            hwlease.use()
