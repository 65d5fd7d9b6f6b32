"""Tests of the conformance suite, with one correct plugin and many that are wrong on purpose."""

import sys
from textwrap import dedent
from unittest import SkipTest

import pytest

from hwlease.testing import Conformance

CORRECT_PLUGIN = """
import ctypes, os, re, time
from hwlease import Detection, Device, DriverError, Link, Sensor, hookimpl

def card(index, **fields):
    return Device(**{"index": index, "name": "X1", "uuid": f"x-{index}", **fields})

def indices(host):
    output = host.run(["x-smi"])
    if not re.fullmatch(r"(card \\d\\n)+", output.stdout):
        raise DriverError(output.words)
    return [int(line[5:]) for line in output.stdout.splitlines()]

@hookimpl
def hwlease_detect(host):
    return Detection(priority=60, evidence="/dev/x") if host.exists("/dev/x") else None

@hookimpl
def hwlease_enumerate(host):
    return [card(index) for index in indices(host)]

@hookimpl
def hwlease_visible_env(devices):
    return {"X": ",".join(device.visible_id for device in devices)}

@hookimpl
def hwlease_links():
    return [Link(a=0, b=1, kind="fabric")]

@hookimpl
def hwlease_energy():
    return [Sensor(id="x", name="X1", method="counter", devices=[0])]

@hookimpl
def hwlease_read_energy():
    return {"x": 5}
"""

CHECKS = [name for name in vars(Conformance) if name.startswith("test_")]


def hook(name, body, arguments="host"):
    return f"@hookimpl\ndef hwlease_{name}({arguments}):\n    " + "\n    ".join(dedent(body).splitlines())


def cards(fields):
    return hook("enumerate", f"return [card(i, {fields}) for i in indices(host)]")


def sensor(fields):
    return hook("energy", f"return [Sensor(id='x', name='X1', method='counter', {fields})]")


def on_failure(answer):
    body = f"try: return [card(i) for i in indices(host)]\nexcept DriverError: {answer}"
    return hook("enumerate", body)


COSTLY_DETECTION = """
print("hello")
import psutil
from hwlease import toolkit
@hookimpl
def hwlease_detect(host):
    if host.exists("/dev/x"):
        host.run(["x-smi"]), time.sleep(1), ctypes.CDLL("libm.so.6")
"""
COSTS = (
    "prints 'hello'",
    "imports psutil",
    "hwlease.toolkit",
    "starts a process",
    "sleeps",
    "loads a library",
)
SPACED = "return {'X': ' '.join(device.visible_id for device in devices)}"
MASKED = "return [card(i) for i in indices(host) if str(i) in host.environ.get('X', str(i))]"

# Each row has part of a check's name, code that breaks the plugin, and text that the failure must contain.
WRONG = [
    ("marked", "def hwlease_mask(): pass", "put @hwlease.hookimpl above it"),
    ("marked", "del hwlease_visible_env", "add hwlease_visible_env"),
    ("marked", hook("enumerate", "return []", "machine"), "wrong signature"),
    ("marked", hook("traits", "return ['x']", ""), "hwlease.Traits belongs"),
    ("cheap", COSTLY_DETECTION, COSTS),
    ("empty", hook("detect", "return Detection(priority=60, evidence='hope')"), "return None there"),
    ("empty", hook("detect", "host.warn('no X here')"), "say nothing there"),
    ("populated", hook("detect", "return None"), "have populate() add"),
    ("populated", hook("detect", "return Detection(priority=60, evidence='')"), "evidence is empty"),
    ("devices_are_valid", hook("enumerate", "return [card(0)]"), "add more in populate()"),
    ("devices_are_valid", cards("memory_total_mib='16G'"), "make it int or None"),
    ("devices_are_valid", cards("memory_total_mib=0, power_w=0, part='N/A'"), ("mib is 0", "w is 0", "N/A")),
    ("devices_are_valid", cards("memory_total_mib=2**34, power_w=75000"), ("give MiB", "give watts")),
    ("devices_are_valid", cards("memory_total_mib=1, memory_used_mib=2"), "give both in MiB"),
    ("devices_are_valid", cards("name='', utilization=250, healthy=False"), ("model", "percent", "`fault`")),
    ("keys", cards("uuid=None"), "neither uuid nor pci"),
    ("keys", cards("uuid='same'"), "tell them apart by uuid or part"),
    ("keys", cards("uuid=os.urandom(8).hex()"), "differ from one call to the next"),
    ("keys", cards("visible_id='0'"), "one visible_id"),
    ("read_back", hook("enumerate", MASKED), "have hwlease_enumerate list all"),
    ("read_back", hook("visible_env", SPACED, "devices"), "with commas"),
    ("read_back", hook("mask", "return devices[:1]", "devices"), "should show ['x-1']"),
    ("hiding", hook("visible_env", "return {'X': '0' if devices else None}", "devices"), "should hide all"),
    ("hiding", hook("mask", "return [] if host.environ.get('X') else None"), "should hide all"),
    ("links", hook("links", "return [Link(a=0, b=9, kind='fabric')]"), "two different indices of [0, 1]"),
    ("links", hook("links", "return [Link(a=0, b=1, kind='xlink')]"), "make it one of"),
    ("sensors", sensor("devices=[9]"), "the plugin's own devices"),
    ("sensors", sensor(""), "covers nothing"),
    ("sensors", sensor("devices=[0], path='/sys/x'"), "holds no integer"),
    ("sensors", sensor("devices=[0], fault='denied'"), "no working sensor"),
    ("sensors", "del hwlease_read_energy", "hwlease_read_energy must give"),
    ("sensors", hook("read_energy", "return {'x': '5 J'}"), "must give its id a number"),
    ("broken", on_failure("return []"), "it lists no devices"),
    ("broken", on_failure("return [card(7)]"), "invents ['x-7']"),
    ("broken", on_failure("raise DriverError('failed')"), "add the tool's own `words`"),
    ("broken", on_failure("int('N/A')"), ("is cut off", "ValueError", "raise hwlease.DriverError")),
    ("cpu_hooks", hook("cpus", "return [0, 1]"), "hwlease.Cpus belongs"),
    ("cpu_hooks", hook("thread_env", "return {'THREADS': 2}"), "give strings"),
    ("cpu_hooks", hook("limit_threads", "pass"), "return a function"),
]  # fmt: skip


@pytest.fixture
def suite(tmp_path, monkeypatch):
    def make(extra_source):
        (tmp_path / "hwlease_x.py").write_text(CORRECT_PLUGIN + extra_source)
        monkeypatch.syspath_prepend(tmp_path)

        class Suite(Conformance):
            plugin = "hwlease_x"

            def populate(self, host):
                host.add_file("/dev/x")
                host.add_tool("x-smi", "card 0\ncard 1\n")

        return Suite()

    yield make
    sys.modules.pop("hwlease_x", None)


def test_the_correct_plugin_passes_every_check_that_applies(suite, tmp_path):
    correct, skipped = suite(""), []
    for check in CHECKS:
        try:
            getattr(correct, check)(tmp_path / check)
        except SkipTest:
            skipped.append(check)
    assert skipped == ["test_cpu_hooks_are_valid"]


@pytest.mark.parametrize(("word", "source", "advice"), WRONG, ids=[word for word, *_ in WRONG])
def test_a_wrong_plugin_is_told_what_to_change(suite, tmp_path, word, source, advice):
    [check] = [name for name in CHECKS if word in name]
    with pytest.raises(AssertionError) as failure:
        getattr(suite(source), check)(tmp_path)
    for words in [advice] if isinstance(advice, str) else advice:
        assert words in str(failure.value)


def test_every_check_has_a_wrong_plugin():
    assert all(any(word in check for word, *_ in WRONG) for check in CHECKS)


def test_the_real_libraries_of_the_machine_that_runs_the_suite_are_out_of_reach(suite, tmp_path):
    with pytest.raises(AssertionError, match=r"libm\.so\.6: cannot open shared object file"):
        suite(hook("enumerate", "ctypes.CDLL('libm.so.6')")).test_devices_are_valid(tmp_path)


def test_a_suite_that_names_no_plugin_says_how(tmp_path):
    with pytest.raises(AssertionError, match="name the plugin's module"):
        Conformance().test_hiding_hides(tmp_path)
