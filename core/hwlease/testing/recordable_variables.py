"""The environment variables that a recording may save and a replay may set.

Any other variable could hold a secret, or could make a replay run a stranger's code, as `LD_PRELOAD` would.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress

from hwlease.framework import validation
from hwlease.framework.manager import Plugins
from hwlease.framework.plugin import PluginFailure

_COMMON_NAME = re.compile(
    r"(?!LD_|XDG_|HWLEASE_DEVICES)(\w*(VISIBLE|DEVICE|UUID)\w*|\w+_(HOME|DIRECTORY))"
    r"|HWLEASE_(SIMULATE|PROBE_TIMEOUT)"
)
_NEVER_A_MASK = re.compile(r"(LD_|XDG_|HWLEASE_|PYTHON)\w*|\w*PATH")


def common_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables with names of the kinds that plugins commonly read, such as `ROCM_HOME`."""
    return {name: str(value) for name, value in variables.items() if _COMMON_NAME.fullmatch(name)}


def mask_variables(variables: Mapping[str, str], plugins: Plugins) -> dict[str, str]:
    """Return the visibility variables of the installed plugins, whatever their names."""
    names = _mask_names(plugins)
    return {name: str(value) for name, value in variables.items() if name in names}


def _mask_names(plugins: Plugins) -> set[str]:
    names: set[str] = set()
    for plugin in plugins.implementing("visible_env"):
        with suppress(PluginFailure):
            names.update(plugin.call("visible_env", validation.variables, host=plugins.host, devices=[]))
    return {name for name in names if not _NEVER_A_MASK.fullmatch(name)}
