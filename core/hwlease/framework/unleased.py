"""Choosing devices and working out their variables for a scheduler that takes no leases."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from hwlease.errors import Unsatisfiable, UsageError
from hwlease.framework.device_choice import LinkScores, choose_devices, link_scores
from hwlease.framework.devices import main_devices
from hwlease.framework.inventory import Inventory
from hwlease.framework.legal_sets import LegalSets, best_linked
from hwlease.framework.manager import Plugins
from hwlease.records import Device


def choose(
    plugins: Plugins, inventory: Inventory, count: int, among: Iterable[Device] | None
) -> tuple[Device, ...] | None:
    """Do what `Inventory.choose` describes."""
    if isinstance(count, bool) or not hasattr(count, "__index__") or count < 0:
        raise UsageError(f"the number of devices must be a whole number, 0 or more, not {count!r:.80}")
    if count == 0:
        return ()
    visible = [device for device in inventory.devices if device.state != "hidden"]
    # If there are no main devices, fall back to other visible devices, but only of backends that have a real
    # card. When a mask hides every NVIDIA card, a CUDA program must not get the CPU's integrated GPU.
    with_cards = {device.backend for device in inventory.devices if not device.integrated}
    fallback = [device for device in visible if not with_cards or device.backend in with_cards]
    main = main_devices(visible, plugins.traits) or fallback
    offered: dict[str, Device] = {}
    if among is None:
        # As with a lease, only the first backend is considered, even if all its devices are in use.
        tiers = [[each for each in main if each.backend == main[0].backend and each.state == "free"]]
    else:
        # Prefer main devices to those used only on request, and then free devices to those in use.
        offered = {each.key: each for each in _checked(inventory, among)}
        main_keys = {each.key for each in main}
        usable = [each for each in visible if each.key in offered and each.healthy is not False]
        free = [each for each in usable if each.state == "free"]
        tiers = [[each for each in tier if each.key in main_keys] for tier in (free, usable)] + [free, usable]
    scores = link_scores(inventory.links)
    for tier in tiers:
        for backend in dict.fromkeys(device.backend for device in tier):
            _require_detected(plugins, backend)
            devices = [device for device in tier if device.backend == backend]
            if chosen := _best(LegalSets(plugins, inventory, backend), devices, int(count), scores):
                # Return the caller's own records. Those of a later reading are not equal to them, so
                # `free -= set(chosen)` would remove nothing, and the next job would get the same devices.
                return tuple(offered.get(each.key, each) for each in chosen)
    return None


def _best(
    legal: LegalSets, devices: Sequence[Device], count: int, scores: LinkScores
) -> tuple[Device, ...] | None:
    by_model: dict[str, list[Device]] = {}
    for device in sorted(devices, key=lambda each: each.index):
        by_model.setdefault(device.name, []).append(device)
    groups = list(by_model.values())
    if (orders := legal.among(groups, count)) is None:
        return choose_devices(groups, count, scores)
    if not orders:
        return None
    by_key = {device.key: device for group in groups for device in group}
    best = best_linked(list(orders), list(by_key.values()), (1 << len(by_key)) - 1, scores)
    return tuple(by_key[key] for key in orders[best])


def variables(plugins: Plugins, inventory: Inventory, given: Iterable[Device]) -> dict[str, str | None]:
    """Do what `Inventory.env` describes."""
    current = {device.key: device for device in inventory.devices}
    if not (devices := [current[device.key] for device in _checked(inventory, given)]):
        return plugins.visible_env(())
    by_key, backend = {device.key: device for device in devices}, devices[0].backend
    indices = ",".join(str(device.index) for device in devices)
    if len(by_key) < len(devices):
        raise UsageError(f"the device list {indices} names a device twice")
    if any(device.backend != backend for device in devices):
        raise Unsatisfiable(f"devices {indices} are of different vendors, and a job sees only one's")
    if hidden := [str(device.index) for device in devices if device.state == "hidden"]:
        cause = plugins.inherited_masks() or "the enclosing lease"
        raise Unsatisfiable(
            f"device {hidden[0]} is hidden from this process by {cause}; choose a visible one"
        )
    _require_detected(plugins, backend)
    legal = LegalSets(plugins, inventory, backend)
    if (orders := legal.among([devices], len(devices))) is not None:
        if not orders:
            rule = legal.describe_rule(len(devices))
            raise Unsatisfiable(f"devices {indices} are not a legal set: {rule}; choose() finds one")
        [keys] = orders.values()
        devices = [by_key[key] for key in keys]
    return plugins.visible_env(devices)


def _checked(inventory: Inventory, given: Iterable[Device]) -> list[Device]:
    """Return devices as a list, if the inventory has them all. They may come from an earlier reading."""
    if not isinstance(given, Iterable):
        raise UsageError(f"give a list of devices from `inventory.devices`, not {given!r:.80}")
    keys, found = {device.key for device in inventory.devices}, list(given)
    for device in found:
        if not isinstance(device, Device) or device.key not in keys:
            raise UsageError(f"{device!r:.80} is not one of `inventory.devices`")
    return found


def _require_detected(plugins: Plugins, backend: str) -> None:
    """Refuse a backend whose plugin does not work here, as after an inventory was sent to another host."""
    if backend not in plugins.detected:
        reason = plugins.inactive[backend].detail if backend in plugins.inactive else "it is not installed"
        raise Unsatisfiable(
            f"the {backend} plugin cannot be used in this process ({reason}); "
            "use an inventory on the host where it was read"
        )
