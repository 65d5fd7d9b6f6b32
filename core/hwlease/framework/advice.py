"""Which plugin to install. This is the one place where the core knows vendors."""

from __future__ import annotations

from hwlease.framework.inventory import FAULTY, Inventory
from hwlease.framework.manager import Plugins

# plugin: its maker, its tools, and the pattern of its device files
_SHIPPED = {
    "cuda": ("NVIDIA", ("nvidia-smi",), r"nvidia(\d+|ctl)"),
    "ascend": ("Ascend", ("npu-smi",), r"davinci\d+"),
    "musa": ("Moore Threads", ("mthreads-gmi",), r"mtgpu\.\d+"),
    "iluvatar": ("Iluvatar", ("ixsmi",), r"iluvatar\d+"),
    "hygon": ("Hygon", ("hy-smi",), r"mkfd"),
    "metax": ("MetaX", ("mx-smi",), r"mxcd"),
}
_ALIASES = {
    "cuda": ("nvidia",),
    "ascend": ("npu", "huawei", "cann"),
    "musa": ("mthreads", "moorethreads", "mtt"),
    "iluvatar": ("corex", "ix", "tianshu"),
    "hygon": ("dcu", "hcu", "haiguang"),
    "metax": ("muxi", "maca", "mars"),
}

TRY_THE_SIMULATOR = "To try hwlease without hardware, set HWLEASE_SIMULATE=4."


def install_advice(backend: str) -> str:
    where = f" (`pip install ./plugins/{backend}` in hwlease's source)" if backend in _SHIPPED else ""
    return f"install hwlease-{backend}{where} beside this hwlease"


def unknown_backend(plugins: Plugins, name: str) -> str:
    wanted = name.strip().lower()
    shipped = next((each for each, aliases in _ALIASES.items() if wanted in (each, *aliases)), None)
    if shipped in plugins.inactive:  # its aliases are unknown, since it was not loaded
        return f"{name!r} is the {shipped} backend, which is not loaded: {plugins.inactive[shipped].detail}"
    known = ", ".join(each for each, plugin in plugins.loaded.items() if plugin.has("enumerate")) or "none"
    fix = install_advice(shipped) if shipped else "check its spelling, or install its plugin"
    if wanted == "sim":
        fix = "set HWLEASE_SIMULATE=4 for simulated devices"
    return f"there is no backend {name!r} (installed: {known}); {fix}"


def wanted_plugins(plugins: Plugins) -> list[str]:
    """A sentence for each vendor whose tools or device files are here, but whose plugin is not."""
    sentences = []
    for name, (maker, tools, nodes) in _SHIPPED.items():
        if name not in plugins.loaded and name not in plugins.inactive:
            signs = [*filter(plugins.host.which, tools), *plugins.host.find("/dev", nodes)]
            if signs:
                sentences.append(f"{signs[0]} is here, so for {maker} devices {install_advice(name)}.")
    return sentences


def advice(plugins: Plugins, inventory: Inventory) -> list[str]:
    """Where a backend has failed, that is the thing to mend, and no other plugin is suggested."""
    if inventory.devices or any(backend.status in FAULTY for backend in inventory.backends):
        return wanted_plugins(plugins)
    return [no_devices_advice(plugins)]


def no_devices_advice(plugins: Plugins) -> str:
    """What to do on a host where no backend has found a device."""
    sentences = wanted_plugins(plugins)
    vendors = [name for name, plugin in plugins.loaded.items() if plugin.has("enumerate")]
    if vendors:
        sentences.append(f"Asked: {', '.join(vendors)}; none has a device (`hwlease doctor` says why).")
    else:
        sentences.insert(0, "No accelerator plugin is loaded.")
        if setting := plugins.environ.get("HWLEASE_PLUGINS"):
            sentences.append(f"HWLEASE_PLUGINS={setting} limits which are.")
    if missing := [name for name in _SHIPPED if name not in plugins.loaded and name not in plugins.inactive]:
        names = ", ".join(f"hwlease-{name}" for name in missing)
        sentences.append(f"Plugins to choose from: {names} (`pip install ./plugins/NAME`).")
    return " ".join([*sentences, TRY_THE_SIMULATOR])
