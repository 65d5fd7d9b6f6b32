"""Windows over some of a meter's devices."""

import pytest

import hwlease
from engine.energy.rigs import ACME, Acme, counter, joules

THREE = [{"index": index} for index in range(3)]


def scopes(window):
    return {sensor.id: sensor.scope for sensor in window.sensors}


def test_one_meter_serves_overlapping_jobs_from_one_process(host, package):
    acme = Acme(host, counter(0), counter(1), devices=THREE, readings={"acme:0": 0, "acme:1": 0})
    devices = hwlease.discover(plugins=ACME).devices
    with hwlease.Meter(plugins=ACME) as meter, meter.window("job 7", devices=devices[:1]) as first:
        acme.show({"acme:0": 10, "acme:1": 200})
        with meter.window(devices=iter(["acme-1", 2])) as second, meter.window(devices=[]) as cpus:
            acme.show({"acme:0": 30, "acme:1": 600})
            package.advance(1)
    assert (joules(first), first.total_j, first.complete) == ({"acme:0": 30, "intel-rapl:0": 1}, 31, True)
    assert (second.total_j, second.missing) == (401, ("acme device 2: no sensor for this device",))
    assert joules(cpus) == {"intel-rapl:0": 1}
    assert len({pid for pid, *_ in acme.calls}) == 1


def test_the_fault_of_another_device_leaves_a_window_complete(host, package):
    acme = Acme(host, counter(0), counter(1), readings={"acme:0": 0})
    with hwlease.Meter(plugins=ACME) as meter, meter.window() as both, meter.window(devices=[0]) as one:
        acme.show({"acme:0": 5})
    assert (one.complete, both.complete) == (True, False)


def test_lease_joules_of_windows_over_different_devices_can_be_added(host, package, monkeypatch):
    board = counter(1, devices=[1, 2])
    Acme(host, counter(0), board, devices=THREE, readings={"acme:0": 0, "acme:1": 0})
    host.add_file("/sys/devices/system/cpu/online", "0-3")
    monkeypatch.setenv("HWLEASE_DEVICES", "acme-0,acme-1,acme-2")
    monkeypatch.setenv("HWLEASE_CPUS", "0-3")
    meter = hwlease.Meter(plugins=ACME)
    with meter, meter.window(devices=[0, 1]) as some, meter.window(devices=[2, 1, 0]) as every:
        assert scopes(some) == {"acme:0": "lease", "acme:1": "shared", "intel-rapl:0": "shared"}
        assert set(scopes(every).values()) == {"lease"}
    monkeypatch.delenv("HWLEASE_DEVICES")
    with hwlease.Meter(plugins=ACME) as meter, meter.window(devices=[0]) as unleased:
        assert scopes(unleased)["acme:0"] == "shared"


def test_devices_that_the_meter_does_not_measure_are_refused(host):
    Acme(host)
    with hwlease.Meter(devices=[0], plugins=ACME) as meter:
        for devices, words in (([1], "does not measure acme device 1"), ([9], "no device 9"), (0, "a list")):
            with pytest.raises(hwlease.UsageError, match=words):
                meter.window(devices=devices)
