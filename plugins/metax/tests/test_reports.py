"""Regression tests for problems that other tools have had. Each test links to its source."""

import pytest

import hwlease_metax as plugin
from hwlease import DriverError


@pytest.mark.parametrize("answers", [{"init": "!2"}, {"count": 0}])
def test_the_tool_is_used_when_the_library_finds_nothing(metax, machine, smi, answers):
    """https://github.com/gpustack/gpustack/issues/4832"""
    metax.set_gpu_count(8)
    metax.install_library()
    metax.set_answers(**answers)
    machine.add_tool("mx-smi", smi.table(metax.gpus, smi.LAYOUTS[1]))
    assert [device.pci for device in plugin.hwlease_enumerate(machine)] == [gpu.pci for gpu in metax.gpus]


def test_each_source_says_why_it_failed(metax, machine):
    """https://github.com/gpustack/gpustack/issues/4832"""
    metax.install_library()
    metax.set_answers(init="!2")
    machine.add_tool("mx-smi *", stderr="driver too old", status=1)
    with pytest.raises(DriverError, match=r"mxSmlInit returned 2 \(no device\); `mx-smi` .* driver too old"):
        plugin.hwlease_enumerate(machine)


@pytest.mark.parametrize("source", ["install_library", "install_tool"])
def test_sixteen_cards_of_a_new_model_are_listed(metax, machine, source):
    """https://github.com/gpustack/gpustack/issues/5675"""
    metax.set_gpu_count(16)
    for gpu in metax.gpus:
        gpu.name, gpu.total = "MXC600-A", 73728
    getattr(metax, source)()
    devices = plugin.hwlease_enumerate(machine)
    assert [(each.name, each.memory_total_mib) for each in devices] == [("MXC600-A", 73728)] * 16


def test_a_job_gets_the_same_value_in_both_variables(metax, machine):
    """MetaX's vLLM copies CUDA_VISIBLE_DEVICES into MACA_VISIBLE_DEVICES for each worker.

    https://github.com/MetaX-MACA/vLLM-metax
    """
    metax.install_tool()
    variables = machine.dry_run("-n", "2", "--backend", "MuXi", CUDA_VISIBLE_DEVICES="2,0")["env"]
    assert variables["MACA_VISIBLE_DEVICES"] == variables["CUDA_VISIBLE_DEVICES"] == "2,0"
