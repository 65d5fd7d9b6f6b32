"""Choosing which plugins to import: the built-in ones, the installed ones, and those that a program names."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from hwlease._base.entry_points import EntryPoint, installed
from hwlease.errors import UsageError
from hwlease.framework import simulator
from hwlease.framework.inventory import Backend
from hwlease.framework.plugin import SITE_HOOKS, PluginFailure

BUILTIN_CPU = EntryPoint("builtin", "hwlease.framework.builtin_cpu", "hwlease")
SIMULATOR = EntryPoint("sim", "hwlease.framework.simulator", "hwlease")


def checked_modules(modules: Iterable[str]) -> tuple[str, ...]:
    """Return the value of a `plugins=` argument as a tuple. Raise `UsageError` if it is malformed."""
    names = tuple(modules) if isinstance(modules, Iterable) and not isinstance(modules, str) else None
    if names is None or not all(isinstance(name, str) and name for name in names):
        raise UsageError(f"plugins= takes a list of importable module names, not {modules!r}")
    return names


def choose_plugins(
    environ: Mapping[str, str], modules: Sequence[str]
) -> tuple[list[EntryPoint], dict[str, Backend]]:
    """Return the plugins to import, and by name those that are left out, each with the reason.

    Args:
        environ: The environment, in which `HWLEASE_PLUGINS` and `HWLEASE_SIMULATE` are looked up.
        modules: The modules that a program wants loaded as plugins although they have no entry point.
    """
    built_in = [BUILTIN_CPU]
    if setting := environ.get("HWLEASE_SIMULATE"):
        # Check the value here, so that a mistake raises `UsageError` instead of failing the backend.
        simulator.parse(setting)
        built_in.append(SIMULATOR)
    only, without = _selection(environ)
    found, given = installed("hwlease", environ), _as_entry_points(modules)
    wanted = [each for each in found if not only or each.name.lower() in only]
    wanted = [each for each in wanted if each.name.lower() not in without]
    # A module from `plugins=` is loaded even if HWLEASE_PLUGINS lists only others. `-NAME` switches it off.
    targets = {each.target for each in wanted}
    wanted += [each for each in given if each.target not in targets and each.name.lower() not in without]

    by_name, left_out = {each.name: each for each in built_in}, {}
    for each in wanted:
        if (first := by_name.setdefault(each.name, each)).target != each.target:
            # Of two plugins with one name, neither is loaded, unless one of the two is built in.
            name = each.target if first in built_in else each.name
            left_out[name] = _name_clash(first, each).as_backend(name)
    reasons = dict.fromkeys(
        only - set(map(str.lower, by_name)), "named in HWLEASE_PLUGINS, but not installed"
    )
    for each in (*found, *given):
        if each.name not in by_name and (each.name.lower() in without or each in found):
            reasons[each.name] = "switched off by HWLEASE_PLUGINS"
    by_target: dict[str, EntryPoint] = {}
    for name, each in by_name.items():
        if name not in left_out and (first := by_target.setdefault(each.target, each)) is not each:
            reasons[name] = f"{each.target} is loaded already, as the backend {first.name}"
    left_out |= {name: Backend(name=name, status="absent", detail=text) for name, text in reasons.items()}
    return list(by_target.values()), left_out


def names_a_site_hook(name: str, environ: Mapping[str, str], modules: Iterable[str]) -> bool:
    """Return whether a plugin that failed to load seems to have site hooks, judging by its source.

    A plugin whose source cannot be read is assumed to have site hooks.
    """
    from importlib.util import find_spec
    from pathlib import Path

    for each in (*installed("hwlease", environ), *_as_entry_points(modules)):
        if each.name == name:
            try:
                spec = find_spec(each.target.partition(":")[0].strip())
                source = Path(spec.origin).read_bytes() if spec and spec.origin else None
            except Exception:
                # `find_spec` imports a submodule's package, and that import may be what is broken.
                source = None
            if source is None or any(f"hwlease_{hook}".encode() in source for hook in SITE_HOOKS):
                return True
    return False


def _selection(environ: Mapping[str, str]) -> tuple[set[str], set[str]]:
    """Parse HWLEASE_PLUGINS into the only plugins to load (`cuda,rapl`) and those to skip (`-hygon`)."""
    setting = environ.get("HWLEASE_PLUGINS", "")
    entries = setting.lower().replace(",", " ").split()
    only = {entry for entry in entries if not entry.startswith("-")}
    without = {entry[1:] for entry in entries if entry.startswith("-")}
    if only and without:
        raise UsageError(
            f"HWLEASE_PLUGINS={setting!r} mixes two forms; list the plugins to load (a,b) "
            "or those to leave out (-a,-b)"
        )
    return only, without


def _as_entry_points(modules: Iterable[str]) -> list[EntryPoint]:
    """Name each plugin after its module, so that `site.hwlease_acme` becomes the backend `acme`."""
    return [
        EntryPoint(each.rpartition(".")[2].removeprefix("hwlease_"), each, "plugins=") for each in modules
    ]


def _name_clash(first: EntryPoint, second: EntryPoint) -> PluginFailure:
    both = " and ".join(f"{each.target} (from {each.distribution})" for each in (first, second))
    fix = "uninstall one, or give it another name and a higher priority"
    return PluginFailure(f"two plugins are named {first.name}: {both}", fix)
