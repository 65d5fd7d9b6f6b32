"""Tests of which energy counter is chosen, and of how it is read."""

import json
import shutil
from pathlib import Path

import hwlease_intel as plugin

from .servers import INTEGRATED, add_hwmon, arcs, folder_of, install_sysfs, install_tool, max_1550s, read


def sensors(host):
    return plugin.hwlease_energy(host, read(host))


def test_under_xe_the_package_is_measured_and_an_integrated_gpu_is_not(machine):
    install_sysfs(machine, INTEGRATED, *arcs(1))
    (sensor,) = sensors(machine)
    assert (Path(sensor.path).name, sensor.devices) == ("energy2_input", (1,))
    assert "package" in sensor.name


def test_the_counters_of_tiles_are_used_only_if_the_card_has_none(machine):
    install_sysfs(machine, card := max_1550s(1)[0])
    for tile in (0, 1):
        add_hwmon(machine, card, tile, f"i915_gt{tile}", energy1_input=5)
    assert [Path(sensor.path).parent.name for sensor in sensors(machine)] == ["hwmon3"]
    shutil.rmtree(machine.path(f"{folder_of(card)}/hwmon/hwmon3"))
    assert [Path(sensor.path).parent.name for sensor in sensors(machine)] == ["hwmon0", "hwmon1"]


def test_a_counter_that_cannot_be_read_is_a_fault_with_a_fix(machine):
    install_sysfs(machine, card := arcs(1)[0])
    add_hwmon(machine, card, 3, "xe", energy2_input="")
    (sensor,) = sensors(machine)
    assert "energy2_input cannot be read" in sensor.fault
    assert sensor.fix


def test_without_a_counter_the_tools_power_is_sampled(machine):
    install_tool(machine, *arcs(2), release=2)
    found = sensors(machine)
    assert [sensor.method for sensor in found] == ["sampled"] * 2
    assert plugin.hwlease_read_energy(machine, found[1:]) == {found[1].id: 61}


def test_a_job_is_charged_its_own_cards_counter_which_is_read_well_within_one_wrap(machine):
    """The driver misses a wrap of its 32-bit register unless it is read within 262 s at 1,000 W."""
    install_sysfs(machine, *arcs(2))
    other, own = sensors(machine)
    assert own.interval_s < 262 / 10
    job = "".join(f"printf 9500000 1<> {machine.path(each.path)}; " for each in (own, other))
    machine.hwlease("run", "--device", "1", "--report", "report.json", "--", "sh", "-c", job)
    energy = json.loads((machine.folder / "report.json").read_text())["energy"]
    assert [(each["id"], each["joules"]) for each in energy["sensors"]] == [(own.id, 2.5)]
