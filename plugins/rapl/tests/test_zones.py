"""Tests of detecting RAPL zones, choosing which to add up, and reporting those that cannot be read."""

import json
import re
import shutil
import subprocess
import sys

import pytest

import hwlease_rapl
from engine.energy.rigs import DRAM_RANGE, INTEL_RANGE, Zone, obey_file_modes
from hwlease_rapl.sensors import PERMISSION_FIX, UDEV_RULE
from support import CAPTURES, needs_captures


def sensors_of(machine, zones=None, vendor="GenuineIntel"):
    machine.add_file("/proc/cpuinfo", f"processor\t: 0\nvendor_id\t: {vendor}\n")
    for zone, name in (zones or {}).items():
        Zone(machine, f"intel-rapl{zone}", name)
    return {sensor.id.removeprefix("intel-rapl"): sensor for sensor in hwlease_rapl.hwlease_energy(machine)}


def ids_in_total(sensors):
    return [zone for zone, sensor in sensors.items() if sensor.in_total]


def test_rapl_is_detected_only_when_there_is_a_zone(machine):
    machine.add_file("/sys/class/powercap/intel-rapl/enabled", "1")
    machine.add_file("/sys/class/powercap/dtpm:0/name", "soc")
    assert hwlease_rapl.hwlease_detect(machine) is None
    assert list(sensors_of(machine, {":0": "package-0"})) == [":0"]
    assert hwlease_rapl.hwlease_detect(machine).priority == 60


def test_ids_are_hexadecimal_and_the_socket_comes_from_the_name(machine):
    zones = {":0": "package-0", ":1": "psys", ":2": "package-1", ":a": "package-9", ":a:0": "dram"}
    sensors = sensors_of(machine, zones | {":10": "package-15"})
    packages = [(zone, sensor.package) for zone, sensor in sensors.items()]
    assert packages == [(":0", 0), (":1", None), (":2", 1), (":a", 9), (":a:0", 9), (":10", 15)]


def test_packages_and_dram_are_counted_and_nothing_else(machine):
    zones = {":0": "package-0", ":0:0": "core", ":0:1": "uncore", ":0:2": "dram", ":1": "psys-0"}
    mmio_zones = {"-mmio:0": "package-0", "-mmio:0:0": "dram"}
    assert ids_in_total(sensors_of(machine, zones | mmio_zones)) == [":0", ":0:2"]


def test_an_mmio_zone_counts_unless_it_duplicates_another(machine):
    zones = {":0": "package-0", "-mmio:0": "package-0", "-mmio:0:0": "dram"}
    assert ids_in_total(sensors_of(machine, zones)) == [":0", "-mmio:0:0"]


@pytest.mark.parametrize(
    ("vendor", "expected"),
    [
        ("GenuineIntel", [":0", ":1", ":2", ":3"]),
        ("AuthenticAMD", [":0", ":2"]),
        ("HygonGenuine", [":0", ":2"]),
    ],
)
def test_dies_are_added_only_where_each_has_a_counter(machine, vendor, expected):
    zones = {f":{n}": f"package-{n // 2}-die-{n % 2}" for n in range(4)}
    assert ids_in_total(sensors_of(machine, zones | {"-mmio:0": "package-0"}, vendor)) == expected


def test_each_zone_has_its_own_range_or_none(machine):
    Zone(machine, "intel-rapl:0:0", "dram", DRAM_RANGE)
    Zone(machine, "intel-rapl:1", "package-1").range_file.write_text("0\n")
    ranges = {zone: sensor.range for zone, sensor in sensors_of(machine, {":0": "package-0"}).items()}
    assert ranges == {":0": INTEL_RANGE, ":0:0": DRAM_RANGE, ":1": None}
    assert "intel-rapl:1: max_energy_range_uj" in machine.remarks[0]


def test_a_zone_that_a_container_masks_is_missing_from_the_total(machine):
    zone = Zone(machine, "intel-rapl:0", "package-0")
    shutil.rmtree(zone.folder)
    zone.folder.symlink_to("../../devices/virtual/powercap/intel-rapl/intel-rapl:0")
    [sensor] = sensors_of(machine).values()
    assert sensor.in_total and "No such file" in sensor.fault and "container" in sensor.fix


def test_a_denied_zone_has_a_fix_and_its_readable_mmio_duplicate_counts_instead(machine):
    Zone(machine, "intel-rapl:0", "package-0").file.chmod(0)
    Zone(machine, "intel-rapl:0:0", "dram").file.chmod(0)
    Zone(machine, "intel-rapl-mmio:0", "package-0")
    listing = json.loads(machine.hwlease("ls", "--json", preexec_fn=obey_file_modes).stdout)
    found = [(sensor["in_total"], sensor["fix"]) for sensor in listing["sensors"]]
    assert found == [(False, PERMISSION_FIX), (True, PERMISSION_FIX), (True, None)]


def test_the_fix_prints_the_rule_intact_when_pasted():
    [echo] = re.findall(r"(echo .*) \| sudo tee", PERMISSION_FIX)
    assert subprocess.check_output(["sh", "-c", echo], text=True) == f"{UDEV_RULE}\n"


@needs_captures
def test_recorded_machines_are_read_correctly(machine):
    checker = CAPTURES.parent / "tools" / "captures.py"
    path = f"{machine.environ['PATH']}:/usr/bin:/bin"
    done = machine.execute(
        [sys.executable, checker, "check", "rapl"], env={"PATH": path, "HWLEASE_PLUGINS": "rapl"}
    )
    assert done.returncode == 0, done.stdout + done.stderr
