"""Tests, through the command line, of hosts that also have NVIDIA's or Hygon's cards."""

import re

import pytest

import hwlease_amd as plugin

from .hosts import Kfd, apu, radeon

WITHOUT_AMD = {"HWLEASE_PLUGINS": "-amd"}
SHOW = ("--", "sh", "-c", "env | while read -r line; do case $line in *VISIBLE*) echo $line;; esac; done")
VARYING = re.compile(r"lease [0-9a-f]+|[\d.]+ ?(s|ms|[KMG]iB)\b|, peak memory [^,]*")
NVIDIA_GPU = """<gpu id="00000000:01:00.0"><product_name>NVIDIA L4</product_name><uuid>GPU-5a5a5a5a-01</uuid>
<fb_memory_usage><total>23034 MiB</total><used>1 MiB</used></fb_memory_usage><processes/></gpu>"""


def add_nvidia(machine):
    machine.environ["HWLEASE_NO_LIBRARIES"] = "1"
    machine.add_tool("nvidia-smi -q -x", f"<nvidia_smi_log>{NVIDIA_GPU}</nvidia_smi_log>")


def add_hygon(machine):
    machine.add_file("/sys/module/hycu/version", "6.3.0")
    fields = ("PCI Bus: 0000:01:00.0", "vram Total Memory (MiB): 65520", "vram Total Used Memory (MiB): 2")
    inventory = "".join(f"DCU[0] : {field}\n" for field in fields)
    machine.add_tool("hy-smi --showproductname --showbus --showmeminfo vram", f"{inventory}{'=' * 70}\n")


@pytest.fixture
def server(machine):
    """A host with an integrated Radeon, and an amd-smi that nothing may call."""
    Kfd(machine, apu())
    machine.add_tool("amd-smi *", status=1)
    yield machine
    assert not any(call.startswith("amd-smi") for call in machine.calls)


def status_as_without_amd(machine, *request, **env):
    """Run a job with and without the plugin, check that all it prints is the same, and return its status."""
    runs = (machine.hwlease("run", *request, *SHOW, env=env | each) for each in ({}, WITHOUT_AMD))
    ours, theirs = ((done.stdout, VARYING.sub("", done.stderr), done.returncode) for done in runs)
    assert ours == theirs
    return ours[-1]


@pytest.mark.parametrize("add_cards", [add_nvidia, add_hygon])
def test_an_integrated_radeon_changes_no_grant_variable_or_refusal(server, add_cards):
    add_cards(server)
    assert status_as_without_amd(server, "--device", "0") == 0
    assert status_as_without_amd(server, "-n", "2") == 69
    server.hold()
    assert status_as_without_amd(server, "--wait", "0") == 75


def test_an_integrated_radeon_does_not_stand_in_for_hidden_cards_or_a_failed_driver(server):
    add_nvidia(server)
    assert status_as_without_amd(server, CUDA_VISIBLE_DEVICES="") == 69
    server.add_tool("nvidia-smi -q -x", "Failed to initialize NVML", status=255)
    assert status_as_without_amd(server, "--wait", "0") == 69
    assert status_as_without_amd(server, "--wait", "0", "--device", "GPU-5a5a5a5a") == 69


def test_an_index_means_the_card_inside_a_lease_too_and_ray_counts_only_cards(server):
    add_nvidia(server)
    done = server.hwlease("run", "--", "hwlease", "run", "--device", "0", "--", "hwlease", "ray-resources")
    assert done.stdout == '{"hwlease": 1, "hwlease_cuda": 1}\n', done.stderr


def test_a_meter_measures_the_cards_alone(server):
    add_nvidia(server)
    program = """
import hwlease
for devices in (None, [0]):
    with hwlease.Meter(devices=devices) as meter, meter.window() as window:
        pass
    print(*(sensor.id for sensor in window.sensors))
"""
    assert server.python(program).splitlines() == ["cuda:0"] * 2


@pytest.mark.parametrize("request_", [("--backend", "amd"), ("--model", "radeon"), ("--device", "7a:00.0")])
def test_an_integrated_radeon_can_be_asked_for(server, request_):
    add_nvidia(server)
    variables = server.dry_run(*request_)["env"]
    assert (variables["HIP_VISIBLE_DEVICES"], variables["CUDA_VISIBLE_DEVICES"]) == ("0", "")


@pytest.mark.parametrize("sign", ["/dev/nvidiactl", "/dev/iluvatar0", "/dev/mxcd"])
def test_a_cuda_job_is_kept_off_a_radeon_card_without_a_hip_variable(machine, read, sign):
    Kfd(machine, apu(), radeon(3))
    assert plugin.hwlease_visible_env(machine, []) == {
        "ROCR_VISIBLE_DEVICES": "",
        "HIP_VISIBLE_DEVICES": "-1",
    }
    machine.add_file(sign)
    assert plugin.hwlease_visible_env(machine, []) == {"ROCR_VISIBLE_DEVICES": ""}
    machine.environ["CUDA_VISIBLE_DEVICES"] = "1"
    assert plugin.hwlease_visible_env(machine, read()[:1])["CUDA_VISIBLE_DEVICES"] == ""
