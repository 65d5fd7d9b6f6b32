"""Tests of the variables that a job gets, and of the masks that hwlease inherits."""

import pytest

import hwlease_cambricon as plugin
from hwlease import Device
from hwlease_cambricon.visibility import CN, CUDA, MLU

from .fakes import chip

UUIDS = [chip(0xA0 + index)["uuid"] for index in range(4)]
DEVICES = [Device(index=index, name="MLU370-X4", uuid=uuid) for index, uuid in enumerate(UUIDS)]


def visible(machine, variables):
    machine.environ |= variables
    devices = plugin.hwlease_mask(machine, DEVICES)
    return None if devices is None else [device.index for device in devices]


@pytest.mark.parametrize(
    ("variables", "indices"),
    [
        ({}, None),
        ({"CAMBRICON_VISIBLE_DEVICES": "1"}, None),
        ({MLU: "2,3", CN: "1"}, [1]),
        ({MLU: "2,3", CN: ""}, []),
        ({MLU: "2,3", CUDA: "0"}, [2, 3]),
        ({MLU: "2,3", CN: "2,3", CUDA: "2,3"}, [2, 3]),
        ({CUDA: "3"}, [3]),
    ],
)
def test_the_first_variable_that_is_set_decides_alone(machine, variables, indices):
    assert visible(machine, variables) == indices


@pytest.mark.parametrize(
    ("mask", "indices", "warning"),
    [
        ("", [], None),
        ("-1", [], None),
        (" 3, 01 ,00,", [3, 1, 0], None),
        (f"{UUIDS[2]},{UUIDS[0].upper()}", [2, 0], None),
        ("1,9,2", [1], "ends at '9'"),
        ("all", [], "list indices"),
        ("1,2,1", [], "repeats 1"),
        (f"{UUIDS[2]},0", [2], "ends at '0'"),
        (f"MLU-{UUIDS[2]}", [], "without MLU-"),
        (UUIDS[2][:13], [], "names no device"),
    ],
)
def test_a_mask_is_read_as_torch_mlu_reads_it(machine, mask, indices, warning):
    assert visible(machine, {MLU: mask}) == indices
    assert warning in machine.remarks[0] if warning else not machine.remarks


def test_a_mask_of_uuids_hides_chips_whose_uuids_are_unknown(machine):
    machine.environ[MLU] = UUIDS[0]
    assert plugin.hwlease_mask(machine, [Device(index=0, name="MLU370-X4")]) == []
    assert "the driver gave no UUIDs" in machine.remarks[0]


@pytest.mark.parametrize("inherited", [MLU, CN, CUDA])
@pytest.mark.parametrize(("devices", "mask"), [(DEVICES[2:], "2,3"), ([], "")])
def test_a_job_gets_its_lease_in_the_variable_that_decides(machine, inherited, devices, mask):
    machine.environ[inherited] = "1,2,3"
    assert plugin.hwlease_visible_env(machine, devices) == {CN: None, MLU: mask} | {inherited: mask}


def test_beside_nvidias_cards_their_variable_is_neither_read_nor_written(machine):
    machine.add_file("/dev/nvidiactl")
    assert visible(machine, {CUDA: "1"}) is None
    assert plugin.hwlease_visible_env(machine, DEVICES[:1]) == {CN: None, MLU: "0"}
