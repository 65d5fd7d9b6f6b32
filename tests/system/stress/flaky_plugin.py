"""The plugin that reads `flaky_tool.py`. Its devices have the simulator's keys, which the oracle knows."""

import json

from oracle import DEVICE_GIB

import hwlease
from hwlease import toolkit


@hwlease.hookimpl
def hwlease_detect(host):
    return hwlease.Detection(priority=60, evidence="flaky-smi")


@hwlease.hookimpl
def hwlease_enumerate(host):
    tool = toolkit.Tool(host, ["flaky-smi"])
    if not (processes := tool.ask(json.loads)):
        raise tool.failure()
    return [
        hwlease.Device(index=n, name="Flaky", uuid=f"sim-{n}", memory_total_mib=DEVICE_GIB * 1024, pids=pids)
        for n, pids in enumerate(processes)
    ]


@hwlease.hookimpl
def hwlease_visible_env(devices):
    return {"FLAKY_VISIBLE_DEVICES": ",".join(device.visible_id for device in devices)}
