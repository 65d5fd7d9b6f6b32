"""What a scheduler can ask of an inventory without taking a lease."""

import os
import pickle

import pytest

import hwlease
from hwlease import Device, Link
from hwlease.testing import FakeHost


@pytest.fixture(scope="module")
def inventory(tmp_path_factory):
    """A host with eight Gaudi modules, and eight Neuron cores of which a mask leaves 2 to 6."""
    environ = {"NEURON_RT_VISIBLE_CORES": "2-6", "TOKEN": "a secret", "HWLEASE_PLUGINS": "cpu"}
    host = FakeHost(tmp_path_factory.mktemp("host"), environ)
    host.add_file("/dev/gaudi")
    host.add_file("/dev/neuron", "8")
    return host.discover(plugins=["runtimes.gaudi", "runtimes.neuron"])


@pytest.fixture
def simulated(sim, monkeypatch):
    sim.enter(monkeypatch)
    return hwlease.discover()


def of(inventory, backend, *indices):
    by_index = {device.index: device for device in inventory.devices if device.backend == backend}
    return [by_index[index] for index in indices or sorted(by_index)]


def indices(devices):
    return devices and [device.index for device in devices]


def changed(inventory, **changes):
    """Return the inventory with changes to some devices, given as in `sim_3={"state": "busy"}`."""
    devices = (each.replace(**changes.get(each.key.replace("-", "_"), {})) for each in inventory.devices)
    return inventory.replace(devices=tuple(devices))


def test_choose_gives_a_legal_set_in_the_plugins_order(inventory):
    assert indices(inventory.choose(2)) == [4, 7]
    assert indices(inventory.choose(2, among=of(inventory, "gaudi", 0, 1, 2, 4))) == [2, 1]
    assert inventory.choose(2, among=of(inventory, "gaudi", 0, 1)) is None
    assert inventory.choose(0) == ()


def test_choose_turns_to_another_vendor_only_if_it_is_offered_and_never_to_a_hidden_device(inventory):
    assert inventory.choose(3) is None
    assert list(inventory.choose(3, among=inventory.devices)) == of(inventory, "neuron", 4, 5, 6)
    assert inventory.choose(6, among=inventory.devices) is None


def test_a_chosen_device_can_be_removed_from_a_set_that_an_earlier_reading_filled(simulated):
    free = set(simulated.devices)
    later = simulated.replace(devices=tuple(each.replace(memory_used_mib=14) for each in simulated.devices))
    for expected in [2, 3], [0, 1]:
        chosen = later.choose(2, among=free)
        assert indices(chosen) == expected and later.env(chosen)
        free -= set(chosen)
    assert not free


def test_choose_follows_the_links(inventory, simulated):
    linked = inventory.replace(links=(Link(backend="gaudi", a=0, b=3, kind="fabric"),))
    assert indices(linked.choose(2)) == [0, 3]
    assert indices(simulated.choose(2)) == [2, 3]
    assert indices(simulated.replace(links=(Link(backend="sim", a=0, b=2, kind="fabric"),)).choose(2)) == [
        0,
        2,
    ]


def test_devices_in_use_or_for_display_are_chosen_only_if_offered_and_then_last(simulated):
    host = changed(simulated, sim_3={"healthy": False, "state": "unhealthy"}, sim_1={"state": "busy"})
    host = changed(host, sim_2={"name": "Display", "memory_total_mib": 2048})
    assert (indices(host.choose(1)), host.choose(2)) == ([0], None)
    assert [indices(host.choose(count, among=host.devices)) for count in (1, 2, 3)] == [[0], [0, 1], None]
    assert indices(host.choose(1, among=host.devices[2:])) == [2]


def test_another_vendors_integrated_gpu_is_not_chosen_because_every_card_is_hidden(inventory):
    built_in = of(inventory, "gaudi", 0)[0].replace(integrated=True)
    masked = inventory.replace(devices=(built_in, *of(inventory, "neuron", 0, 1)))
    assert (masked.choose(1), masked.choose(1, among=[built_in])) == (None, (built_in,))
    assert inventory.replace(devices=(built_in,)).choose(1) == (built_in,)


def test_a_plugin_still_sees_a_device_that_was_dropped_from_the_inventory(inventory):
    without_4 = inventory.replace(devices=tuple(of(inventory, "neuron", 2, 3, 5, 6)))
    assert (without_4.choose(3), indices(without_4.choose(2))) == (None, [5, 6])


def test_env_shows_the_devices_in_the_plugins_order_and_hides_the_others(inventory):
    hidden = {"HABANA_VISIBLE_MODULES": "", "NEURON_RT_VISIBLE_CORES": ""}
    assert inventory.env([]) == hidden
    assert inventory.env(of(inventory, "gaudi", 1, 2)) == hidden | {"HABANA_VISIBLE_MODULES": "2,3"}


def test_env_keeps_the_given_order_if_any_set_is_legal(simulated):
    assert simulated.env(of(simulated, "sim", 3, 0)) == {"SIM_VISIBLE_DEVICES": "3,0"}


def test_bad_arguments_are_explained(inventory):
    first, second = of(inventory, "gaudi", 0, 1)
    for error, words, call in [
        (hwlease.Unsatisfiable, "0,1 are not a legal set", lambda: inventory.env([first, second])),
        (hwlease.Unsatisfiable, "different vendors", lambda: inventory.env([first, inventory.devices[8]])),
        (
            hwlease.Unsatisfiable,
            "hidden .* by NEURON.*2-6",
            lambda: inventory.env(of(inventory, "neuron", 0)),
        ),
        (hwlease.UsageError, "twice", lambda: inventory.env([first, first])),
        (hwlease.UsageError, "give a list", lambda: inventory.env(None)),
        (hwlease.UsageError, "give a list", lambda: inventory.env(first)),
        (hwlease.UsageError, "not one of", lambda: inventory.choose(1, among=[0, 1])),
        (hwlease.UsageError, "whole number", lambda: inventory.choose(-1)),
        (hwlease.UsageError, "nueron", lambda: inventory.traits("nueron")),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_traits_are_found_by_name_or_alias(inventory):
    assert inventory.traits("neuron").torch_device == inventory.traits("Trainium").torch_device == "xla"
    assert inventory.traits("gaudi") == hwlease.Traits()


def test_a_pickled_inventory_is_equal_still_answers_and_holds_no_environment(inventory):
    data = pickle.dumps(inventory)
    assert b"a secret" not in data
    copy = pickle.loads(data)
    assert (copy, hash(copy), repr(copy)) == (inventory, hash(inventory), repr(inventory))
    assert copy.env(copy.choose(4)) == inventory.env(inventory.choose(4))


def test_an_ordinal_is_the_position_under_the_inherited_mask(inventory):
    assert [device.ordinal for device in of(inventory, "neuron")] == [None, None, 0, 1, 2, 3, 4, None]
    assert [device.to_dict()["ordinal"] for device in of(inventory, "gaudi")] == list(range(8))


def test_ordinals_follow_a_lease_that_is_applied(simulated):
    with hwlease.Pool().acquire(device_ids=[1, 3]) as lease:
        assert [device.ordinal for device in lease.devices] == [1, 3]
        lease.apply()
        assert [device.ordinal for device in lease.devices] == [0, 1]
        for each in (simulated, hwlease.discover()):
            assert [device.ordinal for device in each.devices] == [None, 0, None, 1]
    assert [device.ordinal for device in simulated.devices] == [0, 1, 2, 3]


def test_ordinals_follow_a_mask_that_was_narrowed_inside_a_job(simulated, monkeypatch):
    monkeypatch.setenv("HWLEASE_DEVICES", "sim-1,sim-2,sim-3")
    monkeypatch.setenv("SIM_VISIBLE_DEVICES", "3,1")
    assert [device.ordinal for device in hwlease.discover().devices] == [None, 1, None, 0]


def test_links_are_in_the_dict(simulated):
    link = Link(backend="sim", a=0, b=2, kind="fabric", lanes=4, label="NV4")
    expected = {"backend": "sim", "a": 0, "b": 2, "kind": "fabric", "lanes": 4, "label": "NV4"}
    assert simulated.replace(links=(link,)).to_dict()["links"] == [expected]


def test_choosing_needs_no_store(simulated, monkeypatch):
    monkeypatch.setenv("HWLEASE_DIR", f"{os.devnull}/store")
    inventory = hwlease.discover()
    assert inventory.env(inventory.choose(2)) == {"SIM_VISIBLE_DEVICES": "2,3"}


def test_replace_changes_a_copy():
    device = Device(index=1, name="X1")
    assert device.replace(name="X2", pids=[7]) == Device(index=1, name="X2", pids=(7,))
    assert device.name == "X1"
    with pytest.raises(TypeError, match="colour"):
        device.replace(colour="red")
