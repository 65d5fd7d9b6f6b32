import argparse
import errno
import os

import pytest

from hwlease import Sensor
from hwlease_watch.flags import add_flags
from hwlease_watch.trace_file import TraceTarget

from .readings import PAIR, SHARE, UNREAD, WHOLE, Watched, use

HEADER = "time_s,part,power_w,utilization,memory_mib\n"


@pytest.fixture
def trace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "t.csv"


def parse(*flags):
    parser = argparse.ArgumentParser("hwlease run", exit_on_error=False)
    add_flags(parser)
    return parser.parse_args(flags)


def sensor(id, *devices, name="X", method="counter", **fields):
    return Sensor(backend="acme", id=id, name=name, method=method, devices=devices, **fields)


def rows(trace, lease, *devices, **fields):
    job = Watched(lease, trace=parse("--trace", str(trace)).trace).read(*devices, after_s=2, **fields)
    header, *lines = trace.read_text().splitlines(keepends=True)
    job.watcher.finish()
    assert header == HEADER
    return [line.strip() for line in lines]


def test_a_row_for_each_device_and_sensor_is_there_before_the_job_ends(trace):
    cores = sensor("rapl:0:0", name="core", in_total=False)
    power_w = {sensor("acme:0", 0): 250.5, sensor("=cpu", name="a,b"): None, cores: 40}
    assert rows(trace, PAIR, use(90, power_w=400), use(None, index=1, power_w=60), power_w=power_w) == [
        "2,acme:0,250.5,90,1000",
        "2,acme:1,60,,1000",
        '2,"\'=cpu a,b",,,',
        "2,rapl:0:0 core (not in total),40,,",
    ]


@pytest.mark.parametrize(("interval_s", "watts"), [(0.1, 100), (3, 260)])
def test_a_sensor_that_is_sampled_less_often_than_the_device_does_not_delay_power(trace, interval_s, watts):
    power_w = {sensor("acme:0", 0, method="sampled", interval_s=interval_s): 100}
    assert rows(trace, WHOLE, use(80, power_w=260), power_w=power_w) == [f"2,acme:0,{watts},80,1000"]


def test_the_power_of_a_board_with_two_chips_appears_once(trace):
    chips = (use(90, power_w=300), use(80, index=1, power_w=300))
    assert rows(trace, PAIR, *chips, power_w={sensor("acme:0", 0, 1): 300}) == [
        "2,acme:0,,90,1000",
        "2,acme:1,,80,1000",
        "2,acme:0 board,300,,",
    ]


def test_a_share_shows_its_own_memory_and_an_outage_shows_nothing(trace):
    assert rows(trace, SHARE, use(90, others_mib=5000)) == ["2,acme:0,,90,1000"]
    assert rows(trace, SHARE, UNREAD) == ["2,acme:0,,,"]


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        ("results.csv", "is not a trace"),
        ("link.csv", "is not a trace"),
        (".", "it is a directory"),
        ("missing/t.csv", "No such file or directory"),
        ("/dev/null", "it is a device or a pipe"),
        ("t" * 250, "too long"),
    ],
)
def test_a_bad_path_is_refused_with_the_flags(trace, path, problem):
    trace.with_name("results.csv").write_text("epoch,loss\n")
    trace.with_name("link.csv").symlink_to("results.csv")
    with pytest.raises(argparse.ArgumentError, match=f"cannot write the trace to .*{problem}"):
        parse("--trace", path)
    assert trace.with_name("results.csv").read_text() == "epoch,loss\n"
    assert len(os.listdir()) == 2


def test_an_earlier_trace_is_kept_until_the_job_starts(trace):
    trace.write_text(f"{HEADER}1,acme:0,,,\n")
    target = parse("--trace", "t.csv").trace
    assert trace.read_text() != HEADER
    Watched(trace=target).watcher.finish()
    assert trace.read_text() == HEADER


@pytest.mark.parametrize("data", ["epoch,loss\n", f"{HEADER}1,acme:0,,,\n"])
def test_data_that_was_saved_there_while_the_job_waited_is_kept(trace, data):
    target, own = parse("--trace", "t.csv").trace, trace.with_name(f"t.{WHOLE.id}.csv")
    trace.write_text(data)
    job = Watched(trace=target)
    job.watcher.finish()
    assert (trace.read_text(), own.read_text()) == (data, HEADER)
    assert job.warnings == [f"{trace} can no longer be used, so the trace is in {own}"]


def test_a_full_disk_costs_only_the_trace(trace):
    job = Watched(idle_timeout=5, trace=TraceTarget(str(trace)))
    with open("/dev/full", "wb") as full:
        os.dup2(full.fileno(), job.watcher._trace._file.fileno())
    assert job.read_for(10, use(0)).stop_reason == "idle for 5s"
    assert job.warnings == [f"the trace ends here, as {trace} cannot be written: {os.strerror(errno.ENOSPC)}"]


@pytest.mark.parametrize(("text", "problem"), [("0", "above 0"), ("soon", "is not a duration")])
def test_a_bad_timeout_is_refused(text, problem):
    with pytest.raises(argparse.ArgumentError, match=problem):
        parse("--idle-timeout", text)
