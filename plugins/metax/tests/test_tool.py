"""Tests of detection, and of reading the cards through mx-smi."""

import pytest

import hwlease_metax as plugin
from hwlease import DriverError, Host
from hwlease_metax import cards, tool


@pytest.mark.parametrize("path", ["/dev/mxcd", "/dev/htcd", "/sys/module/metax/version"])
def test_the_driver_is_evidence_and_an_installed_sdk_is_not(machine, path):
    machine.add_tool("mx-smi *", folder="/opt/mxdriver/bin")
    machine.add_file("/opt/maca/lib/libmxsml.so")
    assert plugin.hwlease_detect(machine) is None
    machine.add_file(path)
    assert path.startswith(plugin.hwlease_detect(machine).evidence)


@pytest.mark.parametrize(("name", "folder"), [("mx-smi", "/opt/mxdriver/bin"), ("ht-smi", None)])
def test_the_tool_is_found_off_path_and_under_its_other_name(metax, machine, name, folder):
    metax.install_tool(name=name, folder=folder)
    assert [device.uuid for device in plugin.hwlease_enumerate(machine)] == [gpu.uuid for gpu in metax.gpus]


def test_cards_are_listed_without_the_table(metax, machine):
    del metax.gpus[1]
    metax.gpus[0].name, metax.gpus[2].pids = "MXC500 VF", {77: 5000}
    metax.install_tool("-L", "--show-process")
    assert [(each.index, each.name, each.pids) for each in plugin.hwlease_enumerate(machine)] == [
        (0, "MXC500 VF", ()),
        (2, "MXC500", ()),
        (3, "MXC500", (77,)),
    ]


@pytest.mark.parametrize("calls", [("",), ("-L",), ()])
def test_a_card_in_state_not_available_is_unhealthy(metax, machine, calls):
    metax.gpus[1].state = "Not Available(MetaX Sysfs File Unaccessible)"
    metax.install_tool(*calls)
    devices = plugin.hwlease_enumerate(machine)
    assert [device.healthy for device in devices] == [True, False, True, True]
    assert devices[1].fault == metax.gpus[1].state


def test_a_card_that_the_table_omits_comes_from_the_list(metax, machine, smi):
    lost = "GPU#1  MXC500  0000:1b:00.0  Not Available(lost)\nGPU#4  what is this\n"
    del metax.gpus[1]
    metax.install_tool("")
    machine.add_tool("mx-smi -L", smi.listing(metax.gpus) + lost)
    assert [device.healthy for device in plugin.hwlease_enumerate(machine)] == [
        True,
        False,
        True,
        True,
        False,
    ]


def test_a_uuid_is_not_given_to_a_card_at_another_address(metax, machine):
    metax.install_tool("")
    metax.gpus[3].pci = "0000:ee:00.0"
    metax.install_tool("-L")
    assert [bool(device.uuid) for device in plugin.hwlease_enumerate(machine)] == [True, True, True, False]


def test_a_card_with_no_readings_is_unhealthy(metax, machine, smi):
    metax.gpus[2].used = metax.gpus[2].total = metax.gpus[2].temp = metax.gpus[2].watts = "N/A"
    machine.add_tool("mx-smi", smi.table(metax.gpus, smi.LAYOUTS[1]))
    devices = plugin.hwlease_enumerate(machine)
    assert [device.healthy for device in devices] == [None, None, False, None]
    assert devices[2].power_w is None, "350W is the power limit, not a reading"


def test_warnings_are_tolerated(metax, machine, smi):
    table = smi.table(metax.gpus)
    machine.add_tool("mx-smi", f"WARNING: old firmware\n{table}3 fans are slow\n", stderr="deprecated")
    assert len(tool.devices(machine)) == 4
    assert machine.remarks == []


def test_fewer_rows_than_attached_cards_give_a_warning(metax, machine, smi):
    machine.add_tool("mx-smi", smi.table(metax.gpus).replace("GPUs : 4", "GPUs : 8"))
    assert len(tool.devices(machine)) == 4
    assert machine.remarks == ["mx-smi counts 8 GPUs, but shows only 4"]


def test_a_card_in_slicing_mode_is_busy_and_its_slices_are_not_listed(metax, machine, smi):
    metax.gpus[0].slicing, metax.gpus[1].slicing = "Enabled", "Native"
    processes = smi.processes([smi.Gpu("0-s1", "", pids={99: 100})])
    table = smi.table(metax.gpus).removesuffix(smi.processes([]))
    machine.add_tool("mx-smi", table + smi.slices((3, 0)) + processes)
    devices = plugin.hwlease_enumerate(machine)
    assert [(each.busy_reason, each.pids) for each in devices] == [(cards.SLICED, (99,))] + [(None, ())] * 3


def test_in_a_container_a_slice_is_the_device(metax, machine, smi):
    metax.install_tool("-L")
    machine.add_tool("mx-smi", smi.slices((12, 0), (4, 1), (5, 1)) + smi.processes([]))

    devices = plugin.hwlease_enumerate(machine)

    assert [(device.visible_id, device.part) for device in devices] == [("0", "sgpu012"), ("1", "sgpu004")]
    assert {(each.pci, each.memory_total_mib, each.utilization) for each in devices} == {(None, 8192, 7)}
    assert "only the first of each" in machine.remarks[-1]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({"stderr": "mxSmlInit failed", "status": 1}, "exited with 1: mxSmlInit failed"),
        ({"stdout": "No available devices were discovered\n"}, "lists nothing: No available devices"),
        ({"stdout": "| GPU NAME | Bus-id |\n|======|\n| 0 MXC500 | 0000:1"}, "is cut off inside a table"),
    ],
)
def test_the_error_for_a_broken_tool_has_its_output_and_a_fix(machine, answer, message):
    machine.add_tool("mx-smi *", **answer)
    with pytest.raises(DriverError, match=message) as caught:
        plugin.hwlease_enumerate(machine)
    assert "/dev/mxcd" in caught.value.fix


def test_each_power_sample_takes_one_call(metax, machine):
    metax.gpus[3].watts = "N/A"
    metax.install_tool()
    sensors, meter_host = (
        plugin.hwlease_energy(machine, plugin.hwlease_enumerate(machine)),
        Host(machine.environ),
    )
    assert plugin.hwlease_read_energy(meter_host, sensors) == {f"metax:{index}": 57 for index in range(3)}
    metax.gpus[0].watts, metax.gpus[1].watts = 300, "N/A"
    metax.install_tool()
    assert plugin.hwlease_read_energy(meter_host, sensors) == {"metax:0": 300, "metax:2": 57}
    assert machine.calls == ["mx-smi", "mx-smi -L", "mx-smi", "mx-smi"]
