"""Tests of hosts that also have NVIDIA's or Hygon's cards."""

import pytest

import hwlease
import hwlease_amd as plugin

from .hosts import Kfd, apu, radeon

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


@pytest.fixture
def outcome(server, plan):
    """`outcome(*request)` returns a job's variables or its refusal, which must be as without the plugin."""

    def attempt(plugins, request):
        server.environ["HWLEASE_PLUGINS"] = plugins
        try:
            return {name: value for name, value in plan(*request)["env"].items() if "VISIBLE" in name}
        except hwlease.Unsatisfiable as error:
            return str(error)

    def compared(*request):
        ours, theirs = attempt("", request), attempt("-amd", request)
        assert ours == theirs
        return ours

    return compared


@pytest.mark.parametrize("add_cards", [add_nvidia, add_hygon])
def test_an_integrated_radeon_changes_no_variable_or_refusal(server, outcome, add_cards):
    add_cards(server)
    assert outcome("--device", "0").keys() & {"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"}
    assert isinstance(outcome("-n", "2"), str)


def test_an_integrated_radeon_does_not_stand_in_for_cards_that_are_taken(server):
    add_nvidia(server)
    server.hold()
    assert not server.granted()


def test_an_integrated_radeon_does_not_stand_in_for_hidden_cards(server, outcome):
    add_nvidia(server)
    server.environ["CUDA_VISIBLE_DEVICES"] = ""
    assert isinstance(outcome(), str)


@pytest.mark.parametrize("request_", [(), ("--device", "GPU-5a5a5a5a")])
def test_an_integrated_radeon_does_not_stand_in_for_a_failed_driver(server, outcome, request_):
    add_nvidia(server)
    server.add_tool("nvidia-smi -q -x", "Failed to initialize NVML", status=255)
    assert "Failed to initialize NVML" in outcome(*request_)


def test_an_index_means_the_card_inside_a_lease_too_and_ray_counts_only_cards(server):
    add_nvidia(server)
    done = server.hwlease("run", "--", "hwlease", "run", "--device", "0", "--", "hwlease", "ray-resources")
    assert done.stdout == '{"hwlease": 1, "hwlease_cuda": 1}\n', done.stderr


@pytest.mark.parametrize("devices", [None, [0]])
def test_a_meter_measures_the_cards_alone(server, monkeypatch, devices):
    add_nvidia(server)
    server.enter(monkeypatch)
    with hwlease.Meter(devices=devices) as meter, meter.window() as window:
        pass
    assert [sensor.id for sensor in window.sensors] == ["cuda:0"]


@pytest.mark.parametrize("request_", [("--backend", "amd"), ("--model", "radeon"), ("--device", "7a:00.0")])
def test_an_integrated_radeon_can_be_asked_for(server, plan, request_):
    add_nvidia(server)
    variables = plan(*request_)["env"]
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


def test_a_cuda_job_gets_no_variable_where_no_radeon_has_its_render_node(machine):
    Kfd(machine, apu())
    machine.add_file("/dev/dri/renderD128").unlink()
    machine.add_file("/dev/nvidiactl")
    assert plugin.hwlease_visible_env(machine, []) == {}
