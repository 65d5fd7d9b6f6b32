"""A process that takes one random lease after another, and has the oracle check each."""

import itertools
import os
import random
import select
import shutil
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
LEASES = (
    "grants",
    "shares",
    "with CPUs",
    "with a time limit",
    "nested",
    "jobs by spawn",
    "jobs by run",
    "detached jobs",
)
OTHER_UIDS = (60001, 60002, 60003) if os.geteuid() == 0 else (None,) * 3
REFUSALS = "new requests refused because the tool failed"

_JOB = [sys.executable, "-S", str(Path(__file__).with_name("job.py"))]
_HWLEASE = [sys.executable, "-m", "hwlease"]
_SETPRIV = shutil.which("setpriv")
_GRACE_S = 0.02
_PEAK_S, _PEAK_EVERY_S = 1, 4
"""During a peak, requests are large and must queue. Otherwise they are small and race for free devices."""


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


def despite_the_tool(journal, acquire, *arguments):
    """Make a request again if the flaky tool failed for its first readings. Any other refusal is raised."""
    while True:
        try:
            return acquire(*arguments)
        except hwlease.Unsatisfiable as error:
            if not _blames_the_tool(str(error)):
                raise
            journal.count(REFUSALS)


def _blames_the_tool(message):
    return "The flaky backend" in message


@contextmanager
def fail_if_stuck():
    """Raise `Violation` if the block takes too long. An alarm does this, so it does not rely on hwlease."""

    def give_up(_number, frame):
        raise Violation(f"stuck waiter, for {STUCK_S} s:\n{''.join(traceback.format_stack(frame))}")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(STUCK_S)
    yield
    signal.alarm(0)


class Worker:
    """The loop of one worker process."""

    def __init__(self, folder, oracle, journal, seed, uid):
        self._folder, self._oracle, self._journal, self._uid = folder, oracle, journal, uid
        self._random = random.Random(seed)
        self._serial = itertools.count()

    def run(self, extra_action, finished):
        os.setsid()
        os.umask(0o077)
        if self._uid is not None:
            os.setgid(self._uid)
            os.setuid(self._uid)
        self._pool = hwlease.Pool()
        extra, chance = {
            None: (self._hold, 0),
            "nest": (self._nest, 0.03),
            "spawn": (self._spawn, 0.3),
            "run": (self._run_command, 0.01),
            "detach": (self._detach, 0.01),
        }[extra_action]
        action = extra
        while not finished():
            with fail_if_stuck():
                action()
            action = extra if self._random.random() < chance else self._hold

    def _new_group(self):
        return os.getpid() << 24 | next(self._serial)

    def _request(self, max_devices=DEVICES, max_gib=DEVICE_GIB, max_cpus=CPUS):
        rng, is_peak = self._random, time.monotonic() % _PEAK_EVERY_S < _PEAK_S
        sizes = [0, 1, 1, 2, 2, 3, 4, 5, DEVICES] if is_peak else [0, 0, 1, 1, 1, 1, 1, 1, 1, 2]
        request = {"devices": min(max_devices, rng.choice(sizes))}
        if request["devices"] and (max_gib < DEVICE_GIB or rng.random() < 0.5):
            request["memory"] = f"{min(max_gib, rng.choice([7, 10, 20, 33, 40, 60]))}G"
        if not request["devices"] or rng.random() < 0.3:
            request["cpus"] = min(max_cpus, rng.choice([1, 2, 3, 7, CPUS] if is_peak else [1, 1, 2]))
        if rng.random() < 0.2:
            request["time_limit"] = 600
        return request

    def _acquire(self, request):
        return despite_the_tool(self._journal, self._acquire_in_any_way, request)

    def _acquire_in_any_way(self, request):
        choice = self._random.random()
        if choice < 0.2:
            return self._pool.try_acquire(**request) or self._pool.acquire(**request)
        if choice < 0.25:
            with suppress(hwlease.Timeout):
                return self._pool.acquire(**request, timeout=0.005)
        return self._pool.acquire(**request)

    @contextmanager
    def _using(self, lease, request, group, member=0):
        gib = int(request.get("memory", f"{DEVICE_GIB}G")[:-1])
        amounts = {device.key: gib for device in lease.devices} | {f"cpu-{n}": 1 for n in lease.cpus}
        if len(amounts) != request["devices"] + request.get("cpus", 0):
            raise Violation(f"asked for {request}, and got {lease}")
        self._oracle.enter(amounts, group, member)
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
        with self._acquire(request) as lease, self._using(lease, request, self._new_group()):
            self._work_briefly()

    def _nest(self):
        """Hold a lease while two children take nested leases from it. Sometimes release it early."""
        request, group = self._request(), self._new_group()
        request["devices"] = request["devices"] or 1
        finished, running = os.pipe()
        with self._acquire(request) as lease, self._using(lease, request, group):
            # Each child waits for four leases in a row, and has an alarm of its own for each wait.
            signal.alarm(5 * STUCK_S)
            children = [
                fork(self._journal, self._take_nested_leases, lease, group, member) for member in (1, 2)
            ]
            os.close(running)
            leave_at = time.monotonic() + self._random.choice([self._random.uniform(0, 0.1), STUCK_S])
            while time.monotonic() < leave_at and not select.select([finished], [], [], 0.02)[0]:
                self._pool.status()  # This writes the lease's record again if it has been deleted.
        os.close(finished)
        for child in children:
            os.waitpid(child, 0)

    def _take_nested_leases(self, parent, group, member):
        self._random.seed(self._random.random() + member)
        os.environ["HWLEASE_ID"] = parent.id
        self._pool = hwlease.Pool()
        limits = len(parent.devices), (parent.memory_mib or DEVICE_GIB * 1024) // 1024, len(parent.cpus) or 1
        for turn in range(4):
            request = self._request(*limits)
            try:
                with fail_if_stuck():
                    lease = self._acquire(request)
            except hwlease.Error as error:
                # The record was deleted while the parent was suspended and could not write it again.
                if "whose record is gone" in str(error):
                    return
                raise
            # If the parent lease has been released, this lease may have come from the host instead.
            inside = bool(self._oracle.users(group))
            if inside and not {d.key for d in lease.devices} <= {d.key for d in parent.devices}:
                raise Violation(f"{lease} is not within {parent}")
            identity = (group, 2 * turn + member) if inside else (self._new_group(), 0)
            with lease, self._using(lease, request, *identity):
                if inside:
                    self._journal.count("nested")
                self._work_briefly()

    def _spawn(self):
        """Spawn a job that ends by itself, at its time limit, or when its lease is released."""
        request, group = self._request(max_devices=2, max_cpus=3), self._new_group()
        seconds, time_limit = self._random.choice([(0.02, None), *[(60, 0.15)] * 3, *[(60, None)] * 6])
        with self._acquire(request) as lease, self._using(lease, request, group):
            try:
                command = [*_JOB, self._folder, str(group), str(seconds)]
                job = lease.spawn(command, time_limit=time_limit, grace=_GRACE_S)
            except hwlease.Error as error:
                if "launcher was killed" not in str(error):
                    raise
            else:
                self._journal.count("jobs by spawn")
                with suppress(hwlease.Timeout):
                    job.wait(self._random.uniform(0, 0.2) if (seconds, time_limit) == (60, None) else None)
        if survivors := self._oracle.users(group):
            raise Violation(f"survivor: pids {survivors} outlived {lease}")

    def _run_arguments(self, group):
        """Return the words after `hwlease run` for a job that reaches its time limit."""
        request = self._request(max_devices=2, max_cpus=3)
        flags = [f"--{key}={request[key]}" for key in ("memory", "cpus") if key in request]
        flags += ["-q", f"-n{request['devices']}", "--time-limit=0.15", f"--grace={_GRACE_S}"]
        # `env` is there for the other users, who may run this Python although its folder's mode forbids it.
        return [*flags, "--", "/usr/bin/env", *_JOB, self._folder, str(group), "60"]

    def _run_command(self):
        command = [*_HWLEASE, "run", *self._run_arguments(self._new_group())]
        # Reading stderr to its end waits for the keeper too, even if the launcher is killed.
        done = subprocess.run(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
        # If a fault kills the job's first process, the others are rightly named as leftovers.
        said = [line for line in done.stderr.splitlines() if "what the job left running" not in line]
        if done.returncode == 69 and _blames_the_tool(done.stderr):
            self._journal.count(REFUSALS)
        elif said or done.returncode not in (124, 125, 137, -signal.SIGKILL):
            raise Violation(f"`hwlease run` exited with {done.returncode}: {done.stderr}")
        if done.returncode == 124:
            self._journal.count("grants")
            self._journal.count("jobs by run")

    def _detach(self):
        """Submit a job as any user, sometimes after another, and check what its record says in the end."""
        uid, group = self._random.choice(OTHER_UIDS), self._new_group()
        if not _SETPRIV or "HWLEASE_SIMULATE" not in os.environ:
            uid = None  # The flaky tool keeps files that only our user can write.
        after = []
        if self._random.random() < 0.3 and (
            first := self._hwlease_as(uid, "run", "-dq", "-n0", "--", "/bin/true")
        ):
            after = ["--after", first.stdout.strip()]
        if not (submitted := self._hwlease_as(uid, "run", "-dq", *after, *self._run_arguments(group))):
            return
        job_id = submitted.stdout.strip()
        signal.alarm((2 if after else 1) * STUCK_S)  # The two jobs wait one after the other.
        # A fault may have killed the job, a supervisor or both jobs' launchers.
        if not (waited := self._hwlease_as(uid, "wait", job_id, statuses=(1, 124, 125, 137, 143))):
            return
        if survivors := self._oracle.users(group):
            raise Violation(f"survivor: pids {survivors} outlived the detached job {job_id}")
        log = Path(self._state_folder(uid), "hwlease", "logs", f"{job_id}.log").read_text()
        if [line for line in log.splitlines() if "left running" not in line and "will not start" not in line]:
            raise Violation(f"the detached job {job_id} printed: {log}")
        if waited.returncode == 124:
            self._journal.count("grants")
            self._journal.count("detached jobs")

    def _state_folder(self, uid):
        return os.path.join(os.path.dirname(os.environ["HWLEASE_DIR"]), f"state-{uid}")

    def _hwlease_as(self, uid, *arguments, statuses=(0,)):
        """Run a command as a user. Return None if a fault has killed it, or the tool has failed."""
        may_read = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        prefix = [_SETPRIV, f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *may_read] if uid else []
        environ = os.environ | dict.fromkeys(("XDG_STATE_HOME", "XDG_CACHE_HOME"), self._state_folder(uid))
        options = {"env": environ, "capture_output": True, "text": True, "start_new_session": True}
        done = subprocess.run([*prefix, *_HWLEASE, *arguments], **options)
        if done.returncode in statuses:
            return done
        if done.returncode == 69 and _blames_the_tool(done.stderr):
            self._journal.count(REFUSALS)
        elif done.returncode != -signal.SIGKILL and "launcher was killed" not in done.stderr:
            raise Violation(f"`hwlease {arguments[0]}` exited with {done.returncode}: {done.stderr}")
        return None
