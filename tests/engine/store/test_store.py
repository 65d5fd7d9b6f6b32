"""The store with other users, containers, deleted files and junk files."""

import json
import os
import shutil
import subprocess
import sys
import tempfile

import pytest

import hwlease
from acme import card, plug_in
from support import HWLEASE, until


def empty(store):
    for entry in store.iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


@pytest.mark.parametrize("delete", [empty, shutil.rmtree])
def test_deleting_the_store_frees_nothing_and_records_come_back(sim, delete):
    """https://github.com/russellb/canhazgpu/pull/44"""
    holder, waiter = sim.hold("-n", "4"), sim.queue()
    delete(sim.folder / "store")
    assert not sim.granted()
    until(lambda: (s := sim.status())["waiting"] and [x["id"] for x in s["leases"]] == [holder.lease_id])
    holder.communicate()
    assert waiter.stdout.readline()


def test_a_claim_without_a_record_is_still_shown(sim, monkeypatch):
    sim.enter(monkeypatch)
    pool = hwlease.Pool()
    with pool.acquire(1, cpus=1) as lease:
        shutil.rmtree(sim.folder / "store")
        [shown] = sim.status()["leases"]
        assert (shown["id"], shown["devices"], shown["cpus"]) == (None, ["sim-3"], str(lease.cpus[0]))
        assert [each.id for each in pool.status().leases] == [lease.id]


def test_two_stores_in_one_folder_are_independent(sim):
    sim.hold("-n", "4")
    assert sim.granted("-n", "4", env={"HWLEASE_DIR": str(sim.folder / "other")})


def test_junk_files_are_ignored_and_links_are_not_followed(sim):
    assert sim.granted()
    store, precious = sim.folder / "store", sim.folder / "precious"
    precious.write_text("keep")
    for number, prefix in enumerate(("lease1.", "hold1.d.", "request1.", "wait1.1.x.", "stop1.", "draft1.")):
        (store / f"{prefix}a0000000000{number}").symlink_to(precious)
        (store / f"{prefix}b0000000000{number}").mkdir()
        (store / f"{prefix}c0000000000{number}").write_bytes(b"\xff[" * 100)
        os.mkfifo(store / f"{prefix}d0000000000{number}")
        (store / f"{prefix}\n").touch()
    holder, waiter = sim.hold("-n", "4"), sim.queue()
    assert [len(sim.status()[part]) for part in ("leases", "waiting")] == [1, 1]
    holder.communicate()
    assert waiter.stdout.readline()
    assert precious.read_text() == "keep"


@pytest.mark.parametrize(
    "damage",
    [{"command": 7}, {"since": 1e300}, {"devices": [[1]]}, {"cpus": "0-99999999"}, {"name": "x" * 2**21}],
    ids=lambda damage: next(iter(damage)),
)
def test_a_damaged_record_is_like_a_missing_one(sim, damage):
    record = sim.folder / "store" / f"lease1.{sim.hold().lease_id}"
    record.write_text(json.dumps(json.loads(record.read_text()) | damage))
    assert [(lease["id"], lease["devices"]) for lease in sim.status()["leases"]] == [(None, ["sim-3"])]


def test_processes_that_know_a_device_differently_exclude_each_other(machine):
    """Two containers that each call a different card 0 must not exclude each other."""
    plug_in(machine, [card(0, pci="0000:3b:00.0")])
    plug_in(machine, [card(5, uuid=None, pci="00000000:3B:00.0")], "/by-address")
    plug_in(machine, [card(0, uuid=None)], "/index-only")
    plug_in(machine, [card(0, uuid="another")], "/another-card")
    holder = machine.hold()
    assert not machine.granted(env={"ACME_CARDS": "/by-address"})
    assert not machine.granted(env={"ACME_CARDS": "/index-only"})
    assert machine.granted(env={"ACME_CARDS": "/another-card"})
    holder.communicate()
    machine.hold(env={"ACME_CARDS": "/index-only"})
    assert not machine.granted()


def test_a_container_with_pids_of_its_own_shares_the_store(machine):
    unshare = [shutil.which("unshare") or "unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if not os.path.isabs(unshare[0]) or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("cannot make a PID namespace")
    plug_in(machine, [card(0, pids=[os.getpid()]), card(1)])
    inside = machine.start([*unshare, HWLEASE, "run", "--", "sh", "-c", "echo up; cat"])
    inside.stdout.readline()
    waiter = machine.queue()
    seen = json.loads(machine.execute([*unshare, HWLEASE, "status", "--json"]).stdout)
    assert [(each["host_pid"], each["command"]) for each in seen["outside"]] == [(True, [])]
    inside.kill()
    assert waiter.stdout.readline()


AS_USER = """
import os, sys, hwlease
pool = hwlease.Pool()
pool.status()
import hwlease.engine.queue.waiting, hwlease.engine.policy.fairness, hwlease.engine.queue.reasons
os.umask(0o077)
os.setuid(int(sys.argv[1]))
lease = pool.acquire(4)
print("granted", flush=True)
sys.stdin.read()
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
def test_unrelated_users_share_a_store_under_any_umask(sim):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        os.chmod(folder, 0o1777)
        sim.environ["HWLEASE_DIR"] = f"{folder}/hwlease"
        first = sim.start([sys.executable, "-c", AS_USER, "60001"])
        assert first.stdout.readline(), first.stderr.read()
        second = sim.start([sys.executable, "-c", AS_USER, "60002"])
        status = until(lambda: (seen := sim.status())["waiting"] and seen)
        assert (status["leases"][0]["user"], status["waiting"][0]["user"]) == ("60001", "60002")
        first.kill()
        assert second.stdout.readline(), second.stderr.read()
