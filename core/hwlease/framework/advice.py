"""Telling the user which plugin to install.

A plugin that is not installed cannot describe itself, so this is the one place where the framework names
vendors. A test checks the table against the shipped plugins.
"""

from __future__ import annotations

from typing import NamedTuple

from hwlease.framework.inventory import FAULTY, Inventory
from hwlease.framework.manager import Plugins


class ShippedPlugin(NamedTuple):
    """The signs that a user needs one of the plugins that come with hwlease."""

    maker: str
    tool: str
    device_files: str
    """A regular expression for the names of its files in /dev."""
    aliases: tuple[str, ...]


SHIPPED = {
    "cuda": ShippedPlugin("NVIDIA", "nvidia-smi", r"nvidia(\d+|ctl)", ("nvidia",)),
    "ascend": ShippedPlugin("Ascend", "npu-smi", r"davinci\d+", ("npu", "huawei", "cann")),
    "musa": ShippedPlugin(
        "Moore Threads", "mthreads-gmi", r"mtgpu\.\d+", ("mthreads", "moorethreads", "mtt")
    ),
    "iluvatar": ShippedPlugin("Iluvatar", "ixsmi", r"iluvatar\d+", ("corex", "ix", "tianshu")),
    "hygon": ShippedPlugin("Hygon", "hy-smi", r"mkfd", ("dcu", "hcu", "haiguang")),
    "metax": ShippedPlugin("MetaX", "mx-smi", r"mxcd", ("muxi", "maca", "mars")),
    # AMD has no pattern, because /dev/kfd also exists on any Ryzen with a built-in GPU and on Hygon's hosts.
    "amd": ShippedPlugin("AMD", "amd-smi", r"", ("rocm",)),
    # Intel has no pattern, because every maker's GPUs have the same names in /dev/dri.
    "intel": ShippedPlugin("Intel", "xpu-smi", "", ("xpu",)),
    "cambricon": ShippedPlugin("Cambricon", "cnmon", r"cambricon_(dev\d+|ctl)", ("mlu", "hanwuji")),
}


def install_advice(backend: str) -> str:
    """Say how to install a backend's plugin."""
    where = f" (`pip install ./plugins/{backend}` in hwlease's source)" if backend in SHIPPED else ""
    return f"install hwlease-{backend}{where} beside this hwlease"


def unknown_backend(plugins: Plugins, name: str) -> str:
    """Explain that no loaded plugin answers to a name that was given with `--backend`."""
    wanted = name.strip().lower()
    shipped = next((each for each, plugin in SHIPPED.items() if wanted in (each, *plugin.aliases)), None)
    if shipped in plugins.inactive:
        return f"{name!r} is the {shipped} backend, which is not loaded: {plugins.inactive[shipped].detail}"
    fix = install_advice(shipped) if shipped else "check its spelling, or install its plugin"
    if wanted == "sim":
        fix = "set HWLEASE_SIMULATE=4 for simulated devices"
    return f"there is no backend {name!r} (installed: {', '.join(_vendors(plugins)) or 'none'}); {fix}"


def advice_for(plugins: Plugins, inventory: Inventory) -> list[str]:
    """Return the advice that `ls` and `doctor` print."""
    # If a backend has failed, the user needs to repair it, so do not suggest the simulator.
    if inventory.devices or any(backend.status in FAULTY for backend in inventory.backends):
        return _needed_plugins(plugins)
    return [no_devices_advice(plugins)]


def no_devices_advice(plugins: Plugins) -> str:
    """Say what to do on a host where no backend has found a device."""
    sentences = _needed_plugins(plugins)
    if vendors := _vendors(plugins):
        sentences.append(f"Asked: {', '.join(vendors)}; none has a device (`hwlease doctor` says why).")
    else:
        sentences.insert(0, "No accelerator plugin is loaded.")
        if setting := plugins.environ.get("HWLEASE_PLUGINS"):
            sentences.append(f"HWLEASE_PLUGINS={setting} limits which are.")
    if missing := _not_installed(plugins):
        names = ", ".join(f"hwlease-{name}" for name in missing)
        sentences.append(f"Plugins to choose from: {names} (`pip install ./plugins/NAME`).")
    return " ".join([*sentences, "To try hwlease without hardware, set HWLEASE_SIMULATE=4."])


def _needed_plugins(plugins: Plugins) -> list[str]:
    """Return a sentence for each vendor whose tool or device files are here, but whose plugin is not."""
    sentences = []
    for name in _not_installed(plugins):
        maker, tool, device_files, _ = SHIPPED[name]
        if signs := [tool] if plugins.host.which(tool) else plugins.host.find("/dev", device_files):
            sentences.append(f"{signs[0]} is here, so for {maker} devices {install_advice(name)}.")
    return sentences


def _vendors(plugins: Plugins) -> list[str]:
    return [name for name, plugin in plugins.loaded.items() if plugin.implements("enumerate")]


def _not_installed(plugins: Plugins) -> list[str]:
    return [name for name in SHIPPED if name not in plugins.loaded and name not in plugins.inactive]
