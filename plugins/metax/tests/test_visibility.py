"""Tests of reading and writing MACA_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hwlease_metax as plugin
from hwlease import Device, Host

MACA, HPCC, CUDA = "MACA_VISIBLE_DEVICES", "HPCC_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"
GPUS = [Device(index=index, name="MXC588", uuid=f"GPU-{index:08x}-aaaa") for index in range(16)]


@pytest.mark.parametrize(
    ("environ", "indices", "warning"),
    [
        ({MACA: "8,1,12"}, [8, 1, 12], None),
        ({CUDA: "3, 2"}, [3, 2], None),
        ({MACA: f"{GPUS[10].uuid},0", CUDA: "0,10"}, [10, 0], None),
        ({MACA: "1,99,2"}, [1], None),
        ({MACA: "-1"}, [], None),
        ({MACA: "", CUDA: "0"}, [0], None),
        ({MACA: "", CUDA: ""}, [], None),
        ({HPCC: "5,4"}, [5, 4], None),
        ({MACA: "3,2,1", CUDA: "1,3"}, [3, 1], "differ"),
        ({MACA: "0", CUDA: ""}, [], "differ"),
        ({MACA: "S0,S2"}, [], "names sockets"),
    ],
)
def test_a_job_stays_inside_every_inherited_mask(machine, environ, indices, warning):
    machine.environ.update(environ)
    assert [device.index for device in plugin.hwlease_mask(machine, GPUS)] == indices
    assert [warning in remark for remark in machine.remarks] == ([True] if warning else [])


def test_without_a_mask_every_card_is_allowed(machine):
    assert plugin.hwlease_mask(machine, GPUS) is None
    assert plugin.hwlease_mask(Host({MACA: "", HPCC: ""}), GPUS) is None


def test_a_job_gets_every_mask_and_the_pci_device_order():
    assert plugin.hwlease_visible_env(GPUS[3:1:-1]) == {
        MACA: "3,2",
        HPCC: "3,2",
        CUDA: "3,2",
        "MACA_DEVICE_ORDER": "PCI_BUS_ID",
    }
    assert plugin.hwlease_visible_env([]) == {MACA: "-1", HPCC: "-1", CUDA: ""}


@given(st.lists(st.sampled_from(GPUS), unique=True))
def test_a_jobs_variables_read_back_as_its_lease(leased):
    assert plugin.hwlease_mask(Host(plugin.hwlease_visible_env(leased)), GPUS) == leased
