"""Show what each plugin found, or why not and what to do about it."""

from __future__ import annotations

import argparse
import json
import os
import stat
from typing import Any

import attrs

from hwlease import __version__
from hwlease._base.children import DirectForker
from hwlease.engine.pool.service import Service
from hwlease.engine.store.directory import Store
from hwlease.errors import Error
from hwlease.framework import advice as hints
from hwlease.framework import validation
from hwlease.framework.inventory import Backend, Inventory
from hwlease.framework.manager import Plugins
from hwlease.framework.plugin import PluginFailure
from hwlease.framework.probing import ReadOptions

EXAMPLE = """\
hwlease doctor
hwlease doctor --record recording"""

_LOOK_IT_OVER = (
    "User names, host names, commands and serial numbers were replaced where they could be recognised; "
    "UUIDs, PCI addresses and pids were not. Look the files over before you send them."
)
_DOES_NOT_REPLAY = (
    "A replay finds other devices, as it does where only a vendor's library answers or a plugin reads "
    "around `host`. It is still worth sending: it lists what was found here."
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--record", metavar="DIR", help="save what the plugins read, for a bug report")


def execute(args: argparse.Namespace) -> int:
    if args.record is not None:
        from hwlease.features.recording import recorder

        recorder.require_unused(args.record)
    service = Service.forking_by(DirectForker())
    inventory = service.hardware(ReadOptions(sensors=True, links=True))
    backends = tuple(_with_minor_faults(backend, service.plugins) for backend in inventory.backends)
    inventory = attrs.evolve(inventory, backends=backends)
    advice = hints.advice(service.plugins, inventory)
    findings: dict[str, Any] = {
        "schema": 1,
        "version": __version__,
        "backends": [backend.to_dict() for backend in inventory.backends],
        "unreadable_sensors": [sensor.to_dict() for sensor in inventory.sensors if sensor.fault],
        "store": _store_findings(service.store),
        "advice": advice,
    }
    if args.record is not None:
        replays = recorder.record(service.plugins, service.forker, inventory, args.record)
        findings["recording"] = {"path": args.record, "replays": replays}
        advice += [f"Recorded in {args.record}. {_LOOK_IT_OVER}", *[_DOES_NOT_REPLAY] * (replays is False)]
    if args.json:
        print(json.dumps(findings, indent=1))
    else:
        _draw(findings, inventory)
    return 0


def _with_minor_faults(backend: Backend, plugins: Plugins) -> Backend:
    """A launch passes over a fault in these hooks in silence, so this is where it shows."""
    notes = list(backend.notes)
    plugin = plugins.loaded.get(backend.name)
    for hook, check in (("traits", validation.traits), ("thread_env", validation.variables)):
        try:
            if plugin and backend.status == "ok" and plugin.has(hook):
                plugin.call(hook, check, host=plugins.host, threads=1)
        except PluginFailure as fault:
            notes.append(f"passed over: {fault}")
    return attrs.evolve(backend, notes=tuple(notes))


def _store_findings(store: Store) -> dict[str, str]:
    try:
        store.claims(create=True).close()
    except Error as error:
        return {"path": store.path, "status": "failed", "detail": str(error)}
    if not os.access(store.path, os.W_OK | os.X_OK):
        detail = "you cannot write to it; its owner can `chmod 1777` it, or HWLEASE_DIR names another"
        return {"path": store.path, "status": "failed", "detail": detail}
    open_to_all = stat.S_IMODE(os.stat(store.path).st_mode) & 0o1007 == 0o1007
    detail = (
        "every user can share it" if open_to_all else "its mode is not 1777, so some users cannot share it"
    )
    return {"path": store.path, "status": "ok", "detail": detail}


def _draw(findings: dict[str, Any], inventory: Inventory) -> None:
    from hwlease.cli.views.inventory import describe_cpus, label
    from hwlease.cli.views.tables import add_row, console, plain, state, table

    out = console()

    def line(text: str, style: str = "") -> None:
        # Never folded: a fix is there to be copied.
        for each in text.splitlines() or [""]:
            out.print(plain(each, style), soft_wrap=True)

    backends = table("backend", "priority>", "status", "detail*", title=f"hwlease {__version__}")
    for backend in inventory.backends:
        add_row(backends, backend.name, backend.priority, state(backend.status), backend.detail)
    out.print(backends)
    line("")
    for backend in inventory.backends:
        if backend.fix:
            line(f"{backend.name}: to fix it, {backend.fix}", "red")
        for remark in (*(f"warning: {text}" for text in backend.warnings), *backend.notes):
            line(f"{backend.name}: {remark}")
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
