"""Parsing and formatting of durations, memory sizes and CPU lists."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hwlease import UsageError
from hwlease._base.units import Share, format_cpu_list, parse_cpu_list, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("90s", 90), ("15m", 900), ("2h", 7200), ("1h30m", 5400), ("01:30:00", 5400), ("0.5", 0.5)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "-1", "nan", "inf", "1h30", "30m1h", "1:30", "5ms", "9" * 400, -1, True]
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


@pytest.mark.parametrize("text", ["20", 20, "0G", "-1G", "101%", "G", "20X", "9" * 400 + "G"])
def test_bad_shares(text):
    with pytest.raises(UsageError):
        Share(text)


@given(st.sets(st.integers(0, 600)))
def test_cpu_lists_read_back(cpus):
    assert parse_cpu_list(format_cpu_list(cpus)) == tuple(sorted(cpus))
