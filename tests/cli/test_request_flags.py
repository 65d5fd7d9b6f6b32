"""The request flags as people type them, and the hints that a mistake gets."""

import re
import shlex

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import hwlease
from acme import install_plugin
from hwlease.cli.commands import load_command
from hwlease.cli.request_flags import request_from

RUN = load_command("run")
ALIASED = """
from hwlease import Detection, Device, Traits, hookimpl

@hookimpl
def hwlease_detect():
    return Detection(priority=60, evidence="x")

@hookimpl
def hwlease_traits():
    return Traits(aliases=["ex"])

@hookimpl
def hwlease_enumerate():
    return [Device(index=index, name="X", uuid=f"x-{index}") for index in range(3)]

@hookimpl
def hwlease_visible_env(devices):
    return {"X_VISIBLE_DEVICES": ",".join(device.visible_id for device in devices)}
"""


def parsed(*words):
    args = RUN.parse([*words, "--", "true"])
    return request_from(args), args.wait, args.grace


def hints_for(*words):
    """Return what the message for these words offers to write, or None if the words are accepted."""
    try:
        parsed(*words)
    except hwlease.UsageError as error:
        message = str(error).removesuffix(" (see `hwlease run --help`)")
        return [hint for hint in re.findall("`(.*?)`", message) if hint != "hwlease ls"]
    return None


@pytest.mark.parametrize(
    ("flag", "typed", "clean"),
    [
        ("-n", " 2 ", "2"),
        ("-n", "\uff12", "2"),
        ("--cpus", "\uff18\u3000", "8"),
        ("--cpus", "Auto ", "auto"),
        ("--allow", "Busy\uff0c unhealthy", "busy,unhealthy"),
        ("--device", "\uff10\uff0c\uff12", "0,2"),
        ("--device", "0 2", "0,2"),
        ("--device", "[0, 2]", "0,2"),
        ("--device", "0 - 1\u30013,", "0,1,3"),
        ("--device", "gpu:0,GPU:1", "0,1"),
        ("--device", "CUDA\uff1a 0-1", "cuda:0,cuda:1"),
        ("--time-limit", "1-00:00:00", "24h"),
        ("--wait", "2 hours", "7200"),
        ("--grace", "10sec", "10"),
    ],
)
def test_an_untidy_value_means_what_the_clean_one_does(flag, typed, clean):
    assert parsed(flag, typed) == parsed(flag, clean)


@pytest.mark.parametrize(
    ("typed", "hints"),
    [
        ("--gpus 2", ["-n 2"]),
        ("--gpus=2", ["-n 2"]),
        ("--gpus '\"device=0,1\"'", ["--device 0,1"]),
        ("--gres gpu:a100:2", ["-n 2 --model a100"]),
        ("--gres=gpu", ["-n 1"]),
        ("--gpu 0", ["--device 0"]),
        ("--gpu 1", ["-n 1", "--device 1"]),
        ("--time 30", ["--time-limit 30m"]),
        ("-t 10:30", ["--time-limit 10m30s"]),
        ("--time=1-12", ["--time-limit 1-12"]),
        ("--mem 4000", ["--memory 4000M"]),
        ("--cpus-per-task 8", ["--cpus 8"]),
        ("--job_name 'my job'", ["--name 'my job'"]),
    ],
)
def test_another_tools_flag_is_translated(typed, hints):
    assert hints_for(*shlex.split(typed)) == hints


@pytest.mark.parametrize(
    ("command", "typed", "words"),
    [
        ("run", "--gpus all", "use -n"),
        ("run", "--gpus", "use -n"),
        ("run", "--timelimit 5m", "did you mean --time-limit?"),
        ("run", "\u2013-memory 5G", "did you mean --memory?"),
        ("run", "-n 0,1", "--device"),
        ("batch", "jobs.txt --gpus 2", "`-n 2`"),
        ("batch", "--gpus 2 jobs.txt", "`-n 2`"),
        ("ls", "--gpus 2", "unexpected '--gpus' (see"),
    ],
)
def test_a_near_miss_points_to_a_flag_that_the_command_has(command, typed, words):
    with pytest.raises(hwlease.UsageError, match=re.escape(words)):
        load_command(command).parse(typed.split())


NUMBERS = st.one_of(
    st.integers(0, 130).map(str),
    st.integers(0, 10**22).map(str),
    st.from_regex(r"[0-9]{0,3}\.[0-9]{0,9}", fullmatch=True),
)
MARKS = st.sampled_from(
    ["", "", ":", ":", "-", ",", " ", "M", "h", " months", "%", "G", "gpu:", "all", "\uff1a"]
)
VALUES = st.one_of(
    NUMBERS,
    st.tuples(NUMBERS, MARKS).map("".join),
    st.tuples(MARKS, NUMBERS, MARKS, NUMBERS).map("".join),
    st.tuples(NUMBERS, MARKS, NUMBERS).map("".join),
)
OWN_FLAGS = ["-n", "--device", "--memory", "--cpus", "--wait", "--allow", "--time-limit", "--grace"]
OTHER_FLAGS = ["--gpus", "--gpu", "--gres", "--time", "--timeout", "--mem", "--devices", "--cpus-per-task"]


@settings(max_examples=300)
@given(VALUES)
@example("90:00")
@example("0:30")
@example("200M")
@example("0.01M")
@example("99999:00")
@example("0.00000001")
@example("all")
def test_every_hint_is_accepted(value):
    for flag in OWN_FLAGS:
        for hint in hints_for(f"{flag}={value}") or ():
            assert hints_for(flag, hint) is None, (flag, hint)
    for flag in OTHER_FLAGS:
        for hint in hints_for(f"{flag}={value}"):
            assert hints_for(*shlex.split(hint)) is None, (flag, hint)


def indices(machine, *flags):
    return [device["index"] for device in machine.dry_run(*flags)["devices"]]


def test_a_device_may_be_named_with_its_backend(sim, monkeypatch):
    assert indices(sim, "--device", "sim:0,2", "--device", "SIM:3") == [0, 2, 3]
    sim.enter(monkeypatch)
    pool = hwlease.Pool()
    with pool.acquire(device_ids=["sim:1", 2], timeout="1 min") as lease:
        assert [device.index for device in lease.devices] == [1, 2]
    with pytest.raises(hwlease.UsageError, match="twice"):
        pool.acquire(device_ids="sim:1,1")
    with pytest.raises(hwlease.Unsatisfiable, match="one vendor"):
        pool.acquire(device_ids="sim:1,cuda:2")
    with pytest.raises(hwlease.Unsatisfiable, match="no device 'sim:9'"):
        pool.acquire(device_ids="sim:9")


def test_the_backend_of_a_device_may_be_an_alias(machine):
    install_plugin(machine, "x", ALIASED)
    assert indices(machine, "--device", "Ex:0,x:2") == [0, 2]
    assert indices(machine, "--backend", "ex", "--device", "x:1") == [1]
