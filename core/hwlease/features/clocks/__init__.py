"""Clocks for training loops: `if should_save(step): ...`. They work on every operating system."""

from hwlease.features.clocks.clock import GlobalClock, LocalClock

__all__ = ["GlobalClock", "LocalClock"]
