"""Tests of reading and writing ROCR_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hwlease import Device, Host
from hwlease.toolkit import hip_variables, hip_visible

DEVICES = [Device(index=index, name="DCU", uuid=f"GPU-{index + 1:x}{'0' * 15}") for index in range(6)]


def environment(**masks):
    return {f"{name}_VISIBLE_DEVICES": mask for name, mask in masks.items()}


def visible(environ):
    devices = hip_visible(Host(environ), DEVICES)
    return None if devices is None else [device.index for device in devices]


@pytest.mark.parametrize(
    ("masks", "indices"),
    [
        ({}, None),
        ({"HIP": "", "CUDA": ""}, None),
        ({"HIP": "3,1"}, [3, 1]),
        ({"HIP": "3,9,1"}, [3]),
        ({"HIP": "-1"}, []),
        ({"HIP": "2", "CUDA": ""}, [2]),
        ({"HIP": "2", "CUDA": "0,1"}, [2]),
        ({"HIP": "", "CUDA": "0,1"}, [0, 1]),
        ({"ROCR": ""}, []),
        ({"ROCR": "", "HIP": "0"}, []),
        ({"ROCR": "4,2", "HIP": ""}, [4, 2]),
        ({"ROCR": "4,2,5", "HIP": "2,0"}, [5, 4]),
        ({"ROCR": "4,2,5", "CUDA": "1"}, [2]),
        ({"ROCR": f"{DEVICES[3].uuid},0"}, [3, 0]),
        ({"ROCR": "4,2", "HIP": f"{DEVICES[2].uuid},{DEVICES[0].uuid}"}, [2]),
        ({"ROCR": "4,2", "CUDA": "4,2"}, [4, 2]),
        ({"ROCR": "4,2", "CUDA": "4,2", "HIP": "1"}, [2]),
        ({"ROCR": "4,2", "HIP": "4,2"}, []),
        ({"HIP": "3,3,1"}, [3, 1]),
        ({"ROCR": "3,3,1"}, [3]),
        ({"HCU": "0", "HYGON": "0"}, None),
    ],
)
def test_masks_are_read_as_the_runtime_reads_them(masks, indices):
    assert visible(environment(**masks)) == indices


@pytest.mark.parametrize(
    ("inherited", "given"),
    [
        ({}, {"HIP": "5,2"}),
        ({"HIP": "5,2,1", "CUDA": ""}, {"HIP": "5,2", "CUDA": "5,2"}),
        ({"CUDA": "5,2,1"}, {"HIP": "5,2", "CUDA": "5,2"}),
        ({"ROCR": "4,2,5"}, {"ROCR": "4,2,5", "HIP": "2,1"}),
        ({"ROCR": "0"}, {"ROCR": None, "HIP": "5,2"}),
    ],
)
def test_a_jobs_indices_account_for_the_inherited_masks(machine, inherited, given):
    machine.environ.update(environment(**inherited))
    variables = hip_variables(machine, [DEVICES[5], DEVICES[2]])
    assert variables == environment(**given)


def test_beside_nvidias_cards_the_cuda_mask_is_emptied(machine):
    machine.environ.update(environment(CUDA="5"))
    machine.add_file("/dev/nvidiactl")
    assert hip_variables(machine, DEVICES[5:]) == environment(HIP="5", CUDA="")


def test_opencls_mask_counts_only_if_there_is_no_other():
    assert visible({"GPU_DEVICE_ORDINAL": "2,5"}) == [2, 5]
    assert visible(environment(ROCR="2,5") | {"GPU_DEVICE_ORDINAL": "2,5"}) == [2, 5]
    assert visible(environment(HIP="1") | {"GPU_DEVICE_ORDINAL": "2,5"}) == [1]


def test_every_variable_that_slurm_has_set_agrees_with_the_lease(machine):
    machine.environ.update(environment(ROCR="2,5", CUDA="2,5"), GPU_DEVICE_ORDINAL="2,5")
    expected = environment(ROCR="2,5", HIP="1", CUDA="1") | {"GPU_DEVICE_ORDINAL": "1"}
    assert hip_variables(machine, DEVICES[5:]) == expected


entries = st.sampled_from([*"0123456", "-1", *(device.uuid for device in DEVICES)])
masks = st.lists(entries, max_size=6).map(",".join)


@given(st.data(), st.dictionaries(st.sampled_from(["ROCR", "HIP", "CUDA"]), masks))
def test_the_variables_of_nested_leases_select_exactly_the_leased_cards(data, inherited):
    environ = environment(**inherited)
    for _ in range(3):
        allowed = list(range(6)) if (mask := visible(environ)) is None else mask
        leased = [index for index in allowed if data.draw(st.integers(0, 3)) < 3]
        environ |= hip_variables(Host(environ), [DEVICES[index] for index in leased])
        assert None not in environ.values()
        assert visible(environ) == leased
