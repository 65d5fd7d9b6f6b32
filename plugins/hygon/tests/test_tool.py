"""Tests of detection, and of reading the cards through hy-smi or rocm-smi."""

import pytest

import hwlease_hygon as plugin
from hwlease import DriverError, Host

AMD_TABLE = (
    "=== ROCm System Management Interface ===\nGPU  Temp  AvgPwr  VRAM%  GPU%\n0  40.0c  9.0W  0%  0%\n====\n"
)


@pytest.mark.parametrize("path", ["/sys/module/hycu/version", "/sys/module/hydcu/version", "/dev/mkfd"])
def test_the_driver_is_evidence(machine, path):
    machine.add_file(path)
    assert path.startswith(plugin.hwlease_detect(machine).evidence)


def test_an_installed_toolkit_is_evidence_only_with_a_device_node(machine):
    machine.add_tool("hy-smi *", folder="/opt/hyhal/bin")
    assert plugin.hwlease_detect(machine) is None
    machine.add_file("/dev/kfd")
    assert plugin.hwlease_detect(machine).evidence.endswith("/opt/hyhal/bin/hy-smi")


def test_an_amd_host_is_not_detected_and_so_keeps_its_variables(machine):
    machine.add_tool("rocm-smi", AMD_TABLE)
    machine.add_file("/dev/kfd")
    machine.add_file("/sys/module/amdgpu/version")
    assert plugin.hwlease_detect(machine) is None


@pytest.mark.parametrize("answer", [{"stdout": AMD_TABLE}, {"stderr": "ERROR: amdgpu not found in modules"}])
def test_amds_tool_lists_no_device_and_fails_only_beside_hygons_driver(machine, answer):
    machine.add_tool("rocm-smi *", **answer)
    assert plugin.hwlease_enumerate(machine) == []
    machine.add_file("/dev/mkfd")
    with pytest.raises(DriverError, match="this rocm-smi is AMD's"):
        plugin.hwlease_enumerate(machine)


@pytest.mark.parametrize(
    ("name", "folder"), [("hy-smi", "/opt/hyhal/bin"), ("rocm-smi", "/opt/dtk-23.10/bin")]
)
def test_the_tool_is_found_off_path(hygon, machine, name, folder):
    hygon.install_tool(name=name, folder=folder)
    assert [device.pci for device in plugin.hwlease_enumerate(machine)] == [card.pci for card in hygon.cards]


def test_a_table_that_does_not_start_at_0_gives_a_warning(hygon, machine):
    del hygon.cards[0]
    hygon.install_tool("")
    assert [device.index for device in plugin.hwlease_enumerate(machine)] == [1, 2, 3]
    assert "numbers the cards from 1" in machine.remarks[-1]


def test_with_only_the_table_a_card_is_busy_by_its_memory_percentage(hygon, machine):
    hygon.cards[1].used, hygon.cards[2].used, hygon.cards[3].use = 700, 64000, 100
    hygon.install_tool("")

    devices = plugin.hwlease_enumerate(machine)

    assert [device.busy_reason for device in devices] == [None, None, "97% of its memory in use", None]
    assert {(device.pci, device.uuid, device.memory_used_mib) for device in devices} == {(None, None, None)}


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({"stderr": "No device available", "status": 1}, "exited with 1: No device available"),
        ({"stdout": "Open mkfd failed\n"}, "lists nothing: Open mkfd failed"),
        ({}, "it printed nothing"),
        ({"stdout": "HCU Temp VRAM%\n0 40.0C 0%\n1 41.0C 9"}, "is cut off inside its table"),
    ],
)
def test_the_error_for_a_broken_tool_has_its_output_and_a_fix(hygon, machine, answer, message):
    machine.add_tool("hy-smi *", **answer)
    with pytest.raises(DriverError, match=message) as caught:
        plugin.hwlease_enumerate(machine)
    assert "hycu" in caught.value.fix


def test_a_hanging_tool_times_out_on_its_first_call(hygon, machine):
    machine.environ["HWLEASE_PROBE_TIMEOUT"] = "0.2"
    machine.add_tool("hy-smi *", delay_s=1)
    with pytest.raises(DriverError, match="`hy-smi` gave no answer"):
        plugin.hwlease_enumerate(machine)


@pytest.mark.parametrize("row", ["1 N/A N/A N/A N/A N/A N/A N/A", "1 lost", "ERROR: HCU[1] : Unable to open"])
def test_one_unreadable_card_is_unhealthy(hygon, machine, smi, row):
    lines = smi.table(hygon.cards).splitlines()
    table = "\n".join(row if line.startswith("1 ") else line for line in lines)
    machine.add_tool("hy-smi", f"WARNING: old firmware\n{table}\nWARNING: 2 fans are slow\n")

    devices = plugin.hwlease_enumerate(machine)

    assert [(device.index, device.healthy) for device in devices] == list(
        enumerate([None, False, None, None])
    )
    assert devices[1].fault.startswith("cannot be read")


def test_a_serial_number_is_not_used_as_a_uuid(hygon, machine):
    hygon.install_tool()
    machine.add_tool("hy-smi --showuniqueid", "HCU[0] : Unique ID: TAB00000000001\n====\n")
    assert plugin.hwlease_enumerate(machine)[0].uuid is None


def test_unique_id_ecc_errors_and_power_come_from_sysfs(hygon, machine):
    hygon.install_tool()
    folder = f"/sys/bus/pci/devices/{hygon.cards[0].pci}"
    machine.add_file(f"{folder}/unique_id", "7100000000000001\n")
    machine.add_file(f"{folder}/ras/umc_err_count", "ue: 2\nce: 90\n")
    machine.add_file(f"{folder}/hwmon/hwmon4/power1_average", "512000000\n")

    devices = plugin.hwlease_enumerate(machine)
    sensors = plugin.hwlease_energy(machine, devices)

    assert (devices[0].uuid, devices[0].power_w) == ("GPU-7100000000000001", 512)
    assert "device 0 has had uncorrected ECC errors since the driver loaded (2)" in machine.remarks
    assert int(machine.read(sensors[0].path)) * sensors[0].scale == pytest.approx(512)
    assert sensors[1].path is None
    assert len(machine.calls) == 3


def test_each_power_sample_takes_one_call_and_omits_unknown_readings(hygon, machine, smi):
    hygon.install_tool("")
    sensors = plugin.hwlease_energy(machine, plugin.hwlease_enumerate(machine))
    meter_host, before = Host(machine.environ), len(machine.calls)
    assert plugin.hwlease_read_energy(meter_host, sensors) == {f"hygon:{index}": 71 for index in range(4)}

    hygon.cards[0].watts, hygon.cards[1].watts, hygon.cards[2].watts = 300, 0, 88
    machine.add_tool("hy-smi", smi.table(hygon.cards).replace("88.0W", "N/A"))
    assert plugin.hwlease_read_energy(meter_host, sensors) == {"hygon:0": 300, "hygon:3": 71}
    assert machine.calls[before:] == ["hy-smi", "hy-smi"]


def test_a_container_with_some_render_nodes_numbers_only_their_cards(hygon, machine):
    hygon.install_tool()
    for card in hygon.cards:
        machine.add_file(f"/sys/bus/pci/devices/{card.pci}/drm/renderD{128 + card.index}/dev")
    machine.add_file("/dev/dri/renderD129")
    machine.add_file("/dev/dri/renderD131")

    devices = plugin.hwlease_enumerate(machine)

    assert [device.healthy for device in devices] == [False, None, False, None]
    machine.environ.update(plugin.hwlease_visible_env(machine, devices[3:]))
    assert machine.environ["HIP_VISIBLE_DEVICES"] == "1"
    assert plugin.hwlease_mask(machine, devices) == devices[3:]


@pytest.mark.parametrize(("unit", "per_mib"), [("MB", 1), ("B", 2**20)])
def test_memory_is_read_in_the_unit_that_its_label_gives(machine, smi, unit, per_mib):
    card = smi.Card(0, 6, total=65520 * per_mib, used=9000 * per_mib, pids={41: 8000 * per_mib})
    machine.add_tool("hy-smi --showpids", smi.pids([card]).replace("MiB", unit))
    machine.add_tool("hy-smi --showmeminfo vram", smi.fields([card], "vram").replace("MiB", unit))
    (device,) = plugin.hwlease_enumerate(machine)
    assert (device.memory_total_mib, device.memory_used_mib) == (65520, 9000)
    assert device.pid_memory_mib == {41: 8000}


def test_a_unit_in_the_table_may_stand_apart_from_its_number(machine, smi):
    text = smi.table([smi.Card(0, 6, use=80)], layout=smi.LAYOUTS[2])
    machine.add_tool("hy-smi", text.replace("0C", "0 °C").replace("0W", "0 W").replace("0Mhz", "0 Mhz"))
    (device,) = plugin.hwlease_enumerate(machine)
    assert (device.temperature_c, device.power_w, device.utilization, device.healthy) == (39, 71, 80, None)
