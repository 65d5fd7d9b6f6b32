"""The state that a Meter shares with its windows: the sensor plan, the current sampler and their lock."""

from __future__ import annotations

import threading
import weakref

from hwlease._base.fork_hooks import register_own_fork_hooks
from hwlease.engine.energy.plan import SensorPlan
from hwlease.engine.energy.sampler import Sampler
from hwlease.errors import UsageError
from hwlease.framework.probe import ProbeCache

FIRST_READING_TIMEOUT_S = 5
"""The first reading gets extra time, because a probe must first load the vendor's library."""

_instances: weakref.WeakSet[SharedSampler] = weakref.WeakSet()


class SharedSampler:
    """Owns the sampler of one Meter, and replaces it in a forked child.

    The Meter and each of its windows refer to this object. The sampler runs until `close()` is called or all
    of them have been garbage-collected, so a window still works after the program has dropped its Meter.
    """

    def __init__(self, plan: SensorPlan, probes: ProbeCache) -> None:
        self.plan = plan
        self.lock = threading.RLock()
        """Guards `current` and the state of every window. A fork replaces it, so keep no reference to it."""
        self.current: Sampler | None = None
        """The running sampler. It is None after `close()`, and in a forked child until its first window."""
        self._probes = probes
        self._closed = False
        _instances.add(self)

    def start(self) -> Sampler:
        """Start a sampler, wait for its first readings and return it. Raises `UsageError` after `close()`."""
        if self._closed:
            raise UsageError("this Meter is closed; open windows inside its `with` block")
        sampler = self.current = Sampler(self.plan, self._probes, long_lived=True)
        weakref.finalize(self, sampler.stop).atexit = False
        sampler.start()
        sampler.snapshot(FIRST_READING_TIMEOUT_S)
        return sampler

    def close(self) -> None:
        with self.lock:
            sampler, self.current, self._closed = self.current, None, True
            if sampler:
                sampler.close()

    def reset_after_fork(self) -> None:
        """Drop the parent's sampler, because a forked child has neither its thread nor its descriptors."""
        self.lock = threading.RLock()
        if self.current:
            self.current.abandon_after_fork()
        self.current = None


def _reset_all_after_fork() -> None:
    for shared in _instances:
        shared.reset_after_fork()


register_own_fork_hooks(child=_reset_all_after_fork)
