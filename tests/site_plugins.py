"""Site plugins for tests. Each can append what its hooks see to a log, whichever process calls them."""

import json
from textwrap import dedent

from acme import install_plugin

_PREAMBLE = """
import json, os, time
import hwlease
from hwlease import hookimpl

def log(**fields):
    with open({log!r}, "a") as file:
        file.write(json.dumps(fields) + "\\n")
"""


def install_site(machine, source, name="site"):
    """Install a plugin whose source may use `hookimpl`, `log`, `hwlease`, `json`, `os` and `time`."""
    install_plugin(machine, name, _PREAMBLE.format(log=str(machine.folder / "hooks.log")) + dedent(source))


def logged(machine):
    """Return the fields of each call of `log` so far."""
    path = machine.folder / "hooks.log"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
