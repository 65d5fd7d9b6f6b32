import argparse
import sys
from xml.etree import ElementTree

import pytest

from hwlease import UsageError
from hwlease_watch import plot_command, trace_reader
from hwlease_watch.energy import describe_energy

HEADER = "time_s,part,power_w,utilization,memory_mib\n"
ROWS = "".join(
    f"{time_s},rapl:0 package-0,49.5,,\n{time_s},rapl:0:0 core (not in total),30,,\n"
    f"{time_s},cuda:0,200.5,90,30500\n"
    for time_s in (1, 2, 4)
)
TRACE = HEADER + ROWS


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "t.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return trace_reader.read_trace(str(tmp_path / "t.csv"))

    return read


@pytest.fixture
def plot(tmp_path):
    def plot(text, output, name="t.csv"):
        (tmp_path / name).write_text(text)
        plot_command.execute(argparse.Namespace(trace=str(tmp_path / name), output=str(tmp_path / output)))
        return (tmp_path / output).read_bytes()

    return plot


def test_the_picture_has_units_and_names_and_the_energy_in_its_title(plot):
    texts = set(ElementTree.fromstring(plot(TRACE + "5,cuda:0,2", "t.svg", "$a_$.csv")).itertext())
    assert {"$a_$.csv: 1.00 kJ in 4.0s", "cuda:0", "rapl:0 package-0"} <= texts
    assert {"Power (W)", "Use (%)", "Memory (GiB)", "Time since the job started (s)"} <= texts


def test_a_device_does_not_hide_another_with_the_same_values(plot):
    assert b"stroke-dasharray" in plot(HEADER + "1,a,9,9,9\n1,b,9,9,9\n2,a,9,9,9\n2,b,9,9,9\n", "t.svg")


def test_a_long_trace_with_only_one_column_is_drawn_as_png(plot):
    rows = "".join(f"{5 * step},cuda:0,,{step % 100},\n" for step in range(2000))
    assert plot(HEADER + rows, "t.PNG").startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("1,a,100,,\n2,a,,,\n3,a,100,,\n", "at least 200.0 J in 3.0s"),
        ("1,a,,5,\n", "1.0s, energy unknown"),
        ("3605,a,100,,\n3610,a,100,,\n", "1.00 kJ in 10.0s"),
    ],
    ids=["an outage", "no power", "the first hour removed"],
)
def test_the_energy_counts_only_what_was_measured(read, rows, words):
    assert describe_energy(read(HEADER + rows)) == words


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + TRACE.replace("\n", "\r\n"),
        TRACE.replace(",", ";").replace(".", ","),
        TRACE.replace(",", "\t"),
        TRACE.replace(",", " , "),
        TRACE.rstrip("\n"),
        f"My run,,,,\n\n{HEADER.upper()},,,,\n{ROWS}\n",
        "".join(f"note,{line}\n" for line in TRACE.splitlines()),
        HEADER + "".join(sorted(ROWS.splitlines(keepends=True), key=lambda row: -int(row[0]))),
    ],
)
def test_a_trace_that_a_spreadsheet_has_saved_reads_the_same(read, saved):
    assert str(read(saved)) == str(read(TRACE))


@pytest.mark.parametrize("zeros", ["", "\0" * 9000])
def test_a_trace_that_is_cut_off_anywhere_keeps_its_whole_rows(read, capfd, zeros):
    last_row, whole = "5,cuda:0,200.5,90,30500", str(read(TRACE))
    for length in range(1, len(last_row)):
        assert str(read(TRACE + last_row[:length] + zeros)) == whole
        assert "is cut off in line 11" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "is empty"),
        (HEADER, "has no readings"),
        (HEADER[:20], "has no header with the columns time_s,part,"),
        (TRACE.encode("utf-16"), "save it as CSV in UTF-8"),
        ("x" * 10_000, "this is not a trace"),
        (HEADER + "1,a,lots,,\n", "line 2: 'lots' is not a reading"),
        (HEADER + "1,a,inf,,\n", "line 2: 'inf' is not a reading"),
        (HEADER + '1,a,,,"30,500"\n', "line 2: '30,500' is not a reading"),
        (HEADER.replace(",", ";") + "1,5;a;;;30.500\n", "line 2: '30.500' MiB is ambiguous"),
        (HEADER + "1,a\n2,a,,,\n", "line 2: cells are missing"),
        (HEADER + ",a,1,1,1\n", "line 2: time_s or part is missing"),
        (HEADER + "".join(f"1,a{number},,,\n" for number in range(300)), "at most 256 parts"),
    ],
    ids=range(12),
)
def test_a_bad_trace_gets_a_message(read, text, problem):
    with pytest.raises(UsageError, match=problem):
        read(text)


def test_a_missing_or_huge_trace_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"cannot read .*No such file"):
        trace_reader.read_trace(str(tmp_path / "t.csv"))
    with open(tmp_path / "t.csv", "w") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(UsageError, match="is over 1024 MiB"):
        trace_reader.read_trace(file.name)


def test_a_bad_output_is_refused(plot):
    with pytest.raises(UsageError, match=r"end its name in \.svg or \.png"):
        plot(TRACE, "t.csv")
    with pytest.raises(UsageError, match="is the trace itself"):
        plot(TRACE, "t.svg", name="t.svg")


def test_without_matplotlib_the_message_has_the_fix(plot, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(UsageError, match="-m pip install matplotlib"):
        plot(TRACE, "t.svg")
