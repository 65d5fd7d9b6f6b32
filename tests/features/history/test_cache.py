"""The cache never changes an answer, whatever happens to the history or to the cache itself."""

import json
import os
import stat
from contextlib import closing

import pytest

from features.history.lines import EPOCH, line
from hwlease.errors import Error
from hwlease.features.history import blocks, store
from hwlease.features.history.filters import Filters

QUERIES = [("--since", f"@{EPOCH + 2500}"), (), ("--failed",), ("--name", "job1*")]
LINES = [line(f"job{n}", n * 100, 10 + n, exit_code=n % 3) for n in range(30)]


@pytest.fixture
def file(sim, command, monkeypatch):
    monkeypatch.setattr(store, "BLOCK_BYTES", 3000)
    monkeypatch.setenv("XDG_CACHE_HOME", str(sim.folder / "cache"))
    (file := sim.folder / "history.jsonl").write_text("".join(LINES))
    return file


@pytest.fixture
def check(file, command, monkeypatch):
    """Assert that each query answers as it does when the file is one block, which is never cached."""

    def compare():
        answers = [command("history", "--json", *query) for query in QUERIES * 2]
        with monkeypatch.context() as patch:
            patch.setattr(store, "BLOCK_BYTES", 1 << 20)
            patch.setenv("XDG_CACHE_HOME", str(file.parent / "unused"))
            assert answers == [command("history", "--json", *query) for query in QUERIES] * 2

    return compare


def saved(file):
    return sorted(file.parent.glob("cache/hwlease/history-*/*"))


EDITS = {
    "appended": lambda text: text + line("new", 9000, 5),
    "same size": lambda text: text.replace('"wall_s": 12,', '"wall_s": 99,'),
    "cut in a line": lambda text: text[:10_500],
    "start removed": lambda text: text[4321:],
    "reversed": lambda text: "".join(reversed(LINES)),
    "clock stepped": lambda text: "".join([*LINES[:4], line("late", 9000, 5), *LINES[4:]]),
    "long job": lambda text: text.replace('"wall_s": 12,', '"wall_s": 9e3,'),
    "damaged": lambda text: text.replace('"job3"', "\0").replace('"wall_s": 20,', '"wall_s": 20, "host": 1,'),
    "saved on Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
    "emptied": lambda text: "",
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_answers_follow_any_edit(file, check, edit):
    check()
    before = file.stat()
    file.write_text(edit(file.read_text()))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    check()


@pytest.fixture
def parsed(monkeypatch):
    """The lines that are parsed in full, on a host with one CPU."""
    lines, read_entry = [], blocks.read_entry
    monkeypatch.setattr(blocks, "read_entry", lambda text: lines.append(text) or read_entry(text))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    return lines


def test_a_query_parses_only_the_block_that_is_still_growing(file, command, parsed):
    command("history")
    file.write_text("".join(LINES) + line("new", 9000, 5))
    parsed.clear()
    assert json.loads(command("history", "--json").out)["totals"]["jobs"] == 31
    assert 1 <= len(parsed) <= 4


@pytest.mark.parametrize("query", [("--name", "rare"), ("--since", f"@{EPOCH + 9000}"), ("--failed",)])
def test_a_first_query_parses_only_the_lines_that_match(file, command, parsed, monkeypatch, query):
    monkeypatch.setattr(store, "BLOCK_BYTES", 8000)
    rare, usual = line("rare", 9000, 5, exit_code=1), line("usual", 0, 5, exit_code=0)
    file.write_text((usual * 4 + rare + usual * 5) * 3)
    assert json.loads(command("history", "--json", *query).out)["totals"]["jobs"] == 3
    assert set(parsed) == {rare.encode()}


def test_a_file_that_is_edited_during_a_query_gives_no_wrong_lines(file):
    with closing(store.History(str(file), os.environ)) as history:
        first, *_ = history.find(Filters())
        file.write_text("".join(reversed(LINES)))
        with pytest.raises(Error, match="edited while"):
            first.lines()


def test_the_cache_is_private_and_goes_with_the_history(file, command):
    command("history")
    assert {stat.S_IMODE(each.stat().st_mode) for each in saved(file)} == {0o600}
    assert stat.S_IMODE(saved(file)[0].parent.stat().st_mode) == 0o700
    file.unlink()
    command("history")
    assert not saved(file)


def test_a_damaged_or_unwritable_cache_changes_nothing(file, check, monkeypatch):
    check()
    first, second, third, *_ = saved(file)
    first.write_bytes(first.read_bytes().replace(b"job1", b"job7"))
    second.write_bytes(third.read_bytes())
    third.write_bytes(b"")
    check()
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))
    check()


def test_bytes_that_are_not_utf_8_survive_in_a_name(file, command, check):
    file.write_text(line("caf\udce9", 0, 1) + "".join(LINES))
    check()
    assert json.loads(command("history", "--json", "--name", "caf*").out)["jobs"][0]["name"] == "caf\udce9"
