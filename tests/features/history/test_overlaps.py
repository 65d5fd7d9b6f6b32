"""The totals count each second of a device once, however its jobs overlap."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from features.history.lines import line
from hwlease.features.history.columns import Columns, RowMaker
from hwlease.features.history.entry import read_entry
from hwlease.features.history.totals import add_up

QUARTER = {"memory_mib": 20480}


def totals_of(lines):
    rows = [RowMaker().row(0, read_entry(each.encode())) for each in lines]
    return add_up(Columns.of(zip(*rows, strict=True)))


CASES = {
    "side by side on one lease": ([line("a", 0, 30)] * 4, 30),
    "side by side across a full second": ([line("a", 0.99, 3), line("a", 1.01, 3)], 3),
    "overlapping on one lease": ([line("a", 0, 30), line("a", 20, 30)], 50),
    "brief jobs in turn on one lease": ([line("a", n * 0.3, 0.25) for n in range(20)], 5),
    "brief jobs side by side": ([line("a", 0.1, 0.25, exact=True)] * 4, 0.25),
    "unrelated, after the clock stepped back": ([line("a", 0, 30), line("b", 5, 10)], 40),
    "nested twice": ([line("c", 2, 5, parent="b"), line("b", 1, 8, parent="a"), line("a", 0, 10)], 10),
    "under a lease with no report": (
        [line("c", 1, 6, parent="b"), line("a", 0.9, 6.2, devices=(1, 0))],
        12.4,
    ),
    "under two leases with no report": ([line("d", 2, 5, parent="c"), line("b", 1, 8, parent="a")], 8),
    "under a Pool, after another job": ([line("a", 0, 10.5), line("c", 10.6, 5, parent="b")], 15.5),
    "under a Pool, on another device": ([line("c", 1, 5, parent="b", devices=(1,)), line("a", 0, 10)], 15),
    "after its parent's job": ([line("a", 0, 10), line("b", 20, 5, parent="a")], 15),
    "before its parent's job": ([line("b", 0, 5, parent="a"), line("a", 20, 10)], 15),
    "outlasting its parent's job": ([line("a", 0, 10, devices=(0, 1)), line("b", 5, 10, parent="a")], 25),
    "nested after a suspend": ([line("b", 9000, 5, parent="a"), line("a", 0, 10)], 10),
    "shares of two leases": ([line(each, 0, 8, parent="p", **QUARTER) for each in "ab"], 4),
    "two jobs on one share": ([line("a", 0, 8, **QUARTER)] * 2, 2),
    "a share inside a whole device": ([line("c", 1, 8, parent="b", **QUARTER), line("a", 0, 10)], 10),
    "its own parent": ([line("a", 0, 10, parent="a")], 10),
    "with no id": ([line(None, 0, 10)] * 2, 20),
}


@pytest.mark.parametrize(("lines", "seconds"), CASES.values(), ids=CASES)
def test_each_second_of_a_device_counts_once(lines, seconds):
    totals = totals_of(lines)
    assert totals.device_hours * 3600 == pytest.approx(seconds, abs=1e-4)
    if not json.loads(lines[0])["memory_mib"]:
        assert totals.lease_j == pytest.approx(100 * seconds)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 60), st.integers(1, 30)), min_size=1))
def test_a_family_of_leases_counts_the_time_in_which_any_of_its_jobs_ran(jobs):
    parents = {"a": None, "b": "a", "c": "b"}
    jobs = sorted([*jobs, ("b", 100, 1)], key=lambda job: job[1] + job[2])
    lines = [
        line(lease, start / 4, ticks / 4, parent=parents[lease], exact=True) for lease, start, ticks in jobs
    ]
    busy = {tick for _, start, ticks in jobs for tick in range(start, start + ticks)}
    assert totals_of(lines).device_hours * 3600 == pytest.approx(len(busy) / 4, abs=1e-4)


def test_energy_that_is_divided_by_time_is_an_estimate():
    assert totals_of([line("a", 0, 30), line("a", 20, 30)]).estimated == 1
    assert totals_of([line("a", 5, 10), line("a", 0, 30)]).estimated == 0


@pytest.mark.parametrize("parent", ["a", "a lease with no report"])
def test_a_package_counts_once_under_a_parent_that_has_only_cpus(parent):
    lines = [line("b", 1, 5, parent=parent, package_j=40), line("a", 0, 10, devices=(), package_j=70)]
    assert totals_of(lines).lease_j == 500 + 70


def test_real_jobs_on_one_lease_count_once(sim):
    program = """if True:
        import subprocess, hwlease
        with hwlease.Pool().acquire(devices=1) as lease:
            jobs = [lease.spawn(["cat"], stdin=subprocess.PIPE) for _ in range(3)]
            for job in reversed(jobs):
                job.stdin.close()
                job.wait()
    """
    sim.python(program)
    listing = sim.json("history", "--json")
    walls_s = [job["wall_s"] for job in listing["jobs"]]
    assert max(walls_s) - 0.001 <= listing["totals"]["device_hours"] * 3600 < sum(walls_s) - 0.001
