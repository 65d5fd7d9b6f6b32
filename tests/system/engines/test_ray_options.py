"""The parts of the Ray integration that need no Ray."""

import json
import sys

import attrs
import pytest

import hwlease
from hwlease.integrations.ray import current_lease, node_resources, remote


def test_ray_resources_counts_visible_devices_whether_or_not_they_are_in_use(sim):
    sim.hold("-n", "2")
    assert sim.json("ray-resources") == {"hwlease": 4, "hwlease_sim": 4}
    assert sim.json("ray-resources", env={"SIM_VISIBLE_DEVICES": "1,3"}) == {"hwlease": 2, "hwlease_sim": 2}


def test_a_broken_driver_is_named_and_the_output_is_still_json(machine):
    machine.add_tool("npu-smi *", stderr="dcmi module initialize failed", status=1)
    done = machine.hwlease("ray-resources", env={"HWLEASE_PLUGINS": "ascend"})
    assert (done.returncode, json.loads(done.stdout)) == (0, {})
    assert "ascend backend gave no devices" in done.stderr


def test_each_vendor_is_counted_without_its_unhealthy_devices(sim, monkeypatch):
    sim.enter(monkeypatch)
    inventory = hwlease.discover()
    changes = [{}, {"healthy": False}, {"backend": "acme", "healthy": None}, {"backend": "acme"}]
    devices = [attrs.evolve(each, **change) for each, change in zip(inventory.devices, changes, strict=True)]
    resources = node_resources(attrs.evolve(inventory, devices=tuple(devices)))
    assert resources == {"hwlease": 3, "hwlease_sim": 1, "hwlease_acme": 2}


async def coroutine():
    pass


@pytest.mark.parametrize(
    ("target", "options", "words"),
    [
        (None, {"devices": 0}, "use ray.remote"),
        (None, {"devices": 0.5}, "whole number"),
        (None, {"timeout": "soon"}, "not a duration"),
        (None, {"max_calls": 2}, "max_calls must be 1"),
        (None, {"num_gpus": 1}, "devices= alone"),
        (2, {}, "a function or a class"),
        (coroutine, {}, "async def"),
        (lambda: None, {}, "pip install ray"),
    ],
)
def test_mistakes_are_errors_on_the_driver(monkeypatch, target, options, words):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(hwlease.Error, match=words):
        remote(target, **options)


def test_there_is_no_current_lease_outside_a_task():
    with pytest.raises(hwlease.Error, match="inside a task or actor"):
        current_lease()
