"""Which variables a recording carries. Others may hold secrets, or have a replay run a stranger's code."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress

from hwlease.framework import validation
from hwlease.framework.manager import Roster
from hwlease.framework.plugin import Fault

_USUAL = re.compile(
    r"(?!LD_|XDG_|HWLEASE_DEVICES)(\w*(VISIBLE|DEVICE|UUID)\w*|\w+_(HOME|DIRECTORY))"
    r"|HWLEASE_(SIMULATE|PROBE_TIMEOUT)"
)
_NEVER_A_MASK = re.compile(r"(LD_|XDG_|HWLEASE_|PYTHON)\w*|\w*PATH")


def usual(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: str(value) for name, value in variables.items() if _USUAL.fullmatch(name)}


def masks(variables: Mapping[str, str], roster: Roster) -> dict[str, str]:
    """Those by which the plugins that are installed here hide their devices, whatever they are called."""
    names = _hiding_names(roster)
    return {name: str(value) for name, value in variables.items() if name in names}


def _hiding_names(roster: Roster) -> set[str]:
    names: set[str] = set()
    for plugin in roster.having("visible_env"):
        with suppress(Fault):
            names.update(plugin.call("visible_env", validation.variables, host=roster.host, devices=[]))
    return {name for name in names if not _NEVER_A_MASK.fullmatch(name)}
