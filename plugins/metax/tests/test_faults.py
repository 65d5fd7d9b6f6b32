"""Tests of queries that fail."""

import pytest

from hwlease import DriverError
from hwlease.framework.devices import why_busy
from hwlease_metax import library, tool
from lost_cards import start_measuring


@pytest.mark.parametrize(("status", "busy"), [(4, True), (8, True), (3, False)])
def test_a_loaded_card_is_busy_if_the_librarys_process_query_fails(metax, machine, status, busy):
    metax.gpus[1].use = 100
    metax.install_library()
    metax.set_answers(1, processes=f"!{status}")
    assert [bool(why_busy(device)) for device in library.devices(machine)] == [False, busy, False, False]
    assert len(machine.remarks) == busy


def test_only_plainly_idle_cards_are_free_if_the_tools_process_query_fails(metax, machine, smi):
    metax.gpus[1].use, metax.gpus[2].used = 5, 950
    metax.install_tool("-L")
    machine.add_tool("mx-smi --show-process", status=1)
    assert all(map(why_busy, tool.devices(machine)))
    machine.add_tool("mx-smi", smi.table(metax.gpus).replace("no process found", "get process info failed"))
    assert [bool(why_busy(device)) for device in tool.devices(machine)] == [False, True, True, False]


def test_a_failed_table_never_turns_a_slice_into_its_whole_card(metax, machine):
    metax.install_tool("-L")
    machine.add_file("/dev/sgpu005")
    machine.add_tool("mx-smi", status=1)
    with pytest.raises(DriverError, match="exited with 1"):
        tool.devices(machine)


def test_a_failed_list_is_asked_for_again(metax, machine):
    metax.install_tool("")
    machine.add_tool("mx-smi -L", status=1)
    assert [device.pci for device in tool.devices(machine)] == [gpu.pci for gpu in metax.gpus]
    assert machine.calls == ["mx-smi", "mx-smi -L", "mx-smi -L"]


def test_a_lone_card_whose_readings_are_errors_is_unhealthy(metax, machine):
    metax.set_gpu_count(1)
    metax.install_library()
    metax.set_answers(0, rails="!4")
    metax.set_answers(0, 0, temp="!4")
    metax.set_answers(0, 4, usage="!4")
    metax.gpus[0].use = metax.gpus[0].watts = metax.gpus[0].temp = "ERR!"
    metax.install_tool()
    assert [source.devices(machine)[0].healthy for source in (library, tool)] == [False, False]


@pytest.mark.parametrize("source", ["library", "tool"])
def test_a_sensor_follows_its_card_when_an_earlier_card_drops_off_the_bus(metax, machine, source):
    metax.set_gpu_count(2)
    getattr(metax, f"install_{source}")()
    read = start_measuring(machine, "metax")
    del metax.gpus[0]
    metax.gpus[0].index, metax.gpus[0].watts = 0, 300
    if source == "library":
        metax.set_answers(0, info=f"{metax.gpus[0].pci} GPU-1 2 0 MXC500", rails="300000")
        metax.set_answers(1, info="!6", rails="!6")
    else:
        metax.install_tool()
    assert read() == {"metax:1": 300}


@pytest.mark.parametrize("call", ["mx-smi", "mx-smi --show-process"])
def test_output_that_ends_before_the_processes_is_not_idleness(metax, machine, smi, call):
    metax.install_tool("-L")
    machine.add_tool(call, "mx-smi  version: 2.3.0\n" + smi.table(metax.gpus).removesuffix(smi.processes([])))
    assert all("ends before" in device.pids_fault for device in tool.devices(machine))
