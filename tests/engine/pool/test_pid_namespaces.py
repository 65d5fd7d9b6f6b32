"""A pid from one PID namespace is never taken for a process of another."""

import json
import shutil
import subprocess
import sys

import pytest

from acme import card, plug_in
from host_pids import needs_host_pids
from support import HWLEASE


@pytest.fixture
def container():
    command = [shutil.which("unshare") or "unshare", "-rpf", "--mount-proc", "--kill-child"]
    if not shutil.which("unshare") or subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("PID namespaces cannot be made here")
    return command


@needs_host_pids
def test_a_containers_first_process_owns_only_itself_on_the_host(machine, container):
    plug_in(machine, [card(0)])
    program = "import hwlease; hwlease.Pool().acquire(memory='5G'); print(flush=True); input()"
    outer = machine.start([*container, sys.executable, "-c", program])
    assert outer.stdout.readline()
    with open(f"/proc/{outer.pid}/task/{outer.pid}/children") as children:
        holder = int(children.read())
    outsider = machine.start(["cat"]).pid
    plug_in(machine, [card(0, pids=[holder, outsider], memory_used_mib=2000)])
    status = machine.status()
    assert (status["leases"][0]["pid"], [each["pid"] for each in status["outside"]]) == (holder, [outsider])
    refused = machine.ask("run", "--memory", "5G", "--wait", "0", "--", "true")
    assert (refused.returncode, "(pid 1 in a container)" in refused.stderr) == (75, True)


def test_in_a_container_a_drivers_pid_is_a_process_only_if_that_has_the_device_open(machine, container):
    node = machine.folder / "acme0"
    node.touch()
    plug_in(machine, [card(0, pids=[2, 3], files=[str(node)]), card(1)])
    machine.hold()
    # The shell is pid 1. Of pids 2 and 3, only the second inherits the open device file.
    script = f"sleep 90 & exec 5<{node}; sleep 91 & exec {HWLEASE} status --json"
    status = json.loads(machine.execute([*container, "sh", "-c", script]).stdout)
    shown = [(each["pid"], each["host_pid"], each["command"]) for each in status["outside"]]
    assert shown == [(2, True, []), (3, False, ["sleep", "91"])]
    assert status["leases"][0]["pid"] is None
