"""A plugin's threads take no signal from a job, and the programs that a hook starts can be signalled."""

import ctypes
import os
import shutil
import signal
import subprocess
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


def test_a_script_may_end_its_helpers_if_a_plugin_has_started_a_thread(sim):
    install_site(sim, STARTS_A_THREAD)
    process = sim.start([HWLEASE, "run", "--", "sh", "-c", "trap '' TERM; sleep 0.1; kill 0; sleep 0.1"])
    assert process.wait() == 0, process.stderr.read()


NAMES_SIGNALS = """
import signal
numbers = [signal.SIGUSR1, signal.SIGUSR2]
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print("ready", flush=True)
for _ in numbers:
    print(signal.sigwait(numbers).name, flush=True)
"""


def test_a_second_copy_of_a_signal_to_the_group_is_not_relayed(sim):
    launcher = sim.start([HWLEASE, "run", "--", sys.executable, "-c", NAMES_SIGNALS])
    assert launcher.stdout.readline() == "ready\n"
    launcher.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, launcher.pid, os.WSTOPPED)
    # A copy that is sent to one thread is not merged with the other, just like one that a thread has taken.
    assert ctypes.CDLL(None).tgkill(launcher.pid, launcher.pid, signal.SIGUSR1) == 0
    os.killpg(launcher.pid, signal.SIGUSR1)
    assert launcher.stdout.readline() == "SIGUSR1\n"
    launcher.send_signal(signal.SIGUSR2)
    launcher.send_signal(signal.SIGCONT)
    assert launcher.stdout.readline() == "SIGUSR2\n"


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_preloaded_library_may_have_a_signal_handler(sim):
    source = """
        #include <signal.h>
        static void handle(int number) {}
        __attribute__((constructor)) static void install(void) { signal(SIGHUP, handle); }
    """
    library = sim.folder / "handler.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source.encode(), check=True)
    done = sim.hwlease("run", "-q", "--", "true", env={"LD_PRELOAD": str(library)})
    assert (done.returncode, done.stderr) == (0, "")
