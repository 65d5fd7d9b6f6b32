"""`hwlease slurm-gres`. The tests with a real Slurm are in tests/system/engines."""

import re

import pytest

import hwlease
from acme import install_plugin, plug_in
from engine.placement.layouts import make_cpus
from hwlease.integrations.slurm import Vendor, gres_conf
from integrations.gres_host import add_vendor

CUDA = ["CUDA_VISIBLE_DEVICES"]


def device(index, **fields):
    usual = {"backend": "acme", "name": "X1", "files": [f"/dev/acme{index}"]}
    return hwlease.Device(index=index, **usual | fields)


def describe(*devices, variables=CUDA, cpus=None, links=()):
    inventory = hwlease.Inventory(
        devices=devices, cpus=cpus or make_cpus(), sensors=(), backends=(), links=links
    )
    return gres_conf(inventory, [Vendor(devices, variables)], "node7")


def column(text, key):
    """Return one setting of each device's line, or None where the line does not have it."""
    lines = [line for line in text.splitlines() if not line.startswith("#")]
    return [dict(word.split("=") for word in line.split()).get(key) for line in lines]


def test_the_command_lists_every_vendor_whatever_the_callers_mask_and_store(machine):
    cards = [{"name": "Acme X1 (80 GB)", "files": [f"/dev/acme{1 - n}"], "numa_node": n} for n in (0, 1)]
    add_vendor(machine, "acme", cards, links=[(0, 1, 4)])
    add_vendor(machine, "npu", [{"name": "310P", "files": ["/dev/a0", "/dev/b0"]}], variable="N", priority=40)
    add_vendor(machine, "igpu", [{"integrated": True}], variable="I", priority=100)
    done = machine.ask("slurm-gres", env={"CUDA_VISIBLE_DEVICES": "1", "HWLEASE_DIR": "/dev/null/store"})
    assert re.sub(r"NodeName=\S+", "NodeName=N", done.stdout).splitlines() == [
        "# slurm.conf needs:",
        "#   GresTypes=gpu,npu",
        "#   NodeName=N Gres=gpu:acme_x1_80_gb:2,npu:npu_310p:1",
        "# Cores is numbered for a node with Sockets=2 CoresPerSocket=4.",
        "# Slurm sets no variable for the npu devices, so only a cgroup keeps a job on its own.",
        "# Set TaskPlugin=task/cgroup in slurm.conf, and ConstrainDevices=yes in cgroup.conf.",
        "Name=gpu Type=acme_x1_80_gb File=/dev/acme1 Cores=0-3 Links=-1,4 Flags=nvidia_gpu_env",
        "Name=gpu Type=acme_x1_80_gb File=/dev/acme0 Cores=4-7 Links=4,-1 Flags=nvidia_gpu_env",
        "Name=npu Type=npu_310p MultipleFiles=/dev/a0,/dev/b0 Flags=no_gpu_env",
    ]
    assert "--backend igpu" in done.stderr
    assert column(machine.ask("slurm-gres", "--backend", "npu").stdout, "Name") == ["gpu"]


@pytest.mark.parametrize(
    ("break_host", "words"),
    [
        (lambda machine: plug_in(machine, "the driver is not loaded"), "the driver is not loaded"),
        (lambda machine: install_plugin(machine, "acme", "import absent_library"), "absent_library"),
        (lambda machine: machine.environ.update(HWLEASE_SIMULATE="2"), "unset HWLEASE_SIMULATE"),
        (lambda machine: machine.environ.update(HWLEASE_PLUGINS="cpu"), "no device"),
    ],
)
def test_no_file_is_printed_if_devices_could_be_missing(machine, break_host, words):
    add_vendor(machine, "healthy", [{"files": ["/dev/healthy0"]}])
    break_host(machine)
    done = machine.ask("slurm-gres")
    assert (done.returncode, done.stdout) == (69, "") and words in done.stderr


@pytest.mark.parametrize(
    ("files", "words"),
    [([], "does not know its node"), (["/dev/acme0"], "the same node"), (["/dev/x[0-3]"], "misread")],
)
def test_a_device_without_a_node_of_its_own_is_an_error(files, words):
    with pytest.raises(hwlease.Unsatisfiable, match=words):
        describe(device(0), device(1, files=files))


@pytest.mark.parametrize(
    ("variables", "flag"),
    [
        (["MACA_VISIBLE_DEVICES", *CUDA], "nvidia_gpu_env"),
        ([*CUDA, "HIP_VISIBLE_DEVICES"], "amd_gpu_env"),
        (["ZE_AFFINITY_MASK"], "intel_gpu_env"),
        (["ASCEND_RT_VISIBLE_DEVICES"], "no_gpu_env"),
    ],
)
def test_the_flag_follows_the_backends_variables(variables, flag):
    text = describe(device(0), variables=variables)
    assert column(text, "Flags") == [flag]
    assert ("ConstrainDevices=yes" in text) == (flag == "no_gpu_env")


def test_cores_are_whole_sockets_in_slurms_numbering():
    # As on many servers, even CPUs are in the first socket and odd ones in the second.
    layout = tuple(hwlease.Cpu(cpu, core=cpu % 8, package=36 - cpu % 2, node=cpu % 4) for cpu in range(16))
    cpus = hwlease.Cpus(layout=layout, allowed=[0], nodes=range(4))
    devices = device(0, near_cpus=[9]), device(1, numa_node=2), device(2, near_cpus=[0, 1]), device(3)
    assert column(describe(*devices, cpus=cpus), "Cores") == ["4-7", "0-3", None, None]
    uneven = cpus.replace(layout=layout[:7])
    assert column(describe(*devices, cpus=uneven), "Cores") == [None] * 4


def test_links_count_only_the_fabric_and_follow_the_lines():
    links = [
        hwlease.Link(backend="acme", a=2, b=5, kind="fabric", lanes=18),
        hwlease.Link(backend="acme", a=0, b=2, kind="switch"),
        hwlease.Link(backend="other", a=0, b=5, kind="fabric"),
    ]
    text = describe(device(5), device(0), device(2), links=links)
    assert column(text, "Links") == ["-1,0,0", "0,-1,18", "0,18,-1"]
    assert "ConstrainDevices=yes" in text, "Slurm would call device 5 number 2"


def test_slices_share_their_cards_node_but_not_its_links():
    slices = [device(0, part=str(n), files=["/dev/acme0", f"/dev/cap{n}"]) for n in (1, 2)]
    text = describe(*slices, device(1), links=[hwlease.Link(backend="acme", a=0, b=1, kind="fabric")])
    assert column(text, "MultipleFiles") == ["/dev/acme0,/dev/cap1", "/dev/acme0,/dev/cap2", None]
    assert column(text, "Links") == [None] * 3


def test_a_drivers_text_cannot_add_a_line_or_a_setting():
    text = describe(device(0, name="X1\nCount=9 # 卡", healthy=False, fault="lost\nName=gpu"))
    assert column(text, "Type") == ["x1_count_9"]
    assert "# Device 0 is unhealthy now: lost" in text


def test_comments_say_what_keeps_slurms_numbers_right():
    assert "CUDA_DEVICE_ORDER" not in describe(device(0), device(1))
    assert "CUDA_DEVICE_ORDER=PCI_BUS_ID" in describe(device(0), device(1, name="X2"))
    assert "=COMPOSITE" in describe(device(0), variables=["ZE_AFFINITY_MASK"])


def test_the_lines_are_in_the_runtimes_order():
    links = [hwlease.Link(backend="acme", a=0, b=1, kind="fabric")]
    text = describe(*(device(index, visible_id=number) for index, number in enumerate("201")), links=links)
    assert column(text, "File") == ["/dev/acme1", "/dev/acme2", "/dev/acme0"]
    assert column(text, "Links") == ["-1,0,1", "0,-1,0", "1,0,-1"]
    assert "ConstrainDevices" not in text


def test_an_integrated_gpu_is_left_out_unless_that_would_renumber_the_cards():
    assert column(describe(device(0), device(1, integrated=True)), "File") == ["/dev/acme0"]
    assert column(describe(device(0, integrated=True), device(1)), "File") == ["/dev/acme0", "/dev/acme1"]
    assert column(describe(device(0, integrated=True)), "File") == ["/dev/acme0"]
