"""Tests of parsing numbers, sizes and PCI addresses as tools print them."""

import pytest

from hwlease.toolkit import (
    integer,
    mib,
    number,
    number_before,
    pci_address,
    percent,
    used_and_total_mib,
    watts,
)


@pytest.mark.parametrize(("text", "value"), [("41C", 41), (" 96.66 W ", 96.66), ("0 %", 0), ("-5", -5)])
def test_a_number_may_carry_a_unit(text, value):
    assert number(text) == value
    assert integer(text) == round(value)


@pytest.mark.parametrize("text", [None, "", "N/A", "-", "[Not Supported]", "nan", "1 / 2", "0x1f3"])
def test_text_that_is_not_a_number_gives_none(text):
    assert (number(text), integer(text), mib(text)) == (None, None, None)


@pytest.mark.parametrize(
    ("size", "unit", "expected"),
    [
        ("81920MiB", "B", 81920),
        ("24 GB", "MiB", 24576),
        ("7", "MiB", 7),
        (3 << 20, "B", 3),
        ("5%", "B", None),
    ],
)
def test_sizes_are_binary_and_their_own_unit_wins(size, unit, expected):
    assert mib(size, unit) == expected


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("00000000:3B:00.0", "0000:3b:00.0"),
        ("bus 3b:00.1 x16", "0000:3b:00.1"),
        ("00010000:01:00.0", "10000:01:00.0"),
        ("0000:3b:00.", None),
        ("NA", None),
        (None, None),
    ],
)
def test_pci_addresses_are_spelt_as_in_sysfs(text, address):
    assert pci_address(text) == address


def test_absurd_power_is_unknown():
    assert [watts(reading) for reading in (96.5, 0, -1, None, 2**32 / 1000)] == [96.5, None, None, None, None]


@pytest.mark.parametrize(
    ("cell", "load", "temperature", "power"),
    [
        ("97.6% 41.5C 38W / 350W", 98, 41.5, 38),
        ("/ -2 °C 88 W/470 W", None, -2, 88),
        ("0000:9C:00.0 N/A / 350W", None, None, None),
    ],
)
def test_readings_in_one_cell_are_found_by_their_units(cell, load, temperature, power):
    assert (percent(cell), number_before("C", cell), number_before("W", cell)) == (load, temperature, power)


@pytest.mark.parametrize(
    ("cell", "sizes"),
    [
        ("N/A / N/A | 858/65536 MiB", (858, 65536)),
        ("1.5 GB/ 24 GB", (1536, 24576)),
        ("16x(16x) 512MiB(16GiB)", (512, 16384)),
        ("N/A / 32768MiB", (None, 32768)),
        ("4MiB(N/A)", (4, None)),
        ("38W / 350W 0 / 0", (None, None)),
    ],
)
def test_used_and_total_memory_are_found_in_each_form(cell, sizes):
    assert used_and_total_mib(cell) == sizes
