"""Each test checks hwlease against a problem that was reported in public, and links to the report."""

import pytest

import hwlease_musa as plugin
from hwlease import DriverError

from .servers import IDLE, Gpu, install_tool


@pytest.mark.parametrize("script", ["", "#!/bin/sh\n"])
def test_a_tool_that_is_an_empty_file_or_silent_is_broken(machine, script):
    """https://github.com/MooreThreads/torch_musa/issues/79"""
    tool = machine.folder / "bin" / "mthreads-gmi"
    tool.write_text(script)
    tool.chmod(0o755)
    with pytest.raises(DriverError, match=r"cannot be run|printed nothing") as failure:
        plugin.hwlease_enumerate(machine)
    assert "mounts the real" in failure.value.fix


def test_all_is_accepted_and_never_written(machine):
    """https://github.com/MooreThreads/vllm-musa/pull/105"""
    install_tool(machine, IDLE)
    variables = machine.dry_run("-n", "3", "--backend", "MThreads", MUSA_VISIBLE_DEVICES="all")["env"]
    assert (variables["MUSA_VISIBLE_DEVICES"], variables["MUSA_DEVICE_ORDER"]) == ("0,1,2", "PCI_BUS_ID")
    assert "CUDA_VISIBLE_DEVICES" not in variables
    assert machine.dry_run("-n", "0", MUSA_VISIBLE_DEVICES="all")["env"]["MUSA_VISIBLE_DEVICES"] == "-1"


@pytest.mark.parametrize(
    ("override", "words"),
    [({"init:0:0": (2, 0)}, "driver failure"), ({"count:0:0": (0, 0)}, "finds no card")],
)
def test_the_tool_is_used_when_the_library_finds_nothing(machine, mtml, override, words):
    """https://github.com/gpustack/gpustack/issues/3511"""
    mtml(IDLE, override)
    install_tool(machine, IDLE)
    devices = plugin.hwlease_enumerate(machine)
    assert len(devices) == 3
    assert len(plugin.hwlease_read_energy(machine, plugin.hwlease_energy(machine, devices))) == 3
    assert any(words in remark for remark in machine.remarks)


def test_used_memory_above_the_total_is_accepted(machine):
    """With the IOMMU off, an S4000 reports more memory in use than it has.

    See FAQ/environment_FAQ.md in https://github.com/MooreThreads/tutorial_on_musa.
    """
    install_tool(machine, [Gpu(0, used=44302, total=32768)])
    (device,) = machine.ls()["devices"]
    assert (device["memory_used_mib"], device["state"]) == (44302, "busy")
    assert machine.ask("run", "--memory", "1G", "--wait", "0", "--", "true").returncode == 75


def test_a_tool_that_cannot_start_mtml_is_a_driver_error(machine):
    """https://github.com/TheCreateGM/musa_fedora"""
    machine.add_file("/dev/mtgpu.0")
    machine.add_tool("mthreads-gmi *", "Error: failed to initialize mtml.\n", status=2)
    with pytest.raises(DriverError, match="exited with 2: Error: failed to initialize mtml") as failure:
        plugin.hwlease_enumerate(machine)
    assert "reboot" in failure.value.fix


def test_zero_watts_is_unknown(machine, mtml):
    """On driver 3.3.7, libmtml's calls for the power limit succeed with 0, so 0 W is not trusted.

    See docs/NA_DIAGNOSIS.md in https://github.com/chengminhua/musatop.
    """
    mtml([Gpu(0, power=0)])
    (device,) = plugin.hwlease_enumerate(machine)
    (sensor,) = plugin.hwlease_energy(machine, [device])
    assert (device.power_w, sensor.fault) == (None, "the driver gives no power reading")
