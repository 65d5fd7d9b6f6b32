"""Leasing when the store's tmpfs is full. Each test mounts a small one in a namespace of its own."""

import shutil
import subprocess
import sys

import pytest

PRELUDE = """
import asyncio, contextlib, itertools, os, subprocess, sys, hwlease
pool = hwlease.Pool()
pool.acquire().release()
def doctor():
    return subprocess.run(["hwlease", "doctor", "--json"], capture_output=True, text=True).stdout
"""
NO_BLOCKS = """
with contextlib.suppress(OSError), open("small/filler", "wb", 0) as file:
    while True:
        file.write(bytes(4096))

async def main():
    holder = pool.acquire(3, name="first")
    os.environ["HWLEASE_ID"] = holder.id
    hwlease.Pool().acquire(3, timeout=0).release()
    large = asyncio.create_task(pool.acquire_async(4, name="large"))
    await asyncio.sleep(0)
    assert pool.try_acquire() is None
    status = pool.status()
    assert [each.name for each in (*status.leases, *status.waiting)] == ["first", "large"]
    assert status.leases[0].command[1] == "-c"
    private = [entry for entry in os.scandir("small/store") if entry.name.startswith("private1.")]
    assert [entry.stat().st_mode & 0o77 for entry in private] == [0, 0]
    holder.release()
    with await large as lease:
        assert lease.spawn(["true"]).wait().exit_code == 0

asyncio.run(main())
assert os.listdir("small/store") == ["format1"]
assert "file system is full" in doctor()
"""
NO_INODES = """
with contextlib.suppress(OSError):
    for number in itertools.count():
        os.mkdir(f"small/{number}")

async def main():
    holder = pool.acquire(4)
    waiter = asyncio.create_task(pool.acquire_async(4))
    await asyncio.sleep(0)
    assert pool.try_acquire() is None
    holder.release()
    with await waiter as lease:
        assert lease.spawn(["true"]).wait().exit_code == 0

asyncio.run(main())
assert "file system is full" in doctor()
"""


@pytest.mark.parametrize("program", [NO_BLOCKS, NO_INODES], ids=["no blocks", "no inodes"])
def test_free_devices_are_granted_and_waiters_are_served(sim, program):
    unshare, mount = [shutil.which("unshare"), "--map-root-user", "--mount"], shutil.which("mount")
    if not (unshare[0] and mount) or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("cannot make a mount namespace")
    (sim.folder / "small").mkdir()
    script = f'{mount} -t tmpfs -o size=64k,nr_inodes=200 none small && exec "$@"'
    command = [*unshare, "sh", "-c", script, "sh", sys.executable, "-c", PRELUDE + program]
    done = sim.execute(command, env={"HWLEASE_DIR": "small/store"})
    assert (done.returncode, done.stderr) == (0, "")
