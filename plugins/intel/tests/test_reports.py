"""Tests of the faults that people have reported in public, with other tools on Intel's GPUs."""

from dataclasses import replace

import hwlease_intel as plugin
from hwlease.framework.devices import why_busy

from .servers import arcs, install_sysfs, install_tool, job_variables, max_1550s, read, table, visible

MASK, SELECTOR = "ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR"


def test_a_job_never_gets_one_number_in_both_variables_nor_a_bare_selector(machine):
    """ray-project/ray#64440: `1` in both shows no device, and a selector of bare numbers crashes torch."""
    install_sysfs(machine, *arcs(2))
    assert visible(machine, **{MASK: "1", SELECTOR: "level_zero:1"}) == []
    for selector in ("level_zero:1", "1"):
        assert visible(machine, **{SELECTOR: selector}) == [1]
        variables = job_variables(machine, 1, **{SELECTOR: selector})
        assert (variables[MASK], variables.get(SELECTOR)) == ("1", None)


def test_a_selector_may_discard_devices_and_one_without_numbers_is_kept(machine):
    """intel/llvm#7309: terms are joined by `;`, and one that begins with `!` discards."""
    install_sysfs(machine, *arcs(3))
    assert visible(machine, **{SELECTOR: "level_zero:0,1;!level_zero:0"}) == [1]
    assert job_variables(machine, 2, **{SELECTOR: "level_zero:gpu"})[SELECTOR] == "level_zero:gpu"


def test_the_mask_holds_plain_numbers_for_vllm_and_torch(machine):
    """vllm-project/vllm#21815: vLLM reads the mask, and torch counts no device under one with dots."""
    install_sysfs(machine, *max_1550s(2))
    assert job_variables(machine, 0, 1)[MASK] == "0,1,2,3"


def test_placeholders_and_the_ecc_column_are_not_taken_for_facts(machine):
    """intel/xpumanager#169: some fields are placeholders, and the table's ECC state is wrong."""
    placeholders = {
        "uuid": "unknown",
        "driver_version": "N/A",
        "memory_free_size_byte": "0",
        "number_of_tiles": "0",
    }
    install_tool(machine, *arcs(1, extra=placeholders))
    (device,) = read(machine)
    assert [device.labels.get(key) for key in ("uuid", "driver_version", "tiles")] == [None, None, "1"]
    assert (device.memory_used_mib, why_busy(device)) == (None, None)
    machine.add_tool("xpu-smi", table(arcs(1)).replace("Disabled", "Enabled"))
    assert read(machine)[0].healthy is None


def test_the_rows_of_the_topology_are_tiles(machine):
    """sgl-project/sglang#38873: the rows are headed `GPU 1/0`, and MDF joins the tiles of one card."""
    install_tool(machine, *max_1550s(2))
    matrix = (
        "  GPU 0/0  GPU 0/1  GPU 1/0  CPU Affinity\nGPU 0/0  S  MDF  SYS  0-9\nGPU 0/1  MDF  S  SYS  0-9\n"
    )
    machine.add_tool("xpu-smi topology -m", matrix)
    assert [(link.a, link.b, link.kind) for link in plugin.hwlease_links(machine, read(machine))] == [
        (0, 1, "system")
    ]


def test_the_tools_survivability_mode_counts_only_without_sysfs(machine):
    """intel/xpumanager#151: the tool shows sound cards as being in that mode."""
    install_tool(machine, card := arcs(1, extra={"device_state": "survivability mode"})[0])
    assert read(machine)[0].healthy is False
    install_sysfs(machine, card)
    assert read(machine)[0].healthy is None


def test_a_card_that_the_tool_has_no_name_for_is_named_by_its_device_id(machine):
    """intel/xpumanager#158: release 2 may leave the name blank."""
    install_sysfs(machine, card := arcs(1)[0])
    machine.add_tool("xpu-smi", table([replace(card, name="")]))
    assert [(device.name, device.memory_total_mib) for device in read(machine)] == [
        ("Intel Arc Pro B60", 24480)
    ]
