"""How much room a device has for shares, given what is really used and what its driver allows."""

import os
import threading

import pytest

import hwlease
from acme import card, plug_in
from host_pids import needs_host_pids
from hwlease.engine.queue import snapshot
from support import until

GIB = 1024
HIDDEN_PID = 2**22 + 1
"""This is above the kernel's limit, so it stands for a pid that cannot be looked up."""
HOST_RAM = {"memory_used_mib": 70 * GIB, "idle_memory_mib": 80 * GIB}
SIBLINGS = [card(0, uuid=f"acme-{n}", part=n, memory_group="gi", memory_total_mib=20 * GIB) for n in "ab"]


@pytest.fixture
def pool_of(machine, monkeypatch):
    """`pool_of(*cards)` sets the machine's cards, and returns a new pool that reads them."""

    def pool(*cards):
        plug_in(machine, list(cards))
        machine.enter(monkeypatch)
        monkeypatch.syspath_prepend(machine.folder / "site")
        return hwlease.Pool()

    return pool


def fits(pool, memory, **request):
    if lease := pool.try_acquire(memory=memory, **request):
        lease.release()
    return lease is not None


def using(sizes, **fields):
    """Return a card on which each pid uses so many GiB."""
    mib = {pid: gib * GIB for pid, gib in sizes.items()}
    return card(
        0, **{"pids": list(mib), "pid_memory_mib": mib, "memory_used_mib": sum(mib.values())} | fields
    )


def process_of(machine, lease):
    return machine.start(["cat"], env=lease.env).pid


@pytest.mark.parametrize(
    "make_card",
    [
        lambda pid: using({pid: 60}),
        lambda _: using({HIDDEN_PID: 60}),
        lambda pid: using({pid: 60}, pid_memory_mib={}),
        lambda _: using({}, memory_used_mib=60 * GIB),
        lambda _: using({}, memory_used_mib=60 * GIB, pids_fault="timed out"),
        lambda _: using({HIDDEN_PID: 60}, **HOST_RAM),
    ],
    ids=["visible", "hidden", "no sizes", "no list", "failed list", "host's RAM"],
)
def test_a_share_of_10_that_uses_60_leaves_20(machine, pool_of, make_card):
    lease = pool_of(card(0)).acquire(memory="10G")
    pool = pool_of(make_card(process_of(machine, lease)))
    assert not fits(pool, "20481M")
    assert pool.try_acquire(memory="20G")
    assert not fits(pool, "1G")


@pytest.mark.parametrize("sizes", [{}, {HIDDEN_PID: 20}, {HIDDEN_PID: 40, HIDDEN_PID + 1: 20}])
def test_shares_that_keep_to_their_sizes_leave_the_rest_whatever_is_listed(pool_of, sizes):
    pool = pool_of(card(0))
    for size in ("20G", "40G"):
        pool.acquire(memory=size)
    assert fits(pool_of(using(sizes, memory_used_mib=60 * GIB + 600)), "20G")


def test_a_share_that_is_not_used_yet_counts_beside_one_that_uses_too_much(machine, pool_of):
    greedy, _ = (pool_of(card(0)).acquire(memory=size) for size in ("10G", "30G"))
    pool = pool_of(using({process_of(machine, greedy): 35}))
    assert (fits(pool, "15G"), fits(pool, "16G")) == (True, False)
    with pytest.raises(hwlease.Timeout, match=r"at most 15 GiB free .* 25 GiB in use beyond"):
        pool.acquire(memory="16G", timeout=0)


def test_use_that_nothing_reveals_is_not_taken_for_room(pool_of):
    pool_of(card(0)).acquire(memory="10G")
    assert not fits(pool_of(card(0, pids_fault="timed out", **HOST_RAM)), "1G")


@pytest.mark.parametrize(("used_mib", "is_free"), [(12, True), (500, False)])
def test_without_a_process_list_or_a_load_only_an_empty_device_is_free(pool_of, used_mib, is_free):
    assert fits(pool_of(card(0, pids_fault="timed out", memory_used_mib=used_mib)), "1G") == is_free


@needs_host_pids
def test_nested_shares_go_by_their_use_and_are_part_of_their_parents_size(machine, monkeypatch, pool_of):
    parent = pool_of(card(0)).acquire(memory="40G")
    with monkeypatch.context() as inside:
        inside.setenv("HWLEASE_ID", parent.id)
        device = using({process_of(machine, pool_of(card(0)).acquire(memory="10G")): 30})
        pool = pool_of(device)
        assert (fits(pool, "10G"), fits(pool, "11G")) == (True, False)
    assert fits(pool_of(device), "40G")


def test_a_waiter_notices_that_use_has_fallen(machine, pool_of):
    pool = pool_of(card(0))
    pool.acquire(memory="10G")
    plug_in(machine, [using({HIDDEN_PID: 60})])
    waiter = machine.queue("--memory", "40G")
    plug_in(machine, [using({HIDDEN_PID: 10})])
    assert waiter.stdout.readline()


def test_a_device_that_allows_one_process_takes_one_share(pool_of):
    pool = pool_of(card(0, shareable=False), card(1, shareable=False))
    leases = list(iter(lambda: pool.try_acquire(memory="10G"), None))
    assert [(lease.devices[0].index, lease.memory_mib) for lease in leases] == [(1, 10240), (0, 10240)]
    with pytest.raises(hwlease.Unsatisfiable, match="with 80 GiB"):
        pool.acquire(memory="81G")


@pytest.mark.parametrize(
    "cards",
    [SIBLINGS, [card(0, shareable=False)], [using({os.getppid(): 60})]],
    ids=["siblings", "one process", "in use"],
)
@pytest.mark.parametrize("rival_claims", ["before", "after"])
@needs_host_pids
def test_a_rival_that_claims_while_units_are_chosen_wins_alone(monkeypatch, pool_of, cards, rival_claims):
    pool, choose, rivals = pool_of(*cards), snapshot.free_share, []

    def claim_as_rival():
        request = {"memory": "11G", "allow": ["busy"], "device_ids": [cards[0]["uuid"]]}
        rival = threading.Thread(target=lambda: rivals.append(hwlease.Pool().try_acquire(**request)))
        rival.start()
        rival.join()

    def choose_in_a_race(*arguments):
        monkeypatch.setattr(snapshot, "free_share", choose)
        units = choose(*arguments)
        claim_as_rival()
        return choose(*arguments) if rival_claims == "before" else units

    monkeypatch.setattr(snapshot, "free_share", choose_in_a_race)
    assert pool.try_acquire(memory="11G", allow=["busy"], device_ids=[cards[-1]["uuid"]]) is None
    assert rivals[0]


def test_devices_on_one_memory_count_their_shares_together(monkeypatch, pool_of):
    pool = pool_of(*SIBLINGS)
    with pytest.raises(hwlease.Unsatisfiable, match="memory in common"):
        pool.acquire(2, memory="11G", timeout=0)
    both = pool.acquire(2, memory="8G")
    assert (fits(pool, "4G"), fits(pool, "5G")) == (True, False)
    with pytest.raises(hwlease.Timeout, match="1 with room"):
        pool.acquire(2, memory="3G", timeout=0)
    monkeypatch.setenv("HWLEASE_ID", both.id)
    assert hwlease.Pool().try_acquire(2).memory_mib == 8 * GIB


def test_exclusive_leases_on_one_memory_exclude_shares_but_not_each_other(pool_of):
    pool = pool_of(*SIBLINGS)
    with pool.acquire(memory="1G"):
        assert pool.try_acquire() is None
    pool.acquire()
    assert not fits(pool, "1G")
    assert pool_of(*({**each, "memory_used_mib": 9 * GIB} for each in SIBLINGS)).try_acquire()


def test_a_share_does_not_take_the_memory_that_a_siblings_waiter_needs(machine, pool_of):
    pool = pool_of(*SIBLINGS)
    pool.acquire(memory="10G", device_ids=["acme-a"])
    machine.queue("--memory", "15G", "--device", "acme-a")
    until(lambda: pool.status().waiting)
    assert not fits(pool, "5G", device_ids=["acme-b"])


def test_a_device_of_unknown_size_is_shared_by_percentage_and_no_size_is_made_up(pool_of):
    unsized = {"memory_total_mib": None, "memory_used_mib": None}
    pool = pool_of(card(0, **unsized))
    with pytest.raises(hwlease.Unsatisfiable, match="25%"):
        pool.acquire(memory="1G")
    leases = [pool.acquire(memory="25%") for _ in range(3)]
    pool = pool_of(using({os.getpid(): 900}, **unsized))
    leases += iter(lambda: pool.try_acquire(memory="25%"), None)
    for listed in (leases, pool.status().leases):
        assert [(each.memory_mib, each.memory_fraction) for each in listed] == [(None, 0.25)] * 4
    env = leases[0].env
    assert "HWLEASE_MEMORY_MIB" not in env
    assert (env["HWLEASE_MEMORY_FRACTION"], env["CUPY_GPU_MEMORY_LIMIT"]) == ("0.25", "22.5%")
    with pytest.raises(hwlease.Timeout, match=r"wants 10% .* at most 0% free .* holds 25% of") as caught:
        pool.acquire(memory="10%", timeout=0)
    assert "iB" not in str(caught.value)
