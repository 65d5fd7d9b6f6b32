"""`hwlease pin`, which gives each rank of a job its own CPUs."""

import json
import signal

import pytest

from engine.placement.layouts import build_two_sockets, make_cpus, write_sysfs
from system.engines.namespace import Namespace

REPORT = "cat /proc/self/status; echo threads=$OMP_NUM_THREADS,$MKL_NUM_THREADS pid=$$"


def rank(number, of):
    return {"LOCAL_RANK": str(number), "LOCAL_WORLD_SIZE": str(of)}


def status_field(output, name):
    return [line.split()[1] for line in output.splitlines() if line.startswith(f"{name}:")]


def test_ranks_of_a_lease_get_a_cpu_each_and_pools_to_match(sim, two_cpus):
    launcher = f"for i in 0 1; do LOCAL_RANK=$i LOCAL_WORLD_SIZE=2 hwlease pin -- sh -c '{REPORT}'; done"
    done = sim.hwlease(
        "run", "-n", "2", "--cpus", "2", "--", "sh", "-c", launcher, env={"MKL_NUM_THREADS": "5"}
    )
    masks = status_field(done.stdout, "Cpus_allowed_list")
    assert len({int(mask) for mask in masks}) == 2, done.stderr
    assert done.stdout.count("threads=1,5 ") == 2


@pytest.mark.engines
@pytest.mark.parametrize(
    "launcher",
    [
        "torchrun --no-python --master-addr 127.0.0.1 --nproc-per-node 2",
        "mpiexec.hydra -hosts 127.0.0.1 -n 2",
    ],
)
def test_real_launchers_ranks_get_a_cpu_each(sim, two_cpus, launcher):
    if not sim.which(launcher.split()[0]):
        pytest.skip(f"needs {launcher.split()[0]}")
    ranks = [*launcher.split(), "hwlease", "pin", "--", "sh", "-c", REPORT]
    with Namespace() as namespace:  # The launchers listen on every interface, so isolate their network.
        done = sim.execute([*namespace.enter, "hwlease", "run", "-n", "2", "--cpus", "2", "--", *ranks])
    assert len({int(mask) for mask in status_field(done.stdout, "Cpus_allowed_list")}) == 2, done.stderr
    assert done.stdout.count("threads=1,1 ") == 2


def test_pin_execs_the_command_and_does_not_leave_sigpipe_ignored(machine):
    process = machine.start(["hwlease", "pin", "--", "sh", "-c", f"{REPORT}; exit 7"], env=rank(0, 1))
    output, _ = process.communicate()
    assert (process.returncode, output.split()[-1]) == (7, f"pid={process.pid}")
    assert not int(status_field(output, "SigIgn")[0], 16) >> (signal.SIGPIPE - 1) & 1


@pytest.mark.parametrize(
    ("environ", "cpus"),
    [
        (
            rank(0, 2) | {"HWLEASE_DEVICES": "acme-3,acme-0", "HWLEASE_CPUS": "7,14-15,23,30-31"},
            "14-15,30-31",
        ),
        (rank(1, 2) | {"ACME_VISIBLE_DEVICES": "3,2"}, "12-15,28-31"),
        (rank(1, 2) | {"ACME_VISIBLE_DEVICES": "0"}, "8-15,24-31"),
    ],
)
def test_a_rank_is_put_near_its_device_if_it_has_one(machine, environ, cpus):
    build_two_sockets(machine)
    done = machine.hwlease("pin", "--dry-run", env=environ)
    assert (json.loads(done.stdout)["cpus"], done.stderr) == (cpus, "")


def test_rank_0_warns_when_many_cpus_stay_idle(machine):
    write_sysfs(machine, make_cpus(nodes=2, cores=16, threads=1))
    uneven, other_rank, even = (
        machine.hwlease("pin", "--dry-run", env=rank(*numbers)).stderr for numbers in ((0, 5), (1, 5), (0, 4))
    )
    assert "21 of 64 CPUs stay idle" in uneven
    assert other_rank == even == ""


def test_ranks_share_cpus_when_there_are_too_few(machine):
    write_sysfs(machine, make_cpus(packages=1, cores=2, threads=1))
    first, last = (machine.hwlease("pin", "--dry-run", env=rank(number, 4)) for number in (0, 3))
    assert [json.loads(done.stdout)["cpus"] for done in (first, last)] == ["0", "1"]
    assert json.loads(last.stdout)["env"]["OMP_NUM_THREADS"] == "1"
    assert ("4 ranks share 2 CPUs" in first.stderr, last.stderr) == (True, "")


def test_binding_by_the_launcher_or_by_openmp_is_warned_about(machine, two_cpus):
    environ = rank(0, 2) | {"OMPI_MCA_orte_bound_at_launch": "1", "GOMP_CPU_AFFINITY": "0-999"}
    done = machine.hwlease("pin", "--", "env", env=environ)
    assert done.returncode == 0 and "GOMP_CPU_AFFINITY" not in done.stdout
    assert "--bind-to none" in done.stderr
    assert "GOMP_CPU_AFFINITY" in done.stderr


@pytest.mark.parametrize(
    ("environ", "command", "status", "cause"),
    [
        ({}, "true", 2, "no rank variable is set"),
        (rank(0, 1), "no-such-command", 127, "command not found"),
        (rank(0, 1), "/dev/null", 126, "is not executable"),
    ],
)
def test_failures_name_their_cause(machine, environ, command, status, cause):
    done = machine.hwlease("pin", "--", command, env=environ)
    assert (done.returncode, done.stdout) == (status, "")
    assert cause in done.stderr


def test_a_script_without_a_shebang_runs_as_under_run(machine):
    script = machine.folder / "script"
    script.write_text("echo ran $1\n")
    script.chmod(0o755)
    done = machine.hwlease("pin", "--", script, "it", env={"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"})
    assert (done.returncode, done.stdout) == (0, "ran it\n")
