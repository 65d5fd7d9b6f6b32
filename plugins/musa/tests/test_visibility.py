"""Tests of reading an inherited MUSA_VISIBLE_DEVICES and of writing it for a job."""

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hwlease_musa as plugin
from hwlease import Device, Host

VARIABLE = "MUSA_VISIBLE_DEVICES"
DEVICES = [Device(index=n, name="MTT S4000", uuid=f"abcdef0{n}-77", pci=f"0000:0{n}:00.0") for n in range(4)]


@pytest.mark.parametrize(
    ("mask", "indices", "warned"),
    [
        ("all", None, False),
        (" ALL ", None, False),
        ("everything", None, True),
        ("", [], False),
        ("-1", [], False),
        ("3,1", [3, 1], False),
        ("2,9,0", [2], True),
        ("2,all", [2], True),
        ("GPU-ABCDEF02-77,0", [2, 0], False),
        ("ffffffff-00", [], True),
    ],
)
def test_inherited_masks(machine, mask, indices, warned):
    machine.environ[VARIABLE] = mask
    assert plugin.hwlease_mask(machine, DEVICES) == (indices and [DEVICES[n] for n in indices])
    assert bool(machine.remarks) == warned


def test_the_container_runtimes_variable_is_ignored():
    assert plugin.hwlease_mask(Host({"MTHREADS_VISIBLE_DEVICES": "2,3"}), DEVICES) is None


def test_a_lease_without_devices_sets_the_variable_to_minus_one():
    assert plugin.hwlease_visible_env(Host({}), []) == {VARIABLE: "-1"}


@given(st.lists(st.sampled_from(DEVICES), unique=True))
def test_a_jobs_variables_read_back_as_its_devices(devices):
    assert plugin.hwlease_mask(Host(plugin.hwlease_visible_env(Host({}), devices)), DEVICES) == devices


@pytest.mark.parametrize(
    ("first_card", "words"),
    [({"name": "MTT S3000"}, "MUSA_DEVICE_ORDER"), ({"pci": "0000:ff:00.0"}, "PCI order")],
)
def test_an_uncertain_device_order_gets_a_warning(machine, first_card, words):
    machine.environ[VARIABLE] = "0"
    plugin.hwlease_mask(machine, [attrs.evolve(DEVICES[0], **first_card), *DEVICES[1:]])
    assert words in machine.remarks[0]


def test_an_inherited_cuda_mask_limits_the_lease_and_follows_it(machine):
    machine.environ["CUDA_VISIBLE_DEVICES"] = "2,3"
    assert plugin.hwlease_mask(machine, DEVICES) == DEVICES[2:]
    assert plugin.hwlease_visible_env(machine, DEVICES[3:])["CUDA_VISIBLE_DEVICES"] == "3"
    assert plugin.hwlease_visible_env(machine, [])["CUDA_VISIBLE_DEVICES"] == ""
    machine.environ[VARIABLE] = "0"
    assert plugin.hwlease_mask(machine, DEVICES) == DEVICES[:1]


def test_the_cuda_mask_is_left_to_nvidias_cards_where_there_are_any(machine):
    machine.environ["CUDA_VISIBLE_DEVICES"] = "2,3"
    machine.add_file("/dev/nvidiactl")
    assert plugin.hwlease_mask(machine, DEVICES) is None
    assert "CUDA_VISIBLE_DEVICES" not in plugin.hwlease_visible_env(machine, DEVICES[3:])
