"""A program that finds out what importing a plugin and calling its `hwlease_detect` costs.

The conformance suite runs it in a new interpreter, where nothing has been imported for the plugin yet.
"""

from __future__ import annotations

import json
import os
import sys
import time
from contextlib import suppress
from typing import Any

from hwlease._base.entry_points import EntryPoint
from hwlease.framework import validation
from hwlease.framework.plugin import Plugin, PluginFailure
from hwlease.host import Host

# The keys are Python's audit events.
_COSTLY_EVENTS = {
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"), "starts a process"),
    "ctypes.dlopen": "loads a library",
    "socket.__new__": "opens a socket",
}


def main(module: str, environs: str, result: str) -> None:
    """Write the list of the plugin's costs to a file, as JSON.

    Args:
        module: The plugin's module.
        environs: A JSON list with the environment of each host on which to call `hwlease_detect`.
        result: The file to write.
    """
    costs: list[str] = []

    def on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
        # Importing ctypes calls dlopen(None), which opens the running program and loads nothing.
        if event in _COSTLY_EVENTS and arguments[:1] != (None,):
            costs.append(_COSTLY_EVENTS[event])

    sys.addaudithook(on_audit_event)
    time.sleep = lambda _: costs.append("sleeps")
    before = set(sys.modules)
    # Other checks report a plugin that fails.
    with suppress(PluginFailure):
        plugin = Plugin(EntryPoint("audited", module, ""))
        for environ in json.loads(environs):
            plugin.call("detect", validation.detection, host=Host(environ))
    cheap = {*sys.stdlib_module_names, "hwlease", module.partition(":")[0].partition(".")[0]}
    imported = sys.modules.keys() - before
    heavy = ({name.partition(".")[0] for name in imported} - cheap) | (imported & {"hwlease.toolkit"})
    costs += [f"imports {name}" for name in sorted(heavy) if not name.startswith("_")]
    with open(result, "w") as file:
        json.dump(list(dict.fromkeys(costs)), file)
    sys.stderr.flush()
    # A normal exit would wait for any threads that the plugin has started.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
