"""Memory shares, and processes outside any lease."""

import os

import pytest

import hwlease
from acme import card, plug_in
from host_pids import needs_host_pids
from support import HWLEASE


@pytest.fixture
def pool(sim, monkeypatch):
    sim.enter(monkeypatch)
    return hwlease.Pool()


def test_five_shares_of_20_percent_fit_on_each_device(sim, monkeypatch):
    """https://github.com/justanhduc/task-spooler/issues/59"""
    sim.environ["HWLEASE_SIMULATE"] = "16x81559M"
    sim.enter(monkeypatch)
    pool = hwlease.Pool()
    leases = list(iter(lambda: pool.try_acquire(memory="20%"), None))
    assert sorted(lease.devices[0].index for lease in leases) == sorted([*range(16)] * 5)


def test_shares_pack_and_exclude_whole_leases(pool):
    leases = [pool.acquire(memory=size) for size in ("50G", "40G", "30G", "20G")]
    assert [lease.devices[0].index for lease in leases] == [3, 2, 3, 2]
    assert [device.state for device in hwlease.discover().devices] == ["free", "free", "shared", "shared"]
    assert pool.try_acquire(3) is None
    pool.acquire(2)
    assert pool.try_acquire(memory="21G") is None


def test_a_share_may_be_made_of_scattered_memory(pool):
    quarters = [pool.acquire(device_ids=[0], memory="25%") for _ in range(4)]
    quarters[0].release()
    quarters[2].release()
    assert pool.try_acquire(device_ids=[0], memory="50%").memory_mib == 40960
    assert pool.try_acquire(device_ids=[0], memory="1M") is None


def test_the_job_is_told_its_share_and_that_it_is_not_enforced(sim):
    done = sim.hwlease(
        "run", "--memory", "20 gb", "--", "sh", "-c", "echo $HWLEASE_MEMORY_MIB $HWLEASE_MEMORY_FRACTION"
    )
    assert (done.stdout, "not enforced" in done.stderr) == ("20480 0.25\n", True)


def test_a_share_joins_outside_work_only_when_allowed_and_where_it_fits(machine):
    """https://github.com/AndPuQing/gflow/pull/208"""
    plug_in(machine, [card(0, memory_total_mib=96 * 1024, memory_used_mib=21811, pids=[os.getpid()])])
    assert not machine.granted("--memory", "20G")
    assert machine.granted("--memory", "20G", "--allow", "busy")
    done = machine.ask("run", "--memory", "82G", "--allow", "busy", "--wait", "0", "--", "true")
    assert (done.returncode, "82 GiB" in done.stderr, "74.7 GiB free" in done.stderr) == (75, True, True)


def job_pid(machine, *request):
    return int(machine.start([HWLEASE, "run", *request, "--", "sh", "-c", "echo $$; cat"]).stdout.readline())


@needs_host_pids
def test_a_sharing_jobs_own_process_does_not_make_its_device_busy(machine):
    plug_in(machine, [card(0)])
    pid = job_pid(machine, "--memory", "20G")
    plug_in(machine, [card(0, pids=[pid], memory_used_mib=30000)])
    assert machine.granted("--memory", "20G")
    plug_in(machine, [card(0, pids=[pid, os.getpid()], memory_used_mib=15000)])
    assert not machine.granted("--memory", "20G")


@needs_host_pids
def test_status_lists_processes_on_devices_that_they_did_not_lease(machine):
    plug_in(machine, [card(index) for index in range(3)])
    job, outsider = job_pid(machine), machine.start(["sleep", "90"])
    cards = [card(0, pids=[outsider.pid], pid_memory_mib={outsider.pid: 900}), card(1, pids=[job])]
    plug_in(machine, [*cards, card(2, pids=[job, outsider.pid])])
    status = machine.status()
    [lease] = status["leases"]
    assert [(p["device"][-1], p["pid"], p["lease"], p["on_leased_device"]) for p in status["outside"]] == [
        ("0", outsider.pid, None, False),
        ("1", job, lease["id"], False),
        ("2", outsider.pid, None, True),
    ]
    first = status["outside"][0]
    assert (first["user"], first["command"], first["memory_mib"]) == (lease["user"], ["sleep", "90"], 900)
    assert "sleep 90" in machine.ask("status").stdout
    assert outsider.poll() is None
