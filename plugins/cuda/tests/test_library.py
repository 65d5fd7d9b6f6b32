"""Tests of reading NVML, through the real pynvml and a stand-in compiled against NVIDIA's header."""

import filecmp

import pytest
from pynvml import NVML_ERROR_FUNCTION_NOT_FOUND as NO_FUNCTION
from pynvml import NVML_ERROR_NOT_SUPPORTED as UNSUPPORTED

import hwlease_cuda as cuda
from hwlease import DriverError
from lost_cards import start_measuring

from .servers import POWER_QUERY, bus_id, failing, install_tool, mig, uuid


def links(host):
    found = cuda.hwlease_links(host, cuda.hwlease_enumerate(host))
    return {(link.a, link.b): (link.kind, link.lanes) for link in found}


def sensors(host):
    return cuda.hwlease_energy(host, cuda.hwlease_enumerate(host))


def test_the_library_lists_gpus_without_the_tool(nvml, machine):
    devices = machine.ls()["devices"]
    assert [(each["key"], each["state"], each["healthy"]) for each in devices] == [
        (uuid(index), "free", True) for index in range(8)
    ]


def test_the_tool_is_not_run_when_the_library_answers(nvml, machine):
    install_tool(machine, {})
    assert len(links(machine)) == 28
    assert len(cuda.hwlease_read_energy(machine, sensors(machine))) == 8
    assert machine.calls == []


def test_the_tool_answers_when_the_library_does_not(nvml, machine):
    nvml.set("all", nvmlInitWithFlags=999)
    install_tool(machine, {})
    assert [device.uuid for device in cuda.hwlease_enumerate(machine)] == [uuid(0)]
    assert machine.remarks == ["NVML: Unknown Error"]


@pytest.mark.parametrize(
    ("failure", "words"),
    [
        ({"nvmlInitWithFlags": 9}, "Driver Not Loaded"),
        ({"nvmlInitWithFlags": 12}, "libnvidia-ml.so.1 is not installed; nvidia-smi is not installed"),
        ({"nvmlDeviceGetCount_v2": 999}, "cannot count the GPUs: Unknown Error"),
    ],
)
def test_a_broken_driver_is_reported_with_a_fix(nvml, machine, failure, words):
    nvml.set("all", **failure)
    with pytest.raises(DriverError, match=words) as raised:
        cuda.hwlease_enumerate(machine)
    assert "driver" in raised.value.fix


def test_unsupported_readings_are_unknown(nvml, machine):
    readings = (
        "PowerUsage UtilizationRates Temperature TemperatureV MigMode FieldValues RemappedRows PciInfo_v3"
    )
    nvml.show({f"nvmlDeviceGet{reading}": UNSUPPORTED for reading in readings.split()})
    [gpu] = cuda.hwlease_enumerate(machine)
    assert {gpu.power_w, gpu.utilization, gpu.temperature_c, gpu.healthy, gpu.pci} == {None}
    assert (gpu.uuid, gpu.memory_used_mib) == (uuid(0), 0)


def test_an_old_driver_is_read_through_the_older_calls(nvml, machine):
    newer = ("MemoryInfo_v2", "TemperatureV", "ComputeRunningProcesses_v3", "GraphicsRunningProcesses_v3")
    nvml.show({"compute": {7: 300}} | {f"nvmlDeviceGet{name}": NO_FUNCTION for name in newer})
    [gpu] = cuda.hwlease_enumerate(machine)
    assert (gpu.memory_used_mib, gpu.temperature_c, gpu.pids) == (480, 31, (7,))


@pytest.mark.parametrize(
    ("failure", "fault"),
    [
        ({"error": 999}, "Unknown Error"),
        ({"error": 4}, "this process may not open it"),
        ({"nvmlDeviceGetPowerUsage": 15}, "GPU is lost"),
        ({"nvmlDeviceGetComputeMode": 16}, "GPU requires restart"),
    ],
)
def test_an_unreachable_gpu_is_unhealthy_and_the_others_get_uuids(nvml, machine, failure, fault):
    nvml.show(failure, {})
    bad, good = cuda.hwlease_enumerate(machine)
    assert (bad.healthy, bad.fault) == (False, fault)
    assert (good.healthy, good.index, good.visible_id) == (True, 1, uuid(1))


def test_a_gpu_that_cannot_even_give_its_name_is_unhealthy(nvml, machine):
    nvml.show(failing(999, "Name", "UtilizationRates", "PowerUsage", "Temperature"), {})
    bad, good = cuda.hwlease_enumerate(machine)
    assert (bad.healthy, bad.name, good.healthy) == (False, "NVIDIA GPU", True)


@pytest.mark.parametrize(("action", "words"), [(5, "IMEX Domain"), (6, "Bus Reset"), (7, "System Reboot")])
def test_recovery_actions_have_names(nvml, machine, action, words):
    nvml.show({"recovery": action})
    assert cuda.hwlease_enumerate(machine)[0].fault.endswith(words)


@pytest.mark.parametrize(
    "failure",
    [
        failing(999, "GraphicsRunningProcesses_v3"),
        failing(4, "MPSComputeRunningProcesses_v3"),
        failing(NO_FUNCTION, "ComputeRunningProcesses_v3", "ComputeRunningProcesses_v2"),
    ],
)
def test_any_list_of_processes_that_fails_is_reported(nvml, machine, failure):
    nvml.show(failure)
    assert cuda.hwlease_enumerate(machine)[0].pids_fault


def test_whole_gpus_are_listed_although_the_view_of_mps_is_asked_for(nvml, machine, monkeypatch):
    monkeypatch.setenv("NVML_MPS_DEVICE_ENUMERATION", "1")
    nvml.show({})
    assert [device.uuid for device in cuda.hwlease_enumerate(machine)] == [uuid(0)]


def test_containers_share_the_loaded_library_and_the_tool(nvml, standin, machine):
    install_tool(machine, {})
    cuda.hwlease_enumerate(machine)
    library, tool = cuda.hwlease_container_files(machine)
    # Earlier tests may have loaded other copies of the stand-in into this process.
    assert filecmp.cmp(library, standin, shallow=False) and tool == machine.which("nvidia-smi")


def test_wsl_is_recognised_with_an_old_driver(nvml, machine):
    nvml.show({"wddm": 1} | failing(NO_FUNCTION, "DriverModel_v2"))
    [gpu] = cuda.hwlease_enumerate(machine)
    assert gpu.idle_memory_mib == gpu.memory_total_mib


def test_an_index_is_never_mixed_with_uuids(nvml, machine):
    nvml.show({"error": 15}, {"nvmlDeviceGetUUID": 999})
    assert "UUID cannot be read" in cuda.hwlease_enumerate(machine)[1].fault


def test_nvlink_through_a_switch(nvml, machine):
    nvml.show({}, {}, {"nvlinks": "-1 -2 -1"})
    assert links(machine) == {(0, 1): ("fabric", 18), (0, 2): ("fabric", 2), (1, 2): ("fabric", 2)}


def test_direct_nvlinks_and_pcie_paths(nvml, machine):
    nvml.show(
        {"nvlinks": "1 1 -2 1"}, {"nvlinks": "0 0 -2 0", "ancestor2": 10}, {"nvlinks": "-2"}, {"error": 15}
    )
    assert links(machine) == {(0, 1): ("fabric", 3), (0, 2): ("node", 1), (1, 2): ("switch", 1)}


def test_the_counter_is_read_afresh_and_may_be_reset(nvml, machine):
    nvml.show({})
    [sensor] = sensors(machine)
    assert (sensor.id, sensor.method, sensor.devices, sensor.range) == ("cuda:0", "counter", (0,), None)
    for millijoules in (5_000, 2**40, 0):
        nvml.set("gpu0", energy_mj=millijoules)
        assert cuda.hwlease_read_energy(machine, [sensor])["cuda:0"] * sensor.scale == millijoules * 1e-3


def test_a_gpu_without_a_counter_is_sampled_or_its_sensor_has_a_fault(nvml, machine):
    old = {"nvmlDeviceGetTotalEnergyConsumption": UNSUPPORTED}
    nvml.show(old | {"power_mw": 135_500}, old | {"nvmlDeviceGetPowerUsage": UNSUPPORTED})
    sampled, unreadable = sensors(machine)
    assert (sampled.method, sampled.scale, sampled.fault) == ("sampled", 1, None)
    assert "neither energy nor power" in unreadable.fault
    assert cuda.hwlease_read_energy(machine, [sampled, unreadable]) == {"cuda:0": 135.5}


def test_failed_and_out_of_range_readings_are_left_out(nvml, machine):
    nvml.show({"energy_mj": 1}, {}, {}, {"nvmlDeviceGetTotalEnergyConsumption": UNSUPPORTED})
    found = sensors(machine)
    nvml.show({}, {"error": 15}, {"energy_mj": -1}, {"power_mw": -1})
    assert cuda.hwlease_read_energy(machine, found) == {"cuda:0": 1}


def test_mig_instances_have_one_sensor_and_no_link_between_them(nvml, machine):
    nvml.show(mig(1, 2, 3))
    assert [(sensor.id, sensor.name) for sensor in sensors(machine)] == [("cuda:0", "NVIDIA H100 80GB HBM3")]
    assert links(machine) == {}


@pytest.mark.parametrize("source", ["library", "query", "report"])
def test_a_sensor_follows_its_card_when_an_earlier_card_drops_off_the_bus(nvml, machine, source):
    nvml.show(*[failing(UNSUPPORTED, "TotalEnergyConsumption")] * 2)
    if source != "library":
        nvml.uninstall()
        install_tool(machine, {}, {})
    read = start_measuring(machine, "cuda")
    survivor = {"pci": bus_id(1), "power_mw": 300_000}
    nvml.show(survivor)
    install_tool(machine, survivor)
    if source == "query":
        machine.add_tool(POWER_QUERY, f"0, 300, {bus_id(1)}\n")
    assert read() == {"cuda:1": 300}
