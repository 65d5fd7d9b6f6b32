"""Regression tests for bugs that were reported against other tools. Each test links to its report."""

import hwlease_hygon as plugin
from hwlease import Host


def test_cards_are_detected_by_their_driver_and_not_by_pci_vendor(machine):
    """https://github.com/gpustack/gpustack/issues/5170"""
    for address, pci_class in (("0000:00:01.1", "0x060400"), ("0000:06:00.0", "0x0b4000")):
        assert plugin.hwlease_detect(machine) is None
        machine.add_file(f"/sys/bus/pci/devices/{address}/vendor", "0x1d94")
        machine.add_file(f"/sys/bus/pci/devices/{address}/class", pci_class)
    machine.add_file("/sys/module/hycu/drivers/pci:hycu/0000:06:00.0")
    assert plugin.hwlease_detect(machine).priority == 60


def test_cards_are_listed_despite_a_broken_device_node_or_optional_field(hygon, machine):
    """https://github.com/gpustack/gpustack/issues/5337"""
    node = machine.add_file("/dev/dri/card1")
    node.unlink()
    node.symlink_to("nowhere")
    hygon.install_library()
    hygon.set_answers({"name 0": "!3", "unique 0": "!3", "temp 0 0 0": "!3", "processes": "!4"})
    assert [(each.pci, each.healthy) for each in plugin.hwlease_enumerate(machine)] == [
        (card.pci, None) for card in hygon.cards
    ]


def test_simpler_calls_are_tried_when_the_combined_call_prints_errors(hygon, machine):
    """https://github.com/gpustack/gpustack/issues/1508"""
    machine.add_tool("hy-smi *", "ERROR: the query failed\n")
    hygon.install_tool("", "--showbus", "--showmeminfo vram")
    assert [
        (each.pci, each.memory_total_mib, each.power_w) for each in plugin.hwlease_enumerate(machine)
    ] == [(card.pci, 65520, 71) for card in hygon.cards]
    assert any("the query failed" in remark for remark in machine.remarks)


def test_host_indices_are_never_written_to_both_rocr_and_hip_masks(hygon, machine):
    """https://github.com/Parsl/parsl/issues/3858 and
    https://github.com/lumi-ai-factory/laifs-container-recipes/issues/13
    """
    hygon.install_tool("")
    devices = plugin.hwlease_enumerate(machine)
    both = Host({"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "1"})
    assert plugin.hwlease_mask(both, devices) == []
    slurm = Host({"ROCR_VISIBLE_DEVICES": "1", "CUDA_VISIBLE_DEVICES": "1"})
    assert plugin.hwlease_mask(slurm, devices) == devices[1:2]
    assert plugin.hwlease_visible_env(slurm, devices[1:2])["HIP_VISIBLE_DEVICES"] == "0"


def test_a_lease_without_cards_sets_an_empty_rocr_mask(machine):
    """https://github.com/ROCm/legacy-rocm-build/issues/1170"""
    variables = plugin.hwlease_visible_env(machine, [])
    assert variables == {"ROCR_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}


def test_a_lease_reports_its_cards_address(hygon, machine):
    """https://github.com/pytorch/pytorch/issues/131901"""
    hygon.install_tool()
    plan = machine.dry_run("--device", "2")
    assert (plan["devices"][0]["pci"], plan["env"]["HIP_VISIBLE_DEVICES"]) == ("0000:15:00.0", "2")
