"""Tests of the sensors, and of pairing the chips that share one."""

import pytest

import hwlease_cambricon as plugin
from lost_cards import start_measuring

from .fakes import board, chip, read, table


def sensors_of(machine):
    return plugin.hwlease_energy(machine, read(machine))


def test_a_board_with_two_chips_is_counted_once(source, machine):
    source.set_chips(chip(0x10), *board(0x20, energy_mj=5000), *board(0x30, watts=98))
    sensors = sensors_of(machine)
    assert [sensor.devices for sensor in sensors] == [(0,), (1, 2), (3, 4)]
    assert list(plugin.hwlease_read_energy(machine, sensors).values()) == [27, 106, 98]
    links = plugin.hwlease_links(machine, read(machine))
    assert [(link.a, link.b) for link in links if link.kind == "board"] == [(1, 2), (3, 4)]


def test_single_chips_with_equal_power_are_counted_each(source, machine):
    source.set_chips(chip(0x10), chip(0x13))
    assert [sensor.devices for sensor in sensors_of(machine)] == [(0,), (1,)]


def test_in_a_container_neighbours_from_two_boards_are_not_paired(source, machine):
    source.set_chips(board(0x10)[1], *board(0x20))
    for number in (1, 2, 3):
        machine.add_file(f"/dev/cambricon_dev{number}")
    sensors = sensors_of(machine)
    assert [(each.devices, each.covers_unlisted) for each in sensors] == [((0,), True), ((1, 2), False)]


@pytest.mark.parametrize(
    ("serials", "pairs"),
    [((7, 8, 7, 8), [(0, 2), (1, 3)]), ((5, 6, 7, 8), [(0, 1), (2, 3)]), ((7, 7, 7, 7), [(0, 1), (2, 3)])],
)
def test_serial_numbers_pair_chips_only_if_two_have_the_same(cndev, machine, serials, pairs):
    cndev.set_chips(*(chip(10 + bus, name="MLU370-X8", serial=serial) for bus, serial in enumerate(serials)))
    assert [sensor.devices for sensor in sensors_of(machine)] == pairs


def test_a_dead_chip_does_not_shift_the_later_pairs(cndev, machine):
    first, second = board(0x10)
    cndev.set_chips(first | {"cndevGetDeviceHandleByIndex": 18}, second, *board(0x20))
    assert [sensor.devices for sensor in sensors_of(machine)] == [(0,), (1,), (2, 3)]


def test_either_chip_gives_its_boards_power(source, machine):
    first, second = board(0x10)
    source.set_chips(first | {"watts": 0}, second, chip(0x20, watts=0))
    sensors = sensors_of(machine)
    assert [sensor.fault for sensor in sensors] == [None, "the driver gives no power for it"]
    assert plugin.hwlease_read_energy(machine, sensors) == {"cambricon:0": 106}


@pytest.mark.parametrize("value_type", [0, 3], ids=["double", "unsigned long long"])
def test_the_counter_is_used_on_the_cards_that_have_one(cndev, machine, value_type):
    cndev.set_chips(chip(1, energy_mj=2**40, energy_type=value_type), chip(2), chip(3, energy_mj=0))
    sensors = sensors_of(machine)
    assert [(each.method, each.scale) for each in sensors] == [("counter", 0.001)] + [("sampled", 1)] * 2
    assert list(plugin.hwlease_read_energy(machine, sensors).values()) == [2**40, 27, 27]


def test_the_tools_watts_never_stand_in_for_a_counter(cndev, cnmon, machine):
    cndev.set_chips(chip(1, energy_mj=9), chip(2))
    cnmon.set_chips(chip(1), chip(2))
    sensors = sensors_of(machine)
    cndev.set_chips()
    assert plugin.hwlease_read_energy(machine, sensors) == {"cambricon:1": 27}


def test_a_sensor_follows_its_card_when_an_earlier_card_drops_off_the_bus(source, machine):
    source.set_chips(chip(1), chip(2))
    read_sensors = start_measuring(machine, "cambricon")
    source.set_chips(chip(2, watts=90))
    assert read_sensors() == {"cambricon:1": 90}


def test_a_sensor_follows_its_card_where_the_table_has_no_addresses(cnmon, machine):
    cnmon.set_chips(chip(1), chip(2))
    read_sensors = start_measuring(machine, "cambricon")
    cnmon.set_chips(chip(2))
    machine.add_tool("cnmon", table(chip(2, watts=90), release="4.20.11"))
    assert read_sensors() == {"cambricon:1": 90}
