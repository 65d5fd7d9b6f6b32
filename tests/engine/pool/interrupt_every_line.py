"""Raises KeyboardInterrupt at each line of hwlease that an operation runs, and checks what is left behind.

This is a program of its own, since an interrupt at the end of a `with` block can leave a lock taken.
"""

import asyncio
import os
import sys
from contextlib import suppress

import hwlease

PACKAGE = os.path.dirname(hwlease.__file__)
LEASE_CODE = (
    "engine/pool/",
    "engine/queue/",
    "engine/store/",
    "engine/readings/",
    "_base/descriptors",
    "_base/waits",
)
JOB_CODE = ("engine/pool/lease.py", "engine/jobs/job_set.py", "engine/jobs/launchers.py")
USE_CODE = tuple(f"engine/pool/{name}.py" for name in ("process_lease", "replacement", "apply", "runtimes"))
PATIENCE_S = 30
pool = hwlease.Pool()


class Interrupter:
    """Interrupts each call at the first line under `paths` that has not been interrupted yet."""

    def __init__(self, paths):
        self.interrupted, self.has_fired = set(), True
        self._paths = tuple(os.path.join(PACKAGE, path) for path in paths)

    def call(self, operation):
        self.has_fired = False
        sys.settrace(self._trace)
        try:
            return operation()
        except KeyboardInterrupt as error:
            self.error = error  # A notebook keeps the last traceback, and with it every local variable.
        finally:
            sys.settrace(None)

    def _trace(self, frame, event, _):
        if not frame.f_code.co_filename.startswith(self._paths):
            return None
        place = frame.f_code, frame.f_lasti
        if event == "line" and place not in self.interrupted:
            self.interrupted.add(place)
            self.has_fired = True
            raise KeyboardInterrupt
        return self._trace


def acquire(call):
    return call(lambda: pool.acquire(4, time_limit=600))


def try_acquire(call):
    return call(lambda: pool.try_acquire(4))


def untraced(function):
    trace = sys.gettrace()
    sys.settrace(None)
    function()
    sys.settrace(trace)


def acquire_until_timeout(call):
    def operation():
        with suppress(hwlease.Timeout):
            pool.acquire(timeout=0.002)

    with pool.acquire(4):
        call(operation)


def acquire_async(call):
    leases = []

    async def operation():
        asyncio.get_running_loop().call_soon(untraced, holder.release)
        leases.append(await pool.acquire_async(4))

    with pool.acquire(4) as holder:
        call(lambda: asyncio.run(operation()))
    return leases.pop() if leases else None


def release(call):
    lease = pool.acquire(4)
    call(lease.release)
    if pool.status().leases:
        # Only an interrupt before the first statement may leave the lease for a second call to release.
        assert not untouched
        untouched.append(lease)
        lease.release()


def use(call):
    before = dict(os.environ)
    hwlease.use(4)
    call(lambda: hwlease.use(4, name="replacement"))
    # The old lease or the new one may be left, but only where `current_lease()` finds it.
    if lease := hwlease.current_lease():
        lease.release()
    assert os.environ == before


def spawn(call):
    with pool.acquire(4) as lease:
        call(lambda: lease.spawn(["sleep", "90"]))


def release_with_a_job(call):
    with pool.acquire(4) as lease:
        lease.spawn(["sleep", "90"])
        call(lease.release)


if __name__ == "__main__":
    scenario, untouched = globals()[sys.argv[1]], []
    has_jobs = scenario in (spawn, release_with_a_job)
    # Every line costs one run of the scenario. Code that only computes, as placement does, is left out.
    interrupter = Interrupter(JOB_CODE if has_jobs else USE_CODE if scenario is use else LEASE_CODE)
    if lease := scenario(lambda operation: operation()):  # This does the imports.
        lease.release()
    while interrupter.has_fired:
        if lease := scenario(interrupter.call):
            lease.release()
        assert not [name for name in os.listdir(os.environ["HWLEASE_DIR"]) if name.startswith("wait1.")]
        try:
            pool.acquire(4, timeout=PATIENCE_S if has_jobs else 0).release()
        except hwlease.Timeout:
            raise AssertionError("the devices stayed claimed") from interrupter.error
    print(len(interrupter.interrupted))
