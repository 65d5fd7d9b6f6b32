"""Tests of detection, and of reading GPUs through nvidia-smi."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hwlease_cuda as cuda
from hwlease import DriverError
from hwlease.host import ToolOutput
from hwlease.testing import FakeHost
from hwlease_cuda import tool
from support import CAPTURES, needs_captures

from .servers import POWER_QUERY, failing, install_tool, list_entry, mig, report, uuid

LOST = "Unable to determine the device handle for GPU0000:2A:00.0: Unknown Error\n"


@pytest.mark.parametrize("path", ["/dev/nvidiactl", "/proc/driver/nvidia/version"])
def test_the_drivers_files_are_detected(machine, path):
    machine.add_file(path)
    assert cuda.hwlease_detect(machine).evidence == path


def test_the_cuda_toolkit_alone_is_not_detected(machine):
    stub = machine.add_file("/usr/local/cuda/lib64/stubs/libnvidia-ml.so.1")
    machine.environ["LD_LIBRARY_PATH"] = str(stub.parent)
    assert cuda.hwlease_detect(machine) is None


def test_the_tool_is_found_in_the_wsl_folder(machine):
    machine.add_tool("nvidia-smi -q -x", report({0: {}}), folder="/usr/lib/wsl/lib")
    assert cuda.hwlease_detect(machine).priority == 50
    assert machine.calls == []
    assert len(tool.devices(machine)) == 1


def test_one_call_gives_devices_and_sensors(machine):
    install_tool(machine, {}, {})
    assert [sensor.id for sensor in tool.sensors(machine, tool.devices(machine))] == ["cuda:0", "cuda:1"]
    assert machine.calls == ["nvidia-smi -q -x"]


@pytest.mark.parametrize(
    ("stdout", "status", "words"),
    [
        ("No devices were found\n", 6, "exited with 6: No devices were found"),
        ("Failed to initialize NVML: Unknown Error\n", 0, "Failed to initialize NVML: Unknown Error"),
        ("", 0, "it printed nothing"),
        (report({0: {}, 1: {}})[:-400], 0, "cut off"),
        (LOST, 255, "handle for GPU0000:2A:00.0"),
    ],
)
def test_a_failure_has_the_tools_message_and_a_fix(machine, stdout, status, words):
    machine.add_tool("nvidia-smi *", stdout, status=status)
    with pytest.raises(DriverError, match=words) as raised:
        tool.devices(machine)
    assert raised.value.fix


def test_a_hang_is_a_timeout(nvml, machine):
    nvml.uninstall()
    machine.add_tool("nvidia-smi *", delay_s=60)
    assert machine.backend("cuda", HWLEASE_PROBE_TIMEOUT="0.5")["status"] == "timeout"


def test_warnings_and_unescaped_process_names_do_not_break_parsing(machine):
    text = report({0: {"compute": {7: 300}, "names": {7: "a<b> && \x1b GPU is lost"}}})
    machine.add_tool("nvidia-smi -q -x", f"WARNING: infoROM is corrupted\n{text}WARNING: again\n")
    [gpu] = tool.devices(machine)
    assert (gpu.pids, gpu.healthy) == ((7,), True)


def test_error_text_in_place_of_a_value_makes_it_unknown(machine):
    text = (
        report({0: {"temperature": 55}, 1: {}}).replace("55 C", "GPU is lost").replace("0 %", "Unknown Error")
    )
    machine.add_tool("nvidia-smi -q -x", text)
    lost, other = tool.devices(machine)
    assert (lost.fault, lost.temperature_c) == ("GPU is lost", None)
    assert (other.healthy, other.utilization, other.visible_id) == (True, None, uuid(1))


@pytest.mark.parametrize(
    ("rest", "status", "queries", "calls"),
    [("", 255, [[0], [2]], 5), ("", 255, [[0, 2]], 3), (report({0: {}, 2: {}}), 0, [], 2)],
    ids=["one by one", "together", "in the first report"],
)
def test_the_other_gpus_keep_their_indices_when_one_is_lost(machine, rest, status, queries, calls):
    machine.add_tool("nvidia-smi -q -x", LOST + rest, status=status)
    machine.add_tool("nvidia-smi -L", list_entry(0, {}) + LOST + list_entry(2, {}), status=255)
    for indices in queries:
        machine.add_tool(
            f"nvidia-smi -q -x -i {','.join(map(str, indices))}", report({i: {} for i in indices})
        )
    assert [(each.index, each.pci, each.healthy, each.uuid) for each in tool.devices(machine)] == [
        (0, "0000:1a:00.0", True, uuid(0)),
        (1, "0000:2a:00.0", False, None),
        (2, "0000:3a:00.0", True, uuid(2)),
    ]
    assert len(machine.calls) == calls


def test_errors_in_place_of_the_name_and_readings_make_a_gpu_unhealthy(machine):
    text = report({0: failing(999, "Name", "UtilizationRates", "PowerUsage", "Temperature")})
    machine.add_tool("nvidia-smi -q -x", text.replace("Unknown Error", "ERR!"))
    [gpu] = tool.devices(machine)
    assert (gpu.name, gpu.fault) == ("NVIDIA GPU", "its readings fail: ERR!")


def test_the_tool_is_not_given_the_view_of_mps(machine, tmp_path):
    (tmp_path / "report.xml").write_text(report({0: {}}))
    machine.add_tool("nvidia-smi *")
    script = f'#!/bin/sh\n[ -z "$NVML_MPS_DEVICE_ENUMERATION" ] && exec /bin/cat {tmp_path}/report.xml\n'
    Path(machine.which("nvidia-smi")).write_text(script)
    machine.environ["NVML_MPS_DEVICE_ENUMERATION"] = "1"
    assert [device.uuid for device in tool.devices(machine)] == [uuid(0)]


def test_containers_share_the_drivers_files_behind_a_wrapper(machine):
    machine.add_tool("nvidia-smi *")
    files = [machine.add_file(path) for path in ("/usr/lib64/libnvidia-ml.so.1", "/usr/bin/nvidia-smi")]
    assert set(cuda.hwlease_container_files(machine)) >= {machine.which("nvidia-smi"), *map(str, files)}


def test_mig_instances_are_named_by_their_parent_when_the_list_fails(machine):
    machine.add_tool("nvidia-smi -q -x", report({0: mig(3)}))
    [instance] = tool.devices(machine)
    assert (instance.visible_id, instance.uuid, instance.part) == (f"MIG-{uuid(0)}/3/0", None, "3.0")


def test_power_comes_from_one_small_query(machine):
    install_tool(machine, {}, {"power_mw": 0}, mig(1), {"power_mw": 0}, {"power_mw": 0})
    sensors = tool.sensors(machine, tool.devices(machine))
    assert [sensor.id for sensor in sensors if not sensor.fault] == ["cuda:0", "cuda:2"]
    machine.add_tool(POWER_QUERY, "0, 68.57\n1, [N/A]\n2, 301.20\n3, 0.00\n4, 6")
    assert tool.read_energy(machine, sensors) == {"cuda:0": 68.57, "cuda:2": 301.2}
    assert machine.calls[2:] == [POWER_QUERY]


def test_power_falls_back_to_a_fresh_report(machine):
    install_tool(machine, {})
    sensors = tool.sensors(machine, tool.devices(machine))
    install_tool(machine, {"power_mw": 250_000})
    assert tool.read_energy(machine, sensors) == {"cuda:0": 250}


def test_a_power_sample_takes_one_call_once_the_right_one_is_known(machine):
    install_tool(machine, {}, {})
    sensors = tool.sensors(machine, tool.devices(machine))
    machine.add_tool(POWER_QUERY, "0, 70\n1, [N/A]\n")
    for _ in range(2):
        assert tool.read_energy(machine, sensors) == {"cuda:0": 70, "cuda:1": 70}
    assert machine.calls[1:] == [POWER_QUERY, "nvidia-smi -q -x", "nvidia-smi -q -x"]


class InMemoryToolHost(FakeHost):
    """A host that returns nvidia-smi's output without starting a process, to keep the property test quick."""

    def run(self, argv, **options):
        return ToolOutput(self.answers[argv[1]], "", 0)


@pytest.fixture(scope="module")
def in_memory_host(tmp_path_factory):
    host = InMemoryToolHost(tmp_path_factory.mktemp("host"))
    host.add_tool("nvidia-smi *")
    return host


def test_mig_names_are_listed_again_only_when_the_instances_change(tmp_path):
    host = InMemoryToolHost(tmp_path)
    host.add_tool("nvidia-smi *")
    for gpu, may_list in [(mig(1), True), (mig(1), False), (mig(1, 2), True)]:
        host.answers = {"-q": report({0: gpu})} | ({"-L": list_entry(0, gpu)} if may_list else {})
        assert [each.uuid for each in tool.devices(host)] == [uuid(0, slot) for slot in gpu["instances"]]


@given(st.floats(0, 2), st.floats(0, 2), st.sampled_from([" ", "   ", "\t"]), st.sampled_from(["\n", "\r\n"]))
def test_damaged_output_gives_right_records_or_an_error(in_memory_host, kept, kept_of_list, space, newline):
    gpus = {0: {"compute": {4242: 900}, "used_mib": 910}, 1: mig(1, 2)}
    whole = in_memory_host.answers = {
        "-q": report(gpus),
        "-L": list_entry(0, gpus[0]) + list_entry(1, gpus[1]),
    }
    expected = tool.devices(in_memory_host)
    spaced = [re.sub(" +", space, text).replace("\n", newline) for text in whole.values()]
    cut = [text[: int(len(text) * part)] for text, part in zip(spaced, (kept, kept_of_list), strict=True)]
    in_memory_host.answers = dict(zip(whole, cut, strict=True))
    if "</nvidia_smi_log>" not in cut[0]:
        with pytest.raises(DriverError):
            tool.devices(in_memory_host)
        return
    for found, correct in zip(tool.devices(in_memory_host), expected, strict=True):
        unlisted = found.uuid is None and cut[1] != spaced[1]
        assert (found.pci, found.part) == (correct.pci, correct.part) if unlisted else found == correct


def replay(machine, name):
    folder = CAPTURES / "cuda" / name
    case = json.loads((folder / "case.json").read_text())
    for command in case["commands"]:
        call = " ".join(command["argv"]).replace("--matrix", "-m")
        machine.add_tool(call, (folder / command["stdout"]).read_text())
    return case["expect"]["devices"]


@needs_captures
def test_recorded_mig_report(machine):
    [parent] = replay(machine, "a100-mig-2-instances")
    assert [
        (each.pci, each.part, each.memory_total_mib, each.memory_used_mib) for each in tool.devices(machine)
    ] == [
        (parent["pci"], f"{each['gpu_instance_id']}.0", each["memory_total_mib"], each["memory_used_mib"])
        for each in parent["mig"]
    ]


@needs_captures
def test_recorded_minor_numbers_and_labels(machine):
    replay(machine, "k80-4x-pci-domains-minor-order")
    devices = tool.devices(machine)
    assert [each.files for each in devices] == [(f"/dev/nvidia{minor}",) for minor in (1, 2, 3, 0)]
    assert devices[0].labels == {"driver_version": "430.26"}


@needs_captures
def test_recorded_mig_list(machine):
    [parent] = replay(machine, "topo-h100-mig-list-escape-codes")
    machine.add_tool("nvidia-smi -q -x", report({0: mig(1, 2, 3, 4)}).replace(uuid(0), parent["uuid"]))
    assert [(each.uuid, each.name) for each in tool.devices(machine)] == [
        (each["uuid"], f"{parent['name']} MIG {each['profile']}") for each in parent["mig"]
    ]


@needs_captures
@pytest.mark.parametrize("name", ["4x-nvlink-pairs-nic", "5x-pcie-only-two-numa", "h100-8x-nvswitch"])
def test_recorded_link_matrices(machine, name):
    gpus = replay(machine, f"topo-{name}")
    install_tool(machine, *[{}] * len(gpus))
    found = {(link.a, link.b): link for link in tool.links(machine, tool.devices(machine))}
    expected = {
        (gpu["index"], b): word for gpu in gpus for b, word in enumerate(gpu["links"]) if b > gpu["index"]
    }
    assert {pair: found[pair].label for pair in expected} == expected
    assert all((link.kind == "fabric") == (link.label == f"NV{link.lanes}") for link in found.values())
