"""Which devices a request means: its conditions, the defaults on a mixed host, load, and the ways out."""

import itertools
import os
import sys
from types import ModuleType

import pytest

import hwlease
from acme import PLUGIN, card, install_plugin, plug_in
from hwlease import Cpus, Device, Link, Unsatisfiable, UsageError
from hwlease.engine.placement.availability import Availability
from hwlease.engine.placement.choice import place
from hwlease.engine.placement.request import make_request
from hwlease.engine.placement.ways_out import ways_out
from hwlease.engine.queue.candidate_cache import CandidateCache
from hwlease.engine.store.model import NO_PARENT, ClaimNames
from hwlease.engine.store.ranges import WHOLE_DEVICE
from hwlease.framework.inventory import Backend, Inventory
from hwlease.framework.manager import Plugins
from hwlease.records import Cpu

PRIORITIES = {"fpga": 100, "first": 60, "second": 50}
CPUS = Cpus(allowed=range(20), layout=[Cpu(id=number, core=number, package=0) for number in range(20)])


def gpu(index, name="A100-SXM4-80GB", gib=80, backend="first", **fields):
    key = f"{backend}-{index:08}{fields.get('part', '')}"
    mib = gib and round(gib * 1024)
    return Device(index=index, name=name, memory_total_mib=mib, backend=backend, uuid=key, key=key, **fields)


def vendor(name):
    module = ModuleType(name)
    hooks = {
        "hwlease_detect": lambda: hwlease.Detection(priority=PRIORITIES[name], evidence="a test"),
        "hwlease_enumerate": lambda host: [],
        "hwlease_traits": lambda: hwlease.Traits(by_default=name != "fpga", aliases=[f"{name}-alias"]),
        "hwlease_visible_env": lambda devices: {f"{name.upper()}_VISIBLE_DEVICES": ""},
    }
    vars(module).update({hook: hwlease.hookimpl(function) for hook, function in hooks.items()})
    return module


@pytest.fixture(autouse=True)
def vendors(monkeypatch):
    for name in PRIORITIES:
        monkeypatch.setitem(sys.modules, name, vendor(name))


class Host:
    """Some devices, and the choices that one process would make among them."""

    def __init__(self, *devices, links=(), failed=None, **environ):
        self.devices, self.links, self.failed, self.taken = devices, tuple(links), failed, {}
        self.plugins = Plugins(os.environ | {"HWLEASE_PLUGINS": "cpu"} | environ, PRIORITIES)
        self.cache = CandidateCache()

    def candidates(self, *count, **request):
        backends = tuple(
            Backend(name=name, status="failed" if name == self.failed else "ok", detail="off", fix="reload")
            for name in PRIORITIES
        )
        inventory = Inventory(
            devices=self.devices, cpus=CPUS, sensors=(), backends=backends, links=self.links
        )
        return self.cache.get(make_request(*count, **request), inventory, NO_PARENT, self.plugins)

    def available(self):
        taken = {ClaimNames.of(self.devices[position]).name: units for position, units in self.taken.items()}
        busy = {ClaimNames.of(device).name: 1024 for device in self.devices if device.state == "busy"}
        return Availability(lambda names: taken.get(names.name, 0), frozenset(CPUS.allowed), busy)

    def placement(self, *count, **request):
        return place(self.candidates(*count, **request), self.available())

    def choice(self, *count, **request):
        """Return the chosen devices, as in "first:0 first:1", or None if the request would wait."""
        placement = self.placement(*count, **request)
        return placement and " ".join(f"{device.backend}:{device.index}" for device in placement.devices)

    def refusal(self, *count, **request):
        with pytest.raises(Unsatisfiable) as raised:
            self.candidates(*count, **request)
        return str(raised.value)

    def ways_out(self, *count, **request):
        return "; ".join(ways_out(self.candidates(*count, **request), self.available()))


MIXED = (gpu(0, "GeForce RTX 4090", 23.99), gpu(1), gpu(2, "L40S", 44.99), gpu(3, "L4", 22.49))


@pytest.mark.parametrize("typed", ["4090", "rtx 4090", " RTX\u00a04090 ", "rtx4090", "RTX_4090", "\uff14090"])
def test_a_model_is_found_as_people_type_it(typed):
    assert Host(*MIXED).choice(model=typed) == "first:0"


def test_a_model_that_is_not_here_is_refused_with_those_that_are():
    assert "RTX 4090 (1), A100-SXM4-80GB (1), L40S (1), L4 (1)" in Host(*MIXED).refusal(model="H100")
    assert "no device's name holds" in Host(*MIXED).refusal(model=".*")


@pytest.mark.parametrize(
    ("size", "indices"), [("24G", [0, 1, 2, 3]), ("48 GB", [1, 2]), ("49g", [1]), ("86GiB", [1])]
)
def test_a_card_up_to_seven_percent_short_has_the_memory(size, indices):
    devices = Host(*MIXED, gpu(4, gib=None)).candidates(min_memory=size).devices.values()
    assert [device.index for device in devices] == indices


def test_a_size_that_no_card_has_is_refused_with_their_sizes():
    assert "2 are below --min-memory, with 80 GiB" in Host(gpu(0), gpu(1)).refusal(min_memory="87G")


@pytest.mark.parametrize(
    "arguments",
    [
        {"model": " "},
        {"model": ["a100"]},
        {"min_memory": "40"},
        {"min_memory": "50%"},
        {"min_memory": "0G"},
        {"exclude": "1,,2"},
        {"exclude": "gpu3"},
        {"exclude": "3.7"},
        {"exclude": "3-1"},
        {"exclude": "GPU-1a"},
        {"exclude": "frist:0"},
        {"devices": 0, "model": "a100"},
    ],
    ids=str,
)
def test_a_malformed_condition_is_a_usage_error(arguments):
    with pytest.raises(UsageError):
        Host(gpu(0)).candidates(**arguments)


@pytest.mark.parametrize(
    "typed", ["2,3", "2 - 3", "[3, 2, 3]", "first-alias:2-3", ["2", 3], ["FIRST-00000002", gpu(3)]], ids=repr
)
def test_exclusions_are_spelled_as_device_lists_are(typed):
    assert Host(*map(gpu, range(4))).choice(exclude=typed) == "first:1"


@pytest.mark.parametrize("typed", ["0000:3b:00.0", "00000000:3B:00.0", "3b:00.0", "1a2b3c4d", "GPU-1A2B"])
def test_addresses_and_uuids_are_read_as_vendors_tools_print_them(typed):
    host = Host(gpu(0), gpu(1, pci="0000:3b:00.0").replace(uuid="GPU-1a2b3c4d-0000"))
    assert (host.choice(exclude=typed), host.choice(device_ids=typed)) == ("first:0", "first:1")


def test_two_shares_that_never_fit_in_one_memory_are_refused():
    host = Host(*(gpu(0, "MIG", 20, part=part, memory_group="one") for part in "01"))
    assert "their memory in common" in host.refusal(2, memory="18G")
    assert host.choice(2, memory="8G") == "first:0 first:0"


def test_exclusions_may_be_empty_or_gone_and_shorten_a_device_list():
    host = Host(*map(gpu, range(4)))
    assert host.choice(exclude=[]) == host.choice(exclude="") == "first:3"
    assert "--exclude first-00000009 names no device" in host.placement(exclude=[gpu(9)]).notes[0]
    assert host.choice(device_ids="0-2", exclude=1) == "first:0 first:2"
    assert "4 are excluded" in host.refusal(exclude="0-3")
    assert "1 is excluded" in host.refusal(device_ids=0, exclude=0)


@pytest.mark.parametrize(
    "other",
    [gpu(1, "Other", 4), gpu(1, "Other", 512, integrated=True), gpu(1, "Other", 512, backend="fpga")],
    ids=["display card", "integrated", "not by default"],
)
def test_some_devices_are_used_only_on_request_or_if_there_is_nothing_else(other):
    host, name = Host(gpu(0), other), f"{other.backend}:1"
    assert host.choice() == host.choice(backend="first") == host.choice(memory="1G") == "first:0"
    assert host.choice(model="other") == host.choice(device_ids=other.key) == name
    assert Host(other).choice() == Host(gpu(0, state="hidden"), other).choice() == name
    assert f"`--device {name}`" in host.refusal(exclude=0)
    assert "`--allow unhealthy`" in Host(gpu(0, state="unhealthy"), other).refusal()
    host.taken[0] = WHOLE_DEVICE
    assert host.choice() is None
    assert f"`--device {name}`" in host.ways_out()


def test_a_backend_whose_devices_are_all_on_request_can_be_chosen():
    assert Host(gpu(0, backend="fpga"), gpu(0)).choice(backend="fpga") == "fpga:0"


def test_a_slice_is_no_display_card_and_counts_towards_the_size_of_its_card():
    assert Host(gpu(0), gpu(1, "MIG", 10, part="0")).choice() == "first:1"
    assert (
        Host(*(gpu(0, "MIG", 10, part=part) for part in "0123"), gpu(1, "Display", 4)).choice() == "first:0"
    )
    assert Host(gpu(0), gpu(1, "A quarter", 20)).choice() == "first:1"


@pytest.mark.parametrize(
    ("pci_class", "mib", "is_used"),
    [
        ("0x030200", 15360, True),
        ("0x120000", 15360, True),
        ("0x0b4000", 15360, True),
        ("0x030000", 15360, False),
        ("0x030200", 4096, False),
        ("", 15360, False),
    ],
    ids=["T4", "accelerator", "Hygon DCU", "VGA", "laptop GPU", "unknown class"],
)
def test_a_small_card_is_used_if_its_pci_class_shows_a_compute_card(
    machine, monkeypatch, pci_class, mib, is_used
):
    install_plugin(machine, "acme", PLUGIN)
    monkeypatch.syspath_prepend(machine.folder / "site")
    small = card(1, name="Small", memory_total_mib=mib, pci="0000:3b:00.0")
    plug_in(machine, [card(0, memory_total_mib=81920), small])
    machine.add_file("/sys/bus/pci/devices/0000:3b:00.0/class", pci_class)
    host = Host(*(device.replace(backend="first") for device in machine.discover().devices))
    host.taken[0] = WHOLE_DEVICE
    assert host.choice() == ("first:1" if is_used else None)


def test_a_process_does_not_move_to_the_display_card_when_the_main_card_fails():
    host = Host(gpu(0), gpu(1, "Display", 4))
    assert host.choice() == "first:0"
    host.devices = gpu(0, gib=None, state="unhealthy"), host.devices[1]
    assert "its Display is used only on request" in host.refusal()


def test_a_failed_backend_is_not_replaced_by_an_integrated_gpu():
    host = Host(gpu(0, backend="second", integrated=True), failed="first")
    assert "The first backend failed" in host.refusal()
    assert host.choice(backend="second") == "second:0"
    assert (
        "the first backend has failed" in Host(gpu(0, backend="second"), failed="first").placement().notes[0]
    )


def test_auto_keeps_no_cpus_for_a_display_card():
    host = Host(*map(gpu, range(4)), gpu(4, "Display", 4))
    assert len(host.placement(1, cpus="auto").cpus) == 5
    assert len(host.placement(device_ids=4, cpus="auto").cpus) == 4


TWO_VENDORS = (gpu(0, "Small", 32), gpu(0, backend="second"), gpu(1, backend="second"))


def test_the_first_vendor_is_used_however_full_it_is():
    host = Host(*TWO_VENDORS)
    assert host.choice() == "first:0"
    assert "`--backend second`, or set HWLEASE_BACKEND" in host.placement().notes[0]
    assert not host.placement(backend="first").notes
    assert "2 are of the second backend, which `--backend second` chooses" in host.refusal(2)
    assert host.choice(model="a100") == host.choice(min_memory="80G") == "second:1"
    host.taken[0] = WHOLE_DEVICE
    assert host.choice() is None
    assert "`--backend second`" in host.ways_out()


def test_the_variable_is_only_the_default_for_the_backend():
    host = Host(*TWO_VENDORS, HWLEASE_BACKEND=" Second-Alias\r")
    assert (host.choice(), host.choice(device_ids=0), host.choice(cpus=1)) == ("second:1", "second:0", "")
    assert not host.placement().notes
    assert host.choice(backend="first") == host.choice(device_ids="first:0") == "first:0"
    assert host.choice(device_ids=[TWO_VENDORS[0]]) == "first:0"
    assert "HWLEASE_BACKEND='Second-Alias' chose the backend" in host.refusal(3)
    assert Host(*TWO_VENDORS, HWLEASE_BACKEND="").choice() == "first:0"


def test_a_misspelt_variable_is_named_and_stops_only_requests_for_devices():
    host = Host(*TWO_VENDORS, HWLEASE_BACKEND="secnod")
    assert "no backend 'secnod'" in host.refusal()
    assert "HWLEASE_BACKEND='secnod'" in host.refusal()
    assert host.choice(cpus=1) == ""


def test_refusals_and_waits_name_the_way_out():
    devices = gpu(0, state="busy"), gpu(1, state="unhealthy", fault="ECC"), gpu(2, state="hidden")
    host = Host(*devices, FIRST_VISIBLE_DEVICES="0,1")
    for message in (host.refusal(2), host.ways_out()):
        assert "1 is unhealthy (ECC), which `--allow unhealthy` accepts" in message
        assert "started with FIRST_VISIBLE_DEVICES='0,1'" in message
    assert "`--allow busy`" in host.ways_out()
    assert "--allow" not in host.ways_out(allow="busy,unhealthy")
    assert "`--allow busy`" not in host.ways_out(memory="100%")


def loaded(*percentages, pairs=()):
    devices = [gpu(index, utilization=percentage) for index, percentage in enumerate(percentages)]
    return Host(*devices, links=[Link(a=a, b=b, kind="fabric", backend="first") for a, b in pairs])


@pytest.mark.parametrize("pairs", [(), list(itertools.combinations(range(4), 2))], ids=["no links", "links"])
def test_load_is_avoided_but_noise_is_not(pairs):
    assert loaded(0, None, 60, 100, pairs=pairs).choice() == "first:1"
    assert loaded(0, 100, 60, 0, pairs=pairs).choice(3) == "first:0 first:2 first:3"
    assert loaded(0, 0, 0, 4, pairs=pairs).choice() == "first:3"


def test_load_never_costs_a_set_its_links():
    pairs = [(0, 1), (2, 3)]
    assert loaded(0, 0, 0, 90, pairs=pairs).choice(2) == "first:0 first:1"
    assert loaded(0, 0, 90, 90, pairs=pairs[1:]).choice(2) == "first:2 first:3"


def test_shares_pack_together_despite_their_load():
    host = loaded(100, 0)
    host.taken[0] = 20480
    assert host.choice(memory="20G") == "first:0"


def test_the_flags_reach_a_waiter_and_ls_names_the_holder(command, sim):
    with hwlease.Pool().acquire(exclude="0-2", model="simu", min_memory="80G", name="train") as lease:
        assert f"'train' (lease {lease.id})" in command("ls").out.partition("sim 3 is held by ")[2]
        assert [[each["id"] for each in d["held_by"]] for d in sim.ls()["devices"]] == [
            [],
            [],
            [],
            [lease.id],
        ]
        sim.queue("--exclude", "0", "--exclude", "1,2", "--model", "simu", "--min-memory", "80G")
        [waiter] = hwlease.Pool().status().waiting
    assert waiter.request == {"devices": 1, "exclude": ["0", "1", "2"], "model": "simu", "min_memory": "80G"}
    assert "(model 'simu', at least 80G, not 0,1,2)" in waiter.reason


def test_the_messages_reach_the_user_and_a_parent_lease_replaces_the_defaults(machine):
    plug_in(machine, [card(0, pids=[os.getpid()]), card(1, name="Display", memory_total_mib=4096)])
    install_plugin(machine, "zenith", PLUGIN.replace("acme", "zenith").replace("ACME", "ZENITH"))
    plug_in(machine, [card(0, uuid="zenith-0")], path="/dev/zenith")
    assert "`--allow busy`" in machine.ask("run", "--wait", "0", "--", "true").stderr
    assert "`--backend zenith`" in machine.ask("run", "--allow", "busy", "--dry-run").stderr
    parent = machine.hold("--device", "acme:0-1", "--allow", "busy")
    nested = machine.dry_run("--exclude", "0", HWLEASE_ID=parent.lease_id, HWLEASE_BACKEND="zenith")
    assert [device["name"] for device in nested["devices"]] == ["Display"]
