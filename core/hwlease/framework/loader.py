"""Choosing which plugins to import: the built-in ones, the installed ones, and those that a program names."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from hwlease._base.entry_points import EntryPoint, installed
from hwlease.errors import UsageError
from hwlease.framework import simulator
from hwlease.framework.inventory import Backend
from hwlease.framework.plugin import SITE_HOOKS, PluginFailure

BUILTIN_CPU = EntryPoint("builtin", "hwlease.framework.builtin_cpu", "hwlease")
SIMULATOR = EntryPoint("sim", "hwlease.framework.simulator", "hwlease")


def choose_plugins(
    environ: Mapping[str, str], modules: Iterable[str]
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
    selection, found = _Selection(environ), installed("hwlease", environ)
    wanted = [each for each in found if selection.allows(each.name)]
    given = [each for each in _as_entry_points(modules) if each.target not in {w.target for w in wanted}]
    # Load a module from `plugins=` even if HWLEASE_PLUGINS lists only other plugins. Only `-NAME` switches it
    # off.
    wanted += [each for each in given if selection.only or selection.allows(each.name)]

    left_out: dict[str, Backend] = {}

    def leave_out(name: str, reason: str) -> None:
        left_out[name] = Backend(name=name, status="absent", detail=reason)

    by_name = {each.name: each for each in built_in}
    for each in wanted:
        if (first := by_name.setdefault(each.name, each)).target != each.target:
            # Two plugins have the same name, so neither is loaded. The exception is a built-in plugin, which
            # is loaded anyway.
            name = each.target if first in built_in else each.name
            left_out[name] = _name_clash(first, each).as_backend(name)
    by_target: dict[str, EntryPoint] = {}
    for name, each in by_name.items():
        if name not in left_out and (first := by_target.setdefault(each.target, each)) is not each:
            leave_out(name, f"{each.target} is loaded already, as the backend {first.name}")
    for each in (*found, *given):
        if each.name not in by_name and not selection.allows(each.name):
            leave_out(each.name, "switched off by HWLEASE_PLUGINS")
    for name in set(selection.only) - {name.lower() for name in by_name}:
        leave_out(name, "named in HWLEASE_PLUGINS, but not installed")
    return list(by_target.values()), left_out


def names_a_site_hook(name: str, environ: Mapping[str, str], modules: Iterable[str]) -> bool:
    """Return whether a plugin that failed to load seems to have site hooks, judging by its source.

    If the source cannot be read, assume that it has.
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


class _Selection:
    """The value of `HWLEASE_PLUGINS`: `cuda,rapl` loads only these, and `-hygon` loads all but that one."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        setting = environ.get("HWLEASE_PLUGINS", "")
        entries = setting.lower().replace(",", " ").split()
        self.only = [entry for entry in entries if not entry.startswith("-")]
        self._without = [entry[1:] for entry in entries if entry.startswith("-")]
        if self.only and self._without:
            raise UsageError(
                f"HWLEASE_PLUGINS={setting!r} mixes two forms; list the plugins to load (a,b) "
                "or those to leave out (-a,-b)"
            )

    def allows(self, name: str) -> bool:
        return name.lower() in self.only if self.only else name.lower() not in self._without


def _as_entry_points(modules: Iterable[str]) -> list[EntryPoint]:
    """Name each plugin after its module, so that `site.hwlease_acme` becomes the backend `acme`."""
    names = list(modules) if isinstance(modules, Iterable) and not isinstance(modules, str) else None
    if names is None or not all(isinstance(name, str) and name for name in names):
        raise UsageError(f"plugins= takes a list of importable module names, not {modules!r}")
    return [EntryPoint(name.rpartition(".")[2].removeprefix("hwlease_"), name, "plugins=") for name in names]


def _name_clash(first: EntryPoint, second: EntryPoint) -> PluginFailure:
    both = " and ".join(f"{each.target} (from {each.distribution})" for each in (first, second))
    fix = "uninstall one, or give it another name and a higher priority"
    return PluginFailure(f"two plugins are named {first.name}: {both}", fix)
