"""The messages that say why a request is refused, and what to change. A plain grant does not import this."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal

from hwlease._base.messages import plural
from hwlease._base.units import format_cpu_list, format_mib
from hwlease.engine.placement.availability import most_at_once
from hwlease.engine.placement.request import Request
from hwlease.engine.placement.shares import Candidate, describe_units, held_by_parent
from hwlease.engine.store.model import LeaseRecord
from hwlease.errors import Unsatisfiable
from hwlease.framework.inventory import FAULTY, Inventory
from hwlease.framework.manager import Plugins
from hwlease.records import Device

Obstacle = Literal[
    "other_model",
    "only_on_request",
    "too_little_memory",
    "other_vendor",
    "excluded",
    "hidden",
    "unhealthy",
    "whole_only",
    "unknown_memory",
    "too_small",
]
"""Why a request could not have a device even if it were free."""
Rejection = tuple[Obstacle, Candidate]


def describe_obstacle(obstacle: Obstacle, candidate: Candidate) -> str:
    """Return words that complete the sentence "the device is ...", such as "excluded"."""
    device, option, _ = candidate
    match obstacle:
        case "other_model":
            return f"of another model ({device.name})"
        case "only_on_request":
            return f"used only on request ({device.name})"
        case "too_little_memory" if device.memory_total_mib:
            return f"below --min-memory, with {format_mib(device.memory_total_mib)}"
        case "too_little_memory":
            return "of unknown memory, so not sure to have --min-memory"
        case "other_vendor":
            return f"of the {device.backend} backend"
        case "excluded":
            return "excluded"
        case "hidden":
            return "hidden by an inherited mask"
        case "unhealthy":
            return f"unhealthy ({device.fault or 'no reason given'})"
        case "whole_only":
            return "leased only whole (leave out --memory)"
        case "unknown_memory":
            return "of unknown memory size, so shared only by percentage (write --memory 25%)"
        case "too_small":
            needed, capacity = (describe_units(device, each) for each in (option.units, option.capacity_mib))
            return f"too small for {needed}, with {capacity}"


def describe_rejected(
    rejected: Sequence[Rejection], parent: LeaseRecord | None, plugins: Plugins
) -> list[str]:
    """Return a phrase for each obstacle, such as "2 are unhealthy, which `--allow unhealthy` accepts"."""
    # Do not mention the devices outside the parent lease, since no flag can make them available.
    rejected = [each for each in rejected if not parent or held_by_parent(parent, each[1].device)]
    masks = plugins.inherited_masks() if any(obstacle == "hidden" for obstacle, _ in rejected) else ""
    counts = Counter(
        describe_obstacle(obstacle, candidate) + _way_out(obstacle, candidate.device, masks)
        for obstacle, candidate in rejected
    )
    return [f"{number} {'is' if number == 1 else 'are'} {words}" for words, number in counts.items()]


def _way_out(obstacle: Obstacle, device: Device, masks: str) -> str:
    match obstacle:
        case "hidden" if masks:
            return f", as this process was started with {masks}"
        case "unhealthy":
            return ", which `--allow unhealthy` accepts"
        case "other_vendor":
            return f", which `--backend {device.backend}` chooses"
        case "only_on_request":
            return f", as with `--device {device.backend}:{device.index}`"
    return ""


def describe_faults(inventory: Inventory, only: str | None) -> str:
    """Say which backends failed or timed out, and how to fix them. `only` names one backend to report."""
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


def main_devices_lost(left: Device) -> Unsatisfiable:
    """Return the error for a request whose only remaining device is a display card or an integrated GPU."""
    return Unsatisfiable(
        f"the host's main devices are gone or cannot be read, and its {left.name} is used only on request"
        f"{_way_out('only_on_request', left, '')}. `hwlease ls` shows what is here."
    )


def with_default_backend(refusal: Unsatisfiable, name: str) -> Unsatisfiable:
    """Add to a refusal that `HWLEASE_BACKEND` chose the backend, which the user may have forgotten."""
    return Unsatisfiable(
        f"{str(refusal).rstrip('.')}. HWLEASE_BACKEND={name!r:.80} chose the backend; "
        "unset it, or override it with --backend."
    )


def no_such_model(
    request: Request, devices: Sequence[Device], is_nested: bool, inventory: Inventory
) -> Unsatisfiable:
    """Return the error for a `--model` that matches no device."""
    models = Counter(device.name for device in devices)
    listed = ", ".join(f"{name} ({number})" for name, number in models.items()) or "none"
    where = _source(request, is_nested)
    message = f"no device's name holds {request.model!r}; {where} has these models: {listed}"
    return Unsatisfiable(f"{message}. {describe_faults(inventory, request.backend)}".rstrip(". "))


def too_few_devices(
    request: Request,
    count: int,
    suitable: Sequence[Sequence[Candidate]],
    rejected: Sequence[Rejection],
    parent: LeaseRecord | None,
    inventory: Inventory,
    plugins: Plugins,
) -> Unsatisfiable:
    """Return the error for a request that finds too few devices, or no legal set, in `suitable`."""
    offers = [f"{len(group)} {group[0].device.backend} ({group[0].device.name})" for group in suitable]
    where = _source(request, parent is not None)
    parts = [f"asked for {plural(count, 'device')}, but {where} offers {' and '.join(offers) or 'none'}"]
    if len(offers) > 1:
        parts.append("one lease takes one model, unless --device names the devices")
    has_enough = any(most_at_once([each.option for each in group]) >= count for group in suitable)
    if not has_enough and any(len(group) >= count for group in suitable):
        parts.append("they have their memory in common, and it is too small for that many shares")
    parts += describe_rejected(rejected, parent, plugins)
    less = "Ask for less; " if offers else ""
    if suitable and plugins.limits_sets(backend := suitable[0][0].device.backend):
        from hwlease.framework.legal_sets import LegalSets

        legal, less = LegalSets(plugins, inventory, backend), ""
        if has_enough:
            parts.append(legal.describe_rule(count))
        parts.append(legal.describe_counts([[each.device for each in group] for group in suitable]))
    advice = describe_faults(inventory, request.backend) or f"{less}`hwlease ls` shows what is here."
    return Unsatisfiable(f"{'; '.join(parts)}. {advice}")


def _source(request: Request, is_nested: bool) -> str:
    """Return words for where the request's devices come from, such as "this host"."""
    if is_nested:
        return "the enclosing lease"
    if request.device_ids:
        return "the device list"
    return f"this host's {request.backend} backend" if request.backend else "this host"


def too_few_cpus(count: int, usable: Collection[int], is_nested: bool) -> Unsatisfiable:
    """Return the error for a request that needs more CPUs than it may use."""
    where = "the enclosing lease has" if is_nested else "this process may use"
    return Unsatisfiable(
        f"asked for {plural(count, 'CPU')}, but {where} only {len(usable)} ({format_cpu_list(usable)}); "
        "ask for fewer"
    )
