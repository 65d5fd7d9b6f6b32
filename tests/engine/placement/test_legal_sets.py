"""Leases on a backend whose runtime accepts only certain sets of devices."""

import itertools
import json
import random
import sys
from pathlib import Path

import pytest

import hwlease
import runtimes
from acme import PLUGIN, card, install_plugin, plug_in
from hwlease import Device, Link
from hwlease.engine.store import format1
from hwlease.engine.store.directory import REQUEST, Store
from hwlease.engine.store.model import ClaimNames, Demand, DeviceOption, Owner, WaiterRecord
from hwlease.framework.device_choice import choose_devices, link_scores
from hwlease.framework.legal_sets import best_linked
from support import HWLEASE


def install(machine, backend, size=8):
    install_plugin(machine, backend, Path(runtimes.__file__).with_name(f"{backend}.py").read_text())
    machine.add_file(f"/dev/{backend}", str(size))


@pytest.fixture
def pool_on(machine, monkeypatch):
    """`pool_on(backend)` gives a pool for one of the test runtimes, or for acme's cards with more hooks."""

    def make(backend, size=8, *, cards=(), hooks="", **environ):
        if cards:
            plug_in(machine, cards)
            install_plugin(machine, "acme", PLUGIN + hooks, distribution="plug_acme")
        else:
            install(machine, backend, size)
        machine.environ.update(environ, HWLEASE_PLUGINS=backend)
        machine.enter(monkeypatch)
        monkeypatch.syspath_prepend(machine.folder / "site")
        sys.modules.pop(f"plug_{backend}", None)
        return hwlease.Pool()

    yield make
    # Other tests import a plugin of this name, without the added hooks.
    sys.modules.pop("plug_acme", None)


def groups_hook(body):
    return f"\n@hwlease.hookimpl\ndef hwlease_groups(devices, count):\n    {body}\n"


PAIRS = groups_hook("return [devices[n : n + 2] for n in (0, 2)] if count == 2 else None")


def indices(lease):
    with lease:
        return [device.index for device in lease.devices]


def test_a_job_a_nested_job_and_a_dry_run_get_the_plugins_order(machine):
    install(machine, "gaudi")
    show = "echo $HABANA_VISIBLE_MODULES $HWLEASE_DEVICES"
    script = f"{show}; {HWLEASE} run -q --device 1,2 -- sh -c '{show}'; {HWLEASE} run --device 1,4 -- true"
    done = machine.hwlease("run", "--device", "1,2,4,7", "--report", "r.json", "--", "sh", "-c", script)
    assert done.stdout == "0,1,2,3 gaudi-4,gaudi-7,gaudi-2,gaudi-1\n2,3 gaudi-2,gaudi-1\n"
    assert done.returncode == 69
    assert "accepts only certain sets of 2, such as 4,7 or 1" in done.stderr
    report = json.loads((machine.folder / "r.json").read_text())
    assert [device["index"] for device in report["devices"]] == [4, 7, 2, 1]
    assert machine.dry_run("--device", "5,6")["env"]["HWLEASE_DEVICES"] == "gaudi-6,gaudi-5"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"devices": 3}, "accepts no set of 3 devices; the counts that would work are 1, 2, 4, 8"),
        ({"devices": 16}, r"offers 8 tpu \(v5e\); the counts that would work are 1, 2, 4, 8"),
        ({"device_ids": "5,6"}, "only certain sets of 2, .*the counts that would work are 1\\."),
        ({"devices": 4, "exclude": "1,5"}, "2 are excluded; .*the counts that would work are 1, 2\\."),
    ],
)
def test_an_impossible_request_is_refused_with_the_counts_that_would_work(pool_on, arguments, words):
    with pytest.raises(hwlease.Unsatisfiable, match=words):
        pool_on("tpu").acquire(**arguments)


def test_a_request_waits_although_enough_devices_are_free_and_says_why(pool_on):
    pool = pool_on("neuron")
    with pool.acquire(device_ids=[3, 4]):
        with pytest.raises(hwlease.Timeout, match="6 are free, but not in a set that the runtime accepts"):
            pool.acquire(4, timeout=0)
        assert indices(pool.acquire(3)) == [5, 6, 7]


def test_the_plugin_is_shown_the_devices_that_a_mask_hides(pool_on):
    assert indices(pool_on("tpu", TPU_VISIBLE_CHIPS="5,3,2,1").acquire(2)) == [2, 3]


def test_a_backend_can_refuse_shares(pool_on):
    with pytest.raises(hwlease.Unsatisfiable, match=r"8 are leased only whole \(leave out --memory\)"):
        pool_on("neuron").acquire(memory="1G")


def test_shares_keep_to_legal_sets_and_are_packed_together(pool_on):
    pool = pool_on("tpu")
    with pool.acquire(device_ids=[2], memory="4G"), pool.acquire(device_ids=[5], memory="12G"):
        assert indices(pool.acquire(2, memory="8G")) == [2, 3]


def test_shares_of_one_memory_must_fit_together(pool_on):
    cards = [card(n, memory_group="one" if n > 1 else None) for n in range(4)]
    pool = pool_on("acme", cards=cards, hooks=PAIRS)
    assert indices(pool.acquire(2, memory="50G")) == [0, 1]
    with pool.acquire(device_ids=[3], memory="30G"):
        assert indices(pool.acquire(2, memory="30G")) == [0, 1]


def test_a_set_with_a_busy_device_or_two_models_is_the_last_choice(pool_on):
    cards = [card(0, utilization=50), card(1, utilization=50), card(2), card(3, busy_reason="in use")]
    assert indices(pool_on("acme", cards=cards, hooks=PAIRS).acquire(2, allow="busy")) == [0, 1]
    pool = pool_on("acme", cards=[card(0), card(1), card(2), card(3, name="X2")], hooks=PAIRS)
    assert indices(pool.acquire(2)) == [0, 1]
    assert indices(pool.acquire(device_ids="2,3")) == [2, 3]


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ("[devices[:1]]", "give 2 different ones"),
        ("[devices[:1] * 2]", "give 2 different ones"),
        ("[[0, 1]]", "where a list of devices belongs"),
        ("devices", "where a list of devices belongs"),
        ("__import__('itertools').repeat(devices[:2])", "more than 20000 sets"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_bad_answer_refuses_the_request(pool_on, answer, words):
    hook = groups_hook(f"return {answer} if count == 2 else None")
    with pytest.raises(hwlease.Unsatisfiable, match=f"cannot list its sets of 2: .*{words}"):
        pool_on("acme", cards=[card(0), card(1)], hooks=hook).acquire(2)


def test_no_lease_is_granted_whose_variables_cannot_be_made(pool_on):
    hook = "\n@hwlease.hookimpl\ndef hwlease_visible_env(devices):\n    return {'X': '01'[len(devices)]}\n"
    pool = pool_on("acme", cards=[card(0), card(1)], hooks=hook)
    with pytest.raises(hwlease.Error, match="cannot show a job its devices"):
        pool.acquire(2)
    assert not pool.status().leases


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_among_all_sets_the_links_decide_as_they_do_without_legal_sets(count):
    rng = random.Random(count)
    devices = [Device(backend="x", index=n, name="X", numa_node=n // 4) for n in range(8)]
    pairs = itertools.combinations(range(8), 2)
    scores = link_scores(
        Link(backend="x", a=a, b=b, kind="fabric", lanes=rng.randint(1, 2)) for a, b in pairs
    )
    free = sorted(rng.sample(range(8), 7))
    masks = [sum(1 << n for n in each) for each in itertools.combinations(free, count)]
    expected = choose_devices([[devices[n] for n in free]], count, scores)
    assert best_linked(masks, devices, sum(1 << n for n in free), scores) == sum(
        1 << d.index for d in expected
    )


def written_and_read(tmp_path, size, masks, change=lambda want: None):
    """Return a demand with these legal sets, its `want` object, and the demand that is read back."""
    devices = (Device(backend="x", index=n, name="X", uuid=f"{n:040}", pci=f"{n:012}") for n in range(size))
    options = tuple(DeviceOption(ClaimNames.of(device), 16384, None) for device in devices)
    demand = Demand(masks[0].bit_count(), (options,), "", 0, frozenset(), "", False, False, tuple(masks))
    owner = Owner("0123456789ab", None, 1, (), 0.0)
    record = json.loads(format1.waiter_text(WaiterRecord(owner, 0, demand, {}, "", False, ())))
    change(record["want"])
    (tmp_path / f"{REQUEST}{owner.id}").write_text(json.dumps(record))
    read = format1.read_waiter(Store({"HWLEASE_DIR": str(tmp_path)}), owner.id)
    return demand, record["want"], read and read.demand


def test_a_waiters_record_keeps_overlapping_sets_and_lists_each_device_once(tmp_path):
    demand, want, read = written_and_read(tmp_path, 128, [(2**50 - 1) << n for n in range(78, -1, -1)])
    assert read == demand
    assert [len(group) for group in want["groups"]] == [50, 50] + [1] * 28


def test_a_record_with_too_many_sets_keeps_some_of_them_and_stays_readable(tmp_path):
    pairs = itertools.islice(itertools.combinations(range(1024), 2), 20_000)
    demand, _, read = written_and_read(tmp_path, 1024, [1 << a | 1 << b for a, b in pairs])
    assert read.groups == demand.groups
    assert set(read.legal_sets) < set(demand.legal_sets)


@pytest.mark.parametrize(
    "damage", [{"legal_sets": each} for each in ([], ["7"], ["30"], ["-3"], [3], ["x"])] + [{"bits": [0] * 4}]
)
def test_a_record_with_damaged_sets_is_ignored(tmp_path, damage):
    assert written_and_read(tmp_path, 4, [3, 12], lambda want: want.update(damage))[2] is None
