"""Tests, through the command line, of a host that has NVIDIA's cards and an integrated GPU."""

import re

import pytest

import hwlease
from hwlease_intel import clients

from .servers import INTEGRATED, install_sysfs, install_tool, read

JOB = ("--", "sh", "-c", 'echo "$CUDA_VISIBLE_DEVICES $HWLEASE_DEVICES ${ZE_AFFINITY_MASK-unset}"')
REPORT = """<nvidia_smi_log><gpu id="00000000:01:00.0"><product_name>NVIDIA RTX A2000</product_name>
<uuid>GPU-1e1e1e1e-00</uuid><fb_memory_usage><total>6138 MiB</total><used>3 MiB</used></fb_memory_usage>
<processes/></gpu></nvidia_smi_log>"""


@pytest.fixture
def laptop(machine):
    machine.environ["HWLEASE_NO_LIBRARIES"] = "1"
    machine.add_tool("nvidia-smi -q -x", REPORT)
    install_sysfs(machine, INTEGRATED)
    install_tool(machine, INTEGRATED, release=2)
    yield machine
    assert [call for call in machine.calls if call.startswith("xpu-smi")] == []


def outcome(machine, *request, **env):
    """Return the status and all the output of a job, without the ids, times and sizes that vary."""
    done = machine.hwlease("run", *request, *JOB, env=env)
    return done.returncode, re.sub(r"lease \w{12}|[\d.]+ ?(m?s|[KMG]iB)\b", "", done.stdout + done.stderr)


def assert_unchanged(machine, status, *request, **env):
    with_plugin = outcome(machine, *request, **env)
    assert with_plugin == outcome(machine, *request, HWLEASE_PLUGINS="-intel", **env)
    assert with_plugin[0] == status


def test_grants_and_closing_lines_are_as_without_the_plugin_until_the_card_is_taken(laptop):
    assert_unchanged(laptop, 0, "--device", "0")
    laptop.hold()
    assert_unchanged(laptop, 75, "--wait", "0")


def test_the_integrated_gpu_does_not_stand_in_for_hidden_cards_or_a_failed_driver(laptop):
    assert_unchanged(laptop, 69, CUDA_VISIBLE_DEVICES="", ZE_AFFINITY_MASK="0")
    laptop.add_tool("nvidia-smi -q -x", "Failed to initialize NVML", status=255)
    assert_unchanged(laptop, 69, "--wait", "0")


def test_the_integrated_gpu_is_granted_on_request(laptop):
    assert outcome(laptop, "--backend", "xpu", "-q") == (0, f" {INTEGRATED.pci} 0\n")


def test_proc_is_not_searched(laptop, monkeypatch):
    monkeypatch.setattr(clients, "by_address", pytest.fail)
    assert [device.name for device in read(laptop)] == ["Intel integrated GPU [0xa780]"]


def test_an_index_given_to_a_meter_means_the_card(laptop, monkeypatch):
    laptop.enter(monkeypatch)
    with hwlease.Meter(devices=[0]) as meter, meter.window("step") as window:
        pass
    assert window.reason == "this GPU reports neither energy nor power"
