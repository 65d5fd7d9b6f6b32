"""The rule by which users take turns, alone and in a seeded simulation of a busy host."""

import random
from collections import Counter
from dataclasses import dataclass

import pytest

from hwlease.engine.policy.turns import MOST_PASSES, Turn, places_ahead

ADA, BOB, EVE = 1, 2, 3
DEVICES = 8


def position(user, devices, waiting, held):
    """Return how many of `waiting`, each a tuple of user, devices and gives_way, stay ahead of a request."""
    queue = [Turn(1000 * (number + 1), *each) for number, each in enumerate(waiting)]
    places = places_ahead(user, devices, queue, held)
    return len(queue) if places is None else sum(turn.place < places[0] for turn in queue)


FLOOD = [(ADA, 1, True)] * 100


@pytest.mark.parametrize(
    ("devices", "waiting", "held", "ahead"),
    [
        (1, FLOOD, {ADA: 8}, 0),
        (1, FLOOD, {}, 1),
        (1, FLOOD, {ADA: 4, BOB: 4}, 1),
        (8, FLOOD, {ADA: 2}, 6),
        (1, [(BOB, 1, True), *FLOOD], {ADA: 8}, 1),
        (1, [*FLOOD, (BOB, 1, True)], {ADA: 8}, 101),
        (1, [*FLOOD[:5], (ADA, 1, False), *FLOOD], {ADA: 8}, 6),
        (1, [(EVE, 8, True)], {ADA: 8}, 1),
        (1, [(EVE, 1, True), *FLOOD], {ADA: 8}, 1),
        (1, [*FLOOD, (EVE, 0, True)], {ADA: 8}, 0),
        (1, [(ADA, 0.1, True)] * 20, {ADA: 0.45}, 5),
    ],
)
def test_where_a_request_joins(devices, waiting, held, ahead):
    assert position(BOB, devices, waiting, held) == ahead


def test_a_request_goes_further_back_if_two_places_have_no_room_between_them():
    queue = [Turn(10, EVE, 1, True), Turn(11, ADA, 1, True), Turn(20, ADA, 1, True)]
    assert places_ahead(BOB, 1, queue, {ADA: 8}) == range(12, 20)


@dataclass
class Job:
    user: int
    devices: int
    is_old_release: bool
    number: int
    place: int = 0
    passes: int = 0
    ends: int = 0

    def turn(self):
        return Turn(
            self.place, self.user, self.devices, not self.is_old_release and self.passes < MOST_PASSES
        )


class Host:
    """Grants strictly from the front of the queue, which is the slowest that the real queue can be."""

    def __init__(self, rng):
        self.rng, self.now, self.queue, self.running, self.started, self.count = rng, 0, [], [], [], 0

    def submit(self, user, devices, is_old_release=False):
        self.count += 1
        job, held = Job(user, devices, is_old_release, self.count), Counter()
        for each in self.running:
            held[each.user] += each.devices
        places = places_ahead(user, devices, [each.turn() for each in self.queue], held)
        job.place = self.rng.choice(places) if places and not is_old_release else (self.count + 10) * 10**9
        passed = [each for each in self.queue if each.place > job.place]
        assert not any(each.is_old_release or each.user == user for each in passed)
        for each in passed:
            each.passes += each is next(first for first in self.queue if first.user == each.user)
            assert each.passes <= MOST_PASSES
        before = list(self.queue)
        self.queue = sorted([*before, job], key=lambda each: each.place)
        assert [each for each in self.queue if each is not job] == before
        assert len({each.place for each in self.queue}) == len(self.queue)
        return job

    def step(self):
        self.now += 1
        self.running = [job for job in self.running if job.ends > self.now]
        while self.queue and self.queue[0].devices + sum(job.devices for job in self.running) <= DEVICES:
            job = self.queue.pop(0)
            job.ends = self.now + self.rng.randint(1, 4)
            self.running.append(job)
            self.started.append(job)


@pytest.mark.parametrize("seed", range(10))
def test_every_request_is_served_while_others_keep_arriving(seed):
    rng = random.Random(seed)
    host, early = Host(rng), []
    for _ in range(30):
        user, burst = rng.randrange(4), rng.choice([1, 1, 1, 2, 15])
        early += [host.submit(user, rng.choice([1, 1, 2, 4, 8]), rng.random() < 0.03) for _ in range(burst)]
        host.step()
    # New users, who hold nothing, pass as often as they may, for as long as any early request waits.
    for user in range(100, 20_000):
        if not any(job.user < 100 for job in host.queue):
            break
        if sum(job.user >= 100 for job in host.queue) < 3:
            host.submit(user, 1)
        host.step()
    assert sorted(job.number for job in host.started if job.user < 100) == [job.number for job in early]
    for user in range(4):
        numbers = [job.number for job in host.started if job.user == user]
        assert numbers == sorted(numbers)


def test_two_floods_alternate():
    host = Host(random.Random(0))
    for user in (ADA, BOB):
        for _ in range(20):
            host.submit(user, 1)
    assert [job.user for job in host.queue] == [ADA, BOB] * 20
