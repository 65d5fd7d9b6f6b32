"""Tests of reading cards through libmtml, using the real binding and a stand-in for the library."""

import sys
from ctypes import sizeof

import pytest

import hwlease_musa as plugin
from hwlease import DriverError, Host
from hwlease.toolkit import Missing
from hwlease_musa import library, tool

from .servers import BUSY, IDLE, install_tool, table


def test_the_bindings_structures_have_the_sizes_that_the_stand_in_asserts(binding):
    assert (sizeof(binding.c_mtmlPciInfo_t), sizeof(binding.c_mtmlMtLinkSpec_t)) == (104, 28)


def test_library_and_tool_give_the_same_records(machine, mtml):
    mtml(BUSY)
    install_tool(machine, BUSY)
    devices = library.devices(machine)
    assert machine.calls == ["mthreads-gmi"]
    assert devices[1].pid_memory_mib == {77: 8000, 4242: 5}
    assert devices[0].labels == {"driver_version": "3.1.0-rc1-server"}
    assert devices == tool.devices(machine)
    paths = [
        [(link.a, link.b, link.kind, link.lanes) for link in source.links(machine, devices)]
        for source in (library, tool)
    ]
    assert paths == [[(0, 1, "fabric", 2), (0, 2, "system", 1), (1, 2, "system", 1)]] * 2
    sensors = library.sensors(machine, devices)
    assert library.read_energy(machine, sensors) == tool.read_energy(machine, tool.sensors(machine, devices))


def test_desktop_processes_come_from_the_tools_table(machine, mtml):
    gpus = [IDLE[0]._replace(processes=((900, "/usr/bin/kwin_x11", 300),))]
    mtml(gpus)
    machine.add_tool("mthreads-gmi", table(gpus))
    assert [(card.passive_pids, card.idle_memory_mib) for card in library.devices(machine)] == [
        ((900,), 1324)
    ]


def test_a_card_leased_through_the_library_cannot_be_leased_through_the_table(machine, mtml):
    mtml(IDLE)
    machine.hold("--device", "1")
    del machine.environ["LD_LIBRARY_PATH"]
    machine.add_tool("mthreads-gmi", table(IDLE))
    assert [(d["uuid"], d["state"]) for d in machine.ls()["devices"]] == [
        (None, state) for state in ("free", "leased", "free")
    ]
    assert machine.ask("run", "--device", "1", "--wait", "0", "--", "true").returncode == 75


def test_the_library_lists_cards_when_the_tool_hangs(machine, mtml, monkeypatch):
    mtml(BUSY)
    machine.add_tool("mthreads-gmi", table(BUSY), delay_s=2)
    monkeypatch.setattr(tool, "OPTIONAL_CALL_TIMEOUT_S", 0.05)
    assert [device.memory_used_mib for device in plugin.hwlease_enumerate(machine)] == [562, 9000, 562]
    assert "processes cannot be listed" in machine.remarks[0]


def test_ecc_errors_and_the_numa_node_come_from_the_library(machine, mtml):
    mtml(IDLE, {"ecc:0:0": (0, 0), "ecc:1:0": (0, 2), "nodes:0:0": (0, 0b100), "nodes:1:0": (0, 0b11)})
    devices = library.devices(machine)
    assert [(d.healthy, d.numa_node) for d in devices] == [(True, 2), (True, None), (None, None)]
    assert "device 1 has had uncorrected ECC errors since the driver loaded (2)" in machine.remarks


def test_an_old_library_gives_the_readings_that_it_has(machine, mtml):
    mtml(IDLE, {"ecc:0:0": (0, 0)}, "-DOLD")
    devices = library.devices(machine)
    assert {(d.healthy, d.memory_total_mib) for d in devices} == {(None, 49152)}
    assert [link.kind for link in library.links(machine, devices)] == ["switches", "system", "system"]


@pytest.mark.parametrize("calls", [["open"], ["memory", "gpu"]])
def test_one_unreadable_card_is_unhealthy_and_the_others_keep_their_numbers(machine, mtml, calls):
    mtml(IDLE, {f"{call}:1:0": (2, 0) for call in calls})
    devices = library.devices(machine)
    assert [(d.visible_id, d.healthy) for d in devices] == [("0", None), ("1", False), ("2", None)]
    assert devices[1].fault
    assert (0, 2) in [(link.a, link.b) for link in library.links(machine, devices)]


@pytest.mark.parametrize(
    ("call", "status", "words", "fix"),
    [("init", 1, "driver not loaded", "kernel module"), ("count", 5, "No Permission", "this user")],
)
def test_a_library_that_cannot_start_gives_its_message_and_a_fix(machine, mtml, call, status, words, fix):
    mtml(IDLE, {f"{call}:0:0": (status, 0)})
    with pytest.raises(DriverError, match=words) as failure:
        plugin.hwlease_enumerate(machine)
    assert fix in failure.value.fix


def test_an_absent_library_or_binding_is_missing(machine, monkeypatch):
    with pytest.raises(Missing, match="libmtml"):
        library.devices(machine)
    monkeypatch.setitem(sys.modules, "pymtml", None)
    with pytest.raises(Missing, match="mthreads-ml-py"):
        library.devices(machine)


def test_a_library_that_is_an_empty_file_is_broken(machine):
    machine.add_file("/dev/mtgpu.0")
    folder = machine.add_file("/lib/libmtml.so.2").parent
    assert "cannot load libmtml" in machine.backend("musa", LD_LIBRARY_PATH=str(folder))["detail"]


def test_power_is_read_afresh_and_a_failure_is_left_out(machine, mtml):
    mtml(IDLE)
    sensors = plugin.hwlease_energy(machine, plugin.hwlease_enumerate(machine))
    meter = Host(machine.environ)
    assert plugin.hwlease_read_energy(meter, sensors) == {f"musa:{n}": 101.25 for n in range(3)}
    mtml(IDLE, {"power:0:0": (11, 0), "power:1:0": (0, 2**32 - 1), "power:2:0": (0, 333500)})
    assert plugin.hwlease_read_energy(meter, sensors) == {"musa:2": 333.5}


def test_a_cards_nodes_come_from_the_library(machine, mtml):
    render = (0, "/dev/dri/renderD130")
    mtml(IDLE[:2], {"node:0:0": (0, "/dev/mtgpu.5"), "render:0:0": render, "render:1:0": render})
    assert [d.files for d in library.devices(machine)] == [("/dev/mtgpu.5", "/dev/dri/renderD130"), ()]
