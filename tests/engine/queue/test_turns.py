"""Several Unix users in one real queue."""

import sys

import hwlease
from hwlease.engine.policy.turns import MOST_PASSES
from support import until
from users import ADA, BOB, as_user, needs_users

pytestmark = needs_users

# Each line of input is a request's name, or a name after "-" to release that lease.
USER = """
import asyncio, sys, hwlease

async def main():
    pool, tasks = hwlease.Pool(), {}
    while line := (await asyncio.to_thread(sys.stdin.readline)).strip():
        if line.startswith("-"):
            (await tasks[line[1:]]).release()
        else:
            tasks[line] = asyncio.ensure_future(pool.acquire_async(name=line))
            await asyncio.sleep(0)

asyncio.run(main())
"""


class User:
    def __init__(self, machine, uid):
        self._process = machine.start([*as_user(machine, uid), sys.executable, "-c", USER])

    def say(self, *lines):
        print(*lines, sep="\n", file=self._process.stdin, flush=True)


def watcher(sim, monkeypatch, devices):
    """Return a function that waits until the leases and the queue have the given names."""
    sim.environ["HWLEASE_SIMULATE"] = str(devices)
    sim.enter(monkeypatch)
    pool = hwlease.Pool()

    def reaches(leases, waiting):
        def is_reached():
            status = pool.status()
            names = {each.name for each in status.leases}, [each.name for each in status.waiting]
            return names == (set(leases.split()), waiting.split())

        until(is_reached, f"leases {leases} and the queue {waiting}")

    return reaches


def test_a_user_with_nothing_goes_ahead_of_a_flood_and_status_shows_that_order(sim, monkeypatch):
    reaches = watcher(sim, monkeypatch, devices=2)
    ada, bob = User(sim, ADA), User(sim, BOB)
    ada.say("a1", "a2", "a3", "a4", "a5")
    reaches("a1 a2", "a3 a4 a5")
    bob.say("b1", "b2", "b3")
    reaches("a1 a2", "b1 b2 a3 b3 a4 a5")
    ada.say("-a1", "-a2")
    reaches("b1 b2", "a3 b3 a4 a5")
    bob.say("-b1")
    reaches("a3 b2", "b3 a4 a5")


def test_a_request_is_passed_only_so_often(sim, monkeypatch):
    reaches = watcher(sim, monkeypatch, devices=4)
    ada, bob = User(sim, ADA), User(sim, BOB)
    ada.say("a1", "a2", "a3")
    reaches("a1 a2 a3", "")
    bob.say("b0")
    reaches("a1 a2 a3 b0", "")
    ada.say("a4")
    reaches("a1 a2 a3 b0", "a4")
    pool = hwlease.Pool()
    for number in range(1, 3 * MOST_PASSES):
        bob.say(f"b{number}")
        waiting = until(lambda: len(queue := pool.status().waiting) == 2 and queue)
        if waiting[0].name == "a4":
            break
        bob.say(f"-b{number - 1}")
        reaches(f"a1 a2 a3 b{number}", "a4")
    assert 1 < number < 3 * MOST_PASSES - 1
    bob.say(f"-b{number - 1}")
    reaches("a1 a2 a3 a4", f"b{number}")
