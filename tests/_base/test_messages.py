"""Which characters are shown as typed, and which are escaped."""

import sys
import unicodedata

import pytest

from hwlease._base.messages import printable

ORDINARY = [
    "第二次\u3000训练",
    "20\u00a0%\u202fmore",
    "خوش\u200cبین",
    "🧑\u200d🔬 ❤\ufe0f",
    "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
    "Lern\u00adrate",
    "\U0001faea",
]


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_stays_as_typed(text):
    assert printable(text) == text
    assert printable(f"{text}\x1b[2J\tend") == f"{text}\\x1b[2J end"


def test_whatever_controls_a_terminal_or_reorders_a_line_is_escaped():
    reordering = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
    unsafe = [
        each
        for each in map(chr, range(sys.maxunicode + 1))
        if unicodedata.category(each) in ("Cc", "Cs", "Zl", "Zp")
        or unicodedata.bidirectional(each) in reordering
    ]
    escaped = printable("".join(unsafe) + "\N{RIGHT-TO-LEFT MARK}\N{ARABIC LETTER MARK}")
    assert escaped.isascii()
    assert escaped.isprintable()


def test_names_stay_as_typed_in_messages_tables_csv_and_metrics(sim):
    name = " ".join(ORDINARY[:4])
    wide = {"COLUMNS": "300", "LC_ALL": "C.UTF-8"}
    holder = sim.hold("-n", "4", "--name", name, env=wide)
    assert name in sim.ask("run", "--wait", "0", "--", "true", env=wide).stderr
    for command in ("status", "metrics"):
        assert name in sim.hwlease(command, env=wide).stdout
    holder.communicate()
    for flags in ([], ["--csv"]):
        assert name in sim.ask("history", *flags, env=wide).stdout
