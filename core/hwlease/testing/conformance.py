"""The conformance suite: checks that every plugin should pass. Each failure says what to change."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar
from unittest import SkipTest

from hwlease.errors import DriverError
from hwlease.framework import validation
from hwlease.framework.devices import stable_names
from hwlease.framework.plugin import SITE_HOOKS, PluginFailure
from hwlease.records import Device
from hwlease.testing.fake_host import FakeHost
from hwlease.testing.harness import PluginHarness, Variables
from hwlease.testing.site_checks import problems_with_site_hooks

__tracebackhide__ = True

# A broken tool prints this, so that a check can see whether the plugin passes the tool's message on.
_TOOL_ERROR = "driver error 7431"
_LIST_THE_SETS = "if the runtime accepts only certain sets, list them in hwlease_groups"
# For each number of devices, at most 64 sets are turned into variables. Only 16 are also read back, which
# means listing the devices under those variables, since that runs the plugin's tools and is slow.
_MOST_SETS_TRIED, _MOST_SETS_READ_BACK = 64, 16

_Check = Callable[[Any, PluginHarness], Iterator[str]]


def _check(*hooks: str, each_source: bool = True) -> Callable[[_Check], Callable[[Any, Path], None]]:
    """Return a decorator that turns a generator of problems into a pytest test, which fails if there is any.

    If `hooks` are given, the test is skipped for a plugin that implements none of them. With `each_source`,
    the check runs again on the host that has the vendor's library, if the suite describes one.
    """

    def as_test(check: _Check) -> Callable[[Any, Path], None]:
        @wraps(check)
        def test(self: Conformance, tmp_path: Path) -> None:
            if not isinstance(getattr(self, "plugin", None), str):
                raise AssertionError(
                    'name the plugin\'s module in the class, as in `plugin = "hwlease_acme"`'
                )
            self.populate(host := FakeHost(tmp_path / "populated"))
            _run(check, self, host, hooks, label=self.plugin)
            if each_source and _has_library(self):
                label = f"{self.plugin}, through its library"
                _run(check, self, _library_host(self, tmp_path), hooks, label)

        # pytest would otherwise read the generator's signature, and look for a fixture named `harness`.
        del test.__wrapped__
        return test

    return as_test


def _run(check: _Check, suite: Conformance, host: FakeHost, hooks: Sequence[str], label: str) -> None:
    """Raise `AssertionError` with every problem that a check finds on one host."""
    try:
        harness = PluginHarness(suite.plugin, host)
        if hooks and not any(map(harness.plugin.implements, hooks)):
            raise SkipTest(f"{suite.plugin} has no hwlease_{hooks[0]}")
        problems = list(dict.fromkeys(check(suite, harness)))
    except PluginFailure as failure:
        # `failure.fix` may end by telling users to switch the plugin off with HWLEASE_PLUGINS. Cut that
        # advice, which is no use to the plugin's author.
        advice = f"\n{failure.fix.partition('; HWLEASE_PLUGINS')[0]}" if failure.fix else ""
        raise AssertionError(f"{label}: {failure}{advice}") from failure.__cause__
    if problems:
        raise AssertionError("\n".join(f"{label}: {each}" for each in problems))


def _has_library(suite: Conformance) -> bool:
    return type(suite).populate_library is not Conformance.populate_library


def _library_host(suite: Conformance, folder: Path) -> FakeHost:
    suite.populate_library(host := FakeHost(folder / "library"))
    return host


class Conformance:
    """The base class of a plugin's conformance tests.

    In a pytest module, subclass it under a name that starts with `Test`, set `plugin`, and override
    `populate`. Each test runs on a new `FakeHost`, and is skipped if the plugin lacks the hooks that it
    checks.
    """

    plugin: ClassVar[str]
    """The name of the plugin's module, such as `"hwlease_acme"`."""

    def populate(self, host: FakeHost) -> None:
        """Give an empty host the files and tools of a healthy machine with at least two devices.

        One device is enough if the plugin sets no visibility variable because its machines never have a
        second device.
        """

    def populate_library(self, host: FakeHost) -> None:
        """Give an empty host the same machine as `populate`, with a stand-in library in place of the tools.

        Override this if the plugin can read the vendor's library. The checks then run on both hosts.
        """

    @_check(each_source=False)
    def test_hooks_are_marked_and_well_formed(self, harness: PluginHarness) -> Iterator[str]:
        """Check that every hook has `@hookimpl` and a valid signature, and that devices can be hidden."""
        for name, value in vars(import_module(self.plugin.partition(":")[0])).items():
            if name.startswith("hwlease_") and callable(value) and not hasattr(value, "hwlease_impl"):
                yield f"{name} is never called; put @hwlease.hookimpl above it"
        implements = harness.plugin.implements
        if implements("enumerate") and not implements("visible_env") and len(harness.devices()) != 1:
            yield "every job would see every device; add hwlease_visible_env"
        if implements("traits"):
            harness.call("traits", validation.traits)

    @_check(each_source=False)
    def test_detection_is_cheap_and_quiet(self, harness: PluginHarness) -> Iterator[str]:
        """Check that importing the plugin and detecting its hardware do nothing slow and print nothing."""
        for cost in harness.detection_costs(_empty_host(harness)):
            yield (
                f"its import or its hwlease_detect {cost}, at every launch on every host; detect with "
                "host.exists or host.which, and leave the rest to the hook that needs it"
            )

    @_check("enumerate", "energy", each_source=False)
    def test_an_empty_host_is_not_detected(self, harness: PluginHarness) -> Iterator[str]:
        """Check that `hwlease_detect` returns None on an empty host, with no note or warning."""
        if found := harness.call("detect", validation.detection, empty := _empty_host(harness)):
            yield f"hwlease_detect gives {found} on an empty host; look through `host`, and return None there"
        if empty.remarks:
            yield f"hwlease_detect remarks {empty.remarks[0]!r} on an empty host; say nothing there"

    @_check()
    def test_the_populated_host_is_detected(self, harness: PluginHarness) -> Iterator[str]:
        """Check that `hwlease_detect` finds the hardware that `populate` added, and names its evidence."""
        found = harness.call("detect", validation.detection)
        if found is None:
            yield "hwlease_detect finds nothing; have populate() add the file or tool that it looks for"
        elif not found.evidence.strip():
            yield "Detection.evidence is empty; name the file or tool that was found, for `hwlease doctor`"

    @_check("enumerate")
    def test_devices_are_valid(self, harness: PluginHarness) -> Iterator[str]:
        """Check that the devices' fields have the right types and plausible values."""
        _devices(harness)
        for device in harness.call("enumerate", validation.devices):
            yield from (f"device {device.index}: {problem}" for problem in _implausible(device))

    @_check("enumerate")
    def test_keys_are_stable_and_distinct(self, harness: PluginHarness) -> Iterator[str]:
        """Check that each device has its own UUID or PCI address, and the same key at every call."""
        devices = _devices(harness)
        if len(devices) > 1 and not all(map(stable_names, devices)):
            yield "a device has neither uuid nor pci, so containers may disagree on which it is; give either"
        if len({device.visible_id for device in devices}) < len(devices):
            yield "two devices have one visible_id, so their jobs would share one; give each its own"
        if _keys(harness.devices()) != _keys(devices):
            yield "the keys differ from one call to the next; take uuid, pci and part from the hardware"

    @_check("visible_env")
    def test_variables_read_back_as_the_same_devices(self, harness: PluginHarness) -> Iterator[str]:
        """Check that hwlease, run with the variables of a lease, sees exactly that lease's devices."""
        devices = _maskable_devices(harness)
        for count in sorted({1, 2, len(devices)}):
            for chosen in _sample(harness.legal_sets(devices, count), _MOST_SETS_READ_BACK):
                yield from _read_back(harness, chosen, devices, harness.variables_for(chosen))

    @_check("visible_env", "groups")
    def test_every_legal_count_can_be_leased(self, harness: PluginHarness) -> Iterator[str]:
        """Check that each number of devices that the plugin accepts is granted, with right variables."""
        devices, leased, to_lease = _maskable_devices(harness), set(), []
        for count in range(1, len(devices) + 1):
            sets = harness.legal_sets(devices, count)
            for chosen in _sample(sets, _MOST_SETS_TRIED):
                try:
                    harness.variables_for(chosen)
                except PluginFailure as failure:
                    yield f"a job could get {_in_order(chosen)}, but {failure}; {_LIST_THE_SETS}"
                    return
            to_lease += sets[-1:]
            leased |= {device.key for chosen in sets for device in chosen}
        for chosen, variables in zip(to_lease, harness.lease_each(to_lease), strict=True):
            yield from _read_back(harness, chosen, devices, variables)
        if unused := sorted(set(_keys(devices)) - leased):
            yield f"no job can ever get {unused}; have hwlease_groups put each device in a set"

    @_check("visible_env")
    def test_hiding_hides(self, harness: PluginHarness) -> Iterator[str]:
        """Check that the variables for no devices hide every device, even under an inherited mask."""
        devices = _maskable_devices(harness)
        sets = (chosen for count in range(len(devices)) for chosen in harness.legal_sets(devices, count + 1))
        for inherited in ({}, harness.variables_for(next(sets, []))):
            if seen := harness.visible_devices(variables := harness.variables_for([], inherited)):
                yield (
                    f"{variables} should hide all, but leaves {_keys(seen)}; for no devices have "
                    "hwlease_visible_env set its variable, to '' or '-1', and hwlease_mask give [] for that"
                )

    @_check("links")
    def test_links_join_its_devices(self, harness: PluginHarness) -> Iterator[str]:
        """Check that each link joins two different devices of the plugin."""
        devices = _devices(harness)
        indices = {device.index for device in devices}
        for link in harness.call("links", validation.links, devices=devices):
            if link.a == link.b or not indices.issuperset((link.a, link.b)):
                yield f"a link joins {link.a} and {link.b}; give two different indices of {sorted(indices)}"

    @_check("energy")
    def test_sensors_can_be_read(self, harness: PluginHarness) -> Iterator[str]:
        """Check that at least one sensor works, and that each working sensor can be read.

        A working sensor must also cover only devices that the plugin lists.
        """
        devices = _devices(harness) if harness.plugin.implements("enumerate") else []
        sensors = harness.call("energy", validation.sensors, devices=devices)
        if not (working := [sensor for sensor in sensors if sensor.fault is None]):
            yield "hwlease_energy gives no working sensor; have populate() add what it reads"
        pathless = [sensor for sensor in working if not sensor.path]
        values: Any = {}
        if pathless and harness.plugin.implements("read_energy"):
            values = harness.call("read_energy", lambda answer: answer, sensors=pathless)
        for sensor in working:
            if not {device.index for device in devices}.issuperset(sensor.devices):
                yield f"sensor {sensor.id} covers {sensor.devices}; give indices of the plugin's own devices"
            elif devices and not sensor.devices and sensor.package is None:
                yield f"sensor {sensor.id} covers nothing; give the indices of its `devices`"
            if sensor.path and not (harness.host.read(sensor.path) or "").isdecimal():
                yield f"{sensor.path} holds no integer; give a path of the host, and add it in populate()"
            if not sensor.path and not (isinstance(values, Mapping) and _is_number(values.get(sensor.id))):
                yield f"sensor {sensor.id} has no path, so hwlease_read_energy must give its id a number"

    @_check("enumerate", each_source=False)
    def test_the_library_and_the_tool_agree(self, harness: PluginHarness) -> Iterator[str]:
        """Check that each device is the same one whether the plugin reads the library or the tool."""
        if not _has_library(self):
            raise SkipTest(f"the suite of {self.plugin} has no populate_library")
        by_tool = _devices(harness)
        host = _library_host(self, harness.host.folder.parent)
        by_library = _devices(PluginHarness(self.plugin, host))
        if host.calls:
            yield f"it runs `{host.calls[0]}` beside its library; leave the tools out of populate_library()"
        if len(by_tool) != len(by_library):
            yield f"the tool shows {len(by_tool)} devices and the library {len(by_library)}; make them agree"
        for one, other in zip(by_tool, by_library, strict=False):
            if one.index != other.index or set(stable_names(one)).isdisjoint(stable_names(other)):
                yield (
                    f"device {one.index} is {one.key} to the tool, but device {other.index} is {other.key} "
                    "to the library; two jobs could lease one card, so give the same uuid or pci and part"
                )

    @_check("enumerate", each_source=False)
    def test_broken_tools_fail_clearly(self, harness: PluginHarness) -> Iterator[str]:
        """Check that a failing or cut-off tool leads to a `DriverError` or to real devices."""
        names = {name for device in _devices(harness) for name in (device.key, *stable_names(device))}
        if not harness.host.calls:
            raise SkipTest(f"{self.plugin} runs no tool")
        for fails, change in _TOOL_FAILURES.items():
            try:
                with harness.host._broken_tools(change):
                    found = harness.devices()
            except PluginFailure as fault:
                if not isinstance(fault.__cause__, DriverError):
                    yield f"when its tool {fails}: {fault}; raise hwlease.DriverError with its `words`"
                elif fails == "exits with 1" and _TOOL_ERROR not in str(fault):
                    yield f"when its tool {fails} it says {str(fault)!r}; add the tool's own `words`"
            else:
                if unknown := [d.key for d in found if names.isdisjoint((d.key, *stable_names(d)))]:
                    yield f"when its tool {fails} it invents {unknown}; raise hwlease.DriverError"
                elif not found:
                    yield f"when its tool {fails} it lists no devices; raise hwlease.DriverError to say why"

    @_check("cpus", "thread_env", "limit_threads", each_source=False)
    def test_cpu_hooks_are_valid(self, harness: PluginHarness) -> Iterator[str]:
        """Check the results of `hwlease_cpus`, `hwlease_thread_env` and `hwlease_limit_threads`."""
        if harness.plugin.implements("cpus"):
            harness.call("cpus", validation.cpus)
        if harness.plugin.implements("thread_env"):
            harness.call("thread_env", validation.variables, threads=2)
        if harness.plugin.implements("limit_threads"):
            if callable(undo := harness.call("limit_threads", lambda answer: answer, threads=1)):
                undo()
            else:
                yield f"hwlease_limit_threads gives {undo!r:.80}; return a function that undoes the limit"

    @_check(*sorted(SITE_HOOKS), each_source=False)
    def test_site_hooks_are_valid(self, harness: PluginHarness) -> Iterator[str]:
        """Check the site hooks, such as `hwlease_job_ended`, on made-up requests, leases and reports.

        The hooks are really called, so their side effects take place.
        """
        devices = harness.devices() if harness.plugin.implements("enumerate") else ()
        yield from problems_with_site_hooks(harness, devices)


# The ways in which a tool can fail. Each function takes the tool's usual stdout, and returns the stdout,
# stderr and exit status of the failure.
_TOOL_FAILURES: dict[str, Callable[[str], tuple[str, str, int]]] = {
    "exits with 1": lambda _: ("", f"{_TOOL_ERROR}\n", 1),
    "prints an error but exits with 0": lambda _: (f"{_TOOL_ERROR}\n", "", 0),
    "is cut off": lambda usual: (usual[: len(usual) * 3 // 5], "", 0),
}


def _empty_host(harness: PluginHarness) -> FakeHost:
    return FakeHost(harness.host.folder.with_name("empty"))


def _devices(harness: PluginHarness) -> list[Device]:
    """Return the plugin's devices, or fail the check if `populate` has added too few for it."""
    devices = list(harness.devices())
    if len(devices) < 2 and not _is_lone_device(harness, devices):
        raise PluginFailure(
            f"it finds {len(devices)} of the 2 devices that the checks need", "add more in populate()"
        )
    return devices


def _is_lone_device(harness: PluginHarness, devices: Sequence[Device]) -> bool:
    """Return whether the host has a single device, and the plugin sets no variable to select it."""
    has_hook = harness.plugin.implements("visible_env")
    return len(devices) == 1 and not (has_hook and harness.variables_for(devices))


def _maskable_devices(harness: PluginHarness) -> list[Device]:
    """Return the plugin's devices, or skip the check if there is no visibility variable to test."""
    if _is_lone_device(harness, devices := _devices(harness)):
        raise SkipTest("no variable selects the plugin's only device")
    return devices


def _sample(sets: list[list[Device]], most: int) -> list[list[Device]]:
    return sets[:: 1 + (len(sets) - 1) // most] if sets else []


def _read_back(
    harness: PluginHarness, chosen: Sequence[Device], devices: Sequence[Device], variables: Variables
) -> Iterator[str]:
    """Yield a problem unless the variables for the chosen devices show exactly those, in that order."""
    listed = harness.devices(variables)
    seen = [device for device in listed if device.state != "hidden"]
    problem = f"{variables} should show {_in_order(chosen)}, but reads back as {_in_order(seen)}"
    if _keys(listed) != _keys(devices):
        yield "the devices change under a mask; have hwlease_enumerate list all, under any mask"
    elif _keys(seen) != _keys(chosen):
        yield (
            f"{problem}; unless hwlease_visible_env joins visible_ids with commas, a hwlease_mask must read "
            f"it; {_LIST_THE_SETS}"
        )
    elif _in_order(seen) != _in_order(chosen):
        yield f"{problem}; keep the order of `devices`, or give the runtime's order in hwlease_groups"


def _in_order(devices: Sequence[Device]) -> list[str]:
    return [device.key for device in devices]


def _keys(devices: Sequence[Device]) -> list[str]:
    return sorted(device.key for device in devices)


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _implausible(device: Device) -> Iterator[str]:
    """Yield a problem for each field that looks like a placeholder or a value in the wrong unit."""
    total, used = device.memory_total_mib, device.memory_used_mib
    if not device.name.strip():
        yield "its name is empty; give the model, since a lease holds devices of one name"
    for field in ("uuid", "pci", "part"):
        if str(getattr(device, field)).strip("[]").lower() in ("n/a", "na", "unknown"):
            yield f"{field} is {getattr(device, field)!r}; unknown is None"
    for field in ("memory_total_mib", "power_w"):
        if getattr(device, field) == 0:
            yield f"{field} is 0; unknown is None"
    # 2**24 MiB is 16 TiB, which is more memory than any device has.
    if (total or 0) > 2**24:
        yield f"memory_total_mib is {total}, which looks like bytes or KiB; give MiB"
    if total and used and used > total:
        yield f"it uses {used} MiB of {total}; give both in MiB"
    if not 0 <= (device.utilization or 0) <= 100:
        yield f"utilization is {device.utilization}; give percent, or None"
    if not 0 <= (device.power_w or 0) < 10_000:
        yield f"power_w is {device.power_w}; give watts, or None"
    if device.healthy is False and not device.fault:
        yield "it is not healthy; say why in `fault`"
