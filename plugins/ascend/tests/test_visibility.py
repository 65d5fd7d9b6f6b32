"""Tests of reading an inherited ASCEND_RT_VISIBLE_DEVICES and of writing it for a job."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hwlease_ascend as plugin
from hwlease import Device, Host

VARIABLE = "ASCEND_RT_VISIBLE_DEVICES"
DEVICES = [Device(index=n + 3, visible_id=str(n), name="910B3") for n in range(12)]


@pytest.mark.parametrize(
    ("mask", "ids", "warned"),
    [
        ("", [], False),
        ("2,10", [2, 10], False),
        ("1,0", [], True),
        ("1,1", [], True),
        ("1,3,12,4", [1, 3], True),
        ("1, 2", [1], True),
        ("0-3", [], True),
        ("-1", [], True),
        ("all", [], True),
    ],
)
def test_an_inherited_mask_is_read_as_the_runtime_reads_it(machine, mask, ids, warned):
    machine.environ[VARIABLE] = mask
    assert plugin.hwlease_mask(machine, DEVICES) == [DEVICES[n] for n in ids]
    assert bool(machine.remarks) == warned


def test_the_container_runtimes_variable_is_ignored():
    assert plugin.hwlease_mask(Host({"ASCEND_VISIBLE_DEVICES": "3,4"}), DEVICES) is None


@given(st.lists(st.sampled_from(DEVICES), unique=True))
def test_a_jobs_variables_read_back_as_its_devices(devices):
    inner = Host(plugin.hwlease_visible_env(devices))
    assert plugin.hwlease_mask(inner, DEVICES) == sorted(devices, key=DEVICES.index)
