"""The live view of `hwlease status --watch`."""

import io
import os
import pty
import select
import signal

import attrs
import pytest
from rich.console import Console

import hwlease
from hwlease.cli.views import live as watch
from support import HWLEASE, PATIENCE_S

ENTER_SCREEN, LEAVE_SCREEN, SHOW_CURSOR = b"\x1b[?1049h", b"\x1b[?1049l", b"\x1b[?25h"


@pytest.fixture
def pool(command):
    return hwlease.Pool()


def drawn(pool, inventory=None, draw=watch.frame, encoding="utf-8", **size):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    console = Console(file=file, **{"width": 80, "height": 50} | size)
    console.print(draw(console, pool.status(), inventory or hwlease.discover()))
    return file.buffer.getvalue().decode()


def row(text, index):
    return next(line for line in text.splitlines() if line.startswith(f"sim {index} "))


def test_bars_show_readings_and_shares_and_nothing_for_what_is_unknown(pool):
    with (
        pool.acquire(device_ids=[0], name="[b]\x1bbig"),
        pool.acquire(device_ids=[1], memory="20%", name="a"),
    ):
        inventory = hwlease.discover()
        first, *others = inventory.devices
        first = attrs.evolve(first, memory_used_mib=40 * 1024, utilization=70, power_w=312.4)
        inventory = attrs.evolve(inventory, devices=(first, *others))
        text = drawn(pool, inventory)
        assert row(text, 0).split()[2:] == [
            "leased",
            "■■■■■□□□□□",
            "40.0/80",
            "■■■■■■■···",
            "70%",
            "[b]\\x1bbig",
        ]
        assert row(text, 1).split()[2:] == ["shared", "□□········", "-/80", "-", "a"]
        assert text.startswith("2 of 4 devices free, 2 leases, 0 waiting")
        assert "312 W" in drawn(pool, inventory, width=120)
        assert "#####=====" in drawn(pool, inventory, encoding="ascii")


def test_a_nested_share_is_not_drawn_twice(pool, monkeypatch):
    with pool.acquire(device_ids=[0], memory="50%", name="outer") as outer:
        monkeypatch.setenv("HWLEASE_ID", outer.id)
        with hwlease.Pool().acquire(memory="20%", name="inner"):
            assert row(drawn(pool), 0).split()[3:] == ["□□□□□·····", "-/80", "-", "outer"]


def test_a_short_terminal_is_told_that_there_is_more(pool):
    lines = drawn(pool, draw=watch._frame_for_screen, height=6).splitlines()
    assert len(lines) == 6 and lines[-1].startswith("More follows")


def read_until(fd, *wanted):
    seen = b""
    while not all(each in seen for each in wanted):
        assert select.select([fd], [], [], PATIENCE_S)[0], seen
        more = os.read(fd, 65536)
        assert more, seen
        seen += more
    return seen


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, 0), (signal.SIGTERM, -signal.SIGTERM)])
def test_a_terminal_is_restored_on_exit(sim, ending, status):
    ours, theirs = pty.openpty()
    with open(ours), open(theirs):
        viewer = sim.start([HWLEASE, "status", "--watch"], stdout=theirs, env={"TERM": "xterm"})
        read_until(ours, ENTER_SCREEN, b"No leases.")
        # Linux does not suspend an orphaned process group, so the viewer carries on at once.
        viewer.send_signal(signal.SIGTSTP)
        assert LEAVE_SCREEN in read_until(ours, ENTER_SCREEN, b"No leases.")
        viewer.send_signal(ending)
        read_until(ours, LEAVE_SCREEN, SHOW_CURSOR)
        assert (viewer.wait(), viewer.stderr.read()) == (status, "")


def test_a_pipe_gets_plain_frames_that_follow_the_queue(sim, pool):
    viewer = sim.start([HWLEASE, "status", "--watch"], env={"COLUMNS": "160"})
    read_until(viewer.stdout.fileno(), b"4 of 4 devices free")
    with pool.acquire(3, name="holder"):
        sim.start([HWLEASE, "run", "-n", "2", "--name", "next", "--", "true"])
        seen = read_until(viewer.stdout.fileno(), b"holder", b"1 waiting", b"next", b"wants 2 sim devices")
    assert b"\x1b" not in seen
