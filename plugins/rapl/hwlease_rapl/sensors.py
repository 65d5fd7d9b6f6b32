"""Turns the CPU's energy counters (RAPL zones) into sensors, and explains how to fix an unreadable one."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NamedTuple

import hwlease
from hwlease_rapl.zones import Zone, read_zones, zones_in_total

INTERVAL_S = 1.0
"""A counter is read this often, so that it cannot wrap around twice between two readings.

The smallest known range is 65,533 J, on AMD CPUs, which lasts about two minutes at 500 W.
"""

# Since Linux 5.10 only root may read energy_uj. A chmod is lost at reboot, so the fix is a udev rule
# (sosy-lab/benchexec#1283). The rule also covers max_energy_range_uj, which was unreadable on one reported
# system (powerapi-ng/pyJoules#13).
_FILES = "/sys/%p/energy_uj /sys/%p/max_energy_range_uj"
UDEV_RULE = (
    'ACTION!="remove", SUBSYSTEM=="powercap", KERNEL=="intel-rapl*:*", '
    f'RUN+="/bin/chgrp rapl {_FILES}", RUN+="/bin/chmod g+r {_FILES}"'
)
PERMISSION_FIX = f"""\
have an administrator let one group read the counters, in a way that outlasts a reboot:
  sudo groupadd --system --force rapl
  sudo usermod --append --groups rapl "$USER"  # takes effect at the next login
  echo '{UDEV_RULE}' | sudo tee /etc/udev/rules.d/70-rapl.rules
  sudo udevadm control --reload-rules && sudo udevadm trigger --subsystem-match=powercap
Linux closed these files because power readings can leak other users' secrets, such as keys (CVE-2020-8694).
This reopens that side channel to the group, so add only people whom you trust."""
CONTAINER_FIX = (
    "if this is a container, its runtime hides /sys/devices/virtual/powercap: have it unmask that folder"
)


class Problem(NamedTuple):
    """The reason why a zone cannot be used, with the fix if one is known."""

    fault: str
    fix: str | None = None


def sensors(host: hwlease.Host, folders: Iterable[str]) -> list[hwlease.Sensor]:
    """Return a sensor for each zone folder. The sensor of an unusable zone has a `fault` that says why."""
    zones = read_zones(host, folders)
    problems = {zone: problem for zone in zones if (problem := _problem(host, zone))}
    in_total = zones_in_total(host, zones, unreadable=problems)
    # A top-level zone whose name cannot be read may be a package. Count it in the total, so that its fault
    # marks the total as incomplete.
    in_total |= {zone for zone in zones if zone.name is None and zone.id.count(":") == 1 and not zone.is_mmio}
    return [_sensor(host, zone, zone in in_total, problems.get(zone)) for zone in zones]


def _problem(host: hwlease.Host, zone: Zone) -> Problem | None:
    try:
        # Only test that the file can be opened. A read can fail once and succeed later, so a failed read must
        # not disable the sensor.
        os.close(os.open(host.path(f"{zone.folder}/energy_uj"), os.O_RDONLY | os.O_NONBLOCK))
    except PermissionError:
        return Problem("permission to read RAPL's energy_uj is denied", PERMISSION_FIX)
    except OSError as error:
        masked = not host.exists(zone.folder)
        return Problem(f"cannot open RAPL's energy_uj: {error.strerror}", CONTAINER_FIX if masked else None)
    return None if zone.name else Problem("the zone has no name, so what it covers is unknown")


def _sensor(host: hwlease.Host, zone: Zone, in_total: bool, problem: Problem | None) -> hwlease.Sensor:
    text = host.read(f"{zone.folder}/max_energy_range_uj") or ""
    range_uj = int(text) if text.isdecimal() else 0
    if not range_uj and not problem:
        host.note(f"{zone.id}: max_energy_range_uj cannot be read, so a wrap makes a result incomplete")
    return hwlease.Sensor(
        id=zone.id,
        name=zone.name or "unknown",
        method="counter",
        scale=1e-6,
        range=range_uj or None,
        path=f"{zone.folder}/energy_uj",
        package=zone.package,
        in_total=in_total,
        interval_s=INTERVAL_S,
        fault=problem.fault if problem else None,
        fix=problem.fix if problem else None,
    )
