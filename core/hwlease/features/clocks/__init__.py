"""Clocks that tell a training loop when to log or save, as in `if should_save(step): ...`.

Unlike the rest of hwlease, they work on every operating system.
"""

from hwlease.features.clocks.clock import GlobalClock, LocalClock

__all__ = ["GlobalClock", "LocalClock"]
