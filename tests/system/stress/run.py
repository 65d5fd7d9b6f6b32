"""Make grants from 18 processes under kill -9, SIGSTOP and deletion of the store, and check every grant.

The run ends at the first failure, or when it has made the grants and seen every kind of lease and fault. The
seed fixes each process's choices, but not how the processes interleave.

The devices are the simulator's, which answers at once. With `--tool flaky`, a slow tool lists them, and fails
at random.
"""

import argparse
import ctypes
import importlib
import itertools
import os
import pkgutil
import random
import shlex
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
from chaos import FAULTS, LONG_STOPS, Chaos
from flaky_tool import TOOL_EVENTS
from journal import Journal
from oracle import CPUS, DEVICE_GIB, DEVICES, Oracle
from worker import LEASES, OTHER_UIDS, REFUSALS, STUCK_S, Worker, despite_the_tool, fork

import hwlease
from hwlease.testing import FakeHost

WORKERS = [
    # The workers that start jobs keep our uid, since Python may be in root's home, where no other user can
    # run it.
    *[(None, extra_action) for extra_action in ("spawn", "spawn", "run", "nest")],
    # These submit each job as one of the other users, through a program that lets that user run Python.
    *[(None, "detach")] * 2,
    *[(uid, extra_action) for uid in OTHER_UIDS for extra_action in (None, None, None, "nest")],
]
"""Each worker's uid, and what it does besides holding leases."""

_GRANTS_PER_FAULT = 30
_POLL_S = 0.02
_PROGRESS_EVERY_S = 30
_PR_SET_CHILD_SUBREAPER = 36


class Stress:
    """One stress run. It replaces the workers that die, and injects faults as the grants go by."""

    def __init__(self, folder, grants, seed, is_flaky):
        self._folder, self._grants, self._seed = folder, grants, seed
        self.events = (*LEASES, *FAULTS, LONG_STOPS, *((*TOOL_EVENTS, REFUSALS) if is_flaky else ()))
        self.oracle, self.journal = Oracle(folder), Journal(folder, (*self.events, "finish"))
        # Reading a tool starts Python too, so every worker then keeps our uid.
        self.roles = [(None if is_flaky else uid, extra_action) for uid, extra_action in WORKERS]
        self._workers, self._pid = {}, os.getpid()
        self._worker_numbers = itertools.count()

    def run(self):
        chaos = Chaos(os.environ["HWLEASE_DIR"], self.oracle, self.journal, self._seed)
        began = time.monotonic()
        next_fault, next_progress = 0, began + _PROGRESS_EVERY_S
        while not self.journal.failures() and not self._has_seen_enough():
            self._reap()
            for slot in set(range(len(WORKERS))) - set(self._workers.values()):
                self._start_worker(slot)
            time.sleep(_POLL_S)
            chaos.resume()
            if (grants := self.journal.total("grants")) >= next_fault:
                next_fault = grants + (_GRANTS_PER_FAULT if all(map(self.journal.total, FAULTS)) else 1)
                chaos.inject_fault(list(self._workers))
            if time.monotonic() > next_progress:
                next_progress += _PROGRESS_EVERY_S
                print(f"{grants:,} grants after {time.monotonic() - began:.0f} s", flush=True)
        chaos.resume(everyone=True)
        self._finish()

    def _has_seen_enough(self):
        return self.journal.total("grants") >= self._grants and all(
            map(self.journal.total, (*LEASES, *FAULTS))
        )

    def _start_worker(self, slot):
        uid, extra_action = self.roles[slot]
        worker = Worker(
            self._folder, self.oracle, self.journal, f"{self._seed}/{next(self._worker_numbers)}", uid
        )
        self._workers[fork(self.journal, worker.run, extra_action, self._is_over)] = slot

    def _is_over(self):
        """Return whether the worker that calls this should exit."""
        return self.journal.total("finish") or os.getppid() != self._pid

    def _reap(self):
        """Reap the children that have ended, and return whether any are left."""
        try:
            while pid := os.waitpid(-1, os.WNOHANG)[0]:
                self._workers.pop(pid, None)
        except ChildProcessError:
            return False
        return True

    def _finish(self):
        """Check that, once the faults stop, every waiter is served, every process ends and all is free."""
        self.journal.count("finish")
        deadline = time.monotonic() + STUCK_S + 5
        while self._reap() and not self.journal.failures():
            if time.monotonic() > deadline:
                left = [process.as_dict(["pid", "cmdline"]) for process in psutil.Process().children(True)]
                self.journal.fail(f"survivor: {left}")
            time.sleep(0.01)
        take_all = partial(hwlease.Pool().try_acquire, DEVICES, cpus=CPUS)
        if not self.journal.failures() and not despite_the_tool(self.journal, take_all):
            self.journal.fail("something is still held or queued, though every process has ended")

    def kill_what_is_left(self):
        while self._reap():
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def install_flaky_tool(host, folder):
    """Give the host a tool and its plugin, in place of the simulator."""
    here, tool = Path(__file__).resolve().parent, host.folder / "bin" / "flaky-smi"
    command = shlex.join([sys.executable, "-S", str(here / "flaky_tool.py"), folder])
    tool.write_text(f"#!/bin/sh\nexec {command}\n")
    tool.chmod(0o755)
    (package := host.folder / "flaky-1.0.dist-info").mkdir()
    (package / "METADATA").write_text("Name: flaky\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[hwlease]\nflaky = flaky_plugin\n")
    sys.path.append(str(host.folder))
    host.environ["PYTHONPATH"] = f"{host.folder}:{here}"
    del host.environ["HWLEASE_SIMULATE"]


def enter_a_simulated_host(folder, is_flaky):
    os.chmod(folder, 0o755)
    os.umask(0o022)
    host = FakeHost(
        f"{folder}/host", {"HWLEASE_SIMULATE": f"{DEVICES}x{DEVICE_GIB}G", "HWLEASE_HISTORY": "off"}
    )
    host.add_file("/sys/devices/system/cpu/online", f"0-{CPUS - 1}")
    if is_flaky:
        install_flaky_tool(host, folder)
    host.folder.chmod(0o1777)  # As in /dev/shm, any user can make the store again after it is deleted.
    for name in [name for name in os.environ if name.startswith(("HWLEASE_", "SIM_", "XDG_"))]:
        del os.environ[name]
    os.environ.update(host.environ)


def import_what_workers_need():
    """Import the whole engine now, since workers with another uid may be unable to read its files."""
    for module in pkgutil.walk_packages(
        importlib.import_module("hwlease.engine").__path__, "hwlease.engine."
    ):
        importlib.import_module(module.name)
    pool = hwlease.Pool()
    with pool.acquire(cpus=1, memory="1G"):
        pool.status()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--grants", type=int, required=True)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--tool", choices=["flaky"])
    args = parser.parse_args()
    # Orphans come to this process, so that none escapes being counted or cleaned up.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_long, (1, 0, 0, 0)))
    is_flaky = args.tool == "flaky"
    # /dev/shm may forbid running the tool.
    with tempfile.TemporaryDirectory(prefix="stress-", dir=None if is_flaky else "/dev/shm") as folder:
        enter_a_simulated_host(folder, is_flaky)
        if not is_flaky:
            import_what_workers_need()
        stress, began = Stress(folder, args.grants, args.seed, is_flaky), time.monotonic()
        print(f"seed {args.seed}; processes: {len(WORKERS)}; users: {len(dict(stress.roles))}", flush=True)
        try:
            stress.run()
        finally:
            failures = stress.journal.failures()
            stress.kill_what_is_left()
        for event in stress.events:
            print(f"{stress.journal.total(event):>9,} {event}")
    verdict = (
        f"FAILED\n{failures}" if failures else "no double grant, overfilled card, survivor or stuck waiter"
    )
    print(f"after {time.monotonic() - began:.0f} s: {verdict}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
