import re
import sys
from pathlib import Path

import pytest

from acme import card, plug_in

LAUNCH_MODULES = Path(__file__).with_name("launch_modules.txt")
# What these import in turn depends on the version of Python, so the test asks Python.
LAUNCH_LIBRARIES = (
    "_pickle, _socket, argparse, attrs, ctypes, errno, fcntl, gc, json, locale, math, pluggy, pwd, "
    "resource, select, signal, threading, zlib"
)


def imported_by(process):
    """Return the modules that PYTHONVERBOSE has listed. Those of probes are not among them."""
    assert process.returncode == 0, process.stderr
    return set(re.findall(r"import '([\w.]+)' #", process.stderr))


@pytest.mark.parametrize("host", ["simulator", "driver"])
def test_a_plain_launch_imports_only_the_pinned_modules(machine, host):
    if host == "simulator":
        machine.environ["HWLEASE_SIMULATE"] = "8"
    else:
        plug_in(machine, [card(0), card(1)])
    launch, verbose = ("run", "-n", "1", "--", "true"), {"PYTHONVERBOSE": "1"}
    machine.hwlease(*launch)  # This fills the cache of entry points.
    imported = imported_by(machine.hwlease(*launch, env=verbose))
    libraries = imported_by(
        machine.execute([sys.executable, "-c", f"import {LAUNCH_LIBRARIES}"], env=verbose)
    )
    plugins = {name for name in imported if re.fullmatch(r"hwlease_\w+|plug_acme", name)}
    assert "hwlease.cli.launch" in imported
    new = " ".join(sorted(imported - libraries - plugins - set(LAUNCH_MODULES.read_text().split())))
    assert not new, f"import these only where they are used, or add them to {LAUNCH_MODULES.name}: {new}"


def test_the_public_modules_load_on_first_use(machine):
    program = """
import sys, hwlease
imported = {name for name in sys.modules if name.startswith("hwlease.")}
assert imported == {"hwlease._base", "hwlease._base.lazy", "hwlease._base.version"}
hwlease.compat.DeviceManager, hwlease.testing.FakeHost, hwlease.toolkit.Tool, hwlease.integrations.ray.remote
print(hasattr(hwlease, "absent"), hasattr(hwlease.integrations, "absent"))
"""
    assert machine.python(program).split() == ["False", "False"]
