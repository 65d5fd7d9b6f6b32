"""Records behave as values."""

import pickle

import attrs

from hwlease import Detection, Device


def test_records_are_equal_when_their_type_and_fields_are():
    device = Device(index=0, name="X1", pids=[7], pid_memory_mib={7: 100})
    copy = pickle.loads(pickle.dumps(device))
    assert (copy == device, len({copy, device})) == (True, 1)
    assert attrs.evolve(device, pid_memory_mib={7: 200}) != device
    assert device != Detection(priority=0, evidence="X1")


def test_the_repr_leaves_out_defaults():
    assert repr(Device(index=0, name="X1")) == "Device(index=0, visible_id='0', name='X1')"
