"""Fault injection: kill -9, SIGSTOP and deletion, aimed only at this run's own processes and store."""

import os
import random
import shutil
import signal
import time
from contextlib import suppress

import psutil

FAULTS = {
    "holders killed": 6,
    "waiters killed": 4,
    "launchers killed": 3,
    "keepers killed": 3,
    "process groups killed": 3,
    "fork servers killed": 1,
    "processes stopped": 8,
    "files deleted": 1,
    "stores deleted": 1,
}
"""Each kind of fault, with its weight in the random choice."""
LONG_STOPS = "stopped for 4 s"
"""A suspension this long lets later requests skip the suspended waiter."""

_LONG_STOP_S, _LONG_STOP_EVERY_S = 4, 20


class Chaos:
    """Injects random faults, and counts them in the journal."""

    def __init__(self, store, oracle, journal, seed):
        self._store, self._oracle, self._journal = store, oracle, journal
        self._random = random.Random(seed)
        self._suspended_until = {}
        self._damaged_launchers = set()
        """Launchers whose job has lost a supervisor. hwlease can end a job only if the other survives."""
        self._next_long_stop = time.monotonic() + _LONG_STOP_EVERY_S

    def inject_fault(self, worker_pids):
        # Prefer the faults that have not happened yet, so that even a short run has every kind.
        weights = {fault: 1 for fault in FAULTS if not self._journal.total(fault)} or FAULTS
        [fault] = self._random.choices(list(weights), weights.values())
        workers = [psutil.Process(pid) for pid in worker_pids]
        # If the target has already ended, or there is none, the fault is not counted.
        with suppress(psutil.NoSuchProcess, ProcessLookupError, FileNotFoundError, IndexError):
            self._inject(fault, workers)
            self._journal.count(fault)
        if time.monotonic() > self._next_long_stop:
            self._next_long_stop += _LONG_STOP_EVERY_S
            self._suspend(self._random.choice(workers), _LONG_STOP_S)
            self._journal.count(LONG_STOPS)

    def resume(self, everyone=False):
        for process, until in list(self._suspended_until.items()):
            if everyone or until <= time.monotonic():
                del self._suspended_until[process]
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def _inject(self, fault, workers):
        pick = self._random.choice
        match fault:
            case "holders killed":
                ours, users = psutil.Process().children(recursive=True), self._oracle.users()
                pick([process for process in ours if process.pid in users]).kill()
            case "waiters killed":
                users = self._oracle.users()
                pick([worker for worker in workers if worker.pid not in users]).kill()
            case "launchers killed":
                self._pick_launcher(workers).kill()
            case "keepers killed":
                children = self._pick_launcher(workers).children()
                pick([child for child in children if child.name() == "hwlease-keeper"]).kill()
            case "process groups killed":
                os.killpg(self._pick_launcher(workers).pid, signal.SIGKILL)
            case "fork servers killed":
                pick(_fork_servers_and_launchers(workers)[0]).kill()
            case "processes stopped":
                self._suspend(pick(psutil.Process().children(recursive=True)), self._random.uniform(0, 0.1))
            case "files deleted":
                for name in os.listdir(self._store):
                    with suppress(OSError):
                        os.unlink(f"{self._store}/{name}")
            case "stores deleted":
                # Rename it first. Others keep adding files, so rmdir would seldom find it empty.
                os.rename(self._store, moved := f"{self._store}.deleted.{time.monotonic_ns()}")
                shutil.rmtree(moved, ignore_errors=True)

    def _pick_launcher(self, workers):
        launcher = self._random.choice(
            [each for each in _fork_servers_and_launchers(workers)[1] if each not in self._damaged_launchers]
        )
        self._damaged_launchers.add(launcher)
        return launcher

    def _suspend(self, process, seconds):
        process.suspend()
        self._suspended_until[process] = max(
            self._suspended_until.get(process, 0), time.monotonic() + seconds
        )


def _fork_servers_and_launchers(workers):
    """Return the fork servers, and the launchers: their children, and each `hwlease run` with a job."""
    children = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            children.setdefault(process.ppid(), []).append(process)
    fork_servers, launchers = [], []
    for child in (child for worker in workers for child in children.get(worker.pid, ())):
        with suppress(psutil.NoSuchProcess):
            if child.cmdline()[1:2] == ["-c"]:
                fork_servers.append(child)
                launchers += children.get(child.pid, ())
            elif child.cmdline()[1:2] == ["-m"] and child.pid in children:
                launchers.append(child)
    # A detached job's launcher is an orphan, which this process has adopted.
    for child in children.get(os.getpid(), ()):
        with suppress(psutil.NoSuchProcess):
            if "-dq" in child.cmdline() and child.pid == os.getsid(child.pid):
                launchers.append(child)
    return fork_servers, launchers
