"""Who uses what, according to kernel locks on files that hwlease knows nothing of.

There is a file for each device and CPU. Whoever uses one locks a range that is its own alone, as long as the
amount that it uses, and then adds up everyone's.

These are classic POSIX locks, on purpose. A killed process loses them while its descriptors are closed, and
locks of hwlease's kind only afterwards, so a dead holder is never seen beside its successor.
"""

import fcntl
import os
import struct
from collections import Counter, namedtuple

DEVICES, DEVICE_GIB, CPUS = 12, 80, 16
CAPACITY = {f"sim-{n}": DEVICE_GIB for n in range(DEVICES)} | {f"cpu-{n}": 1 for n in range(CPUS)}

Use = namedtuple("Use", "family member amount")
Use.__doc__ = "A family is a lease with its job (member 0), and the leases nested in it (members from 1)."

_MEMBERS, _WIDTH = 64, 128
_FLOCK = struct.Struct("hhqqi4x")


class Violation(Exception):
    pass


def amounts_in(environ):
    """What a job with these variables may use."""
    gib = int(environ.get("HWLEASE_MEMORY_MIB", DEVICE_GIB * 1024)) // 1024
    amounts = {key: gib for key in environ["HWLEASE_DEVICES"].split(",") if key}
    for run in filter(None, environ.get("HWLEASE_CPUS", "").split(",")):
        first, _, last = run.partition("-")
        amounts |= {f"cpu-{n}": 1 for n in range(int(first), int(last or first) + 1)}
    return amounts


class Oracle:
    """A forked child may go on with it, and starts out using nothing."""

    def __init__(self, folder):
        self._files = {name: os.open(f"{folder}/{name}", os.O_RDONLY | os.O_CREAT) for name in CAPACITY}

    def enter(self, amounts, family, member=0):
        """Raises `Violation` if there is no room for these."""
        for name, amount in amounts.items():
            fcntl.lockf(self._files[name], fcntl.LOCK_SH, amount, (family * _MEMBERS + member) * _WIDTH)
        for name, amount in amounts.items():
            self._judge(name, Use(family, member, amount))

    def leave(self, amounts):
        for name in amounts:
            fcntl.lockf(self._files[name], fcntl.LOCK_UN)

    def _judge(self, name, own):
        first = self.others(name)
        if _fits({own, *first}, CAPACITY[name]):
            return
        # A scan takes time, and may see both a user and its successor. Those in two scans did overlap.
        together = {use: pid for use, pid in self.others(name).items() if use in first} | {own: os.getpid()}
        if not _fits(together, CAPACITY[name]):
            whole = any(use.amount == CAPACITY[name] for use in together)
            users = ", ".join(f"pid {pid} as {use}" for use, pid in together.items())
            raise Violation(f"{'double grant of' if whole else 'overfilled card'} {name}: {users}")

    def others(self, name):
        """The uses of a resource by other processes, each with the pid of one of its users."""
        found, unknown = {}, [(0, 2**62)]
        while unknown:
            start, end = unknown.pop()
            question = _FLOCK.pack(fcntl.F_WRLCK, 0, start, end - start, 0)
            kind, _, at, length, pid = _FLOCK.unpack(fcntl.fcntl(self._files[name], fcntl.F_GETLK, question))
            if kind != fcntl.F_UNLCK:
                found[Use(*divmod(at // _WIDTH, _MEMBERS), length)] = pid
                unknown += [(low, high) for low, high in ((start, at), (at + length, end)) if low < high]
        return found

    def users(self, family=None):
        """Other processes that use anything; with `family`, only as that lease's holder or job."""
        uses = (entry for name in CAPACITY for entry in self.others(name).items())
        return {pid for use, pid in uses if family is None or (use.family, use.member) == (family, 0)}


def _fits(uses, capacity):
    outer, nested = Counter(), Counter()
    for use in uses:
        (nested if use.member else outer)[use.family] += use.amount
    within_parents = all(nested[family] <= amount for family, amount in outer.items())
    return within_parents and sum((outer | nested).values()) <= capacity
