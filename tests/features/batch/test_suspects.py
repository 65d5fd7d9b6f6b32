"""The rule that tells a device that kills its jobs from jobs that fail for their own reasons."""

import heapq
import random
from collections import Counter

import pytest

from hwlease.features.batch.suspects import Suspects

HOUR_S = 3600


def simulate(fails, seed, jobs=200, devices="01234567", failing_s=1):
    """Run jobs of about an hour. Return the rule, the failures by device, and the devices ever blamed."""
    rng, suspects, running = random.Random(seed), Suspects(), []
    failures, blamed, now, job = Counter(), set(), 0, 0
    while job < jobs or running:
        in_use = {device for _, device, _, _ in running}
        free = set(devices) - in_use
        avoided = set(suspects.better_avoided(job, False, in_use, now))
        if job < jobs and (usable := free - avoided or (free if in_use <= avoided else None)):
            failed = fails(job, max(usable), rng)
            seconds = (failing_s if failed else HOUR_S) * rng.uniform(0.5, 1.5)
            heapq.heappush(running, (now + seconds, max(usable), job, failed))
            job += 1
        elif free and job < jobs and running[0][0] > now + 300:
            now += 300
        else:
            now, device, ended, failed = heapq.heappop(running)
            if failed:
                failures[device] += 1
                suspects.add_failure(ended, {device}, now)
            else:
                suspects.add_success(ended, {device})
            blamed.update(suspects.blamed())
    return suspects, failures, blamed


@pytest.mark.parametrize("bad", ["7", "0", "25"])
@pytest.mark.parametrize("failing_s", [1, HOUR_S])
def test_a_bad_device_costs_a_few_jobs_and_is_named(bad, failing_s):
    for seed in range(5):
        suspects, failures, blamed = simulate(lambda _, device, rng: device in bad, seed, failing_s=failing_s)
        assert blamed <= set(bad) == set(suspects.named_in_summary())
        assert max(failures.values()) <= 8


def test_a_device_that_breaks_midway_is_found_among_other_failures():
    def fails(job, device, rng):
        return (device == "3" and job > 50) or rng.random() < 0.05

    for seed in range(5):
        suspects, _, blamed = simulate(fails, seed, jobs=400)
        assert blamed == {"3"} == set(suspects.named_in_summary())


OWN_REASONS = {
    "all": lambda *_: True,
    "a random third": lambda job, device, rng: rng.random() < 1 / 3,
    "every third": lambda job, *_: job % 3 == 0,
    "the first twenty": lambda job, *_: job < 20,
    "the last three": lambda job, *_: job >= 97,
    "four in a row": lambda job, *_: 50 <= job < 54,
    "twenty in a row": lambda job, *_: 50 <= job < 70,
}


@pytest.mark.parametrize("fails", OWN_REASONS.values(), ids=OWN_REASONS)
@pytest.mark.parametrize("failing_s", [1, HOUR_S])
def test_jobs_that_fail_for_their_own_reasons_blame_no_device(fails, failing_s):
    for seed in range(20):
        suspects, _, blamed = simulate(fails, seed, jobs=100, failing_s=failing_s)
        assert not blamed and not suspects.named_in_summary()


def test_a_suspect_gets_one_job_after_a_pause_and_a_success_clears_it():
    suspects = Suspects()
    for job in range(3):
        suspects.add_failure(job, {"a"}, now=0)
    assert suspects.better_avoided(9, False, (), now=1) == ("a",)
    assert suspects.better_avoided(9, False, (), now=HOUR_S) == ()
    assert suspects.better_avoided(9, False, {"a"}, now=HOUR_S) == ("a",)
    assert suspects.better_avoided(9, True, (), now=HOUR_S) == ("a",)
    suspects.add_success(9, {"a"})
    assert suspects.better_avoided(0, True, {"a"}, now=HOUR_S) == ()
