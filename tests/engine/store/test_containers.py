"""Containers that each have their own store, but mount one file of the host's, do not take the same card."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from acme import PLUGIN, card, install_plugin, plug_in
from hwlease.engine.store.directory import Store
from support import HWLEASE, gone, until

HOOK = """
@hwlease.hookimpl
def hwlease_container_files(host):
    return [host.path("/usr/lib/libacme.so")]
"""
HOLD = ("--", "sh", "-c", "echo $ACME_VISIBLE_DEVICES $$; cat")


@pytest.fixture
def host(machine):
    """A host with two cards, whose store is in a folder that `contained` hides as Docker hides /dev/shm."""
    install_plugin(machine, "acme", PLUGIN + HOOK)
    plug_in(machine, [card(0), card(1)])
    machine.add_file("/usr/lib/libacme.so", "")
    (machine.folder / "shm").mkdir()
    machine.environ |= {"HWLEASE_DIR": str(machine.folder / "shm" / "hwlease"), "HWLEASE_PLUGINS": "acme"}
    return machine


@pytest.fixture(scope="module")
def contained():
    """The words that run a command in a new mount namespace, with an empty folder for the store."""
    unshare, mount = [shutil.which("unshare"), "--map-root-user", "--mount"], shutil.which("mount")
    if not (unshare[0] and mount) or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("cannot make a mount namespace")
    return [*unshare, "sh", "-c", f'{mount} -t tmpfs none shm && exec "$@"', "sh"]


def test_a_request_waits_for_another_containers_lease_and_lets_others_pass(host, contained):
    holder = host.start([*contained, HWLEASE, "run", "--device", "0", *HOLD])
    assert holder.stdout.readline().split()[0] == "0"

    waiter = host.queue("-n", "2")
    assert (
        "1 is free, 1 leased in another container; device 0 is leased in another container" in waiter.reason
    )
    assert [device["state"] for device in host.ls()["devices"]] == ["leased", "free"]
    status = host.status()
    assert [(lease["name"], lease["devices"]) for lease in status["leases"]] == [
        ("(in another container)", ["acme-00000000"])
    ]
    assert "another container" in status["waiting"][0]["reason"]
    findings = host.json("doctor", "--json")
    assert "has leased acme 0" in findings["store"]["detail"]
    assert "libacme.so" in findings["backends"][0]["notes"][0]
    assert host.granted("-n", "1")

    holder.communicate()
    assert waiter.stdout.readline()


@pytest.mark.parametrize("killed", [["launcher"], ["keeper"], ["launcher", "keeper"]], ids=" and ".join)
def test_the_claim_lasts_as_long_as_the_job_whichever_supervisor_is_killed(
    host, contained, killed, monkeypatch
):
    def first_card_is_leased():
        return bool(Store(host.environ).leased_in_other_containers(inventory))

    monkeypatch.syspath_prepend(host.folder / "site")
    inventory = host.discover()
    script = "trap '' TERM; echo $PPID; cat"
    launcher = host.start([*contained, HWLEASE, "run", "--device", "0", "--", "sh", "-c", script])
    pids = {"launcher": launcher.pid, "keeper": int(launcher.stdout.readline())}
    victims = [psutil.Process(pids[name]) for name in killed]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for victim in victims:
            os.kill(victim.pid, number)
    until(lambda: all(gone(each.pid) for each in victims))
    assert first_card_is_leased()

    launcher.stdin.close()
    until(lambda: not first_card_is_leased())


@pytest.mark.parametrize(
    ("shared", "own"), [("time", "--map-root-user"), ("user", "--time")], ids=["rootless", "as in Docker"]
)
def test_a_shared_namespace_serves_where_no_file_of_the_host_is_mounted(host, contained, shared, own):
    container = [contained[0], own, "--net", "--ipc", "--pid", "--fork", "--mount-proc", *contained[2:]]
    can_start = subprocess.run([*container, "true"], capture_output=True, cwd=host.folder).returncode == 0
    if not can_start or not os.path.exists(f"/proc/self/ns/{shared}"):
        pytest.skip(f"cannot make a container that shares only the {shared} namespace")
    hook = HOOK.replace('[host.path("/usr/lib/libacme.so")]', 'hwlease.toolkit.driver_files(host, "absent")')
    install_plugin(host, "acme", PLUGIN + hook)
    host.add_file("/proc/self/status").with_name("ns").symlink_to("/proc/self/ns")

    holder = host.start([*container, HWLEASE, "run", "--device", "0", *HOLD])
    assert holder.stdout.readline().split()[0] == "0"
    refused = host.execute([*container, HWLEASE, "run", "--device", "0", "--wait", "0", "--", "true"])
    assert refused.returncode == 75 and "leased in another container" in refused.stderr
    holder.communicate()
    assert host.granted("--device", "0")


@pytest.mark.parametrize("vendor", ["amd", "iluvatar", "intel", "metax"])
def test_vendors_whose_runtimes_mount_no_file_name_the_namespaces(machine, vendor):
    files = [str(machine.add_file(f"/proc/self/ns/{name}")) for name in ("user", "time")]
    assert pytest.importorskip(f"hwlease_{vendor}").hwlease_container_files(machine) == files


RACER = """
import os, sys
from hwlease.engine.placement.request import make_request
from hwlease.engine.pool import Hardware, Service
from hwlease.framework.probing import ReadOptions

service, grants = Service(Hardware(single_threaded=True)), 0
request, inventory = make_request(1), service.hardware.read(ReadOptions())
print(flush=True)
sys.stdin.readline()
while grants < 100:
    if lease := service.try_acquire(request, inventory):
        with lease:
            os.mkdir(lease.devices[0].key)
            os.sched_yield()
            os.rmdir(lease.devices[0].key)
        grants += 1
"""


def test_racing_requests_of_several_stores_never_get_the_same_card(host, contained):
    racers = [host.start([*prefix, sys.executable, "-c", RACER]) for prefix in ([], [], contained, contained)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        print(file=racer.stdin, flush=True)
    assert [(racer.communicate()[1], racer.returncode) for racer in racers] == [("", 0)] * 4
