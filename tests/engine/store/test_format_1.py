"""A lease holder written only from docs/reference/store.md, in place of any other release."""

import fcntl
import os
import shutil
import struct

import pytest

from support import REPOSITORY

F_OFD_GETLK, F_OFD_SETLK = 36, 37


def lock(fd, command, kind, name, length):
    start = int.from_bytes(name.encode(), "big") % 339768274327 * 2**24
    return struct.unpack(
        "hhqqi4x", fcntl.fcntl(fd, command, struct.pack("hhqqi4x", kind, 0, start, length, 0))
    )


@pytest.fixture
def directories(sim):
    """Open the store and its parent, and map each descriptor to the prefix that names take there."""
    assert sim.granted()
    opened = {os.open(sim.folder / "store", os.O_RDONLY): "", os.open(sim.folder, os.O_RDONLY): "store|"}
    yield opened
    for fd in opened:
        os.close(fd)


def test_its_share_is_respected_shown_and_can_be_nested_in(sim, directories):
    for fd, prefix in directories.items():
        for name, length in (("uuid:sim-3", 61440), ("marker:sim:3", 61440), ("lease:0123456789ab", 1)):
            lock(fd, F_OFD_SETLK, fcntl.F_RDLCK, prefix + name, length)
    shutil.copy(REPOSITORY / "tests/fixtures/lease-format-1.json", sim.folder / "store/lease1.0123456789ab")
    [lease] = sim.status()["leases"]
    assert (lease["name"], lease["memory_mib"], lease["until"]) == (
        "train",
        61440,
        "2026-01-05T10:30:00+00:00",
    )
    assert sim.granted("--device", "3", "--memory", "20G")
    assert not sim.granted("--device", "3", "--memory", "21G")
    assert sim.granted("--device", "3", "--memory", "60G", env={"HWLEASE_ID": lease["id"]})


def test_it_sees_the_claims_of_this_release(sim, directories):
    holder = sim.hold()
    for fd, prefix in directories.items():
        for name, length in (("uuid:sim-3", 2**23), ("marker:sim:3", 2**23), (f"lease:{holder.lease_id}", 1)):
            kind, _, _, held, _ = lock(fd, F_OFD_GETLK, fcntl.F_WRLCK, prefix + name, 2**24)
            assert (kind, held) == (fcntl.F_RDLCK, length)
