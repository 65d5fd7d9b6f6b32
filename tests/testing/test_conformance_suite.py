"""Tests of the conformance suite, with one correct plugin and many that are wrong on purpose."""

import sys
from textwrap import dedent
from unittest import SkipTest

import pytest

from hwlease.testing import Conformance
from support import REPOSITORY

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

SITE_PLUGIN = """
from hwlease import Unsatisfiable, hookimpl

ended = []

@hookimpl
def hwlease_adjust_devices(devices):
    return [device.replace(name="Small") for device in devices[1:]]

@hookimpl
def hwlease_adjust_request(request):
    if request.memory:
        raise Unsatisfiable("no shares here")
    return request.replace(cpus=request.cpus or 4)

@hookimpl
def hwlease_lease_ended(held_s):
    ended.append(held_s)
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


def through_library(answer):
    body = "try: ctypes.CDLL('libx.so')\nexcept OSError: return [card(i) for i in indices(host)]\n"
    return hook("enumerate", f"{body}return {answer}")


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
REVERSED = "return {'X': ','.join(device.visible_id for device in devices[::-1])}"
NO_PAIRS = "return {'X': ['', '0'][len(devices)]}"
WATCHER = """
from hwlease.watching import Watcher
class Mean(Watcher):
    def observe(self, reading):
        self.total = sum(use.job_memory_mib for use in reading.devices)
return Mean()"""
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
    ("read_back", hook("visible_env", REVERSED, "devices"), "keep the order of `devices`"),
    ("legal_count", hook("visible_env", NO_PAIRS, "devices"), ("['x-0', 'x-1']", "in hwlease_groups")),
    ("legal_count", hook("detect", "return None"), "'HWLEASE_DEVICES': 'x-1'} should show"),
    ("legal_count", hook("groups", "return [devices[:1]]", "devices"), "give 2 different ones"),
    ("legal_count", hook("groups", "return [devices[:1]] * (2 - count)", "devices, count"), "get ['x-1']"),
    ("devices_are_valid", through_library("[card(0), card(1, power_w=0)]"), "through its library: device 1"),
    ("agree", through_library("[card(0), card(1, uuid='y')]"), "could lease one card"),
    ("agree", through_library("[card(i) for i in range(3)]"), "2 devices and the library 3"),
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
    ("site", hook("adjust_devices", "return [devices[0].replace(index=5)]", "devices"), "which must stay"),
    ("site", hook("adjust_request", "assert request.devices < 9", "request"), ("devices=None", "TypeError")),
    ("site", hook("adjust_request", "return request.replace(cpus=-1)", "request"), "whole number"),
    ("site", hook("job_env", "return {'CARD': lease.devices[0].name}", "lease"), "IndexError"),
    ("site", hook("job_env", "return {'CUDA_VISIBLE_DEVICES': '0'}", ""), "which the lease decides"),
    ("site", hook("add_options", "parser.add_argument('project')", "parser"), "only optional flags"),
    ("site", hook("watch_job", WATCHER, ""), "NoneType"),
    ("site", hook("job_ended", "report.cpu_s / 60", "report"), "hwlease_job_ended: TypeError"),
    ("site", hook("lease_ended", "lease.name.lower()", "lease"), "hwlease_lease_ended: AttributeError"),
]  # fmt: skip


@pytest.fixture
def suite(tmp_path, monkeypatch, compile_library):
    def make(extra_source, count=2):
        (tmp_path / "hwlease_x.py").write_text(CORRECT_PLUGIN + extra_source)
        monkeypatch.syspath_prepend(tmp_path)

        class Suite(Conformance):
            plugin = "hwlease_x"

            def populate(self, host):
                host.add_file("/dev/x")
                host.add_tool("x-smi", "".join(f"card {index}\n" for index in range(count)))

        class WithLibrary(Suite):
            def populate_library(self, host):
                host.add_file("/dev/x")
                host.add_library(
                    "libx.so", compile_library(REPOSITORY / "tests/toolkit/acme.c", "libacme.so")
                )

        return WithLibrary() if "libx.so" in extra_source else Suite()

    yield make
    sys.modules.pop("hwlease_x", None)


def skipped_checks(suite, folder):
    """Run every check, and return the names of those that do not apply."""
    skipped = []
    for check in CHECKS:
        try:
            getattr(suite, check)(folder / check)
        except SkipTest:
            skipped.append(check)
    return skipped


def test_the_correct_plugin_passes_every_check_that_applies(suite, tmp_path):
    correct = suite(through_library("[card(0), card(1)]"))
    assert skipped_checks(correct, tmp_path) == ["test_cpu_hooks_are_valid", "test_site_hooks_are_valid"]


def test_a_plugin_with_only_site_hooks_passes(tmp_path, monkeypatch):
    (tmp_path / "hwlease_site.py").write_text(SITE_PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)

    class Suite(Conformance):
        plugin = "hwlease_site"

    assert "test_site_hooks_are_valid" not in skipped_checks(Suite(), tmp_path)
    assert len(sys.modules.pop("hwlease_site").ended) == 3


@pytest.mark.parametrize("variables", ["del hwlease_visible_env", hook("visible_env", "return {}")])
def test_a_lone_device_needs_no_variable_and_no_uuid(suite, tmp_path, variables):
    lone = suite(f"del hwlease_links\n{cards('uuid=None')}\n{variables}", count=1)
    assert "test_devices_are_valid" not in skipped_checks(lone, tmp_path)


@pytest.mark.parametrize("backend", ["tpu", "neuron", "gaudi"])
def test_a_runtime_with_legal_sets_passes(tmp_path, backend):
    class Suite(Conformance):
        plugin = f"runtimes.{backend}"

        def populate(self, host):
            host.add_file(f"/dev/{backend}", "8")

    assert "test_every_legal_count_can_be_leased" not in skipped_checks(Suite(), tmp_path)


def test_a_range_that_takes_in_other_devices_is_found(suite, tmp_path):
    ends = (
        "return {'X': ','.join(map(str, range(devices[0].index, devices[-1].index + 1))) if devices else ''}"
    )
    with pytest.raises(AssertionError, match=r"should show \['x-0', 'x-2'\].*hwlease_groups"):
        suite(hook("visible_env", ends, "devices"), count=3).test_every_legal_count_can_be_leased(tmp_path)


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
