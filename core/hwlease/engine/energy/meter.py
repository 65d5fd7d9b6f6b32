"""`Meter`, which measures the energy of any part of a Python program."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from hwlease._base.linux import require_linux
from hwlease.engine.energy.meter_plan import MeterPlan
from hwlease.engine.energy.shared_sampler import SharedSampler
from hwlease.engine.energy.window import Window
from hwlease.engine.readings.hardware import Hardware
from hwlease.errors import UsageError
from hwlease.records import Device


class Meter:
    """Reads the energy sensors of the CPU packages and of some devices, for windows to measure with.

    A background thread reads the sensors until `close()` or the end of the `with` block, so a counter may
    wrap any number of times during a window. A sensor that is absent or unreadable raises no error:
    the window reports it in `missing`.

    Args:
        devices: The devices to measure, as `Device` records, keys or indices. The default is the devices of
            this process's lease or, without a lease, all visible devices.
        plugins: Modules to load as plugins, besides the installed ones.

    Raises:
        UsageError: `devices` is not a list, names an unknown device, or has an index that several devices
            share.
    """

    def __init__(
        self, *, devices: Iterable[Device | str | int] | None = None, plugins: Sequence[str] = ()
    ) -> None:
        require_linux("Meter")
        self._hardware = Hardware(plugins)
        try:
            self._plan = MeterPlan(self._hardware, devices)
        finally:
            # End the fork server now. It starts again only if a sensor must be read in a probe.
            self._hardware.close()
        self._shared = SharedSampler(self._plan.sensors, self._hardware.probes)
        self._shared.start()

    def window(self, name: str | None = None, devices: Iterable[Device | str | int] | None = None) -> Window:
        """Return a new window. Enter it with `with`, or decorate a function with it.

        Args:
            name: A label, which appears in the window's `to_dict()` and `repr()`.
            devices: Measure only these of the meter's devices, given as for `Meter`, and the CPU packages.

        Raises:
            UsageError: The method was used as a decorator without its parentheses, or the meter does not
                measure one of `devices`.
        """
        if callable(name):
            raise UsageError("write `@meter.window()`, with the parentheses")
        window = Window(self._shared, name)
        if devices is not None:
            window._plan = self._plan.sensors_for(devices)
        return window

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The CPU's `model`, `vendor` and `flags`, or an empty dict if they are unknown.

        The first use on a host takes about a second. After that the answer comes from a cache.
        """
        from hwlease.engine.readings.cpu_model import read_cpu_model

        return read_cpu_model(wait=True) or {}

    def close(self) -> None:
        """Stop reading the sensors. Windows keep their figures, and one that is still open is incomplete."""
        with self._shared.lock:
            self._shared.close()
            self._hardware.close()

    def __enter__(self) -> Meter:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
