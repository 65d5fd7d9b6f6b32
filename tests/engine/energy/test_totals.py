"""The running totals of sensors, with readings and times that the test supplies."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hwlease import Sensor
from hwlease.engine.energy.totals import total_for


def new_total(method, **fields):
    return total_for(Sensor(id="s", name="s", method=method, **fields))


def measure(total, readings, began, ended):
    """Return the outcome of a window, given readings by time. None stands for a failed read."""
    states = []
    for at in sorted({*readings, began, ended}):
        if readings.get(at) is not None:
            total.add(readings[at], at)
        elif at in readings:
            total.miss("EINVAL")
        if at in (began, ended):
            states.append(total.state(at))
    return total.between(*states, began, ended)


@given(st.data(), st.integers(10**5, 2**38))
def test_any_run_of_wraps_and_failed_reads_adds_up_exactly(data, size):
    steps = data.draw(st.lists(st.tuples(st.integers(1, (size - 1) // 3), st.integers(0, 2)), min_size=1))
    position = start = data.draw(st.integers(0, size - 1))
    readings = [position]
    for step, failures in steps:
        position += step * (failures + 1)
        readings += [None] * failures + [position % size]
    scale = 1000 / size
    total = new_total("counter", range=size, scale=scale)
    outcome = measure(total, dict(enumerate(readings)), 0, len(readings) - 1)
    assert outcome == (round((position - start) * scale, 9), None)


@given(st.lists(st.integers(1, 1000), min_size=2), st.floats(0.01, 0.99))
def test_power_windows_that_meet_add_up_to_the_whole(watts, share):
    readings, ended = dict(enumerate(watts)), len(watts)
    cut = share * ended
    parts = [measure(new_total("sampled"), readings, *span) for span in ((0, cut), (cut, ended))]
    assert all(joules >= 0 and fault is None for joules, fault in parts)
    assert sum(joules for joules, _ in parts) == pytest.approx(sum(watts))


@pytest.mark.parametrize(("gap_s", "flagged"), [(60, False), (70, True)])
def test_a_gap_is_flagged_once_it_could_hide_a_wrap(gap_s, flagged):
    total = new_total("counter", range=65_000)
    joules, fault = measure(total, {0: 0, gap_s: 500}, 0, gap_s)
    assert (joules, fault is not None) == (500, flagged)


def test_a_counter_that_cannot_wrap_loses_nothing_in_a_gap():
    assert measure(new_total("counter"), {0: 0, 86400: 500}, 0, 86400) == (500, None)


def test_a_loss_does_not_affect_later_windows():
    assert measure(new_total("counter"), {0: 900, 1: 5, 2: 10, 3: 17}, 2, 3) == (7, None)


@pytest.mark.parametrize("nonsense", [-1, 1001, math.nan, math.inf, 10**400])
def test_an_impossible_reading_is_a_failed_read(nonsense):
    assert measure(new_total("counter", range=1000), {0: 10, 1: nonsense, 2: 30}, 0, 2) == (20, None)


def test_a_window_that_opens_in_a_gap_leaves_out_what_came_before_it():
    joules, fault = measure(new_total("counter"), {0: 0, 1: None, 6: 600, 10: 1000}, 5, 10)
    assert (joules, fault) == (400, "not read for the first 1.0s: EINVAL")


@pytest.mark.parametrize(("ended", "flagged"), [(10, True), (1000, False)])
def test_a_late_first_reading_matters_only_to_a_short_window(ended, flagged):
    joules, fault = measure(new_total("counter"), {1: 100, ended: 700}, 0, ended)
    assert (joules, fault is not None) == (600, flagged)


def test_one_reading_of_a_counter_is_no_figure():
    assert measure(new_total("counter"), {1: 100}, 0, 1)[0] is None


def test_the_first_power_sample_stands_for_the_moments_before_it():
    assert measure(new_total("sampled"), {2: 100}, 0, 3) == (300, None)


def test_a_failed_power_sample_is_skipped():
    assert measure(new_total("sampled"), {0: 100, 1: None, 2: 100}, 0, 3) == (300, None)


@pytest.mark.parametrize("readings", [{0: 100}, {0: 100, 1000: 100}])
def test_power_is_not_carried_through_a_long_silence(readings):
    joules, fault = measure(new_total("sampled"), readings, 0, 1000)
    assert joules == 600 and fault


@pytest.mark.parametrize("size", [262_000, None])
@pytest.mark.parametrize(
    ("readings", "joules"),
    [
        ([5000, 5020, 3, 40], 57),
        ([5000, 5020, 5019, 5019.5], 20.5),
        ([250_000, 250_020, 3, 40], 57),
        ([261_990, 261_995, 261_994, 261_999], 9),
        ([5000, 5020, 200_000, 200_040], 60),
        ([5000, 5020, 0, 0, 5060], 60),
        ([5000, 5020, 200_000, 5060], 60),
        ([0, 20, 40, 40, 40, 40, 40], 40),
        ([0, 20, 20, 20, 20, 40], 40),
        ([7, 7, 7, 7], None),
        ([7, 7], None),
    ],
    ids=[
        "reset",
        "small step back",
        "reset near the top",
        "step back at the top",
        "jump",
        "wrong zeros",
        "spike",
        "freezes halfway",
        "freezes and thaws",
        "frozen",
        "frozen for a second",
    ],
)
def test_a_faulty_counter_gives_at_most_a_lower_bound(readings, joules, size):
    outcome = measure(new_total("counter", range=size), dict(enumerate(readings)), 0, len(readings) - 1)
    assert outcome[0] == joules and outcome[1]


def test_a_counter_that_has_not_ticked_in_a_short_window_is_not_frozen():
    assert measure(new_total("counter"), {0: 7, 0.05: 7}, 0, 0.05) == (0, None)


def test_a_counter_of_watt_hours_may_stand_still_for_long():
    readings = {0: 7, 30: 7, 60: 8}
    assert measure(new_total("counter", scale=3600), readings, 0, 60) == (3600, None)


def test_a_window_after_a_freeze_is_complete():
    assert measure(new_total("counter"), {0: 7, 5: 7, 6: 90, 7: 100}, 6, 7) == (10, None)


def test_an_impossible_power_is_a_failed_read_and_no_power_is_no_figure():
    assert measure(new_total("sampled"), {0: 100, 1: 2**32 - 1, 2: 100}, 0, 3) == (300, None)
    assert measure(new_total("sampled"), {0: 0, 1: 0, 2: 0}, 0, 3)[0] is None
