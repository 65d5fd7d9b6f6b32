"""Tests on tool output that was recorded on real machines."""

import json

import pytest

import hwlease_hygon as plugin
from hwlease_hygon import output
from support import CAPTURES, needs_captures

pytestmark = needs_captures


def recorded(name):
    return (CAPTURES / "hygon" / name).read_text()


def test_cards_keep_the_tools_order(machine):
    case = "bw1100-8x-showbus-not-in-pci-order"
    machine.add_tool("hy-smi --showbus", recorded(f"{case}/bus.txt"))
    listed = [{"index": device.index, "pci": device.pci} for device in plugin.hwlease_enumerate(machine)]
    assert listed == json.loads(recorded(f"{case}/case.json"))["expect"]["devices"]


def test_vram_is_not_confused_with_other_pools(machine):
    machine.add_tool("hy-smi --showmeminfo vram", recorded("8x-dcu-spelling-meminfo-all/meminfo.txt"))
    memory = [(each.memory_total_mib, each.memory_used_mib) for each in plugin.hwlease_enumerate(machine)]
    assert memory == [(65520, 2)] * 8


def test_power_is_read_from_the_table_with_clock_columns(machine):
    machine.add_tool("rocm-smi", recorded("4x-2023-rocm-smi-fan-column/variant-with-clocks.txt"))
    assert [device.power_w for device in plugin.hwlease_enumerate(machine)] == [20, 19, 18, 20]


def test_only_the_matrix_of_link_types_is_read():
    text = recorded("k100ai-8x-showid-showtopo/topo.txt")
    assert output.parse_direct_links(text) == []
    assert len(output.parse_direct_links(text.replace("PCIE", "XGMI"))) == 28
    assert list(output.parse_fields(recorded("k100ai-8x-showid-showtopo/id.txt"))) == list(range(8))


@pytest.mark.parametrize(
    "name", ["amd-mi100-showproductname-not-hygon/productname.txt", "amd-rx7800xt-json-not-hygon/all.json"]
)
def test_amd_cards_are_not_listed(machine, name):
    machine.add_tool("rocm-smi *", recorded(name))
    assert plugin.hwlease_enumerate(machine) == []
