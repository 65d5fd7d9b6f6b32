"""The values of `--since`, as people type them."""

import re
import time
from datetime import datetime

import pytest

from hwlease import UsageError
from hwlease._base.typed_times import parse_since

NOW = datetime(2026, 3, 18, 12, 30)  # This is a Wednesday.


@pytest.fixture(autouse=True)
def two_hours_ahead_of_utc(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EET-2")
        time.tzset()
        yield
    time.tzset()


MEANINGS = {
    "2026-03-18 12:30": ["now", "0s"],
    "2026-03-18 10:30": ["2h", "2 hours", "2 hours ago", " 120min ", "last 2 hours", "-2h", "\uff12h"],
    "2026-03-11 12:30": ["7d", "1w", "a week ago", "past 7 days", "7-00:00:00"],
    "2026-03-16 12:30": ["48:00:00"],
    "2025-12-29": ["2026-W01-1", "2026-W01", "2026W011"],
    "2025-12-30 09:30": ["2026-W01-2T09:30"],
    "2026-03-18": ["today", "Today", "midnight", "wednesday"],
    "2026-03-17": ["yesterday", "tue"],
    "2026-03-18 09:30": ["09:30", "9:30", "09:30:00", "9:30am", "today 9:30", "07:30Z", "09:30 EET"],
    "2026-03-17 21:00": ["21:00", "9pm", "9 PM", "yesterday 21:00", "yesterday at 9pm", "9pm yesterday"],
    "2026-03-13": ["friday", "last friday", "13/03/2026", "3/13/2026", "13.03.2026", "13 March", "Mar 13th"],
    "2026-03-11": ["last wednesday"],
    "2026-01-05": ["2026-01-05", "2026/1/5", "2026.01.05", "5 Jan 2026", "Jan 5, 2026", "2026年1月5日"],
    "2026-01-01": ["2026-01", "january", "Jan 2026", "1/1/2026"],
    "2025-12-24": ["24 Dec", "12/24"],
    "2024-02-29": ["29 Feb"],
    "2026-01-31": ["31st"],
    "2026-01-05 09:30": [
        "2026-01-05T09:30",
        "2026-01-05 9:30",
        "20260105T0930",
        "2026-01-05T07:30:00Z",
        "2026-01-05 15:30 UTC+8",
        "Mon Jan  5 07:30:00 UTC 2026",
        "@1767598200",
    ],
}


@pytest.mark.parametrize(("text", "meant"), [(text, m) for m, texts in MEANINGS.items() for text in texts])
def test_a_value_is_read_as_it_was_meant(text, meant):
    assert datetime.fromtimestamp(parse_since(text, NOW)) == datetime.fromisoformat(meant)


AMBIGUOUS = ["7", "0.5", "600", "3M", "3 months ago", "2026", "20260105", "1767598200", "01/02/2026", "01-05"]
AMBIGUOUS += ["26-01-05", "last week", "1h30"]
UNREADABLE = [
    "",
    "soon",
    "tomorrow",
    "25:61",
    "2026-13-01",
    "2026-02-30",
    "9:30 CST",
    "9.30pm",
    "@nan",
    "9" * 500,
]
UNREADABLE += ["3 mon", "2 hours 5", "2026-W54"]


@pytest.mark.parametrize("text", AMBIGUOUS + UNREADABLE)
def test_an_unclear_value_is_refused_with_hints_that_are_accepted(text):
    with pytest.raises(UsageError, match="ambiguous" if text in AMBIGUOUS else "neither") as refusal:
        parse_since(text, NOW)
    hints = re.findall("`(.+?)`", str(refusal.value))
    assert hints and all(parse_since(hint, NOW) > 0 for hint in hints)
