"""A plugin's threads take no signal from a job, and the programs that a hook starts can be signalled."""

import signal
import sys

import pytest

from site_plugins import install_site, logged
from support import HWLEASE, until

STARTS_PROGRAMS = """
import subprocess

def log_mask(hook):
    status = subprocess.check_output(["cat", "/proc/self/status"], text=True)
    log(hook=hook, blocked=int(status.partition("SigBlk:")[2].split()[0], 16))

@hookimpl
def hwlease_adjust_devices():
    log_mask("adjust_devices")

@hookimpl
def hwlease_job_ended():
    log_mask("job_ended")

@hookimpl
def hwlease_lease_ended():
    log_mask("lease_ended")
"""


@pytest.mark.parametrize("command", ["run", "batch --repeat 1"])
def test_a_program_that_a_hook_starts_has_no_blocked_signal(sim, command):
    install_site(sim, STARTS_PROGRAMS)
    assert sim.hwlease(*command.split(), "--", "true").returncode == 0
    masks = {(each["hook"], each["blocked"]) for each in logged(sim)}
    assert masks == {("adjust_devices", 0), ("job_ended", 0), ("lease_ended", 0)}


HANGS = """
import subprocess
from hwlease.framework import site_hooks

site_hooks._LONGEST_CALL_S = 0.05

@hookimpl
def hwlease_job_env():
    subprocess.run(["true"])
    open("started", "w").close()
    time.sleep(3600)
"""


def test_signals_reach_the_job_while_a_hook_hangs(sim):
    install_site(sim, HANGS)
    job = "trap 'exit 7' USR1; until [ -e started ]; do sleep .01; done; echo go; while :; do sleep .01; done"
    launcher = sim.start([HWLEASE, "run", "-q", "--", "sh", "-c", job])
    assert launcher.stdout.readline() == "go\n"
    launcher.send_signal(signal.SIGUSR1)
    assert launcher.wait() == 7


STARTS_A_THREAD = """
import threading

threading.Thread(target=threading.Event().wait, daemon=True).start()

@hookimpl
def hwlease_job_env():
    pass
"""
SAVES = """
import signal
numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1]
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
open("ready", "w").close()
with open("received", "w") as file:
    file.write(signal.sigwait(numbers).name)
"""


@pytest.mark.parametrize(
    ("command", "sent", "received", "status"),
    [
        ("run", "SIGUSR1", "SIGUSR1", 0),
        ("run", "SIGINT", "SIGINT", 0),
        ("run", "SIGTERM", "SIGTERM", 143),
        ("batch --repeat 1", "SIGUSR1", "SIGUSR1", 0),
        ("batch --repeat 1", "SIGINT", "SIGTERM", -signal.SIGINT),
    ],
)
def test_signals_reach_the_job_if_a_plugin_has_started_a_thread(sim, command, sent, received, status):
    install_site(sim, STARTS_A_THREAD)
    process = sim.start([HWLEASE, *command.split(), "--", sys.executable, "-c", SAVES])
    until((sim.folder / "ready").exists)
    process.send_signal(signal.Signals[sent])
    assert process.wait() == status, process.stderr.read()
    assert (sim.folder / "received").read_text() == received
