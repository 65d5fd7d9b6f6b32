"""GlobalClock's decisions, with threads for ranks. The real transports are in tests/system/engines."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from operator import or_

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hwlease
from hwlease import GlobalClock, LocalClock
from support import PATIENCE_S


def on_ranks(count, program):
    """Run `program(rank, transport)` on each rank, and return each rank's result or error."""
    sent, barrier = [None] * count, threading.Barrier(count, timeout=PATIENCE_S)

    def run(rank):
        def transport(values, timeout):
            sent[rank] = values
            barrier.wait()
            combined = [reduce(or_, column) for column in zip(*sent, strict=True)]
            barrier.wait()
            return combined

        try:
            return program(rank, transport)
        except hwlease.Error as error:
            return error

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(run, range(count)))


def agreed_answers(time, count, every, first, calls):
    """Make the same calls on `count` ranks, check that they agree, and return their answers.

    `calls` holds each call's time and the ranks that skip it. Each rank's time has a different origin.
    """

    def program(rank, transport):
        clock, found = GlobalClock(every, first, transport=transport), []
        for moment, skippers in calls:
            time.now = moment + 1000 * rank
            found.append(clock(skip=rank in skippers))
        return found

    found, *others = on_ranks(count, program)
    assert others == [found] * (count - 1)
    assert all(type(answer) is bool for answer in found)
    return found


def test_first_fires_on_the_first_call(time):
    assert agreed_answers(time, 2, 10, True, [(0, ()), (1, ())]) == [True, False]


def test_one_ranks_skip_vetoes_and_the_tick_stays_due(time):
    assert agreed_answers(time, 3, 10, False, [(0, ()), (10, {2}), (11, ()), (12, ())]) == [
        False,
        False,
        True,
        False,
    ]


def test_a_negative_period_fires_from_the_first_call(time):
    assert agreed_answers(time, 2, -1, False, [(0, ()), (0, {1}), (0, ())]) == [True, False, True]


def test_the_period_starts_at_the_first_call(time):
    assert agreed_answers(time, 2, 10, False, [(50, ()), (59, ()), (60, ())]) == [False, False, True]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    count=st.integers(2, 4),
    every=st.sampled_from([-1, 0, 1, 5]),
    first=st.booleans(),
    steps=st.lists(st.tuples(st.integers(0, 4), st.sets(st.integers(0, 7), max_size=2)), max_size=12),
)
def test_ranks_answer_as_one_local_clock_that_gets_every_ranks_skip(time, count, every, first, steps):
    local, calls, expected = LocalClock(every, first), [], []
    for pause, skippers in steps:
        time.now += pause
        calls.append((time.now, skippers))
        expected.append(local(skip=any(rank < count for rank in skippers)))
    assert agreed_answers(time, count, every, first, calls) == expected


def test_ranks_agree_although_their_time_runs_at_different_rates(time):
    def program(rank, transport):
        clock = GlobalClock(10, transport=transport)
        fired = []
        for step in range(12):
            time.now = step * (rank + 1)
            if clock():
                fired.append(step)
        return fired

    assert on_ranks(3, program) == [[4, 8]] * 3


def test_the_wait_for_a_slow_rank_does_not_shorten_the_next_period(time):
    def slow(values, timeout):
        time.now += 6
        return values

    clock = GlobalClock(10, first=True, transport=slow)
    assert [clock(), clock(), clock(), clock()] == [True, False, False, True]


def test_a_clock_that_is_off_makes_no_call():
    calls = []
    clock = GlobalClock(0, first=True, transport=lambda *call: calls.append(call))
    assert [clock(), clock(skip=True)] == [False, False]
    assert calls == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ([(600, False), (600, False), (0.25, False)], "different periods"),
        ([(-1, False), (5, False), (5, False)], "different periods"),
        ([(5, False), (5, True), (5, False)], "different values of `first`"),
    ],
)
def test_different_settings_are_an_error_on_every_rank(settings, message):
    errors = on_ranks(3, lambda rank, transport: GlobalClock(*settings[rank], transport=transport)())
    for error, (every, _) in zip(errors, settings, strict=True):
        assert message in str(error) and f"every={every}" in str(error)


def test_all_negative_periods_are_the_same():
    assert on_ranks(2, lambda rank, transport: GlobalClock(-1 - rank, transport=transport)()) == [True, True]


def test_clocks_called_in_a_different_order_are_an_error_on_every_rank():
    def program(rank, transport):
        log, save = GlobalClock(5, transport=transport), GlobalClock(5, transport=transport)
        return save() if rank == 2 else log()

    for error, number in zip(on_ranks(3, program), (1, 1, 2), strict=True):
        assert f"different order: this rank called clock {number} " in str(error)


@pytest.mark.parametrize(
    ("failure", "raised", "message"),
    [
        (TimeoutError(), hwlease.Timeout, "within 7 s"),
        (ConnectionError("reset by peer"), hwlease.Error, "reset by peer"),
        (KeyboardInterrupt("interrupted"), KeyboardInterrupt, "interrupted"),
    ],
)
def test_after_a_failed_call_no_clock_sends_again(failure, raised, message):
    timeouts = []

    def transport(values, timeout):
        timeouts.append(timeout)
        raise failure

    save, log = GlobalClock(1, transport=transport, timeout=7), GlobalClock(1, transport=transport)
    with pytest.raises(raised, match=message):
        save()
    with pytest.raises(hwlease.Error, match=f"an earlier call failed: .*{message}"):
        log()
    assert timeouts == [7]


def test_two_threads_cannot_interleave_their_calls():
    entered, leave = threading.Event(), threading.Event()

    def transport(values, timeout):
        entered.set()
        leave.wait(PATIENCE_S)
        return values

    save, log = GlobalClock(-1, transport=transport), GlobalClock(-1, transport=transport)
    with ThreadPoolExecutor() as threads:
        saving = threads.submit(save)
        entered.wait(PATIENCE_S)
        with pytest.raises(hwlease.Error, match="from one thread"):
            log()
        leave.set()
    assert saving.result() is True
