"""Leases and jobs under asyncio, and closing a pool."""

import asyncio
import os
import select
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import hwlease
from support import until

ECHOES_SIGTERM = "import signal, sys; signal.signal(15, lambda *_: print()); print(); sys.stdin.read()"


@pytest.fixture
def pool(sim, monkeypatch):
    sim.enter(monkeypatch)
    with hwlease.Pool() as pool:
        yield pool


def stubborn_job(lease):
    """Start a job that ignores SIGTERM, and ends when its stdin is closed."""
    job = lease.spawn(["sh", "-c", "trap '' TERM; echo; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    with job.stdout:
        job.stdout.readline()
    return job


async def started(*coroutines):
    """Return tasks that have each run up to their first wait. A coroutine that blocked would hang here."""
    tasks = list(map(asyncio.create_task, coroutines))
    await asyncio.sleep(0)
    assert not any(task.done() for task in tasks)
    return tasks


def test_many_tasks_wait_for_one_job_on_one_descriptor(pool):
    async def main():
        async with await pool.acquire_async() as lease:
            job = stubborn_job(lease)
            descriptors = psutil.Process().num_fds()
            cancelled, *waiters = await started(*(job.wait_async() for _ in range(2000)))
            assert psutil.Process().num_fds() <= descriptors + 1
            cancelled.cancel()
            with pytest.raises(hwlease.Timeout, match="still running"):
                await job.wait_async(timeout=0.001)
            job.stdin.close()
            # A thread may be the one that receives the report.
            reports = await asyncio.gather(*waiters, asyncio.to_thread(job.wait))
            assert all(report is job.poll() for report in reports)
            assert psutil.Process().num_fds() < descriptors
            return await job.wait_async()

    assert asyncio.run(main()).ended == "exit"
    assert not pool.status().leases


def test_the_loop_runs_during_the_grace_of_a_stop_and_of_a_release(pool):
    async def main():
        lease = await pool.acquire_async()
        first, second = stubborn_job(lease), stubborn_job(lease)
        [stop] = await started(first.stop_async())
        assert (await first.stop_async(grace=0)).ended == "stopped"
        assert await stop is first.poll()
        releases = await started(lease.release_async(), lease.__aexit__(None, None, None))
        late = stubborn_job(lease)
        assert pool.status().leases
        second.stdin.close()
        await second.wait_async()
        await asyncio.sleep(0)
        assert pool.status().leases
        late.stdin.close()
        await asyncio.gather(*releases)
        first.stdin.close()

    asyncio.run(main())
    assert not pool.status().leases


def test_spawn_waits_for_no_process_and_its_job_can_be_used_at_once(pool, tmp_path):
    (tmp_path / "script").write_text("#!/bin/sh\nexit 3\n")
    (tmp_path / "script").chmod(0o755)

    async def main():
        async with await pool.acquire_async() as lease:
            before = set(psutil.Process().children())
            await lease.spawn(["true"]).wait_async()
            [fork_server] = set(psutil.Process().children()) - before
            fork_server.suspend()
            try:
                script, stopped = lease.spawn(["./script"], cwd=tmp_path), lease.spawn(["sleep", "90"])
                asked, watched = lease.spawn(["sleep", "90"]), lease.spawn(["sleep", "90"])
                [stop] = await started(stopped.stop_async())
                with pytest.raises(hwlease.Timeout, match="still starting"):
                    await script.wait_async(timeout=0)
            finally:
                fork_server.resume()
            assert psutil.Process(asked.pid).name() == "sleep"
            assert select.select([watched], [], [], 0)[0] == [] and watched.pid
            assert ((await script.wait_async()).exit_code, (await stop).ended) == (3, "stopped")

    asyncio.run(main())
    assert not pool.status().leases


def test_spawn_itself_refuses_a_command_that_cannot_run(pool, tmp_path):
    files = {"windows": b"#!/bin/sh\r\n", "lost": b"#!/no/python\n", "foreign": b"\x7fELF" + bytes(60)}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        (tmp_path / name).chmod(0o755)

    async def main():
        async with await pool.acquire_async() as lease:
            for command in ("no-such-program", "./", *(f"./{name}" for name in files)):
                with pytest.raises(hwlease.CommandError):
                    lease.spawn([command], cwd=tmp_path)
            job = lease.spawn(["true", "x" * 2**18])
            for use in (lambda: job.pid, job.wait):
                with pytest.raises(hwlease.CommandError, match="too long"):
                    use()

    asyncio.run(main())
    assert not pool.status().leases


def test_spawn_takes_the_programs_own_subclass_of_str(pool, tmp_path):
    class Text(str):
        """No other process can load this class."""

    async def main():
        async with await pool.acquire_async(name=Text("sweep")) as lease:
            environ = {Text("STATUS"): Text("3")}
            job = lease.spawn(["/bin/sh", "-c", Text("exit $STATUS")], env=environ, cwd=Text(tmp_path))
            return await job.wait_async()

    report = asyncio.run(main())
    assert (report.exit_code, report.name) == (3, "sweep")


def test_a_pool_has_loaded_its_plugins_before_the_first_request(pool, monkeypatch):
    monkeypatch.setattr("hwlease.engine.readings.hardware.Plugins", pytest.fail)
    with asyncio.run(pool.acquire_async()) as lease:
        assert lease.devices


def test_a_cancelled_release_leaves_the_lease_to_its_job(pool):
    async def main():
        job = stubborn_job(lease := await pool.acquire_async(4))
        [release] = await started(lease.release_async())
        release.cancel()
        await asyncio.wait([release])
        assert pool.try_acquire() is None
        job.stdin.close()
        async with await pool.acquire_async(4):
            assert job.wait().exit_code is not None

    asyncio.run(main())


def test_cancelling_a_task_stops_the_job_of_its_block(pool):
    async def main():
        jobs = []

        async def work():
            async with await pool.acquire_async() as lease:
                jobs.append(lease.spawn(["sleep", "90"]))
                await jobs[0].wait_async()

        [task] = await started(work())
        task.cancel()
        await asyncio.wait([task])
        return jobs[0].poll()

    assert asyncio.run(main()).ended == "stopped"
    assert not pool.status().leases


def test_a_release_does_not_block_the_loop_behind_another_threads(pool):
    async def main():
        lease = await pool.acquire_async()
        job = lease.spawn(
            [sys.executable, "-Suc", ECHOES_SIGTERM], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        with job.stdout:
            job.stdout.readline()
            (thread := threading.Thread(target=lease.release)).start()
            job.stdout.readline()
        cancelled, release = await started(lease.release_async(), lease.release_async())
        cancelled.cancel()
        await asyncio.wait([cancelled])
        job.stdin.close()
        await release
        thread.join()

    asyncio.run(main())
    assert not pool.status().leases


def test_every_waiter_learns_that_the_supervisors_were_killed(pool):
    async def main():
        async with await pool.acquire_async() as lease:
            job = stubborn_job(lease)
            waiters = await started(job.wait_async(), job.wait_async())
            supervisors = psutil.Process(job.pid).parents()[:2]
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for each in supervisors:
                    os.kill(each.pid, number)
            errors = await asyncio.gather(*waiters, return_exceptions=True)
            job.stdin.close()
        return errors

    assert ["both supervisors" in str(error) for error in asyncio.run(main())] == [True, True]
    pool.acquire(4).release()


def test_closing_a_pool_ends_its_waiters_but_not_its_leases(pool):
    async def main():
        tasks = await started(pool.acquire_async(), pool.acquire_async(2))
        thread = asyncio.wrap_future(threads.submit(pool.acquire))
        until(lambda: len(pool.status().waiting) == 3)
        await asyncio.to_thread(pool.close)
        return await asyncio.gather(*tasks, thread, return_exceptions=True)

    with pool.acquire(4) as lease, ThreadPoolExecutor() as threads:
        errors = asyncio.run(main())
        assert [(type(error), "closed" in str(error)) for error in errors] == [(hwlease.Error, True)] * 3
        assert not pool.status().waiting
        assert lease.spawn(["true"]).wait().exit_code == 0
    for request in (pool.acquire, pool.try_acquire, lambda: asyncio.run(pool.acquire_async())):
        with pytest.raises(hwlease.Error, match="closed"):
            request()


def test_a_closed_pool_leaves_no_process(pool):
    before = set(psutil.Process().children())
    with pool, pool.acquire() as lease:
        lease.spawn(["true"]).wait()
        assert set(psutil.Process().children()) - before
    assert not set(psutil.Process().children()) - before


SLOW_HOOK = """
import hwlease, threading
may_return, returned = threading.Event(), []

@hwlease.hookimpl
def hwlease_lease_ended(lease):
    returned.append(may_return.wait(20))
"""


def test_the_loop_runs_while_a_release_waits_for_the_sites_hook(sim, monkeypatch):
    (sim.folder / "slow_hook.py").write_text(SLOW_HOOK)
    sim.enter(monkeypatch)
    monkeypatch.syspath_prepend(sim.folder)

    async def main():
        [release] = await started((await pool.acquire_async()).release_async())
        assert not pool.status().leases
        sys.modules["slow_hook"].may_return.set()
        await release

    with hwlease.Pool(plugins=["slow_hook"]) as pool:
        asyncio.run(main())
    assert sys.modules.pop("slow_hook").returned == [True]
