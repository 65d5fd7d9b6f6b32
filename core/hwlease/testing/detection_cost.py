"""A program that imports a plugin and has it detect, in a fresh interpreter, and tells what that took."""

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

_COSTLY = {
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"), "starts a process"),
    "ctypes.dlopen": "loads a library",
    "socket.__new__": "opens a socket",
}


def main(module: str, environs: str, result: str) -> None:
    costs: list[str] = []

    def listen(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _COSTLY and arguments[:1] != (None,):  # dlopen(None) is this program itself
            costs.append(_COSTLY[event])

    sys.addaudithook(listen)
    time.sleep = lambda _: costs.append("sleeps")
    before = set(sys.modules)
    with suppress(PluginFailure):  # other checks tell of that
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
    os._exit(0)  # whatever threads the plugin has started


if __name__ == "__main__":
    main(*sys.argv[1:])
