"""Meter on a plugin's hooks, which run in a probe."""

import os

import psutil
import pytest

import hwlease
from engine.energy.rigs import ACME, Acme, counter, joules, power
from hwlease.engine.energy import sensor_groups
from support import until


def scopes(meter):
    with meter, meter.window() as window:
        return {sensor.id: sensor.scope for sensor in window.sensors}


def test_one_call_in_one_other_process_serves_all_of_a_backends_counters(host, package):
    acme = Acme(
        host, counter(0, scale=1e-3), counter(1, scale=1e-3), readings={"acme:0": 10**15, "acme:1": 0}
    )
    with hwlease.Meter(plugins=ACME) as meter, meter.window() as window:
        acme.show({"acme:0": 10**15 + 1500, "acme:1": 250})
        package.advance(1)
    assert joules(window) == {"acme:0": 1.5, "acme:1": 0.25, "intel-rapl:0": 1}
    assert (window.total_j, window.complete) == (2.75, True)
    [(pid, *asked)] = set(map(tuple, acme.calls))
    assert int(pid) != os.getpid() and asked == ["acme:0", "acme:1"]
    until(lambda: not psutil.pid_exists(int(pid)) or psutil.Process(int(pid)).status() == "zombie")


def test_constant_power_gives_that_power_times_the_wall_time(host):
    host.add_file("/acme/power", "50000000\n")
    acme = Acme(host, power(0), power(1, path="/acme/power", scale=1e-6), readings={"acme:0": 250})
    with hwlease.Meter(plugins=ACME) as meter, meter.window() as window:
        until(lambda: len(acme.calls) > 10)
    assert joules(window) == pytest.approx({"acme:0": 250 * window.seconds, "acme:1": 50 * window.seconds})
    assert window.missing == ("CPU packages: no sensor found",)


def test_a_driver_reload_is_not_a_wrap(host):
    acme = Acme(host, counter(0), readings={"acme:0": 9000})
    with hwlease.Meter(devices=[0], plugins=ACME) as meter, meter.window() as window:
        for raw, total in ((9100, 100), (5, 100), (25, 120)):
            acme.show({"acme:0": raw})
            assert window.total_j == total
    assert "driver reload" in window.sensors[0].fault


def test_what_a_plugin_gets_wrong_is_a_failed_read_in_its_own_words(host, package):
    acme = Acme(host, counter(0), readings={"acme:0": 1})
    with hwlease.Meter(devices=["acme-0"], plugins=ACME) as meter, meter.window() as window:
        for readings, words in (
            ("raise", "fallen off the bus"),
            ({}, "no reading"),
            ({"acme:0": "7 J"}, "not a number"),
            ([7], "return a dict"),
        ):
            acme.show(readings)
            assert words in window.missing[0]
        acme.show({"acme:0": 8})
    assert (window.total_j, window.complete) == (7, True)


@pytest.mark.parametrize("failure", ["crash", "hang"])
def test_a_probe_that_crashes_or_hangs_is_replaced(host, package, monkeypatch, failure):
    monkeypatch.setattr(sensor_groups, "RESTART_PAUSE_S", 0.01)
    monkeypatch.setattr(sensor_groups, "probe_timeout", lambda _: 0.3)
    acme = Acme(host, counter(0, interval_s=0.02), readings={"acme:0": 1})
    with hwlease.Meter(devices=[0], plugins=ACME) as meter:
        until(lambda: acme.calls)
        with meter.window() as window:
            first = acme.calls[-1][0]
            acme.show(failure)
            until(lambda: acme.calls[-1][0] != first)
            acme.show({"acme:0": 8})
            until(lambda: window.total_j == 7)


def test_the_default_is_the_lease_or_else_every_device(host, package, monkeypatch):
    Acme(host, counter(0), counter(1), readings={"acme:0": 0, "acme:1": 0})
    host.add_file("/sys/devices/system/cpu/online", "0-3")
    assert set(scopes(hwlease.Meter(plugins=ACME)).items()) == {
        (sensor, "shared") for sensor in ("acme:0", "acme:1", "intel-rapl:0")
    }
    monkeypatch.setenv("HWLEASE_DEVICES", "acme-1")
    assert scopes(hwlease.Meter(plugins=ACME)) == {"acme:1": "lease", "intel-rapl:0": "shared"}
    monkeypatch.setenv("HWLEASE_MEMORY_MIB", "1024")
    monkeypatch.setenv("HWLEASE_CPUS", "0-3")
    assert scopes(hwlease.Meter(plugins=ACME)) == {"acme:1": "shared", "intel-rapl:0": "lease"}
    monkeypatch.setenv("HWLEASE_DEVICES", "")
    assert scopes(hwlease.Meter(plugins=ACME)) == {"intel-rapl:0": "lease"}


def test_a_leased_device_that_is_not_found_is_missing(package, monkeypatch):
    monkeypatch.setenv("HWLEASE_DEVICES", "acme-7")
    with hwlease.Meter() as meter, meter.window() as window:
        pass
    assert window.missing == ("device acme-7: no plugin found it",)


@pytest.mark.parametrize(
    ("devices", "words"), [([9], "no device 9"), ("0", "takes a list"), (2, "takes a list")]
)
def test_bad_devices_are_refused(host, devices, words):
    with pytest.raises(hwlease.UsageError, match=words):
        hwlease.Meter(devices=devices)


def test_a_sensor_that_also_covers_an_unlisted_chip_is_shared(host, monkeypatch):
    Acme(host, counter(0, covers_unlisted=True), readings={"acme:0": 0})
    monkeypatch.setenv("HWLEASE_DEVICES", "acme-0")
    assert scopes(hwlease.Meter(plugins=ACME)) == {"acme:0": "shared"}
