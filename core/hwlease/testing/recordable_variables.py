"""Which variables a recording carries. Others may hold secrets, or have a replay run a stranger's code."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress

from hwlease.framework import validation
from hwlease.framework.manager import Plugins
from hwlease.framework.plugin import PluginFailure

_USUAL = re.compile(
    r"(?!LD_|XDG_|HWLEASE_DEVICES)(\w*(VISIBLE|DEVICE|UUID)\w*|\w+_(HOME|DIRECTORY))"
    r"|HWLEASE_(SIMULATE|PROBE_TIMEOUT)"
)
_NEVER_A_MASK = re.compile(r"(LD_|XDG_|HWLEASE_|PYTHON)\w*|\w*PATH")


def usual(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: str(value) for name, value in variables.items() if _USUAL.fullmatch(name)}


def masks(variables: Mapping[str, str], plugins: Plugins) -> dict[str, str]:
    """Those by which the plugins that are installed here hide their devices, whatever they are called."""
    names = _hiding_names(plugins)
    return {name: str(value) for name, value in variables.items() if name in names}


def _hiding_names(plugins: Plugins) -> set[str]:
    names: set[str] = set()
    for plugin in plugins.implementing("visible_env"):
        with suppress(PluginFailure):
            names.update(plugin.call("visible_env", validation.variables, host=plugins.host, devices=[]))
    return {name for name in names if not _NEVER_A_MASK.fullmatch(name)}
