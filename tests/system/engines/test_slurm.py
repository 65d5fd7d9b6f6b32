"""A real Slurm reads the output of `hwlease slurm-gres`, and runs hwlease inside an allocation."""

import re

import pytest

from integrations.gres_host import add_vendor
from support import HWLEASE, Machine, until
from system.engines.namespace import Namespace
from system.engines.slurm import Slurm, needs_slurm

pytestmark = [pytest.mark.engines, needs_slurm]

# As on real hosts, the nodes are not in the order of the indices.
MINORS = (1, 2, 3, 0, 10, 9, 8, 7)
LINKED = (0, 3)
HOLD = ["sh", "-c", "echo $CUDA_VISIBLE_DEVICES; cat"]
SHOW = ["sh", "-c", "echo ${CUDA_VISIBLE_DEVICES-unset} ${ROCR_VISIBLE_DEVICES-unset}"]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """A host with eight cards, half of them on each socket, and two of another vendor with two nodes each."""
    machine = Machine(tmp_path_factory.mktemp("slurm"))

    def device_node(name):
        (path := machine.folder / name).symlink_to("/dev/null")
        return str(path)

    cards = [
        {"name": "Acme X-1 80GB", "files": [device_node(f"acme{minor}")], "numa_node": index // 4}
        for index, minor in enumerate(MINORS)
    ]
    add_vendor(machine, "acme", cards, links=[(*LINKED, 4)])
    others = [{"name": "310P", "files": [device_node(f"card{n}"), device_node(f"render{n}")]} for n in (0, 1)]
    add_vendor(machine, "other", others, variable="OTHER_VISIBLE_DEVICES", priority=40)
    yield machine
    machine.end_processes()


@pytest.fixture(scope="module")
def slurm(node):
    done = node.hwlease("slurm-gres")
    assert done.returncode == 0, done.stderr
    with Namespace() as namespace:
        yield Slurm(namespace, node, done.stdout)


@pytest.fixture(autouse=True)
def idle_node(slurm):
    until(lambda: not slurm.run("squeue", "--noheader"), "Slurm to clean up after earlier jobs")


def test_slurm_accepts_every_device_and_its_socket(slurm):
    [gres] = re.findall(r" Gres=(\S+)", slurm.run("scontrol", "show", "node"))
    assert gres == "gpu:acme_x-1_80gb:8(S:0-1),other:other_310p:2"
    assert [line for line in slurm.logs().splitlines() if re.search("error.*(gres|link)", line, re.I)] == []


def test_slurm_numbers_the_devices_as_their_driver_does(slurm):
    listed = slurm.run("sh", "-c", "slurmd -G 2>&1")
    assert tuple(map(int, re.findall(r"File=\S+/acme(\d+)", listed))) == MINORS


def test_slurm_sets_only_the_vendors_own_variable(slurm):
    assert slurm.run("srun", "--gres=gpu:acme_x-1_80gb:8", *SHOW) == "0,1,2,3,4,5,6,7 unset\n"
    assert slurm.run("srun", "--gres=other:other_310p:2", *SHOW) == "unset unset\n"


def test_slurm_adds_the_device_that_is_linked_to_its_first_choice(slurm):
    assert slurm.run("srun", "--gres=gpu:2", *SHOW) == f"{LINKED[0]},{LINKED[1]} unset\n"


def test_slurm_gives_a_device_the_cpus_of_its_socket(slurm):
    bound = ["srun", "--gres-flags=enforce-binding"]
    neighbour = slurm.start(*bound, "--gres=gpu:4", *HOLD)
    assert neighbour.stdout.readline() == "0,1,2,3\n"
    details = slurm.run(*bound, "--gres=gpu:1", "sh", "-c", "scontrol --details show job $SLURM_JOB_ID")
    neighbour.communicate()
    assert "CPU_IDs=8-9" in details, "the first socket has free cores, but no free device"


def test_a_batch_inside_an_allocation_stays_on_the_allocated_devices(slurm, node):
    bound = ["--gres=gpu:4", "--gres-flags=enforce-binding", "--cpus-per-task=8"]
    neighbour = slurm.start("srun", *bound, *HOLD)
    assert neighbour.stdout.readline() == "0,1,2,3\n"
    # Each job waits until all four have started, so they must have run on different devices.
    job = "touch on-$CUDA_VISIBLE_DEVICES; until set -- on-*; [ $# -ge 4 ]; do sleep 0.05; done\n"
    (node.folder / "jobs.txt").write_text("".join(f"true {number}; {job}" for number in range(8)))
    slurm.run("srun", f"--chdir={node.folder}", *bound, HWLEASE, "batch", "jobs.txt", "-n", "1")
    neighbour.communicate()
    assert sorted(path.name for path in node.folder.glob("on-*")) == ["on-4", "on-5", "on-6", "on-7"]


def test_slurm_numbers_unlinked_devices_as_their_runtime_does(machine):
    nodes = [machine.folder / f"render{minor}" for minor in range(3)]
    for path in nodes:
        path.symlink_to("/dev/null")
    cards = [{"files": [str(path)], "visible_id": number} for path, number in zip(nodes, "201", strict=True)]
    add_vendor(machine, "acme", cards)
    with Namespace() as namespace:
        slurm = Slurm(namespace, machine, machine.hwlease("slurm-gres").stdout)
        listed = slurm.run("sh", "-c", "slurmd -G 2>&1")
    assert re.findall(r"File=\S+/render(\d)", listed) == ["1", "2", "0"]
