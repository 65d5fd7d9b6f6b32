"""Tests of `pick`, which parses the value of a variable such as `CUDA_VISIBLE_DEVICES`."""

import pytest

from hwlease import Device
from hwlease.toolkit import pick

DEVICES = [
    Device(index=4, visible_id="0", name="X1", uuid="GPU-aa11"),
    Device(index=5, visible_id="1", name="X1", uuid="GPU-aa22"),
    Device(index=6, visible_id="2", name="X1", uuid="77bb"),
    Device(index=7, visible_id="3", name="X1"),
]


@pytest.mark.parametrize(
    ("mask", "indices"),
    [
        ("", []),
        ("3, 0", [7, 4]),
        ("0,-1,1", [4]),
        ("0,,1", [4]),
        ("1,1,0", [5]),
        ("gpu-AA2,77b", [5, 6]),
        ("2,GPU-aa,3", [6]),
        ("7", []),  # neither an index nor the start of a UUID
    ],
)
def test_a_mask_ends_at_an_unknown_ambiguous_or_repeated_entry(mask, indices):
    assert [device.index for device in pick(DEVICES, mask)] == indices


def test_a_plugin_may_say_what_an_entry_names():
    assert pick(DEVICES, "7,0", lambda device, entry: entry == str(device.index)) == [DEVICES[3]]
