"""The blows: kill -9, SIGSTOP and deletion, aimed only at this run's own processes and store."""

import os
import random
import shutil
import signal
import time
from contextlib import suppress

import psutil

BLOWS = {
    "holders killed": 6,
    "waiters killed": 4,
    "launchers killed": 3,
    "keepers killed": 3,
    "process groups killed": 3,
    "helpers killed": 1,
    "processes stopped": 8,
    "files deleted": 1,
    "stores deleted": 1,
}
"""With their weights."""
LONG_STOPS = "stopped for 4 s"
"""Long enough for a waiter to be passed over."""

_LONG_STOP_S, _LONG_STOP_EVERY_S = 4, 20


class Chaos:
    def __init__(self, store, oracle, journal, seed):
        self._store, self._oracle, self._journal = store, oracle, journal
        self._random = random.Random(seed)
        self._stopped = {}
        self._bereaved = set()
        """Launchers whose job has lost a supervisor. To lose both is beyond what hwlease promises."""
        self._next_long_stop = time.monotonic() + _LONG_STOP_EVERY_S

    def strike(self, worker_pids):
        # Those that have yet to land come first, so that even a short run sees them all.
        due = {blow: 1 for blow in BLOWS if not self._journal.total(blow)} or BLOWS
        [blow] = self._random.choices(list(due), due.values())
        workers = [psutil.Process(pid) for pid in worker_pids]
        # A victim that has gone, or no victim at all, is a miss.
        with suppress(psutil.NoSuchProcess, ProcessLookupError, FileNotFoundError, IndexError):
            self._deal(blow, workers)
            self._journal.count(blow)
        if time.monotonic() > self._next_long_stop:
            self._next_long_stop += _LONG_STOP_EVERY_S
            self._stop(self._random.choice(workers), _LONG_STOP_S)
            self._journal.count(LONG_STOPS)

    def resume(self, everyone=False):
        for process, until in list(self._stopped.items()):
            if everyone or until <= time.monotonic():
                del self._stopped[process]
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def _deal(self, blow, workers):
        pick = self._random.choice
        match blow:
            case "holders killed":
                ours, users = psutil.Process().children(recursive=True), self._oracle.users()
                pick([process for process in ours if process.pid in users]).kill()
            case "waiters killed":
                users = self._oracle.users()
                pick([worker for worker in workers if worker.pid not in users]).kill()
            case "launchers killed":
                self._bereave(workers).kill()
            case "keepers killed":
                pick(self._bereave(workers).children()).kill()
            case "process groups killed":
                os.killpg(self._bereave(workers).pid, signal.SIGKILL)
            case "helpers killed":
                pick(_supervision(workers)[0]).kill()
            case "processes stopped":
                self._stop(pick(psutil.Process().children(recursive=True)), self._random.uniform(0, 0.1))
            case "files deleted":
                for name in os.listdir(self._store):
                    with suppress(OSError):
                        os.unlink(f"{self._store}/{name}")
            case "stores deleted":
                # Moved first: while others keep adding files, rmdir would seldom find it empty.
                os.rename(self._store, doomed := f"{self._store}.deleted.{time.monotonic_ns()}")
                shutil.rmtree(doomed, ignore_errors=True)

    def _bereave(self, workers):
        launcher = self._random.choice(
            [each for each in _supervision(workers)[1] if each not in self._bereaved]
        )
        self._bereaved.add(launcher)
        return launcher

    def _stop(self, process, seconds):
        process.suspend()
        self._stopped[process] = max(self._stopped.get(process, 0), time.monotonic() + seconds)


def _supervision(workers):
    """The pools' helpers, and the launchers: the helpers' children, and each `hwlease run` with a job."""
    children = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            children.setdefault(process.ppid(), []).append(process)
    helpers, launchers = [], []
    for child in (child for worker in workers for child in children.get(worker.pid, ())):
        with suppress(psutil.NoSuchProcess):
            if child.cmdline()[1:2] == ["-c"]:
                helpers.append(child)
                launchers += children.get(child.pid, ())
            elif child.cmdline()[1:2] == ["-m"] and child.pid in children:
                launchers.append(child)
    return helpers, launchers
