"""Print this host's devices as lines for Slurm's gres.conf."""

from __future__ import annotations

import argparse
import os
from contextlib import suppress

from hwlease._base.messages import say
from hwlease.engine.pool import Hardware
from hwlease.errors import Unsatisfiable
from hwlease.framework import validation
from hwlease.framework.advice import advice_for, no_devices_advice
from hwlease.framework.inventory import FAULTY, Inventory
from hwlease.framework.manager import Plugins
from hwlease.framework.plugin import PluginFailure
from hwlease.framework.probing import ReadOptions
from hwlease.framework.stdout import to_stderr
from hwlease.host import Host
from hwlease.integrations.slurm import Vendor, gres_conf

EXAMPLE = "hwlease slurm-gres > gres.conf"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", metavar="NAME", help="print only this backend's devices")


def execute(args: argparse.Namespace) -> int:
    hardware = Hardware(single_threaded=True)
    plugins = hardware.plugins
    if plugins.simulated:
        raise Unsatisfiable("simulated devices have no node in /dev for Slurm to use; unset HWLEASE_SIMULATE")
    asked = args.backend or hardware.environ.get("HWLEASE_BACKEND", "").strip()
    only = [hardware.backend_called(asked)] if asked else None
    inventory = hardware.read(ReadOptions(links=True, reuse_links=False), only)
    _check_backends(inventory, plugins, only)
    vendors = [_vendor(inventory, plugins, name) for name in _backends_to_list(inventory, plugins)]
    if not vendors:
        problem = f"the {only[0]} backend has no device; `hwlease doctor` says why" if only else None
        raise Unsatisfiable(problem or f"there is no device to describe. {no_devices_advice(plugins)}")
    for advice in advice_for(plugins, inventory):
        say(f"warning: {advice}")
    print(gres_conf(inventory, vendors, node_name=os.uname().nodename.partition(".")[0]), end="")
    return 0


def _check_backends(inventory: Inventory, plugins: Plugins, only: list[str] | None) -> None:
    """Refuse to print a file that lacks a vendor's devices, and warn if it may lack their links."""
    for backend in inventory.backends:
        # A plugin that could not be loaded counts as a failure too, since it may be one that lists devices.
        plugin = plugins.loaded.get(backend.name)
        if (only and backend.name not in only) or (plugin and not plugin.implements("enumerate")):
            continue
        if backend.status in FAULTY:
            raise Unsatisfiable(
                f"the {backend.name} plugin failed, so devices could be missing: {backend.detail}. "
                "See `hwlease doctor`, or name a working one with --backend"
            )
        for note in backend.notes:
            if "links" in note:
                say(f"warning: Links may be incomplete for {backend.name}: {note}")


def _backends_to_list(inventory: Inventory, plugins: Plugins) -> list[str]:
    """Return the backends by priority, without those that are used only on request, such as an FPGA."""
    found = list(dict.fromkeys(device.backend for device in inventory.devices))
    with_cards = {device.backend for device in inventory.devices if not device.integrated}
    listed = [name for name in found if name in with_cards and plugins.traits(name).by_default] or found
    for name in found:
        if name not in listed:
            say(f"the {name} devices are used only on request, and are left out; see `--backend {name}`")
    return listed


def _vendor(inventory: Inventory, plugins: Plugins, backend: str) -> Vendor:
    """Return a backend's devices, with the variables that it would set for a caller who has set none."""
    devices = [device for device in inventory.devices if device.backend == backend]
    host = Host({name: value for name, value in plugins.environ.items() if name.startswith("HWLEASE_")})
    variables: dict[str, str | None] = {}
    # Call the hook both with no device and with one, since either call alone may reveal no variable: a plugin
    # may set none to hide its devices, or may refuse to show just one.
    for shown in ([], devices[:1]):
        with suppress(PluginFailure), to_stderr():
            variables |= plugins.loaded[backend].call(
                "visible_env", validation.variables, host=host, devices=shown
            )
    return Vendor(devices, [name for name, value in variables.items() if value is not None])
