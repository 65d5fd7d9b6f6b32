"""A vendor's plugin whose devices, sensors and readings are files that a test writes. See `rigs.Acme`."""

import json
import os
import time

import hwlease


def _described(host):
    return json.loads(host.read("/acme/card.json"))


@hwlease.hookimpl
def hwlease_detect(host):
    return hwlease.Detection(priority=60, evidence="/acme") if host.exists("/acme/card.json") else None


@hwlease.hookimpl
def hwlease_enumerate(host):
    return [hwlease.Device(name="Acme X1", **fields) for fields in _described(host)["devices"]]


@hwlease.hookimpl
def hwlease_energy(host):
    return [hwlease.Sensor(name="Acme X1", **fields) for fields in _described(host)["sensors"]]


@hwlease.hookimpl
def hwlease_read_energy(host, sensors):
    with open(host.path("/acme/calls"), "a") as calls:
        print(os.getpid(), *(sensor.id for sensor in sensors), file=calls)
    while (readings := json.loads(host.read("/acme/readings.json"))) == "hang":
        time.sleep(0.01)
    if readings == "crash":
        os._exit(1)
    if readings == "raise":
        raise hwlease.DriverError("the card has fallen off the bus")
    return readings
