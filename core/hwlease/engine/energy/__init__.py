"""Counters and power samples to joules."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hwlease.engine.energy.meter import Meter
else:

    def __getattr__(name: str) -> Any:
        # Every launch imports this package, and none needs Meter.
        if name != "Meter":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from hwlease.engine.energy.meter import Meter

        return Meter


__all__ = ["Meter"]
