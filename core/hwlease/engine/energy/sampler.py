"""One background thread that keeps every tally current, and marks between which energy is measured."""

from __future__ import annotations

import os
import signal
import threading
from typing import TYPE_CHECKING

from hwlease._base import waits
from hwlease._base.descriptors import Descriptor, opening
from hwlease.engine.energy import totals
from hwlease.engine.energy.sensor_groups import FileFeed, ProbeFeed
from hwlease.host import Host

if TYPE_CHECKING:
    from hwlease._base.children import Forker
    from hwlease.engine.energy.plan import Outcomes, Plan

PATIENCE_S = 2.0

Mark = tuple[float, list[totals.State]]
"""A moment, and the state of every tally then."""


class Sampler:
    """With `resident`, it reads counter files in this process, and replaces probes that crash or hang."""

    def __init__(self, plan: Plan, forker: Forker, resident: bool = False) -> None:
        self._lock = threading.RLock()
        self._answered = threading.Condition(self._lock)
        self._thread: threading.Thread | None = None
        self._last_states: list[totals.State] | None = None
        with opening:
            self._stop = Descriptor(os.eventfd(0))
        here = [s for s in plan.readable if resident and s.path and s.method == "counter"]
        away = [s for s in plan.readable if not (resident and s.path and s.method == "counter")]
        self._files = FileFeed(Host(plan.environ), here)
        self._probed = [
            ProbeFeed(plan, [s for s in away if s.backend == backend], forker, restarts=resident)
            for backend in dict.fromkeys(s.backend for s in away)
        ]
        self._probed_tallies = [tally for feed in self._probed for tally in feed.tallies]
        self._tallies = [*self._files.tallies, *self._probed_tallies]

    def start(self) -> None:
        if self._tallies:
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
                    fds = [self._stop.fd, *(feed.probe.channel.fd for feed in self._probed if feed.probe)]
                    due = min(feed.due for feed in (self._files, *self._probed))
                ready = waits.ready(fds, due - totals.now())
        finally:
            self._free()

    def _tend(self, ready: list[int]) -> None:
        if self._files.due <= totals.now():
            self._files.read()
        for feed in self._probed:
            if feed.probe and feed.probe.channel.fd in ready:
                feed.receive()
            elif feed.due <= totals.now():
                feed.tend()

    def mark(self, patience_s: float = PATIENCE_S, await_power: bool = True) -> Mark:
        """Every tally as of now. Counters are read afresh; of power, only a first sample is waited for."""
        with self._lock:
            if self._probed:
                self._refresh(patience_s, await_power)
            at = totals.now()
            if self._last_states is not None:
                return at, self._last_states
            states = self._files.states(at)
            if self._probed:
                states += [tally.state(at) for tally in self._probed_tallies]
            return at, states

    def _refresh(self, patience_s: float, await_power: bool) -> None:
        began = totals.now()
        behind = [feed for feed in self._probed if feed.counters or await_power]
        while behind := [feed for feed in behind if feed.is_behind(began)]:
            # Patience runs from when a request went out, so a probe that hangs is waited for only once.
            deadline = max(min(began, feed.ask()) for feed in behind) + patience_s
            if (left := deadline - totals.now()) <= 0:
                break
            self._answered.wait(left)
        for feed in behind:
            for counter in feed.counters:
                counter.miss(totals.NO_ANSWER)

    def between(self, start: Mark, end: Mark) -> Outcomes:
        (began, firsts), (ended, lasts) = start, end
        with self._lock:
            return {
                tally.key: tally.between(first, last, began, ended)
                for tally, first, last in zip(self._tallies, firsts, lasts, strict=True)
            }

    def stop(self) -> None:
        """Have everything freed soon. This waits for nothing, so the garbage collector may call it."""
        with opening:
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
            for feed in self._probed:
                feed.close()
            self._answered.notify_all()
        self._stop.close()

    def _freeze(self, why: str) -> None:
        at, outage = totals.now(), totals.Outage(why)
        self._last_states = [(*tally.state(at)[:2], outage) for tally in self._tallies]
