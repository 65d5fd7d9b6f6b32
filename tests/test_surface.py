"""The public surface. A release may add to it, and must keep every line of surface.txt true."""

import argparse
import ast
import inspect
import json
import re
from functools import cached_property
from importlib import import_module
from pathlib import Path

import attrs
import pytest

import hwlease
from acme import card, plug_in
from hwlease import hookspecs
from hwlease.cli.commands import load_command
from support import HWLEASE, until

PINNED = Path(__file__).with_name("surface.txt")
COMMANDS = ("run", "batch", "ls", "status", "stop", "history", "doctor", "pin", "completion")
COMMANDS += ("logs", "wait", "show", "reserve", "metrics", "ray-resources", "slurm-gres", "lab", "plot")
MODULES = ("hwlease", "hwlease.compat", "hwlease.toolkit", "hwlease.testing", "hwlease.integrations.ray")
# The keys inside these are data, and no part of a format.
FREE_KEYS = (".env", ".labels", ".numa", ".pid_memory_mib", ".plugins")
# Programs are given these and never construct them, so their constructors may change.
ONLY_RETURNED = (
    hwlease.Confinement,
    hwlease.Energy,
    hwlease.ForkHooks,
    hwlease.Job,
    hwlease.Lease,
    hwlease.SensorEnergy,
    hwlease.TaskFuture,
    hwlease.Window,
)


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(
        inspect.Signature([each.replace(annotation=each.empty) for each in parameters if each.name != "self"])
    )


def described(name, thing):
    if not inspect.isclass(thing):
        yield name + (signature(thing) if inspect.isfunction(thing) else "")
        return
    if issubclass(thing, Exception):
        bases = " ".join(base.__name__ for base in thing.__bases__)
        yield f"{name} is {bases}, exit {thing.exit_code}"
        yield from (f"{name}.{attribute}" for attribute in attributes(thing))
        return
    if attrs.has(thing):
        for field in attrs.fields(thing):
            if not field.name.startswith("_"):
                yield f"{name}.{field.name}" + " (required)" * (field.default is attrs.NOTHING)
    elif thing not in ONLY_RETURNED:
        yield name + signature(thing)
    yield from (f"{name}.{attribute}" for attribute in attributes(thing) if not attribute.startswith("_"))
    for member, value in inspect.getmembers(thing):
        is_member = inspect.isfunction(value) or isinstance(value, property | cached_property)
        # What the executor and its futures inherit depends on the version of Python.
        is_standard = inspect.isfunction(value) and value.__module__.startswith("concurrent.")
        if is_member and not is_standard and not member.startswith("_"):
            yield from described(f"{name}.{member}", value)


def attributes(cls):
    """Yield the attributes that a class or its bases declare, or that their methods assign to `self`."""
    for base in cls.__mro__:
        if base.__module__.startswith("hwlease") and not attrs.has(base):
            yield from inspect.get_annotations(base)
            for node in ast.walk(ast.parse(inspect.getsource(base))):
                is_assigned = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
                if is_assigned and ast.unparse(node.value) == "self":
                    yield node.attr


def python_surface():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            yield from described(f"{module.__name__}.{name}", getattr(module, name))
    for name, hook in vars(hookspecs).items():
        if name.startswith("hwlease_"):
            yield from described(f"hook {name}", hook)


def flags_of(command, parser):
    yield f"command {command}"
    for action in parser._actions:
        yield from (f"flag {command} {flag}" for flag in action.option_strings if action.dest != "help")
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from flags_of(f"{command} {name}", inner)


def flags():
    for command in COMMANDS:
        parser = load_command(command).parser
        parser.add_plugin_flags()
        yield from flags_of(command, parser)


def keys(where, value):
    if isinstance(value, list):
        for each in value:
            yield from keys(where, each)
    elif isinstance(value, dict) and not where.endswith(FREE_KEYS):
        for key, inner in value.items():
            yield f"json {where}.{key}"
            yield from keys(f"{where}.{key}", inner)


def json_surface(machine):
    plug_in(machine, [card(0), card(1, pids=[1])])
    zone = {"name": "package-0", "energy_uj": "5", "max_energy_range_uj": "262143328850"}
    for name, text in zone.items():
        machine.add_file(f"/sys/class/powercap/intel-rapl:0/{name}", text)
    machine.ask("lab", "init")
    yield from keys("dry-run", machine.dry_run())
    done = machine.hwlease("run", "--memory", "1G", "--cpus", "1", "--report", "report.json", "--", "env")
    given = {line.partition("=")[0] for line in done.stdout.splitlines()} - machine.environ.keys()
    yield from (f"variable {name}" for name in given if name.startswith("HWLEASE_"))
    yield from keys("report", json.loads((machine.folder / "report.json").read_text()))
    machine.hwlease("batch", "-", "--logs", "logs", input="true\n")
    yield from keys("batch", json.loads((machine.folder / "logs/results.jsonl").read_text()))
    holder = machine.hold()
    machine.queue()
    machine.start([HWLEASE, "batch", "--repeat", "1", "--", "true"])
    until(lambda: machine.status()["batches"], "the batch")
    yield from keys("show", machine.json("show", holder.lease_id, "--json"))
    yield from keys("lab-usage", machine.json("lab", "usage", "--json"))
    for command in ("ls", "status", "doctor", "history"):
        yield from keys(command, machine.json(command, "--json"))


def test_the_surface_is_as_pinned(machine):
    found = sorted({*python_surface(), *flags(), *json_surface(machine)})
    (machine.folder / "surface.txt").write_text("\n".join(found) + "\n")
    assert found == PINNED.read_text().splitlines(), (
        f"for a deliberate addition, see {machine.folder}/surface.txt"
    )


def test_the_classes_that_public_functions_return_are_exported():
    exported = {
        name: getattr(module, name) for module in map(import_module, MODULES) for name in module.__all__
    }
    returned = set()
    for thing in exported.values():
        members = inspect.getmembers(thing) if inspect.isclass(thing) else [("", thing)]
        for name, member in members:
            function = getattr(member, "fget", member)
            if inspect.isfunction(function) and not name.startswith("_"):
                returned.update(re.findall(r"\w+", str(function.__annotations__.get("return", ""))))
    source = "".join(file.read_text() for file in Path(hwlease.__file__).parent.rglob("*.py"))
    assert returned.intersection(re.findall(r"^class (\w+)", source, re.M)) <= exported.keys()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_help_has_an_example_and_fits_80_columns(command):
    text = load_command(command).parser.format_help()
    assert f"hwlease {command}" in text.partition("example:")[2]
    assert max(map(len, text.splitlines())) <= 80


def test_the_overview_and_the_version(machine):
    assert "example:" in machine.hwlease("--help").stdout
    assert machine.hwlease("--version").stdout == f"hwlease {hwlease.__version__}\n"


def test_elsewhere_the_package_imports_and_says_why_it_cannot_lease(machine):
    program = """
import sys
import attrs, pluggy, socket, subprocess, pickle
sys.platform = "win32"
sys.modules.update(fcntl=None, resource=None, pwd=None)
import os
for name in ("O_DIRECTORY", "O_NOFOLLOW", "O_NONBLOCK", "O_NOCTTY", "register_at_fork", "sched_getaffinity"):
    delattr(os, name)
import hwlease
from hwlease import *
assert hwlease.LocalClock(-1)()
for name in ("Pool", "discover", "Meter", "die_with_parent"):
    try:
        getattr(hwlease, name)()
    except hwlease.Error as error:
        print(error)
"""
    assert [("needs Linux" in line) for line in machine.python(program).splitlines()] == [True] * 4
