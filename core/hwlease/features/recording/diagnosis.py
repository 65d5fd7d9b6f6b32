"""Collecting and printing the findings of `hwlease doctor`."""

from __future__ import annotations

from typing import Any

from hwlease._base.version import VERSION
from hwlease.engine.pool import Service, describe_container_files
from hwlease.framework import validation
from hwlease.framework.advice import advice_for
from hwlease.framework.inventory import Backend, Inventory
from hwlease.framework.manager import Plugins
from hwlease.framework.plugin import PluginFailure
from hwlease.framework.probing import ReadOptions


def diagnose(service: Service) -> tuple[Inventory, dict[str, Any]]:
    """Read the host, and return its inventory and the findings that `doctor --json` prints."""
    plugins = service.hardware.plugins
    inventory = service.hardware.read(ReadOptions(sensors=True, links=True, reuse_links=False))
    backends = tuple(_with_optional_hook_failures(backend, plugins) for backend in inventory.backends)
    if not plugins.simulated:
        backends = tuple(_with_container_note(backend, inventory) for backend in backends)
    inventory = inventory.replace(backends=backends)
    is_usable, detail = service.store.diagnose()
    if is_usable and (leased := service.store.leased_in_other_containers(inventory)):
        labels = ", ".join(f"{device.backend} {device.index}" for device in leased)
        detail += f"; another container, with a store of its own, has leased {labels}"
    return inventory, {
        "schema": 1,
        "version": VERSION,
        "backends": [backend.to_dict() for backend in inventory.backends],
        "unreadable_sensors": [sensor.to_dict() for sensor in inventory.sensors if sensor.fault],
        "store": {"path": service.store.path, "status": "ok" if is_usable else "failed", "detail": detail},
        "advice": advice_for(plugins, inventory),
    }


def _with_optional_hook_failures(backend: Backend, plugins: Plugins) -> Backend:
    """Call the hooks whose failures a launch silently ignores, and add a note for each failure."""
    notes = list(backend.notes)
    plugin = plugins.loaded.get(backend.name)
    for hook, check in (("traits", validation.traits), ("thread_env", validation.variables)):
        try:
            if plugin and backend.status == "ok" and plugin.implements(hook):
                plugin.call(hook, check, host=plugins.host, threads=1)
        except PluginFailure as failure:
            notes.append(f"passed over: {failure}")
    return backend.replace(notes=tuple(notes))


def _with_container_note(backend: Backend, inventory: Inventory) -> Backend:
    """If the backend has devices, add a note on whether its leases exclude other containers."""
    if not (devices := [device for device in inventory.devices if device.backend == backend.name]):
        return backend
    note = describe_container_files(backend.container_files, devices)
    return backend.replace(notes=(*backend.notes, note))


def draw(inventory: Inventory, findings: dict[str, Any]) -> None:
    """Print what `diagnose` returned, as a table and lines of text."""
    from hwlease.cli.views.inventory import describe_cpus, label
    from hwlease.cli.views.tables import add_row, console, plain, state, table

    out = console()

    def line(text: str, style: str = "") -> None:
        # Insert no line breaks, since a fix may hold a command that the user will copy.
        for each in text.splitlines() or [""]:
            out.print(plain(each, style), soft_wrap=True)

    backends = table("backend", "priority>", "status", "detail*", title=f"hwlease {VERSION}")
    for backend in inventory.backends:
        add_row(backends, backend.name, backend.priority, state(backend.status), backend.detail)
    out.print(backends)
    line("")
    for backend in inventory.backends:
        if backend.fix:
            line(f"{backend.name}: to fix it, {backend.fix}", "red")
        for message in (*(f"warning: {text}" for text in backend.warnings), *backend.notes):
            line(f"{backend.name}: {message}")
    for device in inventory.devices:
        if device.healthy is False:
            line(f"{label(device)} is unhealthy: {device.fault or 'no reason given'}", "red")
    unreadable = [sensor for sensor in inventory.sensors if sensor.fault]
    for sensor in unreadable:
        line(f"sensor {sensor.id} ({sensor.name}) cannot be read: {sensor.fault}", "yellow")
    for fix in dict.fromkeys(sensor.fix for sensor in unreadable if sensor.fix):
        line(fix)
    store = findings["store"]
    line(f"CPUs: {describe_cpus(inventory.cpus, wait=True)}")
    line(f"Store: {store['path']}: {store['detail']}", "red" if store["status"] == "failed" else "")
    for sentence in findings["advice"]:
        out.print(plain(sentence))
