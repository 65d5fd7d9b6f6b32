"""`hwlease history`: recording jobs, filtering them, adding them up, and the three output formats."""

import csv
import io
import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest

import hwlease
from hwlease.engine.energy.result import Energy, SensorEnergy
from hwlease.engine.jobs import history
from hwlease.features.history import blocks, store
from hwlease.features.history.candidates import candidates
from hwlease.features.history.filters import Filters
from support import REPOSITORY


def report(*, devices=1, lease_j=None, **fields):
    cards = [hwlease.Device(index=i, key=f"k{i}", name="X", memory_total_mib=80_000) for i in range(devices)]
    energy = Energy(1e6, lease_j, 1e6 - (lease_j or 0), True, (), (), None)
    usual = {"command": ("true",), "exit_code": 0, "ended": "exit", "wall_s": 3600, "id": os.urandom(6).hex()}
    return hwlease.Report(devices=tuple(cards), energy=energy, **usual | fields)


@pytest.fixture
def file(sim):
    return sim.folder / "history.jsonl"


@pytest.fixture
def record(file):
    return lambda **fields: history.append(str(file), report(**fields))


@pytest.fixture
def listed(command):
    return lambda *flags: json.loads(command("history", "--json", *flags).out)


def names(listing):
    return [job["name"] for job in listing["jobs"]]


def test_a_job_appears_in_a_private_file_as_its_report(sim, file):
    assert sim.hwlease("run", "--name", "mine", "--report", "report.json", "--", "false").returncode == 1
    assert sim.json("history", "--json")["jobs"] == [json.loads((sim.folder / "report.json").read_text())]
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_a_history_that_cannot_be_written_fails_no_job(sim, command, file):
    file.mkdir()
    done = sim.hwlease("run", "--", "true")
    assert done.returncode == 0 and "cannot add to" in done.stderr
    with pytest.raises(hwlease.Error, match="not a regular file"):
        command("history")


def test_format_1_stays_readable(command, listed, monkeypatch):
    """The fixture is from real jobs on simulated devices. Never write it again."""
    monkeypatch.setenv("HWLEASE_HISTORY", str(REPOSITORY / "tests/fixtures/history-format-1.jsonl"))
    listing = listed()
    assert names(listing) == ["inner", "outer", "share", None]
    _, outer, share, limited = (job["wall_s"] for job in listing["jobs"])
    assert listing["totals"]["device_hours"] == pytest.approx((2 * outer + share / 4 + limited) / 3600, 1e-4)
    shown = command("history")
    assert "4 jobs (2 failed)" in shown.out and "124 limit" in shown.out and not shown.err


def test_no_history(command, listed, monkeypatch):
    assert command("history").out == "No finished jobs.\n"
    assert listed()["totals"].items() >= {"jobs": 0, "device_hours": 0, "lease_j": None}.items()
    monkeypatch.setenv("HWLEASE_HISTORY", "off")
    assert "HWLEASE_HISTORY is `off`" in command("history").err


def test_filters(record, listed):
    def ago(hours):
        return (datetime.now(timezone.utc) - timedelta(hours=hours)).isoformat()

    record(name="old", started="2020-01-05T09:30:00+00:00", exit_code=1)
    record(name="sweep[1]", started=ago(30), wall_s=29 * 3600)
    record(name="sweep-2", started=ago(10), exit_code=124)
    record(name=None, started=ago(5))
    assert names(listed("--since", "2h")) == ["sweep[1]"]
    assert names(listed("--since", "2020-02-01")) == ["sweep[1]", "sweep-2", None]
    assert len(names(listed("--since", "2020-01-05T10:29:00Z"))) == 4
    assert names(listed("--name", "sweep[1]")) == ["sweep[1]"]
    assert names(listed("--name", "sweep*")) == ["sweep[1]", "sweep-2"]
    assert names(listed("--failed")) == ["old", "sweep-2"]
    assert names(listed("--failed", "--since", "1d")) == ["sweep-2"]
    with pytest.raises(hwlease.UsageError, match="neither a duration nor a date"):
        listed("--since", "soon")


@pytest.mark.parametrize("number", ["2026", "20261226"])
def test_a_number_that_may_be_a_date_is_refused(listed, record, number):
    with pytest.raises(hwlease.UsageError, match="is ambiguous"):
        listed("--since", number)
    record(name="new")
    assert names(listed("--since", f"{number}s")) == ["new"]


def test_a_stopped_job_has_failed_whatever_it_exits_with(record, listed):
    record(name="stopped", ended="stopped")
    record(name="fine")
    assert names(listed("--failed")) == ["stopped"]
    assert listed()["totals"]["failed"] == 1


def test_failed_needs_no_parsing_of_successes_and_misses_no_failure(record, file, listed):
    success = {"exit_code": 0, "ended": "exit"}
    record(name="fine")
    record(name="quoting", exit_code=1, command=(f"], {json.dumps(success)[1:]}",))
    record(name="watched", exit_code=1, plugins={"other": {"schema": 1, "command": []} | success})
    record(name="brackets", command=("echo", "[1]"))
    assert candidates(file.read_bytes().splitlines(), Filters(failed=True)) == ([1, 2, 3], None)
    assert names(listed("--failed")) == ["quoting", "watched"]


def test_a_short_write_is_completed(record, listed, monkeypatch):
    write = os.write
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda fd, data: write(fd, data[:100]))
        record(name="whole")
    assert names(listed()) == ["whole"]


def test_a_share_of_a_device_of_unknown_size_counts_as_its_fraction(record, listed):
    record(memory_fraction=0.25)
    assert listed()["totals"]["device_hours"] == 0.25


def test_totals_count_shares_as_fractions_and_only_a_jobs_own_energy(record, listed, command):
    record(devices=2, lease_j=500)
    record(memory_mib=20_000)
    record(devices=0, lease_j=25, exit_code=3)
    assert listed()["totals"] == {
        "jobs": 3,
        "failed": 1,
        "device_hours": 2.25,
        "lease_j": 525,
        "unmeasured": 1,
        "incomplete": 0,
        "estimated": 0,
        "untimed": 0,
    }
    assert "2.25 device-hours, at least 525.0 J of their own (1 job not measured)" in command("history").out


@pytest.mark.parametrize(
    ("outer", "flags", "hours", "joules"),
    [
        ({"id": "outer", "devices": 4}, (), 4, 100),
        ({"id": "outer", "devices": 4}, ("--name", "inner"), 1, 10),
        ({"id": "outer", "devices": 0}, (), 1, 110),
        ({"id": "above", "devices": 4}, (), 4, 100),
        ({"id": "unrelated", "devices": 4, "host": "other"}, (), 5, 110),
    ],
    ids=["covered", "parent filtered out", "parent has only CPUs", "parent left no report", "no job above"],
)
def test_a_nested_job_counts_once(record, listed, outer, flags, hours, joules):
    record(name="inner", parent="outer", lease_j=10, started="2026-01-05T09:30:00+00:00")
    record(lease_j=100, started="2026-01-05T09:30:00+00:00", **outer)
    totals = listed(*flags)["totals"]
    assert (totals["device_hours"], totals["lease_j"]) == (hours, joules)


def test_damaged_lines_are_skipped_and_counted(record, file, command, monkeypatch):
    for module in (store, blocks):
        monkeypatch.setattr(module, "LONGEST_LINE_BYTES", 200_000)
    good = report().to_dict()
    wrong = [
        {"wall_s": float("nan")},
        {"wall_s": "1"},
        {"started": "0001-01-01T00:00:00+14:00"},
        {"devices": [1]},
    ]
    damage = [b"\0\xff\xfe", b"[1]", b"{}", b"[" * 100_000, b"x" * 500_000]
    damage += [json.dumps(good | each).encode() for each in wrong]
    file.write_bytes(b"\n".join([*damage, b"", b'{"schema": 2}', json.dumps(good).encode()[:99]]))
    record(name="after")
    for form in ("--json", "--csv", "--all"):
        shown = command("history", form)
        assert "after" in shown.out
        assert "10 damaged lines" in shown.err and "1 job in a newer format" in shown.err


def test_concurrent_writers_never_mix(record, listed):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: record(name=str(n), command=("echo", "x" * 20_000)), range(200)))
    assert sorted(map(int, names(listed()))) == list(range(200))


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", "\uff1d1", 'a"\n=1'])
def test_no_cell_is_a_formula(record, command, text):
    record(name=text, command=(text,), host=text)
    [row] = csv.DictReader(io.StringIO(command("history", "--csv").out))
    assert all(cell.isprintable() and cell.lstrip()[:1] not in tuple("=+-@\uff1d") for cell in row.values())
    assert (row["device_hours"], row["devices"], row["lease_j"]) == ("1.0", "k0", "")


def test_each_csv_column_has_its_released_name_and_value(record, command):
    fields = {"id": "a1", "name": "n", "parent": "p", "host": "h", "started": "2026-01-05T09:30:00+00:00"}
    record(devices=2, lease_j=5, exit_code=3, command=("echo", "a b"), stopped_by="root", **fields)
    assert command("history", "--csv").out.splitlines() == [
        "id,name,parent,host,started,wall_s,exit_code,ended,devices,device_hours,lease_j,command,"
        "lease_j_complete,lease_j_estimated,signal,stopped_by,stop_reason",
        "a1,n,p,h,2026-01-05T09:30:00+00:00,3600.0,3,exit,k0 k1,2.0,5.0,echo 'a b',true,false,,root,",
    ]


def test_the_table_shows_the_latest_jobs_as_plain_text_and_adds_up_all(record, command):
    for number in range(52):
        record(name=f"[red]\x1b[2J<{number}>")
    shown = command("history").out
    assert "[red]\\x1b[2J<51>" in shown and "<1>" not in shown and "52 jobs, 52.00 device-hours" in shown
    assert "<0>" in command("history", "--all").out


def test_the_signal_that_killed_a_job_is_named(record, command):
    record(exit_code=137, signal=9)
    record(exit_code=1, ended="abandoned")
    table = command("history").out
    assert "137 SIGKILL" in table and "1 abandoned" in table and "2 jobs (2 failed)" in table
    assert [row["signal"] for row in csv.DictReader(io.StringIO(command("history", "--csv").out))] == [
        "SIGKILL",
        "",
    ]


CARD = SensorEnergy("card", "X", 900, True, "counter", "lease", "")
PACKAGE = SensorEnergy("package", "X", 50, True, "counter", "shared", "rapl")


@pytest.mark.parametrize(
    ("sensors", "uncovered", "cell", "total", "incomplete", "estimated"),
    [
        ([CARD], [("CPU packages", "no sensor found")], " 900.0 J", ", 900.0 J of their own\n", 0, 0),
        ([CARD, PACKAGE._replace(fault="reset")], [], " 900.0 J", ", 900.0 J of their own\n", 0, 0),
        ([CARD._replace(fault="reset")], [], ">=900.0 J", "at least 900.0 J of their own (1 job incom", 1, 0),
        ([CARD], [("acme device 1", "no sensor")], ">=900.0 J", "at least 900.0 J", 1, 0),
        ([CARD._replace(method="sampled")], [], " ~900.0 J", "~900.0 J of their own (1 job estimated)", 0, 1),
    ],
)
def test_partial_and_estimated_energy_is_marked_everywhere(
    file, command, listed, sensors, uncovered, cell, total, incomplete, estimated
):
    file.write_text(json.dumps(report().to_dict() | {"energy": Energy.of(sensors, uncovered).to_dict()}))
    rows, _, summary = command("history").out.rpartition("1 job, ")
    assert cell in rows and total in summary
    assert listed()["totals"].items() >= {"incomplete": incomplete, "estimated": estimated}.items()
    [row] = csv.DictReader(io.StringIO(command("history", "--csv").out))
    assert (json.loads(row["lease_j_complete"]), json.loads(row["lease_j_estimated"])) == (
        not incomplete,
        estimated,
    )
