"""The sampler: a background thread that keeps each sensor's running total current.

The energy of an interval is the difference between two snapshots of those totals.
"""

from __future__ import annotations

import os
import signal
import threading
from typing import TYPE_CHECKING

from hwlease._base import waits
from hwlease._base.descriptors import CloseOnForkFd, fork_lock
from hwlease.engine.energy import totals
from hwlease.engine.energy.sensor_groups import FileGroup, ProbeGroup
from hwlease.host import Host

if TYPE_CHECKING:
    from hwlease.engine.energy.plan import SensorPlan
    from hwlease.engine.energy.result import Outcomes, SensorKey
    from hwlease.framework.probe import ProbeCache

READ_TIMEOUT_S = 2.0

Snapshot = tuple[float, list[totals.State]]
"""A time, and the state of every sensor's total at that time."""


class Sampler:
    """Reads the sensors of a plan at their intervals, and whenever a snapshot is taken.

    A Meter's sampler is `long_lived`: it reads counter files in this process, which makes a snapshot cheap.
    Other sensors are read in probes, which the sampler restarts after a crash or a hang. A job's sampler
    reads every sensor in a probe, and restarts no probe.
    """

    def __init__(self, plan: SensorPlan, probes: ProbeCache, long_lived: bool = False) -> None:
        self._lock = threading.RLock()
        self._answered = threading.Condition(self._lock)
        self._thread: threading.Thread | None = None
        self._final_states: list[totals.State] | None = None
        """The states that every snapshot returns once the sampler has ended."""
        with fork_lock:
            self._stop = CloseOnForkFd(os.eventfd(0))
        read_directly = [s for s in plan.readable if long_lived and s.path and s.method == "counter"]
        read_in_probes = [s for s in plan.readable if s not in read_directly]
        self._files = FileGroup(Host(plan.environ), read_directly)
        self._probed = [
            ProbeGroup(plan, [s for s in read_in_probes if s.backend == backend], probes, restarts=long_lived)
            for backend in dict.fromkeys(s.backend for s in read_in_probes)
        ]
        self._probed_totals = [energy_total for group in self._probed for energy_total in group.totals]
        self._totals = [*self._files.totals, *self._probed_totals]

    def start(self) -> None:
        if self._totals:
            thread = threading.Thread(target=self._run, name="hwlease-energy", daemon=True)
            thread.start()
            self._thread = thread

    def _run(self) -> None:
        # Block every signal in this thread, so that the kernel delivers them to the program's own threads.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        ready: list[int] = []
        try:
            while self._stop.fd not in ready:
                with self._lock:
                    self._serve_groups(ready)
                    self._answered.notify_all()
                    fds = [self._stop.fd, *(group.probe.channel.fd for group in self._probed if group.probe)]
                    due = min(group.due for group in (self._files, *self._probed))
                ready = waits.poll_readable(fds, due - totals.now())
        finally:
            self._clean_up()

    def _serve_groups(self, ready: list[int]) -> None:
        if self._files.due <= totals.now():
            self._files.read()
        for group in self._probed:
            if group.probe and group.probe.channel.fd in ready:
                group.receive()
            elif group.due <= totals.now():
                group.handle_deadline()

    def snapshot(self, timeout_s: float = READ_TIMEOUT_S, await_power: bool = True) -> Snapshot:
        """Read every counter, and return the state of all totals.

        It waits up to `timeout_s` for the probes. Power is not read again, but with `await_power` it waits
        for a sensor that has no sample yet.
        """
        with self._lock:
            if self._probed:
                self._wait_for_probes(timeout_s, await_power)
            at = totals.now()
            if self._final_states is not None:
                return at, self._final_states
            states = self._files.states(at)
            if self._probed:
                states += [energy_total.state(at) for energy_total in self._probed_totals]
            return at, states

    def _wait_for_probes(self, timeout_s: float, await_power: bool) -> None:
        began = totals.now()
        behind = [group for group in self._probed if group.counters or await_power]
        while behind := [group for group in behind if group.is_behind(began)]:
            # The timeout counts from when the request was sent. A probe that hangs therefore delays one
            # snapshot, and not all later snapshots too.
            deadline = max(min(began, group.ask()) for group in behind) + timeout_s
            if (left_s := deadline - totals.now()) <= 0:
                break
            self._answered.wait(left_s)
        for group in behind:
            for counter in group.counters:
                counter.miss(totals.NO_ANSWER)

    def between(self, start: Snapshot, end: Snapshot) -> Outcomes:
        """Return each sensor's joules and fault for the interval between two snapshots."""
        (began, firsts), (ended, lasts) = start, end
        with self._lock:
            return {
                energy_total.key: energy_total.between(first, last, began, ended)
                for energy_total, first, last in zip(self._totals, firsts, lasts, strict=True)
            }

    def used_from_outside(self, start: Snapshot, end: Snapshot) -> set[SensorKey]:
        """Return the sensors whose device a process outside the lease used between two snapshots."""
        with self._lock:
            return {each.key for each in self._probed_totals if each.was_used_from_outside(start[0], end[0])}

    def stop(self) -> None:
        """Tell the thread to clean up and end. This does not wait, so the garbage collector may call it."""
        with fork_lock:
            if self._thread and not self._stop.closed:
                os.eventfd_write(self._stop.fd, 1)
            elif not self._thread:
                self._stop.close()

    def close(self) -> None:
        """End the thread and the probes and close the files, and return when that is done."""
        self.stop()
        if self._thread:
            self._thread.join()
        else:
            self._clean_up()

    def abandon_after_fork(self) -> None:
        """Make this copy of the sampler safe for the windows that a forked child has inherited.

        In the child the thread is gone, the descriptors are closed, and the lock may be held for ever.
        """
        self._lock, self._thread, self._probed = threading.RLock(), None, []
        self._freeze("the window was opened before a fork")

    def _clean_up(self) -> None:
        with self._lock:
            self._freeze("the meter was closed first")
            self._files.close()
            for group in self._probed:
                group.close()
            self._answered.notify_all()
        self._stop.close()

    def _freeze(self, why: str) -> None:
        """Fix the totals at their present values. A window that ends later reports `why` as its fault."""
        at, gap = totals.now(), totals.ReadGap(why)
        self._final_states = [(*energy_total.state(at)[:2], gap) for energy_total in self._totals]
