"""The tutorial is the example, the example works, and the reference leaves nothing out."""

import inspect
import json
import os
import re

import attrs
import pytest

import hwlease
from acme import install_plugin
from hwlease import hookspecs, testing, toolkit
from support import REPOSITORY

EXAMPLE = REPOSITORY / "examples" / "hwlease-acme"
TUTORIAL = (REPOSITORY / "docs" / "guides" / "plugins.md").read_text()
REFERENCE = (REPOSITORY / "docs" / "reference" / "plugins.md").read_text()


@pytest.mark.parametrize("file", ["hwlease_acme.py", "tests/test_acme.py"])
def test_the_tutorials_code_is_the_examples(file):
    parts = re.findall(rf"part of {file} -->\n```python\n(.*?)```", TUTORIAL, re.S)
    assert "\n\n".join(parts) == (EXAMPLE / file).read_text()


def test_the_tutorials_package_is_the_examples():
    assert f"```toml\n{(EXAMPLE / 'pyproject.toml').read_text()}```" in TUTORIAL


def test_a_job_gets_the_examples_free_card_and_its_energy(machine):
    install_plugin(machine, "acme", (EXAMPLE / "hwlease_acme.py").read_text())
    machine.environ["PATH"] += os.pathsep + os.pathsep.join([str(EXAMPLE / "bin"), os.defpath])
    job = ("sh", "-c", "echo $ACME_VISIBLE_DEVICES; sleep 0.1")
    done = machine.hwlease("run", "--backend", "acme", "--report", "report.json", "--", *job)
    assert (done.returncode, done.stdout) == (0, "0\n")
    [sensor] = json.loads((machine.folder / "report.json").read_text())["energy"]["sensors"]
    assert sensor["id"] == "acme:acme-7f3a91c2"
    assert sensor["joules"] >= 5


def test_the_tutorials_legal_sets_hold(machine):
    [addition] = re.findall(r"an addition to hwlease_acme.py -->\n```python\n(.*?)```", TUTORIAL, re.S)
    install_plugin(machine, "acme", (EXAMPLE / "hwlease_acme.py").read_text() + addition)
    cards = (f"{n}, Acme X1, acme-{n}, 0000:0{n}:00.0, 12 MiB, 16384 MiB, []\n" for n in range(5))
    machine.add_tool("acme-smi --list", "".join(cards))
    assert machine.dry_run("-n", "2")["env"]["ACME_VISIBLE_DEVICES"] == "2,3"
    done = machine.hwlease("run", "-n", "3", "--", "true")
    assert (done.returncode, "would work are 1, 2, 4" in done.stderr) == (69, True)


def test_the_tutorials_site_plugin_works(sim):
    [source] = re.findall(r"part of hwlease_limits.py -->\n```python\n(.*?)```", TUTORIAL, re.S)
    install_plugin(sim, "limits", source)
    done = sim.hwlease("run", "-n", "3", "--", "true")
    assert (done.returncode, "ask for 2 devices at most" in done.stderr) == (69, True)
    sim.hold("-n", "2")
    assert sim.status()["leases"][0]["until"]


def test_the_tutorials_command_runs(sim):
    [source] = re.findall(r"part of hwlease_free.py -->\n```python\n(.*?)```", TUTORIAL, re.S)
    install_plugin(sim, "free", source, distribution="hwlease_free")
    entry_points = sim.folder / "site" / "hwlease_free-1.0.dist-info" / "entry_points.txt"
    entry_points.write_text("[hwlease.commands]\nfree = hwlease_free\n")
    sim.hold()
    assert sim.hwlease("free").stdout == "3\n"
    assert sim.hwlease("free", "--backend", "acme").stdout == "0\n"


def section(heading):
    return re.search(rf"^#+ {heading}\n(.*?)(?=^#|\Z)", REFERENCE, re.M | re.S)[1]


def public(thing):
    return [name for name in vars(thing) if not name.startswith("_")]


RECORDS = (hwlease.Detection, hwlease.Traits, hwlease.Device, hwlease.Link, hwlease.Sensor, hwlease.Cpus)
NAMES = {
    **{record.__name__: [f.name for f in attrs.fields(record) if f.name[0] != "_"] for record in RECORDS},
    "Cpu": hwlease.Cpu._fields,
    "Host": [*public(hwlease.Host), *public(hwlease.Host({})), *public(hwlease.ToolOutput)],
    "Toolkit": [name for name in toolkit.__all__ if name not in ("Tool", "CLibrary", "CallError")]
    + public(toolkit.Sources),
    "Tool": ["Tool", *public(toolkit.Tool)],
    "CLibrary": ["CLibrary", "CallError", *public(toolkit.CLibrary)],
    "Watchers": [*public(hwlease.Watcher), *hwlease.JobReading._fields, *hwlease.DeviceUse._fields],
    "FakeHost": public(testing.FakeHost),
    "Conformance": [name for name in public(testing.Conformance) if not name.startswith("test_")],
}


@pytest.mark.parametrize("heading", NAMES)
def test_the_reference_has_every_name(heading):
    assert [name for name in NAMES[heading] if not re.search(f"[`.]{name}[`(]", section(heading))] == []


def test_the_reference_has_every_hook_with_its_arguments_and_the_whole_kit():
    hooks = [function for name, function in vars(hookspecs).items() if name.startswith("hwlease_")]
    calls = {f"{hook.__name__}({', '.join(inspect.signature(hook).parameters)})" for hook in hooks}
    assert set(re.findall(r"^\| `(hwlease_.*?)`", section("Hooks") + section("Site hooks"), re.M)) == calls
    assert [name for name in testing.__all__ if f"`hwlease.testing.{name}" not in REFERENCE] == []
