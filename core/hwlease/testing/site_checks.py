"""The conformance checks of site hooks, such as `hwlease_adjust_request` and `hwlease_job_ended`.

In real use a mistake in a site hook only causes a warning, so its author could miss it without these checks.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from hwlease.engine.pool import Report, accept_devices, accept_request
from hwlease.errors import Unsatisfiable
from hwlease.framework import validation
from hwlease.framework.plugin import PluginFailure
from hwlease.records import Device
from hwlease.site_records import LeaseInfo, Request
from hwlease.testing.harness import PluginHarness
from hwlease.watching import DeviceUse, JobReading

_ID = "0123456789ab"
_REQUESTS = (
    Request(),
    Request(devices=0, cpus="auto"),
    Request(devices=None, device_ids=("0", "1"), name="train", time_limit_s=60.0),
    Request(memory="25%", cpus=2),
)
_DEVICES = (
    Device(backend="acme", key="a-0", index=0, name="X1", uuid="a-0", memory_total_mib=8192, utilization=0),
    Device(backend="acme", key="acme:1", index=1, name="X1"),
)
"""These devices are used if the plugin lists none of its own.

The second has no UUID, memory or load, because some real drivers report none.
"""


def problems_with_site_hooks(harness: PluginHarness, devices: Sequence[Device]) -> Iterator[str]:
    """Call each site hook on the usual cases and the rarer ones, such as a lease with no device."""
    plugin, devices = harness.plugin, tuple(devices or _DEVICES)
    if plugin.implements("adjust_devices"):
        accept = partial(accept_devices, plugin.name, devices)
        harness.call("adjust_devices", lambda answer: answer is None or accept(answer), devices=list(devices))
    for request in _REQUESTS if plugin.implements("adjust_request") else ():
        _try_request(harness, request)
    parser = argparse.ArgumentParser("hwlease run", add_help=False)
    if plugin.implements("add_options"):
        harness.call("add_options", lambda _: parser.format_help(), parser=parser)
        if required := [each.dest for each in parser._actions if each.required or not each.option_strings]:
            yield f"hwlease_add_options requires {required[0]}; add only optional flags"
            return
    for lease in (
        LeaseInfo(_ID, "train", devices=devices, cpus=(0, 1)),
        LeaseInfo(_ID, parent="ba9876543210", devices=devices[:1], memory_mib=2048, memory_fraction=0.25),
        LeaseInfo(_ID, cpus=(0,)),
    ):
        yield from _problems_with_lease(harness, lease, parser.parse_args([]))


def _try_request(harness: PluginHarness, request: Request) -> None:
    try:
        harness.call(
            "adjust_request", lambda answer: answer is None or accept_request(answer), request=request
        )
    except PluginFailure as failure:
        if not isinstance(failure.__cause__, Unsatisfiable):
            raise PluginFailure(f"given {request}, {failure}", failure.fix) from failure.__cause__


def _problems_with_lease(
    harness: PluginHarness, lease: LeaseInfo, options: argparse.Namespace
) -> Iterator[str]:
    plugin = harness.plugin
    # A dry run asks for the variables of a lease that has no id.
    for shown in (lease, lease.replace(id=None)) if plugin.implements("job_env") else ():
        for name in harness.call("job_env", validation.job_env, lease=shown):
            if name.endswith("_VISIBLE_DEVICES"):
                yield f"hwlease_job_env sets {name}, which the lease decides; use hwlease_adjust_request"
    if plugin.implements("watch_job"):
        harness.call("watch_job", partial(_try_watcher, lease), lease=lease, options=options)
    if plugin.implements("job_ended"):
        fields = {name: value for name, value in lease._asdict().items() if name != "device_parent"}
        unstarted = Report(command=("train",), **fields)
        for report in (unstarted, unstarted.replace(ended="exit", exit_code=0, wall_s=2.0, cpu_s=1.0)):
            harness.call("job_ended", lambda _: None, report=report)
    if plugin.implements("lease_ended"):
        harness.call("lease_ended", lambda _: None, lease=lease, held_s=2.0)


def _try_watcher(lease: LeaseInfo, answer: Any) -> None:
    """Give a watcher one good reading and one in which the driver has failed, and let it finish."""
    if (watcher := validation.watcher(answer)) is None:
        return
    watcher.observe(JobReading(1.0, tuple(DeviceUse(each, (4242,), (), 1024) for each in lease.devices)))
    unread = (
        Device(backend=each.backend, key=each.key, index=each.index, name=each.name) for each in lease.devices
    )
    watcher.observe(JobReading(2.0, tuple(map(DeviceUse, unread)), fault="the driver failed"))
    validation.summary(watcher.finish())
    watcher.closing_words()
