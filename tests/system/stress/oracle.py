"""An independent record of who uses each device and CPU, kept in locks on files that hwlease does not know.

There is one file for each device and CPU. A process that uses one locks a byte range in it, at an offset that
identifies the use and with a length equal to the amount used. It then adds up all locked ranges.

These are classic POSIX locks on purpose. The kernel drops them from a killed process before it drops the kind
of lock that hwlease uses, so a dead holder is never seen together with the next one.
"""

import fcntl
import os
import struct
from collections import Counter, namedtuple

DEVICES, DEVICE_GIB, CPUS = 12, 80, 16
CAPACITY = {f"sim-{n}": DEVICE_GIB for n in range(DEVICES)} | {f"cpu-{n}": 1 for n in range(CPUS)}

Use = namedtuple("Use", "group member amount")
Use.__doc__ = "A group is a lease with its job (member 0), and the leases nested in it (members from 1)."

_MEMBERS, _WIDTH = 64, 128
_FLOCK = struct.Struct("hhqqi4x")


class Violation(Exception):
    """hwlease broke one of its guarantees."""


def amounts_in(environ):
    """Return how much of each device and CPU a job with these variables may use."""
    gib = int(environ.get("HWLEASE_MEMORY_MIB", DEVICE_GIB * 1024)) // 1024
    amounts = {key: gib for key in environ["HWLEASE_DEVICES"].split(",") if key}
    for run in filter(None, environ.get("HWLEASE_CPUS", "").split(",")):
        first, _, last = run.partition("-")
        amounts |= {f"cpu-{n}": 1 for n in range(int(first), int(last or first) + 1)}
    return amounts


class Oracle:
    """Records and checks this process's uses. A forked child can keep using it, and starts with no uses."""

    def __init__(self, folder):
        self._files = {name: os.open(f"{folder}/{name}", os.O_RDONLY | os.O_CREAT) for name in CAPACITY}

    def enter(self, amounts, group, member=0):
        """Record a use of these amounts. Raise `Violation` if a device or CPU is then over its capacity."""
        for name, amount in amounts.items():
            fcntl.lockf(self._files[name], fcntl.LOCK_SH, amount, (group * _MEMBERS + member) * _WIDTH)
        for name, amount in amounts.items():
            self._check(name, Use(group, member, amount))

    def leave(self, amounts):
        for name in amounts:
            fcntl.lockf(self._files[name], fcntl.LOCK_UN)

    def _check(self, name, own):
        first = self.others(name)
        if _fits({own, *first}, CAPACITY[name]):
            return
        # A scan takes time, so it may see both a holder and the next one. Uses that appear in two scans in a
        # row really did overlap.
        together = {use: pid for use, pid in self.others(name).items() if use in first} | {own: os.getpid()}
        if not _fits(together, CAPACITY[name]):
            whole = any(use.amount == CAPACITY[name] for use in together)
            users = ", ".join(f"pid {pid} as {use}" for use, pid in together.items())
            raise Violation(f"{'double grant of' if whole else 'overfilled card'} {name}: {users}")

    def others(self, name):
        """Return other processes' uses of a device or CPU, each with the pid of one process that has it."""
        found, unknown = {}, [(0, 2**62)]
        while unknown:
            start, end = unknown.pop()
            query = _FLOCK.pack(fcntl.F_WRLCK, 0, start, end - start, 0)
            kind, _, at, length, pid = _FLOCK.unpack(fcntl.fcntl(self._files[name], fcntl.F_GETLK, query))
            if kind != fcntl.F_UNLCK:
                found[Use(*divmod(at // _WIDTH, _MEMBERS), length)] = pid
                unknown += [(low, high) for low, high in ((start, at), (at + length, end)) if low < high]
        return found

    def users(self, group=None):
        """Return the other pids that use anything, or with `group`, only that lease's holder and job."""
        uses = (entry for name in CAPACITY for entry in self.others(name).items())
        return {pid for use, pid in uses if group is None or (use.group, use.member) == (group, 0)}


def _fits(uses, capacity):
    outer, nested = Counter(), Counter()
    for use in uses:
        (nested if use.member else outer)[use.group] += use.amount
    within_parents = all(nested[group] <= amount for group, amount in outer.items())
    return within_parents and sum((outer | nested).values()) <= capacity
