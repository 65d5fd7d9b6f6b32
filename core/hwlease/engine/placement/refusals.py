"""The errors for requests that this host can never grant. A request that succeeds does not need them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal

from hwlease._base.messages import plural
from hwlease._base.units import format_cpu_list, format_mib
from hwlease.engine.placement.request import Request
from hwlease.engine.store.model import DeviceOption
from hwlease.errors import Unsatisfiable
from hwlease.framework.inventory import FAULTY, Inventory
from hwlease.framework.manager import Plugins
from hwlease.records import Device

Obstacle = Literal["hidden", "unhealthy", "unknown_memory", "too_small"]
"""Why a request could not have a device even if it were free."""


def describe_obstacle(obstacle: Obstacle, device: Device, option: DeviceOption) -> str:
    """Return words that complete "the device is"."""
    if obstacle == "hidden":
        return "hidden by an inherited mask"
    if obstacle == "unhealthy":
        return f"unhealthy ({device.fault or 'no reason given'})"
    if obstacle == "unknown_memory":
        return "of unknown memory, so not to be shared"
    return f"too small for {format_mib(option.units)}, with {format_mib(option.capacity_mib)}"


def describe_faults(inventory: Inventory, only: str | None) -> str:
    """Say which backends failed or timed out, and how to fix them. `only` limits this to one backend."""
    return " ".join(
        f"The {backend.name} backend {'failed' if backend.status == 'failed' else 'timed out'}: "
        f"{backend.detail.rstrip('.')}. Fix: {backend.fix}."
        for backend in inventory.backends
        if backend.status in FAULTY and only in (None, backend.name)
    )


def parent_backend_missing(backend: str, plugins: Plugins) -> Unsatisfiable:
    """Return the error for a nested request whose process lacks the plugin of its parent lease."""
    from hwlease.framework.advice import install_advice

    advice = "keep HWLEASE_SIMULATE set" if backend == "sim" else install_advice(backend)
    reason = plugins.inactive[backend].detail if backend in plugins.inactive else advice
    return Unsatisfiable(f"the enclosing lease holds {backend} devices, which cannot be seen here: {reason}")


def no_devices(request: Request, inventory: Inventory, plugins: Plugins) -> Unsatisfiable:
    """Return the error for a host, or a requested backend, that has no devices at all."""
    from hwlease.framework.advice import no_devices_advice

    if faults := describe_faults(inventory, request.backend):
        return Unsatisfiable(f"no device can be leased. {faults}")
    if request.backend:
        [detail] = [backend.detail for backend in inventory.backends if backend.name == request.backend]
        return Unsatisfiable(f"the {request.backend} backend has no devices: {detail}; see `hwlease ls`")
    return Unsatisfiable(f"no accelerator was found. {no_devices_advice(plugins)}")


def too_few_devices(
    request: Request,
    count: int,
    suitable: Sequence[Sequence[Device]],
    rejected: Sequence[tuple[Obstacle, Device, DeviceOption]],
    is_nested: bool,
    inventory: Inventory,
    plugins: Plugins,
) -> Unsatisfiable:
    """Return the error for a request that needs more devices than any group in `suitable` has."""
    if is_nested:
        where = "the enclosing lease"
        # Every device outside the parent lease counts as hidden, and listing those would not help.
        rejected = [each for each in rejected if each[0] != "hidden"]
    else:
        where = "the device list" if request.device_ids else "this host"
    offers = [f"{len(group)} {group[0].backend} ({group[0].name})" for group in suitable]
    parts = [f"asked for {plural(count, 'device')}, but {where} offers {' and '.join(offers) or 'none'}"]
    if len(offers) > 1:
        parts.append("one lease takes one model, unless the devices are named")
    for words, number in Counter(describe_obstacle(*each) for each in rejected).items():
        parts.append(f"{number} {'is' if number == 1 else 'are'} {words}")
    advice = describe_faults(inventory, request.backend) or "Ask for less; `hwlease ls` shows what is here."
    if any(obstacle == "hidden" for obstacle, _, _ in rejected) and (masks := plugins.inherited_masks()):
        advice = f"This process was started with {masks}. {advice}"
    return Unsatisfiable(f"{'; '.join(parts)}. {advice}")


def too_few_cpus(count: int, usable: Collection[int], is_nested: bool) -> Unsatisfiable:
    """Return the error for a request that needs more CPUs than it may use."""
    where = "the enclosing lease has" if is_nested else "this process may use"
    return Unsatisfiable(
        f"asked for {plural(count, 'CPU')}, but {where} only {len(usable)} ({format_cpu_list(usable)}); "
        "ask for fewer"
    )
