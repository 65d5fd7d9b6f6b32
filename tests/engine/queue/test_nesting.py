"""Leases inside leases."""

import json

import pytest

import hwlease
from acme import card, plug_in
from support import HWLEASE


def inside(holder):
    return {"HWLEASE_ID": holder.lease_id}


def test_nested_jobs_divide_the_parents_devices(sim):
    parent = sim.hold("--device", "0,1")
    sim.queue("-n", "4")
    first, second = sim.hold(env=inside(parent)), sim.hold(env=inside(parent))
    held = [(lease["devices"], lease["parent"]) for lease in sim.status()["leases"][1:]]
    assert held == [(["sim-1"], parent.lease_id), (["sim-0"], parent.lease_id)]
    third = sim.queue(env=inside(parent))
    first.communicate()
    assert third.stdout.readline()
    assert second.poll() is None


def test_three_levels_and_asking_for_more_than_the_parent_has(sim):
    run = [HWLEASE, "run", "-q"]
    outer = ["run", "-n", "3", "--", *run, "-n", "2", "--", *run]
    assert sim.hwlease(*outer, "--", "sh", "-c", "echo $HWLEASE_DEVICES").stdout == "sim-3\n"
    done = sim.hwlease(*outer, "-n", "3", "--", "true")
    assert (done.returncode, "enclosing lease offers 2" in done.stderr) == (69, True)


def test_cpus_come_from_the_parent_if_it_has_some(sim):
    parent = sim.hold("--cpus", "1")
    assert sim.ask("run", "--cpus", "2", "--", "true", env=inside(parent)).returncode == 69
    sim.hold("--cpus", "1", env=inside(parent))
    assert len({lease["cpus"] for lease in sim.status()["leases"]}) == 1


def test_cpus_from_the_host_are_not_held_up_by_someone_who_waits_for_the_parent(sim, monkeypatch):
    sim.enter(monkeypatch)
    parent = sim.hold("-n", "4")
    sim.queue("-n", "4", "--cpus", len(hwlease.discover().cpus.allowed))
    assert sim.granted("--cpus", "1", env=inside(parent))


def test_a_share_is_divided_too_and_percentages_are_of_the_whole_device(sim):
    parent = sim.hold("--memory", "50%")
    assert sim.dry_run(**inside(parent))["env"]["HWLEASE_MEMORY_MIB"] == "40960"
    sim.hold("--memory", "30%", env=inside(parent))
    assert not sim.granted("--memory", "30%", env=inside(parent))
    assert sim.granted("--memory", "20%", env=inside(parent))
    assert sim.ask("run", "--memory", "60%", "--", "true", env=inside(parent)).returncode == 69
    assert sim.granted("--memory", "50%", "--device", "3")


def test_a_nested_lease_outlives_its_parent_safely(sim):
    parent = sim.hold("-n", "4")
    sim.hold(env=inside(parent))
    parent.communicate()
    assert not sim.granted("-n", "4")
    assert sim.granted("-n", "3")


@pytest.mark.parametrize("stale", ["0123456789ab", "../not an id"])
def test_a_stale_id_is_ignored(sim, stale):
    sim.hold("-n", "4")
    assert not sim.granted(env={"HWLEASE_ID": stale})


def test_the_parents_own_use_is_not_busy(machine):
    plug_in(machine, [card(0)])
    parent = machine.hold()
    plug_in(machine, [card(0, pids=[parent.pid], memory_used_mib=9000)])
    assert machine.granted(env=inside(parent))


def test_a_job_without_the_plugin_is_told_which_to_install(machine):
    plug_in(machine, [card(0)])
    done = machine.hwlease("run", "--", "env", "PYTHONPATH=", HWLEASE, "run", "--", "true")
    assert (done.returncode, "install hwlease-acme" in done.stderr) == (69, True)


def test_ls_inside_a_lease_shows_what_can_be_had_there(sim):
    listing = json.loads(sim.hwlease("run", "-n", "2", "--", HWLEASE, "ls", "--json").stdout)
    assert [device["state"] for device in listing["devices"]] == ["hidden", "hidden", "free", "free"]


def test_a_card_that_fails_inside_a_lease_is_not_handed_on(machine):
    plug_in(machine, [card(0), card(1)])
    parent = machine.hold("-n", "2")
    plug_in(machine, [card(0), card(1, healthy=False)])
    assert machine.dry_run(**inside(parent))["env"]["ACME_VISIBLE_DEVICES"] == "0"


def test_a_relative_store_is_still_found_from_another_folder(sim):
    done = sim.hwlease("run", "--", "sh", "-c", "echo $HWLEASE_DIR", env={"HWLEASE_DIR": "here"})
    assert done.stdout == f"{sim.folder}/here\n"
