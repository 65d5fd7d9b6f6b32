"""One background thread that keeps every tally current, and marks between which energy is measured."""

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
    from hwlease.engine.energy.result import Outcomes
    from hwlease.framework.probe import ProbeCache

READ_TIMEOUT_S = 2.0

Snapshot = tuple[float, list[totals.State]]
"""A moment, and the state of every tally then."""


class Sampler:
    """With `resident`, it reads counter files in this process, and replaces probes that crash or hang."""

    def __init__(self, plan: SensorPlan, probes: ProbeCache, long_lived: bool = False) -> None:
        self._lock = threading.RLock()
        self._answered = threading.Condition(self._lock)
        self._thread: threading.Thread | None = None
        self._last_states: list[totals.State] | None = None
        with fork_lock:
            self._stop = CloseOnForkFd(os.eventfd(0))
        here = [s for s in plan.readable if long_lived and s.path and s.method == "counter"]
        away = [s for s in plan.readable if not (long_lived and s.path and s.method == "counter")]
        self._files = FileGroup(Host(plan.environ), here)
        self._probed = [
            ProbeGroup(plan, [s for s in away if s.backend == backend], probes, restarts=long_lived)
            for backend in dict.fromkeys(s.backend for s in away)
        ]
        self._probed_totals = [energy_total for group in self._probed for energy_total in group.totals]
        self._totals = [*self._files.totals, *self._probed_totals]

    def start(self) -> None:
        if self._totals:
            thread = threading.Thread(target=self._run, name="hwlease-energy", daemon=True)
            thread.start()
            self._thread = thread

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are the program's
        ready: list[int] = []
        try:
            while self._stop.fd not in ready:
                with self._lock:
                    self._tend(ready)
                    self._answered.notify_all()
                    fds = [self._stop.fd, *(group.probe.channel.fd for group in self._probed if group.probe)]
                    due = min(group.due for group in (self._files, *self._probed))
                ready = waits.poll_readable(fds, due - totals.now())
        finally:
            self._free()

    def _tend(self, ready: list[int]) -> None:
        if self._files.due <= totals.now():
            self._files.read()
        for group in self._probed:
            if group.probe and group.probe.channel.fd in ready:
                group.receive()
            elif group.due <= totals.now():
                group.poll_if_due()

    def snapshot(self, timeout_s: float = READ_TIMEOUT_S, await_power: bool = True) -> Snapshot:
        """Every tally as of now. Counters are read afresh; of power, only a first sample is waited for."""
        with self._lock:
            if self._probed:
                self._refresh(timeout_s, await_power)
            at = totals.now()
            if self._last_states is not None:
                return at, self._last_states
            states = self._files.states(at)
            if self._probed:
                states += [energy_total.state(at) for energy_total in self._probed_totals]
            return at, states

    def _refresh(self, timeout_s: float, await_power: bool) -> None:
        began = totals.now()
        behind = [group for group in self._probed if group.counters or await_power]
        while behind := [group for group in behind if group.is_behind(began)]:
            # Patience runs from when a request went out, so a probe that hangs is waited for only once.
            deadline = max(min(began, group.ask()) for group in behind) + timeout_s
            if (left := deadline - totals.now()) <= 0:
                break
            self._answered.wait(left)
        for group in behind:
            for counter in group.counters:
                counter.miss(totals.NO_ANSWER)

    def between(self, start: Snapshot, end: Snapshot) -> Outcomes:
        (began, firsts), (ended, lasts) = start, end
        with self._lock:
            return {
                energy_total.key: energy_total.between(first, last, began, ended)
                for energy_total, first, last in zip(self._totals, firsts, lasts, strict=True)
            }

    def stop(self) -> None:
        """Have everything freed soon. This waits for nothing, so the garbage collector may call it."""
        with fork_lock:
            if self._thread and not self._stop.closed:
                os.eventfd_write(self._stop.fd, 1)
            elif not self._thread:
                self._stop.close()

    def close(self) -> None:
        self.stop()
        if self._thread:
            self._thread.join()
        else:
            self._free()

    def disown(self) -> None:
        """For a forked child, where the thread is gone, its lock may be held and descriptors are closed."""
        self._lock, self._thread, self._probed = threading.RLock(), None, []
        self._freeze("the window was opened before a fork")

    def _free(self) -> None:
        with self._lock:
            self._freeze("the meter was closed first")
            self._files.close()
            for group in self._probed:
                group.close()
            self._answered.notify_all()
        self._stop.close()

    def _freeze(self, why: str) -> None:
        at, gap = totals.now(), totals.ReadGap(why)
        self._last_states = [(*energy_total.state(at)[:2], gap) for energy_total in self._totals]
