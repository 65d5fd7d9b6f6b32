"""The store's files, compared with those that the first release wrote for one lease and one waiter."""

import json
import os
import re
import stat
import time

import pytest

from host_pids import needs_host_pids
from support import HWLEASE, REPOSITORY

GOLDEN = REPOSITORY / "tests/fixtures/store-format-1"
LEASE_ID, WAITER_ID = "31f2cb8a68c9", "7cdf31620160"
LEASE_FLAGS = "-n 2 --memory 60G --cpus 1 --name train --time-limit 1h"
WAITER_FLAGS = (
    "-n 1 --device 0,1 --backend sim --memory 30G --cpus 1 --allow busy --name eval --time-limit 10m"
)


@pytest.fixture
def host(machine):
    """The host on which the golden files were written: two simulated devices and one CPU."""
    machine.environ["HWLEASE_SIMULATE"] = "2x80G"
    machine.add_file("/sys/devices/system/cpu/online", "0")
    return machine


def comparable(text):
    """Parse a record. Of the values that differ in every run, keep only the types and the time limit."""
    record = json.loads(text)
    # A record has these additional keys if the tests run in a container.
    record.pop("pid_namespace", None)
    record.pop("start_ticks", None)
    # The first release ignores this key, and a waiter without it is never passed.
    record.pop("gives_way", None)
    if "until" in record:
        record["until"] = round(record["until"] - record["since"])
    return record | {key: type(record[key]) for key in ("pid", "since")}


def test_this_release_writes_the_same_files(host):
    for flags, first_word in ((LEASE_FLAGS, "lease"), (WAITER_FLAGS, "waiting")):
        process = host.start([HWLEASE, "run", *flags.split(), "--", "cat"])
        assert process.stderr.readline().startswith(f"hwlease: {first_word}")
    status = host.status()

    def with_golden_ids(text):
        return text.replace(status["leases"][0]["id"], LEASE_ID).replace(
            status["waiting"][0]["id"], WAITER_ID
        )

    def without_arrival(listing):
        return re.sub(r"wait1\.\d{20}\.", "wait1.ARRIVAL.", listing)

    # A waiter rewrites its record through a draft file, which exists only for an instant.
    # Private files are an addition, which the first release ignores.
    files = sorted(
        file
        for file in (host.folder / "store").iterdir()
        if not file.name.startswith(("draft1.", "private1."))
    )
    listing = "".join(f"{stat.filemode(file.stat().st_mode)} {file.name}\n" for file in files)
    assert without_arrival(with_golden_ids(listing)) == without_arrival((GOLDEN / "listing.txt").read_text())
    for file in filter(os.path.isfile, files):
        golden = GOLDEN / with_golden_ids(file.name)
        assert comparable(with_golden_ids(file.read_text())) == comparable(golden.read_text())


@pytest.fixture
def add_golden_waiter(host):
    """`add_golden_waiter(**changes)` puts the golden waiter in the queue, with these keys changed."""
    assert host.granted()
    fifo = host.folder / "store" / (GOLDEN / "listing.txt").read_text().split()[-1]
    os.mkfifo(fifo)
    fd = os.open(fifo, os.O_RDWR)

    def add(**changes):
        record = json.loads((GOLDEN / f"request1.{WAITER_ID}").read_text()) | changes
        (host.folder / f"store/request1.{WAITER_ID}").write_text(json.dumps(record))
        # A waiter counts as suspended once this time is 3 s away, so setting it ahead allows a slow launch.
        os.utime(fd, (time.time() + 2.5,) * 2)

    yield add
    os.close(fd)


@needs_host_pids
def test_the_golden_waiter_is_shown(host, add_golden_waiter):
    add_golden_waiter()
    [shown], golden = host.status()["waiting"], json.loads((GOLDEN / f"request1.{WAITER_ID}").read_text())
    keys = ("id", "name", "pid", "command", "request", "reason")
    assert {key: shown[key] for key in keys} == {key: golden[key] for key in keys}


def test_the_golden_waiter_keeps_its_turn_unless_it_is_blocked_from_outside(host, add_golden_waiter):
    add_golden_waiter()
    assert not host.granted("-n", "2")
    add_golden_waiter(hopeless=True)
    assert host.granted("-n", "2")
