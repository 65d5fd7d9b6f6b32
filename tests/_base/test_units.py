"""Parsing and formatting of durations, memory sizes and CPU lists."""

from datetime import timedelta
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hwlease import UsageError
from hwlease._base.units import Share, format_cpu_list, parse_cpu_list, parse_duration

DURATIONS = {
    0.5: ["0.5", ".5s", "500ms", "0,5s"],
    90: ["90", "90s", " 90 ", "90 sec", "1.5m", "1,5 min", "1m30s", "\uff19\uff10", Fraction(90)],
    1800: ["30m", "30min", "30 Minutes", "30\u00a0min", "\uff13\uff10\uff4d", timedelta(minutes=30)],
    5400: ["1h30m", "1h 30m", "1H30M", "1 hour and 30 minutes", "01:30:00", "0:90:00", "1\uff1a30\uff1a00"],
    86400: ["1d", "1 day", "1-0", "1-00", "1-00:00", "1-00:00:00", "24:00:00"],
    131_400: ["1-12:30", "1-12:30:00", "1 day, 12:30:00", "1d 12h 30m"],
    604_800: ["1w", "1 week", "7-0"],
    0: ["0", "0:00", "0M"],
}


@pytest.mark.parametrize("seconds", DURATIONS)
def test_durations(seconds):
    assert [parse_duration(each) for each in DURATIONS[seconds]] == [seconds] * len(DURATIONS[seconds])


@pytest.mark.parametrize("text", ["0.01m", "0.01 min", "0.01 Minutes"])
def test_a_fraction_of_a_unit_is_not_rounded(text):
    assert parse_duration(text) == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("text", "meanings"),
    [("1:30", [5400, 90]), ("90:00", [324_000, 5400]), ("3M", [180, 90 * 86400]), ("1h30", [5400, 3630])],
)
def test_an_ambiguous_duration_is_refused_with_its_meanings(text, meanings):
    with pytest.raises(UsageError, match="ambiguous") as refusal:
        parse_duration(text)
    assert [parse_duration(hint) for hint in str(refusal.value).split("`")[1::2]] == meanings


@pytest.mark.parametrize(
    "text",
    [
        "",
        "-1",
        "-5min",
        "nan",
        "inf",
        "30m1h",
        "+1:30",
        "1-30",
        "1,500s",
        "10\u00b2",
        "9" * 5000,
        -1,
        True,
        [],
    ],
    ids=lambda text: repr(text)[:20],
)
def test_bad_durations(text):
    with pytest.raises(UsageError):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "mib"),
    [("20G", 20480), ("20 gb", 20480), ("20GiB", 20480), ("512M", 512), ("25%", 20389), ("1.5g", 1536)],
)
def test_shares(text, mib):
    assert Share(text).mib_of(81559) == mib


@pytest.mark.parametrize(
    "text", [" 1.5 G ", "1,5G", "\uff11\uff0e\uff15\uff27", "1.5\u00a0GB", "\ufeff1536M"]
)
def test_a_share_may_be_typed_untidily(text):
    assert Share(text).mib_of(81559) == 1536


@pytest.mark.parametrize(
    ("text", "hints"),
    [("0.5", ["50%", "0.5G"]), ("20", ["20G", "20M", "20%"]), ("8000", ["8000M"]), (2**30, ["1024M"])],
)
def test_a_share_without_a_unit_is_refused_with_its_meanings(text, hints):
    with pytest.raises(UsageError, match="ambiguous") as refusal:
        Share(text)
    assert str(refusal.value).split("`")[1::2] == hints


@pytest.mark.parametrize(
    "text", ["0 - 2, 8", "0-2\uff0c8", "0 1 2 8", "[0, 1, 2, 8]", "0\u20132\u3001\uff18,"]
)
def test_a_cpu_list_may_be_typed_untidily(text):
    assert parse_cpu_list(text) == (0, 1, 2, 8)


@pytest.mark.parametrize("text", ["20", 20, "0G", "-1G", "101%", "G", "20X", "9" * 400 + "G"])
def test_bad_shares(text):
    with pytest.raises(UsageError):
        Share(text)


@given(st.sets(st.integers(0, 600)))
def test_cpu_lists_read_back(cpus):
    assert parse_cpu_list(format_cpu_list(cpus)) == tuple(sorted(cpus))
