"""Tests of reading the chips through libixml, with a stand-in library that follows Iluvatar's header."""

import ctypes

import attrs
import pytest

import hwlease_iluvatar as iluvatar
from hwlease import Device, DriverError
from hwlease_iluvatar import library, tool

from .fakes import board, chip, report, table

LOST = 15
BUSY = chip(0x0C, used_mib=27780, utilization=96, processes={21039: 27664})


def sensors(host):
    return iluvatar.hwlease_energy(host, iluvatar.hwlease_enumerate(host))


def test_structures_have_the_headers_sizes(ixml):
    ours = [
        ctypes.sizeof(each)
        for each in (library.PciInfo, library.Memory, library.Utilization, library.Process)
    ]
    assert ours == list((ctypes.c_int * 4).in_dll(ctypes.CDLL(ixml.library), "sizes")) == [68, 24, 8, 16]


def test_every_field_of_a_busy_chip_is_read(ixml, machine):
    ixml.set_chips(BUSY)
    assert iluvatar.hwlease_enumerate(machine) == [
        Device(
            index=0,
            name="Iluvatar MR-V100",
            uuid=BUSY["uuid"],
            pci="0000:0c:00.0",
            files=["/dev/iluvatar243"],
            memory_total_mib=32768,
            memory_used_mib=27780,
            utilization=96,
            power_w=37,
            temperature_c=33,
            healthy=True,
            pids=[21039],
            pid_memory_mib={21039: 27664},
        )
    ]


def test_libixmls_symbols_do_not_shadow_nvmls(ixml, machine):
    library.devices(machine)
    assert not hasattr(ctypes.CDLL(None), "nvmlInit_v2")


@pytest.mark.parametrize("ixml", ["-DOLD"], indirect=True)
def test_library_report_and_table_agree(ixml, machine):
    chips = (
        BUSY,
        chip(0x0F, compute_mode=2),
        chip(0x12, watts=65535, temperature=0),
        chip(0x15, compute_mode=3),
    )
    ixml.set_chips(*chips, driver="4.1.0")
    expected = library.devices(machine)
    assert [device.healthy for device in expected] == [None, False, False, None]
    assert [device.shareable for device in expected] == [True, True, True, False]
    assert expected[0].labels == {"driver_version": "4.1.0"}
    machine.add_tool("ixsmi", table(*chips))
    assert tool.devices(machine) == [attrs.evolve(device, uuid=None, files=()) for device in expected]
    machine.add_tool("ixsmi -q -x", report(*chips))
    assert tool.devices(machine) == expected


def test_leases_made_through_the_library_and_the_table_exclude_each_other(ixml, machine):
    ixml.set_chips(chip(0x0C))
    machine.hold()
    ixml.library.unlink()
    machine.add_tool("ixsmi", table(chip(0x0C)))
    assert machine.ask("run", "--wait", "0", "--", "true").returncode == 75


def test_any_number_of_processes_is_read(ixml, machine):
    ixml.set_chips(chip(1, processes=dict.fromkeys(range(100, 200), 5)))
    assert library.devices(machine)[0].pids == tuple(range(100, 200))


@pytest.mark.parametrize(
    ("failure", "fault"),
    [
        ({"error": LOST}, "GPU is lost"),
        ({"nvmlDeviceGetMemoryInfo": LOST}, "GPU is lost"),
        ({"health": 0x14}, "too hot, ECC"),
        ({"nvmlDeviceGetPciInfo_v3": 999}, "PCI address"),
        ({"health": 0x100}, "0x100"),
        ({"watts": 65535, "in_watts": 1}, "hung"),
    ],
)
def test_a_fault_makes_only_that_chip_unhealthy(ixml, machine, failure, fault):
    ixml.set_chips(chip(1, **failure), chip(2))
    bad, good = iluvatar.hwlease_enumerate(machine)
    assert (bad.healthy, good.healthy, good.visible_id) == (False, True, "1")
    assert fault in bad.fault


def test_the_tool_is_used_when_the_library_cannot_start(ixml, machine):
    ixml.set_chips(init=9)
    with pytest.raises(DriverError, match=r"driver not loaded.*ixsmi is not installed"):
        iluvatar.hwlease_enumerate(machine)
    machine.add_tool("ixsmi", table(chip(1)))
    assert iluvatar.hwlease_read_energy(machine, sensors(machine)) == {"iluvatar:0": 37}


@pytest.mark.parametrize("in_watts", [0, 1])
def test_a_boards_power_counts_once_and_is_read_again_for_each_sample(ixml, machine, in_watts):
    ixml.set_chips(*board(0x13), chip(0x40), in_watts=in_watts)
    found = sensors(machine)
    assert [(sensor.id, sensor.devices) for sensor in found] == [("iluvatar:0", (0, 1)), ("iluvatar:2", (2,))]
    assert iluvatar.hwlease_read_energy(machine, found) == {"iluvatar:0": 53, "iluvatar:2": 37}
    ixml.set_chips(*board(0x13, board_watts=340), chip(0x40, watts=65535), in_watts=in_watts)
    assert iluvatar.hwlease_read_energy(machine, found) == {"iluvatar:0": 340}


def test_the_only_listed_chip_of_a_board_gives_its_own_power(ixml, machine):
    ixml.set_chips(board(0x13)[1])
    assert iluvatar.hwlease_read_energy(machine, sensors(machine)) == {"iluvatar:0": 13}


@pytest.mark.parametrize("ixml", ["-DOLD"], indirect=True)
def test_chip_power_is_not_summed_when_board_power_is_unknown(ixml, machine):
    ixml.set_chips(*board(0x13))
    assert [sensor.fault for sensor in sensors(machine)] == ["the driver gives no power for it"]


def test_links_give_the_board_or_the_pcie_level(ixml, machine):
    ixml.set_chips(*board(0x13), chip(0x40), chip(0x43))
    links = iluvatar.hwlease_links(machine, iluvatar.hwlease_enumerate(machine))
    near = {(link.a, link.b): link.kind for link in links if link.kind != "system"}
    assert (near, len(links)) == ({(0, 1): "board", (2, 3): "switch"}, 6)
