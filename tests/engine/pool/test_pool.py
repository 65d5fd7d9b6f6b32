"""The Python API, as a scheduler uses it."""

import asyncio
import fcntl
import gc
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import hwlease
from acme import card, plug_in
from support import REPOSITORY, until


@pytest.fixture
def pool(sim, monkeypatch):
    sim.enter(monkeypatch)
    return hwlease.Pool()


def open_fd_count():
    gc.collect()
    return len(os.listdir("/proc/self/fd"))


def test_a_pool_changes_nothing_in_its_process_and_never_forks_it(pool):
    def state():
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        return dict(os.environ), os.sched_getaffinity(0), handlers, threading.active_count()

    before, forks = state(), []
    with hwlease.register_fork_hooks(before=lambda: forks.append(1)), pool.acquire(2, cpus=1) as lease:
        assert lease.env["SIM_VISIBLE_DEVICES"] == "2,3"
        assert "PATH" not in lease.env
        assert lease.spawn(["true"]).wait().exit_code == 0
        assert (state(), forks) == (before, [])


def test_each_kind_of_mistake_raises_its_own_error(pool):
    with pytest.raises(hwlease.Unsatisfiable, match="offers 4"):
        pool.try_acquire(5)
    with pytest.raises(ValueError, match="ambiguous"):
        pool.acquire(memory=20)
    with pool.acquire(4) as lease:
        assert pool.try_acquire() is None
        with pytest.raises(hwlease.Timeout, match="0 are free"):
            pool.acquire(timeout=0.05)
        with pytest.raises(hwlease.UsageError, match="list of strings"):
            lease.spawn("echo hello")
        with pytest.raises(hwlease.CommandError) as failure:
            lease.spawn(["no-such-program"])
        assert failure.value.exit_code == 127
    lease.release()
    with pytest.raises(hwlease.Error, match="released"):
        lease.spawn(["true"])


def test_a_lease_does_not_end_with_its_object(pool):
    pool.acquire(4)
    gc.collect()
    assert pool.try_acquire() is None


def test_spawn_takes_streams_a_folder_and_an_environment(pool, tmp_path):
    script = "read x; echo $x $WORD $SIM_VISIBLE_DEVICES $PWD; echo oops >&2; exit 3"
    with pool.acquire() as lease, open(tmp_path / "log", "w") as log:
        streams = {"stdin": subprocess.PIPE, "stdout": log, "stderr": subprocess.STDOUT}
        job = lease.spawn(["/bin/sh", "-c", script], env={"WORD": "two"}, cwd=tmp_path, **streams)
        assert job.poll() is None
        with pytest.raises(hwlease.Timeout):
            job.wait(0)
        with job.stdin:
            job.stdin.write(b"one\n")
        assert job.wait().exit_code == 3
    assert (tmp_path / "log").read_text() == f"one two 3 {tmp_path}\noops\n"


def test_releasing_stops_the_jobs_first(pool):
    with pool.acquire() as lease:
        jobs = [lease.spawn(["sleep", "90"]) for _ in range(2)]
    assert [(job.poll().ended, os.path.exists(f"/proc/{job.pid}")) for job in jobs] == [
        ("stopped", False)
    ] * 2


def test_a_leases_time_limit_caps_its_jobs(pool):
    with pool.acquire(time_limit=0.3) as lease:
        assert pool.status().leases[0].until == lease.until
        assert lease.spawn(["sleep", "90"], time_limit="1h").wait().exit_code == 124


def parent_of(pid):
    with open(f"/proc/{pid}/stat") as stat:
        return int(stat.read().rpartition(")")[2].split()[1])


def test_a_job_whose_launcher_is_killed_still_reports(pool):
    with pool.acquire() as lease:
        job = lease.spawn(["sleep", "90"])
        os.kill(parent_of(parent_of(job.pid)), signal.SIGKILL)
        assert job.wait().ended == "launcher_died"


def test_a_job_that_lost_both_supervisors_keeps_its_devices_past_release(pool):
    with pool.acquire(4) as lease:
        job = lease.spawn(["cat"], stdin=subprocess.PIPE)
        supervisors = parent_of(job.pid), parent_of(parent_of(job.pid))
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in supervisors:
                os.kill(pid, number)
    assert pool.try_acquire() is None
    job.stdin.close()
    pool.acquire(timeout=30).release()


def test_killing_a_scheduler_ends_its_jobs_and_its_fork_server(sim):
    family = [sys.executable, str(REPOSITORY / "tests/engine/jobs/family.py"), "lock"]
    program = f"import hwlease; hwlease.Pool().acquire(4).spawn({[*family, 'stubborn']}, grace=0.3).wait()"
    scheduler = sim.start([sys.executable, "-c", program])
    assert scheduler.stdout.readline()
    scheduler.kill()
    assert sim.hwlease("run", "--", *family, "check").returncode == 0
    assert scheduler.stderr.read() == ""  # The pipe closes only when the fork server has ended too.


def test_a_job_outlives_the_thread_that_spawned_it(pool):
    with pool.acquire() as lease:
        with ThreadPoolExecutor(1) as threads:
            job = threads.submit(lease.spawn, ["cat"], stdin=subprocess.PIPE).result()
        assert lease.spawn(["true"]).wait().exit_code == 0
        job.stdin.close()
        assert (job.wait().ended, job.wait().exit_code) == ("exit", 0)


def test_threads_never_get_the_same_device(pool, tmp_path):
    def work(number):
        with pool.acquire(1 + number % 2) as lease, open(tmp_path / lease.devices[0].key, "w") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.sched_yield()
        return True

    before = open_fd_count()
    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(work, range(300)))
    assert open_fd_count() == before


def test_running_out_of_descriptors_after_hundreds_of_leases_is_a_clear_error(sim):
    program = """
import resource, hwlease
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
pool, leases = hwlease.Pool(), []
try:
    while True:
        leases.append(pool.acquire(memory="1M"))
except hwlease.Error as error:
    print(len(leases), error)
for lease in leases:
    lease.release()
assert pool.try_acquire(4)
"""
    count, _, message = sim.python(program).partition(" ")
    assert int(count) > 300
    assert "ulimit -n" in message


def test_async_waiters_use_no_threads_and_cancel_cleanly(pool, sim):
    async def scenario():
        holder, order = pool.acquire(4), []

        async def job(number):
            with await pool.acquire_async(4):
                order.append(number)

        tasks = [asyncio.create_task(job(number)) for number in range(40)]
        await asyncio.sleep(0)
        assert (len(pool.status().waiting), threading.active_count()) == (40, threads)
        for task in tasks[::2]:
            task.cancel()
        holder.release()
        await asyncio.gather(*tasks, return_exceptions=True)
        assert order == list(range(1, 40, 2))

    before, threads = open_fd_count(), threading.active_count()
    asyncio.run(scenario())
    assert (open_fd_count(), os.listdir(sim.folder / "store")) == (before, ["format1"])


def test_a_long_lived_pool_sees_the_hardware_change(machine, monkeypatch):
    plug_in(machine, "not loaded")
    machine.enter(monkeypatch)
    monkeypatch.syspath_prepend(machine.folder / "site")
    pool = hwlease.Pool()
    with pytest.raises(hwlease.Unsatisfiable, match="not loaded"):
        pool.try_acquire()
    plug_in(machine, [card(0), card(1, pids=[1])])
    with pool.acquire() as lease:
        assert lease.devices[0].index == 0
    plug_in(machine, [card(0, pids=[1]), card(1)])
    with pool.acquire() as lease:
        assert lease.devices[0].index == 1


APPLY = """
import gc, os, hwlease
before = dict(os.environ), os.sched_getaffinity(0)
lease = hwlease.Pool().acquire(cpus=1, devices=1)
lease.apply()
gc.collect()
assert os.environ["ACME_VISIBLE_DEVICES"] == "1" and os.sched_getaffinity(0) == set(lease.cpus)
with hwlease.Pool().acquire(timeout=0) as other:
    assert other.env["ACME_VISIBLE_DEVICES"] == "0"
    try:
        other.apply()
    except hwlease.Error as error:
        print(error)
lease.release()
assert (dict(os.environ), os.sched_getaffinity(0)) == before
runtime = open(os.environ["HWLEASE_SYSROOT"] + "/dev/acme")
with hwlease.Pool().acquire() as late:
    try:
        late.apply()
    except hwlease.Error as error:
        print(error)
"""


def test_one_lease_can_be_applied_at_a_time_and_release_undoes_it(machine):
    plug_in(machine, [card(0), card(1)])
    refusal, too_late = machine.python(APPLY).splitlines()
    assert "already applied" in refusal
    assert "acme runtime has already started" in too_late


def test_the_example_scheduler(sim):
    done = sim.execute([sys.executable, REPOSITORY / "examples/scheduler.py"])
    assert "8 succeeded, 1 failed" in done.stdout, done.stderr
    assert until(lambda: not sim.status()["leases"])


def test_apply_leaves_an_imported_numba_working(sim):
    program = """
import numba, hwlease
numba.get_num_threads()
hwlease.Pool().acquire(cpus=1).apply()
print(numba.njit(lambda: 6 * 7)(), numba.get_num_threads())
"""
    assert sim.python(program) == "42 1\n"


@pytest.mark.parametrize(
    "bad",
    [{"stdout": 999}, {"stdout": subprocess.STDOUT}, {"env": ["A=1"]}, {"cwd": 5}, {"time_limit": 0}],
    ids=str,
)
def test_bad_arguments_to_spawn(pool, bad):
    with pool.acquire() as lease, pytest.raises(hwlease.UsageError):
        lease.spawn(["true"], **bad)


def test_a_job_has_the_current_umask(pool):
    with pool.acquire(device_ids=hwlease.discover().devices[:1]) as lease:
        lease.spawn(["true"]).wait(float("inf"))
        earlier = os.umask(0o057)
        job = lease.spawn(["sh", "-c", "umask"], stdout=subprocess.PIPE)
        os.umask(earlier)
        with job.stdout:
            assert (job.stdout.read(), lease.devices[0].index) == (b"0057\n", 0)


def test_a_blocking_call_does_not_wait_for_a_reading_that_its_own_event_loop_must_finish(machine):
    plug_in(machine, [card(0), card(1)])
    program = """
import asyncio, hwlease
async def main():
    pool = hwlease.Pool()
    task = asyncio.create_task(pool.acquire_async())
    await asyncio.sleep(0)
    print(pool.try_acquire().devices[0].index, (await task).devices[0].index)
asyncio.run(main())
"""
    assert machine.python(program, env={"HWLEASE_PROBE_TIMEOUT": "1h"}) == "1 0\n"
