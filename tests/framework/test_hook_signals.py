"""A site hook's thread takes no signal from a launcher, yet the programs that it starts can be signalled."""

import signal

import pytest

from site_plugins import install_site, logged
from support import HWLEASE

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
