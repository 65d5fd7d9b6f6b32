"""Applying `--model`, `--min-memory` and `--exclude`, and choosing a vendor and its main devices by default.

A request without those options, on a host whose devices are all alike, does not import this module.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from hwlease.engine.placement.request import Request
from hwlease.framework.devices import main_devices
from hwlease.framework.inventory import FAULTY, Backend, Inventory
from hwlease.framework.manager import Plugins
from hwlease.records import Device

if TYPE_CHECKING:
    from hwlease.engine.placement.refusals import Obstacle


class Selection:
    """Works out which devices a request may not draw from, and why.

    The vendor and the kind of device are chosen without regard to which devices are leased, busy, unhealthy
    or excluded. Otherwise a CUDA program would get a display card or an NPU whenever the GPUs were taken.
    """

    def __init__(self, request: Request, devices: Sequence[Device], plugins: Plugins) -> None:
        self._request, self._devices, self._plugins = request, devices, plugins
        self.left_out: dict[str, Obstacle] = {}
        """The reason for each device that is left out, by the device's key."""
        self.notes: list[str] = []
        """Messages to show with the grant, such as how to choose another vendor."""

    def narrow(self, inventory: Inventory, is_nested: bool) -> None:
        """Apply the conditions and the defaults. Raises `Unsatisfiable` and `UsageError`."""
        request = self._request
        # With `--device` or inside a lease, even a display card was chosen on purpose, so apply no defaults.
        uses_defaults = not request.device_ids and not is_nested
        if request.model:
            self._keep_model(request.model, inventory, is_nested)
        if uses_defaults:
            self._keep_main_devices(inventory)
        if min_memory := request.min_memory:
            from hwlease.engine.placement.conditions import has_memory

            # Overwrite a reason such as "only_on_request", whose message would recommend the small device.
            small = (device.key for device in self._devices if not has_memory(device, min_memory))
            self.left_out.update(dict.fromkeys(small, "too_little_memory"))
        if uses_defaults:
            self._keep_first_vendor(inventory)
        if request.exclude:
            self._exclude(inventory)

    def _remaining(self) -> list[Device]:
        """Return the visible devices that have not been left out."""
        return [d for d in self._devices if d.key not in self.left_out and d.state != "hidden"]

    def _leave_out(self, obstacle: Obstacle, applies: Callable[[Device], bool]) -> None:
        for device in filter(applies, self._devices):
            self.left_out.setdefault(device.key, obstacle)

    def _keep_model(self, model: str, inventory: Inventory, is_nested: bool) -> None:
        from hwlease.engine.placement import refusals
        from hwlease.engine.placement.conditions import of_model

        offered = self._remaining() if is_nested else self._devices
        if not (keys := {device.key for device in of_model(model, offered)}):
            raise refusals.no_such_model(self._request, offered, is_nested, inventory)
        self._leave_out("other_model", lambda device: device.key not in keys)

    def _keep_main_devices(self, inventory: Inventory) -> None:
        """Leave out display cards and other devices that are used only on request, if there are others."""
        remaining = self._remaining()
        main = main_devices(remaining, self._plugins.traits)
        # A failed backend probably has main devices, so do not fall back on an integrated GPU or a display
        # card, unless the request names a backend or a model.
        is_asked_for = self._request.backend or self._request.model
        if main or (not is_asked_for and failed_drivers(inventory, self._plugins)):
            others = {device.key for device in remaining} - {device.key for device in main}
            self._leave_out("only_on_request", lambda device: device.key in others)

    def _keep_first_vendor(self, inventory: Inventory) -> None:
        if not (remaining := self._remaining()):
            return
        first, *others = dict.fromkeys(device.backend for device in remaining)
        self._leave_out("other_vendor", lambda device: device.backend != first and device.state != "hidden")
        if others:
            flags = " or ".join(f"`--backend {other}`" for other in others)
            self.notes.append(
                f"this host has several vendors' devices, and {first} comes first; "
                f"for another, use {flags}, or set HWLEASE_BACKEND"
            )
        ranked = list(self._plugins.detected)
        self.notes += [
            f"using {first} devices, because the {failed.name} backend has failed; `hwlease doctor` says why"
            for failed in failed_drivers(inventory, self._plugins)
            if not self._request.backend and first in ranked[ranked.index(failed.name) :]
        ]

    def _exclude(self, inventory: Inventory) -> None:
        from hwlease.engine.placement.device_list import find_excluded

        keys, missing = find_excluded(self._request.exclude, inventory.devices, self._plugins)
        # Overwrite any earlier reason, because `resolve` counts the "excluded" devices in order to know that
        # `--device 0-3 --exclude 2` asks for three devices.
        self.left_out.update(dict.fromkeys(keys, "excluded"))
        if missing:
            self.notes.append(f"--exclude {','.join(missing):.80} names no device here; see `hwlease ls`")


def failed_drivers(inventory: Inventory, plugins: Plugins) -> list[Backend]:
    """Return the backends that detected their hardware but could not list it, highest priority first."""
    vendors = {plugin.name for plugin in plugins.implementing("enumerate")}
    return [each for each in inventory.backends if each.status in FAULTY and each.name in vendors]
