"""A process that takes one random lease after another, and has the oracle judge each."""

import itertools
import os
import random
import select
import signal
import subprocess
import sys
import time
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path

from oracle import CPUS, DEVICE_GIB, DEVICES, Violation

import hwlease

STUCK_S = 45
LEASES = ("grants", "shares", "with CPUs", "with a time limit", "nested", "jobs by spawn", "jobs by run")

_JOB = [sys.executable, "-S", str(Path(__file__).with_name("job.py"))]
_GRACE_S = 0.02
_RUSH_S, _RUSH_EVERY_S = 1, 4
"""In a rush requests are large, and everyone queues. In between they are small, and race for what is free."""


def fork(journal, work, *arguments):
    """Run the function in a child, where whatever it raises is a failure."""
    if pid := os.fork():
        return pid
    try:
        work(*arguments)
    except Violation as violation:
        journal.fail(str(violation))
    except BaseException:
        journal.fail(traceback.format_exc())
    finally:
        os._exit(0)


@contextmanager
def patience():
    """The kernel keeps this time, not hwlease."""

    def give_up(_number, frame):
        raise Violation(f"stuck waiter, for {STUCK_S} s:\n{''.join(traceback.format_stack(frame))}")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(STUCK_S)
    yield
    signal.alarm(0)


class Worker:
    def __init__(self, folder, oracle, journal, seed, uid):
        self._folder, self._oracle, self._journal, self._uid = folder, oracle, journal, uid
        self._random = random.Random(seed)
        self._serial = itertools.count()

    def run(self, speciality, finished):
        os.setsid()
        os.umask(0o077)
        if self._uid is not None:
            os.setgid(self._uid)
            os.setuid(self._uid)
        self._pool = hwlease.Pool()
        special, chance = {
            None: (self._hold, 0),
            "nest": (self._parent_lookup, 0.03),
            "spawn": (self._spawn, 0.3),
            "run": (self._run_command, 0.01),
        }[speciality]
        turn = special
        while not finished():
            with patience():
                turn()
            turn = special if self._random.random() < chance else self._hold

    def _new_family(self):
        return os.getpid() << 24 | next(self._serial)

    def _request(self, most_devices=DEVICES, most_gib=DEVICE_GIB, most_cpus=CPUS):
        draw, rush = self._random, time.monotonic() % _RUSH_EVERY_S < _RUSH_S
        sizes = [0, 1, 1, 2, 2, 3, 4, 5, DEVICES] if rush else [0, 0, 1, 1, 1, 1, 1, 1, 1, 2]
        request = {"devices": min(most_devices, draw.choice(sizes))}
        if request["devices"] and (most_gib < DEVICE_GIB or draw.random() < 0.5):
            request["memory"] = f"{min(most_gib, draw.choice([7, 10, 20, 33, 40, 60]))}G"
        if not request["devices"] or draw.random() < 0.3:
            request["cpus"] = min(most_cpus, draw.choice([1, 2, 3, 7, CPUS] if rush else [1, 1, 2]))
        if draw.random() < 0.2:
            request["time_limit"] = 600
        return request

    def _acquire(self, request):
        manner = self._random.random()
        if manner < 0.2:
            return self._pool.try_acquire(**request) or self._pool.acquire(**request)
        if manner < 0.25:
            with suppress(hwlease.Timeout):
                return self._pool.acquire(**request, timeout=0.005)
        return self._pool.acquire(**request)

    @contextmanager
    def _using(self, lease, request, family, member=0):
        gib = int(request.get("memory", f"{DEVICE_GIB}G")[:-1])
        amounts = {device.key: gib for device in lease.devices} | {f"cpu-{n}": 1 for n in lease.cpus}
        if len(amounts) != request["devices"] + request.get("cpus", 0):
            raise Violation(f"asked for {request}, and got {lease}")
        self._oracle.enter(amounts, family, member)
        self._journal.count("grants")
        for key, event in (("memory", "shares"), ("cpus", "with CPUs"), ("time_limit", "with a time limit")):
            if key in request:
                self._journal.count(event)
        try:
            yield
        finally:
            self._oracle.leave(amounts)

    def _work_briefly(self):
        time.sleep(self._random.choice([0, 0.0005, 0.001, 0.002]))

    def _hold(self):
        request = self._request()
        if request["devices"] == 1 and self._random.random() < 0.2:
            request["device_ids"] = self._random.sample(range(DEVICES), 2)
        with self._acquire(request) as lease, self._using(lease, request, self._new_family()):
            self._work_briefly()

    def _parent_lookup(self):
        """Two children divide a lease. Sometimes it is released under them."""
        request, family = self._request(), self._new_family()
        request["devices"] = request["devices"] or 1
        finished, running = os.pipe()
        with self._acquire(request) as lease, self._using(lease, request, family):
            children = [fork(self._journal, self._divide, lease, family, member) for member in (1, 2)]
            os.close(running)
            leave_at = time.monotonic() + self._random.choice([self._random.uniform(0, 0.1), STUCK_S])
            while time.monotonic() < leave_at and not select.select([finished], [], [], 0.02)[0]:
                self._pool.status()  # posts the lease's record again, should it have been deleted
        os.close(finished)
        for child in children:
            os.waitpid(child, 0)

    def _divide(self, parent, family, member):
        self._random.seed(self._random.random() + member)
        os.environ["HWLEASE_ID"] = parent.id
        self._pool = hwlease.Pool()
        limits = len(parent.devices), (parent.memory_mib or DEVICE_GIB * 1024) // 1024, len(parent.cpus) or 1
        for turn in range(4):
            request = self._request(*limits)
            try:
                with patience():
                    lease = self._acquire(request)
            except hwlease.Error as error:
                if "whose record is gone" in str(error):  # deleted while the parent was stopped
                    return
                raise
            # Once the parent has left, a lease may as well have come from the host.
            inside = bool(self._oracle.users(family))
            if inside and not {d.key for d in lease.devices} <= {d.key for d in parent.devices}:
                raise Violation(f"{lease} is not within {parent}")
            place = (family, 2 * turn + member) if inside else (self._new_family(), 0)
            with lease, self._using(lease, request, *place):
                if inside:
                    self._journal.count("nested")
                self._work_briefly()

    def _spawn(self):
        """A job that ends by itself, at its time limit, or by the lease's release."""
        request, family = self._request(most_devices=2, most_cpus=3), self._new_family()
        seconds, time_limit = self._random.choice([(0.02, None), *[(60, 0.15)] * 3, *[(60, None)] * 6])
        with self._acquire(request) as lease, self._using(lease, request, family):
            try:
                command = [*_JOB, self._folder, str(family), str(seconds)]
                job = lease.spawn(command, time_limit=time_limit, grace=_GRACE_S)
            except hwlease.Error as error:
                if "launcher was killed" not in str(error):
                    raise
            else:
                self._journal.count("jobs by spawn")
                with suppress(hwlease.Timeout):
                    job.wait(self._random.uniform(0, 0.2) if (seconds, time_limit) == (60, None) else None)
        if survivors := self._oracle.users(family):
            raise Violation(f"survivor: pids {survivors} outlived {lease}")

    def _run_command(self):
        request, family = self._request(most_devices=2, most_cpus=3), self._new_family()
        flags = [f"--{key}={request[key]}" for key in ("memory", "cpus") if key in request]
        flags += ["-q", f"-n{request['devices']}", "--time-limit=0.15", f"--grace={_GRACE_S}"]
        command = [
            sys.executable,
            "-m",
            "hwlease",
            "run",
            *flags,
            "--",
            *_JOB,
            self._folder,
            str(family),
            "60",
        ]
        # Its stderr is closed only when the keeper has gone too.
        done = subprocess.run(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
        if done.stderr or done.returncode not in (124, 125, 137, -signal.SIGKILL):
            raise Violation(f"`hwlease run` exited with {done.returncode}: {done.stderr}")
        if done.returncode == 124:
            self._journal.count("grants")
            self._journal.count("jobs by run")
