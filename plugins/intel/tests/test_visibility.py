"""Tests of the masks that hwlease inherits, and of those that it gives to jobs."""

from dataclasses import replace

import pytest

import hwlease_intel as plugin
from hwlease import Host

from .servers import INTEGRATED, arcs, discovery, install_sysfs, job_variables, max_1550s, read, visible

MASK, SELECTOR = "ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR"
HIERARCHY, ORDER = "ZE_FLAT_DEVICE_HIERARCHY", "ZE_ENABLE_PCI_ID_DEVICE_ORDER"


def test_a_mask_is_read_as_the_runtime_reads_it(machine):
    install_sysfs(machine, *arcs(3))
    cases = {"default": [0, 1, 2], "2,0": [0, 2], "7, 1,1,": [1], "-1": [], "1.0": [1], "1.1": [], "1,x": []}
    assert {mask: visible(machine, **{MASK: mask}) for mask in cases} == cases


@pytest.mark.parametrize(("mask", "indices"), [("0-2", [0]), ("all", [])])
def test_a_mask_that_is_no_list_of_numbers_gets_a_warning(machine, mask, indices):
    install_sysfs(machine, *arcs(3))
    machine.environ[MASK] = mask
    assert visible(machine) == indices
    assert any("is not a list of numbers" in remark for remark in machine.remarks)


def test_an_empty_mask_hides_nothing_so_a_job_without_cards_gets_a_number(machine):
    install_sysfs(machine, *arcs(2))
    assert visible(machine, **{MASK: ""}) == [0, 1]
    hiding = job_variables(machine, **{SELECTOR: "opencl:cpu"})
    assert hiding == {MASK: "9999", SELECTOR: "opencl:cpu"}
    assert visible(machine, **hiding) == []


def test_an_integrated_gpu_comes_last_in_a_mask_unless_pci_order_is_inherited(machine):
    install_sysfs(machine, INTEGRATED, *arcs(2))
    assert [(each.integrated, each.visible_id) for each in read(machine)] == [
        (True, "2"),
        (False, "0"),
        (False, "1"),
    ]
    assert [visible(machine, **{ORDER: order}) for order in "01"] == [[1, 2, 0], [0, 1, 2]]
    assert [visible(machine, **{MASK: "1", ORDER: order}) for order in "01"] == [[2], [1]]
    assert job_variables(machine, 1, **{MASK: "1", ORDER: "1"}) == {MASK: "0", HIERARCHY: "COMPOSITE"}


@pytest.mark.parametrize("driver", ["i915", "xe"])
def test_a_job_gets_both_tiles_of_its_cards_under_each_hierarchy(machine, driver):
    install_sysfs(machine, *(replace(card, driver=driver) for card in max_1550s(3)))
    assert job_variables(machine, 1) == {MASK: "2,3", HIERARCHY: "FLAT"}
    for hierarchy, mask in (("FLAT", "0,1,4,5"), ("COMBINED", "0,1,4,5"), ("COMPOSITE", "0,2")):
        assert job_variables(machine, 0, 2, **{HIERARCHY: hierarchy}) == {MASK: mask, HIERARCHY: hierarchy}


@pytest.mark.parametrize(
    ("inherited", "index", "mask"),
    [
        ({MASK: "1"}, 0, "1"),
        ({MASK: "0.1,2"}, 1, "2"),
        ({MASK: "1", HIERARCHY: "COMPOSITE"}, 1, "1"),
        ({MASK: "1.1", HIERARCHY: "COMPOSITE"}, 1, "1.1"),
        ({MASK: "2,3", SELECTOR: "level_zero:1"}, 1, "3"),
        ({SELECTOR: "level_zero:1.0", HIERARCHY: "COMPOSITE"}, 1, "1.0"),
    ],
)
def test_a_job_gets_no_tile_that_the_inherited_variables_hide(machine, inherited, index, mask):
    install_sysfs(machine, *max_1550s(2))
    assert visible(machine, **inherited) == [index]
    assert job_variables(machine, index, **inherited)[MASK] == mask


def test_tiles_are_numbered_across_cards_of_one_and_two(machine):
    small, large = max_1550s(2)
    install_sysfs(machine, replace(small, device_id=0x0BDA, tiles=1), large)
    assert [job_variables(machine, index)[MASK] for index in (0, 1)] == ["0", "1,2"]


def test_cards_whose_tiles_are_unknown_are_named_whole_and_a_mask_of_tiles_is_not_guessed(machine):
    machine.add_tool("xpu-smi discovery", discovery(arcs(2, name="Intel(R) Data Center GPU Max 1999")))
    assert job_variables(machine, 1) == {MASK: "1", HIERARCHY: "COMPOSITE"}
    assert visible(machine, **{MASK: "1"}) == []


def test_the_selector_chooses_among_what_the_mask_leaves(machine):
    install_sysfs(machine, *arcs(4))
    cases = {
        "level_zero:0,2": [1, 3],
        "opencl:0;LEVEL_ZERO:1": [2],
        "*:1": [2],
        "!level_zero:0": [2, 3],
        "level_zero:gpu;!level_zero:2": [1, 2],
        "level_zero:*": [1, 2, 3],
        "cuda:0": [1, 2, 3],
    }
    assert {each: visible(machine, **{MASK: "1,2,3", SELECTOR: each}) for each in cases} == cases


def test_the_lists_that_slurm_sets_for_every_vendor_are_one_mask(machine):
    install_sysfs(machine, *arcs(4))
    names = (MASK, "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
    assert visible(machine, **dict.fromkeys(names, "1,3")) == [1, 3]


def test_an_integrated_gpu_is_hidden_from_other_jobs_unless_the_host_has_nvidias_cards(machine):
    install_sysfs(machine, INTEGRATED)
    assert job_variables(machine) == {MASK: "9999"}
    machine.add_file("/dev/nvidiactl")
    assert plugin.hwlease_visible_env(Host(machine.environ), []) == {}
    install_sysfs(machine, *arcs(1))
    assert job_variables(machine) == {MASK: "9999"}


@pytest.mark.parametrize(
    ("variables", "ordinals"),
    [
        ({}, [0, 2, 4]),
        ({HIERARCHY: "COMPOSITE"}, [0, 1, 2]),
        ({MASK: "2,3,4,5"}, [None, 0, 2]),
        ({MASK: "1,2,3"}, [0, None, None]),
    ],
)
def test_an_ordinal_counts_the_tiles_that_are_shown_as_devices(machine, variables, ordinals):
    install_sysfs(machine, *max_1550s(3))
    machine.environ |= variables
    assert [each.ordinal for each in sorted(machine.discover().devices, key=lambda d: d.index)] == ordinals
