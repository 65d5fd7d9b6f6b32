"""The DreamerV3 drop-in. Replicas are real processes, on loopback."""

import socket
import sys
from importlib.util import find_spec

import pytest

import hwlease
from hwlease.compat import dreamer
from support import PATIENCE_S
from system.engines.launch import free_port, run_ranks

# Importing portal would change this process's multiprocessing start method.
needs_portal = pytest.mark.skipif(not find_spec("portal"), reason="needs portal")

REPLICA = """
import sys, hwlease, portal
from hwlease.compat.dreamer import GlobalClock, setup
portal.setup(host="127.0.0.1")
is_server, replica, replicas, port, timeout = map(int, sys.argv[1:])
try:
    setup(is_server, replica, replicas, port, f"127.0.0.1:{port}", timeout=timeout / 1000)
    print(GlobalClock(-1)())
    setup(is_server, replica, replicas, port, f"127.0.0.1:{port}")
except hwlease.Error as error:
    print(error, flush=True)
sys.stdin.read()
"""


def outputs(machine, *replicas, port=None, timeout_ms=PATIENCE_S * 1000):
    """Start replicas, each given as (is_server, replica, replicas), and return the first line of each."""
    port = port or free_port()
    started = [machine.start([sys.executable, "-uOc", REPLICA, *each, port, timeout_ms]) for each in replicas]
    lines = [process.stdout.readline().strip() for process in started]
    assert [(process.communicate()[1], process.returncode) for process in started] == [("", 0)] * len(started)
    return lines


@needs_portal
def test_three_replicas_agree_through_jitter_and_skips(machine):
    first, *others = run_ranks(machine, "portal", "jitter")
    assert others == [first, first]
    assert first["saved"] and not set(first["saved"]) & set(first["skipped"])


@needs_portal
def test_any_replica_may_serve(machine):
    assert outputs(machine, (0, 0, 2), (1, 1, 2)) == ["True", "True"]


@needs_portal
@pytest.mark.parametrize(
    ("second", "message"),
    [((0, 0, 2), "two processes were set up as replica 0"), ((0, 1, 3), "3 replicas, the server with 2")],
)
def test_replicas_that_are_set_up_differently_all_get_an_error_even_with_asserts_off(
    machine, second, message
):
    assert all(message in line for line in outputs(machine, (1, 0, 2), second))


@needs_portal
def test_a_server_that_never_comes_is_a_timeout(machine):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        (line,) = outputs(machine, (0, 1, 2), port=not_listening.getsockname()[1], timeout_ms=100)
    assert "no clock server answered at 127.0.0.1" in line


@needs_portal
def test_a_port_in_use_is_named(machine):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"cannot listen on port {port}" in outputs(machine, (1, 0, 2), port=port)[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((True, 2, 2, 2222, "127.0.0.1:2222"), "replica=2 is out of range"),
        ((False, 1, 2, 2222, "localhost"), "HOST:PORT"),
        ((True, 0, 2, 70000, "127.0.0.1:2222"), "port=70000"),
        ((False, 1, 2, 2222, "127.0.0.1:2222"), "pip install portal"),
    ],
)
def test_setup_says_what_is_wrong(monkeypatch, arguments, message):
    monkeypatch.setitem(sys.modules, "portal", None)
    with pytest.raises(hwlease.Error, match=message):
        dreamer.setup(*arguments)
