"""Spreading the history's blocks over processes."""

import os

import pytest

from hwlease._base import children
from hwlease.errors import Shortage
from hwlease.features.history.workers import map_in_parallel


@pytest.fixture(autouse=True)
def three_cpus(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2})


def test_each_cpu_has_a_worker_and_the_results_keep_their_order():
    numbers, pids = zip(*map_in_parallel(lambda n: (n, os.getpid()), range(10)), strict=True)
    assert numbers == tuple(range(10)) and len(set(pids) - {os.getpid()}) == 3


def test_the_work_of_a_worker_that_dies_is_still_done():
    parent = os.getpid()

    def double(number):
        if number == 4 and os.getpid() != parent:
            os._exit(1)
        return 2 * number

    assert list(map_in_parallel(double, range(10))) == list(range(0, 20, 2))


def test_the_work_is_done_if_no_process_can_be_started(monkeypatch):
    def refuse(*_):
        raise Shortage("cannot start another process")

    monkeypatch.setattr(children, "fork", refuse)
    assert list(map_in_parallel(str, range(10))) == list("0123456789")
