"""The worker plugin on real Dask clusters.

Dask looks for its own address by connecting a socket to a public DNS server, so it runs only in a namespace
that has nothing but `lo`.
"""

import sys
import textwrap

import pytest

from acme import card, plug_in
from support import REPOSITORY, until
from system.engines.namespace import Namespace

pytestmark = pytest.mark.engines

PRELUDE = """
import os, signal, socket, time, warnings
assert [name for _, name in socket.if_nameindex()] == ["lo"]
import hwlease, pytest
from distributed import Client, Event, LocalCluster
from hwlease.integrations.dask import LeasePlugin
from support import until

def start(workers, **options):
    network = dict(host="127.0.0.1", dashboard_address=None, worker_dashboard_address=None)
    return Client(LocalCluster(n_workers=workers, threads_per_worker=1, **network, **options))

def place(_=None):
    return os.environ.get("HWLEASE_DEVICES")

def places(client):
    return sorted(client.run(place).values(), key=str)

def run_tasks(client, count=12):
    return set(client.gather(client.map(place, range(count), pure=False)))

def statuses(client):
    return sorted(each.status.name for each in list(client.cluster.scheduler.workers.values()))

def leases():
    return hwlease.Pool().status().leases

if __name__ == "__main__":
"""


def drive(machine, program, prefix=()):
    """Run a client's program, whose assertions must hold, and check that no lease outlives its cluster."""
    (path := machine.folder / "client.py").write_text(
        PRELUDE + textwrap.indent(textwrap.dedent(program), " ")
    )
    tests = str(REPOSITORY / "tests")
    env = {"PYTHONPATH": f"{tests}:{machine.environ.get('PYTHONPATH', '')}", "TMPDIR": str(machine.folder)}
    with Namespace() as namespace:
        done = machine.execute([*namespace.enter, *prefix, sys.executable, path], env=env, timeout=110)
        assert done.returncode == 0, done.stderr
        until(lambda: not machine.status()["leases"], "the leases to end")


def test_each_worker_has_its_own_device_and_cpus_also_after_a_kill(machine, two_cpus):
    machine.environ["HWLEASE_SIMULATE"] = "2"
    drive(
        machine,
        """
        def check(client):
            assert sorted(client.run(os.getenv, "SIM_VISIBLE_DEVICES").values()) == ["0", "1"]
            def cpus_of_task_thread():
                return os.sched_getaffinity(0)
            workers = list(client.nthreads())
            one, other = (client.submit(cpus_of_task_thread, workers=w, pure=False).result() for w in workers)
            assert one.isdisjoint(other)
            assert sorted(lease.name for lease in leases()) == ["dask:0", "dask:1"]

        with start(2) as client:
            client.register_plugin(LeasePlugin())
            check(client)
            before = {lease.id for lease in leases()}
            os.kill(leases()[0].pid, signal.SIGKILL)
            assert None not in run_tasks(client)
            until(lambda: len({lease.id for lease in leases()} - before) == 1)
            until(lambda: statuses(client) == ["running", "running"])
            check(client)
        """,
    )


@pytest.mark.parametrize(
    ("simulated", "memory", "expected"),
    [("3", None, ["sim-0", "sim-1", "sim-2"]), ("1x80G", "25%", ["sim-0"] * 3)],
)
def test_every_device_gets_a_worker_on_a_host_with_fewer_cpus(machine, two_cpus, simulated, memory, expected):
    machine.environ["HWLEASE_SIMULATE"] = simulated
    drive(
        machine,
        f"""
        os.sched_setaffinity(0, {two_cpus})
        with start(3) as client:
            client.register_plugin(LeasePlugin(memory={memory!r}))
            assert places(client) == {expected}
        """,
    )


def test_a_worker_without_a_device_runs_no_task_and_keeps_none_waiting(machine):
    machine.environ["HWLEASE_SIMULATE"] = "2"
    drive(
        machine,
        """
        outsider = hwlease.Pool().acquire(device_ids=[1])
        with start(1) as client, warnings.catch_warnings(record=True) as told:
            client.register_plugin(LeasePlugin(cpus=None))
            # The scheduler gives the new worker some of these queued tasks as soon as it joins.
            futures = client.map(lambda n: Event("go").wait() and place(), range(8))
            client.cluster.scale(2)
            until(lambda: any("is paused until it has a lease" in str(each.message) for each in told))
            Event("go").set()
            assert set(client.gather(futures)) == {"sim-0"}
            assert statuses(client) == ["paused", "running"]
            outsider.release()
            until(lambda: statuses(client) == ["running", "running"])
            assert places(client) == ["sim-0", "sim-1"]
        """,
    )


def test_a_refused_request_pauses_the_workers_until_it_is_replaced_or_removed(sim):
    drive(
        sim,
        """
        with start(1) as client:
            with pytest.raises(hwlease.Unsatisfiable):
                client.register_plugin(LeasePlugin(5))
            until(lambda: statuses(client) == ["paused"])
            future = client.submit(place)
            client.register_plugin(LeasePlugin(device_ids=[2]))
            assert future.result() == "sim-2"
            client.register_plugin(LeasePlugin(2, device_ids=[0, 3]))
            assert run_tasks(client) == {"sim-0,sim-3"}
            with hwlease.Pool().acquire(device_ids=[1]):
                client.register_plugin(LeasePlugin(device_ids=[1]))
                client.unregister_worker_plugin("hwlease")
                assert run_tasks(client) == {None}
                assert not hwlease.Pool().status().waiting
            assert not leases()
        """,
    )


def test_a_worker_whose_runtime_has_started_keeps_its_lease(machine):
    plug_in(machine, [card(0), card(1)])
    drive(
        machine,
        """
        def start_runtime():
            os.open(os.environ["HWLEASE_SYSROOT"] + "/dev/acme", os.O_RDONLY)

        with start(1) as client:
            client.register_plugin(LeasePlugin())
            client.submit(start_runtime).result()
            [lease] = leases()
            client.unregister_worker_plugin("hwlease")
            client.register_plugin(LeasePlugin())
            with pytest.raises(hwlease.Error, match="client.restart"):
                client.register_plugin(LeasePlugin(2))
            assert [each.id for each in leases()] == [lease.id]
            client.restart()
            assert run_tasks(client) == {"acme-00000000,acme-00000001"}
        """,
    )


def test_workers_given_the_plugin_at_their_start_divide_the_lease_around_them(sim):
    drive(
        sim,
        """
        with start(2, plugins=[LeasePlugin(cpus=None)]) as client:
            assert places(client) == ["sim-1", "sim-3"]
        """,
        prefix=["hwlease", "run", "--device", "1,3", "--"],
    )


def test_workers_that_share_a_process_are_refused(sim):
    drive(
        sim,
        """
        with start(2, processes=False, protocol="tcp") as client, client.cluster:
            with pytest.raises(hwlease.UsageError, match="processes=True"):
                client.register_plugin(LeasePlugin())
        assert not leases()
        """,
    )
